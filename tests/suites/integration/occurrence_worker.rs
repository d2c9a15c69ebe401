//! Spawns the `occurrence_worker` binary. Cargo provides its path only to test targets.

use std::process::Command;

use redis_lock_tests::{Fixture, Process};

/// Spawns a worker process that connects to `fixture`. `args` is a subcommand and its argument.
pub fn spawn_worker_process(fixture: &Fixture, args: &[&str]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_occurrence_worker"));
    Process::spawn(command.arg(fixture.get_url()).args(args))
}
