//! A child process that kills the program's process group if the supervisor is killed or stopped.
//!
//! The watchdog reads requests from stdin, one per line: `<group ID> <deadline in nanoseconds>`. It
//! kills the group at the latest request's deadline, or at end of file. An empty line makes it exit
//! without killing the group. It has its own process group and inherits the blocked signals, so
//! signals intended for the supervisor do not affect it.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;

/// The write end of the watchdog's stdin.
pub struct Watchdog(PipeWriter);

impl Watchdog {
    pub fn spawn() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Command::new(get_executable_path()?)
            .arg0("redis-lock")
            .arg("watchdog")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot start the watchdog: {error}")))?;
        Ok(Self(writer))
    }

    /// Requests SIGKILL for `group_id` when [`get_monotonic_time`] reaches `deadline`. The request
    /// replaces the previous one.
    pub fn schedule_kill(&mut self, group_id: Pid, deadline: Duration) {
        let request = format!("{group_id} {}\n", deadline.as_nanos());
        // If the watchdog has exited, the supervisor still enforces `deadline` itself.
        let _ = self.0.write_all(request.as_bytes());
    }

    /// Makes the watchdog exit without killing the group.
    pub fn cancel_kill(mut self) {
        let _ = self.0.write_all(b"\n");
    }
}

/// Returns a path to the running executable. On Linux, the path is valid even if an upgrade
/// replaced the file during the wait for the lock.
fn get_executable_path() -> io::Result<PathBuf> {
    let proc_path = Path::new("/proc/self/exe");
    match proc_path.exists() {
        true => Ok(proc_path.into()),
        false => std::env::current_exe(),
    }
}

/// Reads `CLOCK_MONOTONIC`. Unlike an `Instant`, the value can be sent to another process.
pub fn get_monotonic_time() -> Duration {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map(Duration::from).unwrap_or_default()
}

/// Runs the main loop of the watchdog process.
pub fn run_watchdog() {
    let _ = SigSet::all().thread_block();
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    let mut request = receiver.recv().unwrap_or_default();
    while let Some((group_id, deadline)) = parse_request(&request) {
        match receiver.recv_timeout(deadline.saturating_sub(get_monotonic_time())) {
            Ok(next_request) => request = next_request,
            Err(_) => return killpg(group_id, Signal::SIGKILL).unwrap_or_default(),
        }
    }
}

fn parse_request(request: &str) -> Option<(Pid, Duration)> {
    let (group_id, deadline_ns) = request.split_once(' ')?;
    // IDs below 2 have special meanings in `killpg`, such as the caller's group or all processes.
    let group_id = group_id.parse().ok().filter(|id| *id > 1)?;
    let deadline = Duration::from_nanos(deadline_ns.parse().ok()?);
    Some((Pid::from_raw(group_id), deadline))
}
