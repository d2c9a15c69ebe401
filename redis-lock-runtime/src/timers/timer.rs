//! The timer types that handlers receive and queries return.

use std::time::SystemTime;

use crate::clock::from_unix_millis;

/// A timer as the scripts return it: id, payload, due time in Unix milliseconds and attempt.
pub(super) type TimerRow = (String, Vec<u8>, u64, u32);
/// A [`TimerStatus`] as `manage.lua` returns it: timer, state, `at` in Unix milliseconds and last
/// error, which is empty if there is none.
pub(super) type StatusRow = (TimerRow, String, u64, String);

/// A timer's id, payload, due time and attempt number. A worker passes it to its handler.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Timer {
    id: String,
    payload: Vec<u8>,
    due: SystemTime,
    attempt: u32,
}

impl Timer {
    pub(super) fn from_row((id, payload, due_ms, attempt): TimerRow) -> Self {
        Self {
            id,
            payload,
            due: from_unix_millis(due_ms),
            attempt,
        }
    }

    /// Returns the id with which the timer was set.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the payload with which the timer was set.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Returns the due time with which the timer was set. Retries do not change it.
    pub fn due(&self) -> SystemTime {
        self.due
    }

    /// Returns how many times the timer has been passed to a handler: 1 during the first run.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// The state of a timer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimerState {
    /// The timer is waiting for its due time, its next attempt or a worker with free capacity.
    Pending,
    /// A worker has claimed the timer.
    Running,
    /// The timer's final attempt failed. It is kept until it is retried, replaced or cancelled.
    Failed,
}

impl TimerState {
    /// Returns `"pending"`, `"running"` or `"failed"`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }
}

/// A timer and its state, as stored in Redis.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimerStatus {
    /// The timer's id, payload, due time and number of attempts so far.
    pub timer: Timer,
    /// The timer's current state.
    pub state: TimerState,
    /// The time of the next run for a pending timer, the time of the failure for a failed timer,
    /// and the due time for a running timer.
    pub at: SystemTime,
    /// The reason why the last attempt did not succeed, if any.
    pub last_error: Option<String>,
}

impl TimerStatus {
    pub(super) fn from_row((timer_row, state_name, at_ms, last_error): StatusRow) -> Self {
        let state = [TimerState::Running, TimerState::Failed]
            .into_iter()
            .find(|state| state.as_str() == state_name);
        Self {
            timer: Timer::from_row(timer_row),
            state: state.unwrap_or(TimerState::Pending),
            at: from_unix_millis(at_ms),
            last_error: Some(last_error).filter(|error| !error.is_empty()),
        }
    }
}

/// The number of timers in each state, returned by [`Timers::counts`](crate::Timers::counts).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimerCounts {
    /// The number of timers in [`TimerState::Pending`].
    pub pending: u64,
    /// The number of timers in [`TimerState::Running`].
    pub running: u64,
    /// The number of timers in [`TimerState::Failed`].
    pub failed: u64,
}

/// The result of [`Timers::cancel`](crate::Timers::cancel).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancellation {
    /// The timer was removed and will not run.
    Cancelled,
    /// A handler is running the timer and is not interrupted. The timer will not be retried, and
    /// any replacement that was set during this run was removed.
    Running,
    /// No timer has this id.
    Absent,
}
