//! The public error type.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why an operation failed. For a locked call, the body either did not run or did not
/// hold its lock until it completed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another caller held the lock until the wait timed out.
    #[error("{}", format_busy_message(key, *waited, message.as_deref()))]
    Busy {
        /// The key, without the client's prefix.
        key: String,
        /// How long the call waited for the lock.
        waited: Duration,
        /// The call's `error_msg`, which replaces the `Display` text.
        message: Option<String>,
        /// The process that held the lock, for logging. The `Display` text never includes it.
        holder: Option<Holder>,
    },
    /// Another call has already claimed this tick.
    #[error("this tick of {key:?} has already been claimed")]
    TickTaken {
        /// The key, without the client's prefix.
        key: String,
        /// The scheduled time of the tick.
        tick: SystemTime,
    },
    /// The lease expired, or the key was deleted, while the lock was held.
    #[error(
        "lock {key:?} was lost {} its work finished",
        if *completed { "although" } else { "before" }
    )]
    Lost {
        /// The key, without the client's prefix.
        key: String,
        /// Whether the body ran to completion despite the loss.
        completed: bool,
    },
    /// Redis was unreachable, or could not grant a lock safely.
    #[error("Redis is unavailable: {reason}")]
    Unavailable {
        /// A description of the most recent failure.
        reason: String,
    },
    /// An option, a key or the configuration is invalid. Retrying does not help.
    #[error("{reason}")]
    Invalid {
        /// A description of the invalid value, and of how to correct it.
        reason: String,
    },
    /// The local clock differs too much from the Redis clock to determine which tick to claim.
    #[error(
        "cannot claim a tick of {key:?}: the local clock is {} the Redis clock; the maximum skew \
         is 60 s",
        format_clock_skew(*local, *redis)
    )]
    ClockSkew {
        /// The key, without the client's prefix.
        key: String,
        /// The time on the local clock.
        local: SystemTime,
        /// The time on the Redis clock.
        redis: SystemTime,
    },
    /// A `once_per` call was made more than five minutes after the latest tick of its cron
    /// expression.
    #[error(
        "{key:?} was called {} s after its latest tick; check that its scheduler uses the same \
         cron expression and time zone",
        late.as_secs()
    )]
    OffSchedule {
        /// The key, without the client's prefix.
        key: String,
        /// The latest tick before the call.
        tick: SystemTime,
        /// The time between `tick` and the call.
        late: Duration,
    },
}

impl Error {
    /// Returns whether another caller holds the lock or has claimed the tick, that is, whether this
    /// error is [`Busy`](Self::Busy) or [`TickTaken`](Self::TickTaken).
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. } | Self::TickTaken { .. })
    }

    pub(crate) fn from_invalid_input(reason: impl fmt::Display) -> Self {
        let reason = reason.to_string();
        Self::Invalid { reason }
    }

    pub(crate) fn from_unavailable(reason: impl fmt::Display) -> Self {
        let reason = reason.to_string();
        Self::Unavailable { reason }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Busy { .. } | Error::TickTaken { .. } => io::ErrorKind::ResourceBusy,
            Error::Unavailable { .. } => io::ErrorKind::NotConnected,
            Error::Invalid { .. } => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// The process that holds a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The name of the host that runs the process.
    pub host: String,
    /// The process ID.
    pub pid: u32,
    /// When the process acquired the lock, according to the Redis clock.
    pub since: SystemTime,
}

fn format_busy_message(key: &str, waited: Duration, message: Option<&str>) -> String {
    message.map_or_else(
        || format!("lock {key:?} is busy (waited {} ms)", waited.as_millis()),
        str::to_owned,
    )
}

fn format_clock_skew(local_time: SystemTime, redis_time: SystemTime) -> String {
    match local_time.duration_since(redis_time) {
        Ok(skew) => format!("{} s ahead of", skew.as_secs()),
        Err(error) => format!("{} s behind", error.duration().as_secs()),
    }
}
