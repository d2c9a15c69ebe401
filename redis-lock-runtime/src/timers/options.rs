//! The options of a timer worker.

use std::time::Duration;

/// The values of the option methods of `Timers`, which document and validate them.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorkerOptions {
    pub concurrency: usize,
    pub max_attempts: u32,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub lease: Duration,
}

impl WorkerOptions {
    /// Returns the default options with `lease`.
    pub fn new(lease: Duration) -> Self {
        Self {
            concurrency: 64,
            max_attempts: 10,
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(600),
            lease,
        }
    }

    /// Returns the retry delay after attempt number `attempt` has failed. Attempts start at 1.
    pub fn get_backoff(&self, attempt: u32) -> Duration {
        let multiplier = 2_u32.saturating_pow(attempt.saturating_sub(1));
        self.initial_backoff
            .saturating_mul(multiplier)
            .min(self.max_backoff)
    }
}
