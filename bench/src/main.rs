//! The benchmarks. Each suite starts its own Redis and prints a Markdown table.

mod delay_proxy;
mod features;
mod load;
mod peers;
mod stats;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

type RunSuite = fn() -> LocalBoxFuture<'static, Result<()>>;

const SUITES: [(&str, RunSuite); 9] = [
    ("peers", || peers::run_suite().boxed_local()),
    ("handoff", || features::handoff::run_suite().boxed_local()),
    ("scale", || features::scale::run_suite().boxed_local()),
    ("kinds", || features::kinds::run_suite().boxed_local()),
    ("jobs", || features::jobs::run_suite().boxed_local()),
    ("deadlines", || {
        features::deadlines::run_suite().boxed_local()
    }),
    ("listing", || features::listing::run_suite().boxed_local()),
    ("command", || features::command::run_suite().boxed_local()),
    ("build", || features::build::run_suite().boxed_local()),
];

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--contend", url] => return features::handoff::run_contender(url).await,
        ["--hold-locks", url, lock_count] => {
            return features::scale::measure_held_locks(url, lock_count.parse()?).await;
        }
        _ => {}
    }
    let suite_names = SUITES.map(|(name, _)| name);
    if let Some(unknown_name) = args.iter().find(|arg| !suite_names.contains(&arg.as_str())) {
        bail!(
            "there is no suite {unknown_name:?}; the suites are {}",
            suite_names.join(", ")
        );
    }
    for (name, run_suite) in SUITES {
        if args.is_empty() || args.iter().any(|arg| arg == name) {
            println!("\n## {name}\n");
            run_suite().await?;
        }
    }
    Ok(())
}
