//! Short constructors and conversions for durations and timestamps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn to_unix_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

pub fn from_unix_ms(millis: i64) -> SystemTime {
    UNIX_EPOCH + ms(millis as u64)
}
