//! The delay between attempts to reach Redis.

use std::time::Duration;

const DELAY_STEP: Duration = Duration::from_millis(25);
const MAX_STEP_COUNT: u32 = 10;

/// Returns the delay after `failure_count` consecutive failures. The first retry is immediate,
/// because a single failure is usually a stale connection and not an outage.
pub(crate) fn get_retry_delay(failure_count: u32) -> Duration {
    DELAY_STEP * failure_count.saturating_sub(1).min(MAX_STEP_COUNT)
}
