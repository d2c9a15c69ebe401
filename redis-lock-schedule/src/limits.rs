//! Limits on option values. The attribute checks literals against them at compile time, and the
//! runtime checks computed values.

use std::ops::RangeInclusive;
use std::time::Duration;

const SECS_PER_DAY: u64 = 24 * 3600;

/// Follows the client's prefix in every Redis key and channel name, except a lock's own key.
pub const RESERVED_PREFIX: &str = "~rl:";
pub const MAX_NAME_BYTES: usize = 1024;
pub const KEY_COUNT_RANGE: RangeInclusive<usize> = 1..=1000;
pub const PERMITS_RANGE: RangeInclusive<u32> = 1..=100_000;
pub const LEASE_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(SECS_PER_DAY);
/// This limit is small enough that adding it to any instant cannot overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(3660 * SECS_PER_DAY);
pub const DURATION_RANGE: RangeInclusive<Duration> = Duration::ZERO..=MAX_DURATION;
pub const POSITIVE_DURATION_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(1)..=MAX_DURATION;

/// Formats `duration` for a message, in the largest of days, hours and minutes that divides it
/// exactly with a quotient above 1. Zero is `0s`, [`MAX_DURATION`] is `10 years`, and any other
/// duration has the `Debug` format.
pub fn format_duration(duration: Duration) -> String {
    let secs = duration.as_secs();
    let can_use_unit = |unit_secs| {
        duration.subsec_nanos() == 0 && secs > unit_secs && secs.is_multiple_of(unit_secs)
    };
    match duration {
        Duration::ZERO => "0s".into(),
        MAX_DURATION => "10 years".into(),
        _ if can_use_unit(SECS_PER_DAY) => format!("{} days", secs / SECS_PER_DAY),
        _ if can_use_unit(3600) => format!("{} hours", secs / 3600),
        _ if can_use_unit(60) => format!("{} minutes", secs / 60),
        _ => format!("{duration:?}"),
    }
}
