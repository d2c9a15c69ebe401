//! Conversions between Rust's time types and the milliseconds that Redis stores.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Converts `duration` to milliseconds. Rounds up, so that no key expires and no timer becomes due
/// early.
pub(crate) fn to_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

pub(crate) fn to_unix_millis(time: SystemTime) -> u64 {
    to_millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn from_unix_millis(millis: u64) -> SystemTime {
    UNIX_EPOCH
        .checked_add(Duration::from_millis(millis))
        .unwrap_or(UNIX_EPOCH)
}

/// Returns `end - start`, or zero if `end` is earlier than `start`.
pub(crate) fn get_duration_between(start: SystemTime, end: SystemTime) -> Duration {
    end.duration_since(start).unwrap_or_default()
}
