//! Compile times of a dependent crate: its dependencies once, and its annotated functions.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::stats::{Samples, format_number, print_table_header};

pub async fn run_suite() -> Result<()> {
    let (crate_directory, workspace_directory) = (tempfile::tempdir()?, std::env::current_dir()?);
    let crate_directory = crate_directory.path();
    let runtime_directory = workspace_directory.join("redis-lock-runtime");
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[dependencies]\n\
         redis-lock-runtime.path = {runtime_directory:?}\n\
         tokio = {{ version = '1', features = ['macros', 'rt-multi-thread'] }}\n"
    );
    std::fs::create_dir(crate_directory.join("src"))?;
    std::fs::write(crate_directory.join("Cargo.toml"), manifest)?;
    std::fs::copy(
        workspace_directory.join("Cargo.lock"),
        crate_directory.join("Cargo.lock"),
    )?;

    let attribute = "#[redis_lock_runtime::redis_lock(key = \"order:{id}\")]";
    print_table_header(&["Debug build", "Seconds"]);
    println!(
        "| A minimal crate, clean build | {} |",
        format_number(measure_build(
            crate_directory,
            &generate_source(1, attribute)
        )?)
    );
    for (name, attribute) in [
        ("200 plain functions", ""),
        ("200 annotated functions", attribute),
    ] {
        let seconds =
            (0..3).map(|_| measure_build(crate_directory, &generate_source(200, attribute)));
        println!("| {name} | {} |", seconds.collect::<Result<Samples>>()?);
    }
    Ok(())
}

fn generate_source(function_count: usize, attribute: &str) -> String {
    let return_type = "Result<u64, redis_lock_runtime::Error>";
    let format_function = |index| {
        format!("{attribute}\nasync fn f{index}(id: u64) -> {return_type} {{ Ok(id + {index}) }}\n")
    };
    let calls: String = (0..function_count)
        .map(|index| format!("let _ = f{index}(1).await;\n"))
        .collect();
    let functions: String = (0..function_count).map(format_function).collect();
    format!("{functions}#[tokio::main]\nasync fn main() {{\n{calls}}}\n")
}

/// Builds the crate with `source` as its `main.rs`, and returns the build time in seconds.
fn measure_build(crate_directory: &Path, source: &str) -> Result<f64> {
    std::fs::write(crate_directory.join("src/main.rs"), source)?;
    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--quiet", "--offline"])
        .current_dir(crate_directory);
    cargo
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", crate_directory.join("target"));
    let started_at = Instant::now();
    ensure!(
        cargo.status()?.success(),
        "cargo build failed in {crate_directory:?}"
    );
    Ok(started_at.elapsed().as_secs_f64())
}
