//! Lists the README and every page under `docs/` as a doctest, so that new pages are tested
//! automatically.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR").unwrap()).join("..");
    let mut pages = vec![root.join("README.md")];
    collect_pages(&root.join("docs"), &mut pages);
    println!("cargo::rerun-if-changed=../docs");

    let mut code = String::new();
    for page in pages {
        let name = page.strip_prefix(&root).unwrap().to_string_lossy();
        let name = name
            .to_lowercase()
            .replace(|character: char| !character.is_alphanumeric(), "_");
        writeln!(code, "#[doc = include_str!({page:?})] mod {name} {{}}").unwrap();
    }
    let output_path = Path::new(&env::var("OUT_DIR").unwrap()).join("pages.rs");
    fs::write(output_path, code).unwrap();
}

fn collect_pages(directory: &Path, pages: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            collect_pages(&path, pages);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
}
