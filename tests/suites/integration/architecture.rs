//! The runtime's modules import in one direction: each only from those declared before it.

use std::fs;
use std::path::{Path, PathBuf};

const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../redis-lock-runtime/src");

/// Returns the top-level modules in the order of their declarations in `lib.rs`.
fn list_modules() -> Vec<String> {
    let source = fs::read_to_string(Path::new(SOURCE_DIRECTORY).join("lib.rs")).unwrap();
    let declarations = source.lines().map(|line| line.trim_start_matches("pub "));
    let names = declarations.filter_map(|line| line.strip_circumfix("mod ", ";"));
    names.map(str::to_owned).collect()
}

/// Returns the Rust files of the module at `path`, which has no extension.
fn list_module_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.with_extension("rs")];
    }
    let entries = fs::read_dir(path).unwrap();
    let entries = entries.map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|entry| match entry.is_dir() {
        true => list_module_files(&entry),
        false => vec![entry],
    });
    let is_rust_file = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "rs");
    files.filter(is_rust_file).collect()
}

/// Returns the segment after each `crate::` outside comments. For `crate::{..}` it is empty.
fn list_imported_names(source: &str) -> impl Iterator<Item = &str> {
    let code_lines = source.lines().filter_map(|line| line.split("//").next());
    let paths = code_lines.flat_map(|line| line.split("crate::").skip(1));
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    paths.filter_map(move |path| path.split(is_separator).next())
}

#[test]
fn modules_import_only_from_lower_layers() {
    let modules = list_modules();
    let mut import_count = 0;
    for (index, module) in modules.iter().enumerate() {
        let allowed_modules = &modules[..=index];
        for file in list_module_files(&Path::new(SOURCE_DIRECTORY).join(module)) {
            for name in list_imported_names(&fs::read_to_string(&file).unwrap()) {
                assert!(
                    allowed_modules.iter().any(|allowed| allowed == name),
                    "{file:?} uses crate::{name}; write crate::<module> with one of {allowed_modules:?}"
                );
                import_count += 1;
            }
        }
    }
    assert!(import_count > 0, "found no imports in {modules:?}");
}
