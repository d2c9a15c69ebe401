//! The argument of a job's handler.

use std::time::SystemTime;

/// The tick, or scheduled time, for which a job's handler is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tick {
    pub(super) scheduled_at: SystemTime,
    pub(super) is_rerun: bool,
}

impl Tick {
    /// Returns the time at which the tick was due. It is the same on every instance.
    pub fn scheduled_at(&self) -> SystemTime {
        self.scheduled_at
    }

    /// Returns whether an earlier run of this tick was interrupted.
    ///
    /// See [`JobBuilder::rerun_unfinished`](crate::JobBuilder::rerun_unfinished).
    pub fn is_rerun(&self) -> bool {
        self.is_rerun
    }
}
