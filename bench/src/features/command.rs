//! The overhead of `redis-lock run`.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use redis_lock_runtime::testing::Server;

use super::support::to_millis;
use crate::stats::{Samples, print_table_header};

pub async fn run_suite() -> Result<()> {
    let server = Server::start();
    print_table_header(&["`redis-lock run KEY -- true`", "ms"]);
    for (name, options) in [
        ("Under a lock", &[][..]),
        ("Once per tick", &["--once-per", "1h"]),
    ] {
        let measure_run = |index| {
            let key = format!("{name} {index}");
            measure_command(
                &server.url(),
                &[&["run", &key], options, &["--", "true"]].concat(),
            )
        };
        println!(
            "| {name} | {} |",
            (0..21).map(measure_run).collect::<Result<Samples>>()?
        );
    }
    Ok(())
}

/// Returns the command's duration in milliseconds. `scripts/bench` builds it in the directory of
/// this binary.
pub(super) fn measure_command(url: &str, args: &[&str]) -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("redis-lock"));
    let started_at = Instant::now();
    let output = command.env("REDIS_LOCK_URL", url).args(args).output()?;
    ensure!(
        output.status.success(),
        "{args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(to_millis(started_at.elapsed()))
}
