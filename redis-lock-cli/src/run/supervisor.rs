//! Supervises the program's process group until its last process exits, and terminates the group
//! before the lease expires.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use redis_lock_runtime::Held;

use super::process_group::{ExitStatus, ProcessGroup};
use super::signals::SignalReceiver;
use super::watchdog::{Watchdog, get_monotonic_time};
use crate::failure::print_warning;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait for the processes to exit after SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum State {
    Running,
    SigtermSent(Instant),
    SigkillSent(Instant),
}

pub struct Supervisor {
    group: ProcessGroup,
    watchdog: Watchdog,
    held: Held,
    /// The maximum delay between SIGTERM and SIGKILL.
    grace_period: Duration,
    state: State,
    /// The largest remaining lease observed, which approximates the lease duration. Successful
    /// renewals keep the remaining lease above half of this value.
    max_remaining_lease: Duration,
    /// The monotonic time at which the watchdog kills the group.
    kill_deadline: Duration,
    /// Whether the lease was lost, or was about to expire, while the program was running.
    is_lease_lost: bool,
}

impl Supervisor {
    pub fn new(
        group: ProcessGroup,
        watchdog: Watchdog,
        held: Held,
        grace_period: Duration,
    ) -> Self {
        Self {
            group,
            watchdog,
            held,
            grace_period,
            state: State::Running,
            max_remaining_lease: Duration::ZERO,
            kill_deadline: Duration::MAX,
            is_lease_lost: false,
        }
    }

    /// Forwards `signals` to the group until it is empty. Returns the program's exit status, or
    /// `None` if the program was terminated because the lease was lost or about to expire.
    pub async fn wait_for_exit(mut self, signals: &mut SignalReceiver) -> Option<ExitStatus> {
        while let Some(poll_interval) = self.update_state() {
            let is_killed = matches!(self.state, State::SigkillSent(_));
            tokio::select! {
                signal = signals.receive_signal() => match signal {
                    Signal::SIGCHLD | Signal::SIGTSTP => {}
                    Signal::SIGTERM | Signal::SIGHUP | Signal::SIGINT => {
                        self.group.send_signal_and_resume(signal);
                    }
                    _ => self.group.send_signal(signal),
                },
                () = self.held.lost(), if !is_killed => {}
                () = tokio::time::sleep(poll_interval) => {}
            }
        }
        self.watchdog.cancel_kill();
        self.group.exit_status.filter(|_| !self.is_lease_lost)
    }

    /// Reaps children, updates the watchdog's deadline, and sends SIGTERM or SIGKILL if one is due.
    /// Returns the maximum delay before the next call, or `None` if the group is empty or
    /// [`KILL_TIMEOUT`] has elapsed.
    fn update_state(&mut self) -> Option<Duration> {
        let was_running = self.group.exit_status.is_none();
        self.group.reap_children();
        let remaining_lease = self.refresh_remaining_lease();
        self.is_lease_lost |= was_running && remaining_lease.is_zero();
        if self.group.is_empty() {
            return None;
        }
        self.watchdog
            .schedule_kill(self.group.id, self.kill_deadline);

        let has_exited = self.group.exit_status.is_some();
        let is_expiring = remaining_lease <= self.grace_period.min(self.max_remaining_lease / 4);
        match self.state {
            State::SigkillSent(sent_at) if sent_at.elapsed() > KILL_TIMEOUT => {
                print_warning(&format!(
                    "process group {} still exists {KILL_TIMEOUT:?} after SIGKILL",
                    self.group.id
                ));
                return None;
            }
            State::SigkillSent(_) => {}
            _ if remaining_lease.is_zero() => self.kill_group(),
            State::SigtermSent(sent_at) if sent_at.elapsed() >= self.grace_period => {
                self.kill_group();
            }
            State::Running if has_exited || is_expiring => {
                self.is_lease_lost |= !has_exited;
                self.group.send_signal_and_resume(Signal::SIGTERM);
                self.state = State::SigtermSent(Instant::now());
            }
            _ => {}
        }
        Some(match self.state {
            State::Running => (remaining_lease / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL),
            _ => MIN_POLL_INTERVAL,
        })
    }

    /// Returns the remaining lease, and moves `kill_deadline` to its end. Once `kill_deadline` has
    /// passed, it returns zero even if the lease was renewed, because the watchdog kills the group.
    fn refresh_remaining_lease(&mut self) -> Duration {
        let now = get_monotonic_time();
        if now >= self.kill_deadline {
            return Duration::ZERO;
        }
        let remaining_lease = self.held.lease_left();
        self.kill_deadline = now + remaining_lease;
        self.max_remaining_lease = self.max_remaining_lease.max(remaining_lease);
        remaining_lease
    }

    fn kill_group(&mut self) {
        self.group.send_signal(Signal::SIGKILL);
        self.state = State::SigkillSent(Instant::now());
    }
}
