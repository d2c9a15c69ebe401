//! `redis-lock run`: runs a program in a process group that does not outlive the lock.

mod process_group;
mod signals;
mod supervisor;
mod terminal;
mod watchdog;

use std::io::ErrorKind;
use std::process::ExitCode;

use nix::sys::signal::Signal;
use redis_lock_runtime::{Client, Error, Guard, Lock, Outcome};

use crate::args::{RunOptions, WaitTimeout};
use crate::failure::{Failure, FailureKind, print_warning};
use process_group::{ExitStatus, ProcessGroup};
pub use signals::SignalReceiver;
use signals::raise_signal;
use supervisor::Supervisor;
use watchdog::Watchdog;
pub use watchdog::run_watchdog;

/// Acquires the lock, runs the program and releases the lock. Returns the program's exit code.
pub async fn run_under_lock(
    client: &Client,
    options: RunOptions,
    mut signals: SignalReceiver,
) -> Result<ExitCode, Failure> {
    let mut guard = acquire_lock(client, &options, &mut signals).await?;
    let run_result = run_program(&mut guard, &options, &mut signals).await;
    let release_result = guard.release().await;
    let exit_status = run_result?;
    match release_result {
        Err(error @ Error::Unavailable { .. }) => print_warning(&format!(
            "release failed, so the lock remains held until its lease expires: {error}"
        )),
        result => result?,
    }
    if exit_status == ExitStatus::Signalled(Signal::SIGINT) {
        // A calling shell aborts its script only if its child was terminated by SIGINT.
        raise_signal(Signal::SIGINT);
    }
    Ok(exit_status.to_exit_code().into())
}

/// Waits for the lock. A fatal signal cancels the acquisition and is raised again. If the signal
/// is ignored, as SIGHUP is under `nohup`, the acquisition restarts.
async fn acquire_lock(
    client: &Client,
    options: &RunOptions,
    signals: &mut SignalReceiver,
) -> Result<Guard, Failure> {
    loop {
        let signal = tokio::select! {
            biased;
            signal = signals.receive_fatal_signal() => signal,
            result = build_lock(client, options).acquire() => {
                return result.map_err(|error| match options.busy_exit_code {
                    Some(exit_code) if error.is_busy() => Failure::from_exit_code(exit_code),
                    _ => error.into(),
                });
            }
        };
        client.shutdown().await;
        raise_signal(signal);
        // The kernel does not apply a signal's default action to PID 1 of a container.
        if std::process::id() == 1 {
            let exit_code = ExitStatus::Signalled(signal).to_exit_code();
            return Err(Failure::from_exit_code(exit_code));
        }
    }
}

fn build_lock(client: &Client, options: &RunOptions) -> Lock {
    let mut lock = client.lock(&options.keys).min_hold(options.min_hold);
    lock = match options.wait {
        Some(WaitTimeout::Finite(timeout)) => lock.timeout(timeout),
        Some(WaitTimeout::Infinite) => lock.wait_forever(),
        None => lock,
    };
    lock = options.lease.into_iter().fold(lock, Lock::lease);
    lock = options.max_hold.into_iter().fold(lock, Lock::max_hold);
    lock = options.once_per.iter().fold(lock, Lock::once_per);
    lock = options.timezone.iter().fold(lock, Lock::timezone);
    lock.permits(options.permits).shared(options.shared)
}

/// Runs the program until its process group is empty, and sets the outcome on `guard`.
async fn run_program(
    guard: &mut Guard,
    options: &RunOptions,
    signals: &mut SignalReceiver,
) -> Result<ExitStatus, Failure> {
    let lost_error = Error::Lost {
        key: guard.key().to_owned(),
        completed: false,
    };
    guard.set_outcome(Outcome::Unstarted);
    let watchdog = Watchdog::spawn()?;
    if guard.is_lost() {
        return Err(lost_error.into());
    }
    let fences = options.keys.iter().filter_map(|key| guard.fence_of(key));
    let fences: Vec<_> = fences.map(|fence| fence.to_string()).collect();
    let variables = [
        ("REDIS_LOCK_KEY", options.keys[0].clone()),
        ("REDIS_LOCK_FENCE", fences[0].clone()),
        ("REDIS_LOCK_FENCES", fences.join(" ")),
    ];
    let group = ProcessGroup::spawn(&options.command, variables).map_err(|error| {
        let kind = match error.kind() {
            ErrorKind::NotFound => FailureKind::ProgramNotFound,
            _ => FailureKind::ProgramNotExecutable,
        };
        let program = &options.command[0];
        Failure::new(kind, format!("cannot run {program:?}: {error}"))
    })?;
    let supervisor = Supervisor::new(group, watchdog, guard.held(), options.grace);
    let exit_status = supervisor.wait_for_exit(signals).await;
    guard.set_outcome(match exit_status {
        Some(ExitStatus::Exited(0)) => Outcome::Succeeded,
        Some(ExitStatus::Exited(_)) => Outcome::Failed,
        Some(ExitStatus::Signalled(_)) | None => Outcome::Unfinished,
    });
    exit_status.ok_or_else(|| lost_error.into())
}
