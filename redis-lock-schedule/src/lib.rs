//! Schedules, time zones and durations for `redis-lock-runtime`.
//!
//! The attribute's compile-time validation and the runtime use the same parsers.
//!
//! ```
//! use redis_lock_schedule::{Schedule, Zone};
//! use std::time::{Duration, UNIX_EPOCH};
//!
//! let schedule: Schedule = "0 0 9 * * MON-FRI".parse()?;
//! let zone: Zone = "Asia/Shanghai".parse()?;
//! let first_tick = schedule.next(UNIX_EPOCH, &zone);
//! assert_eq!(first_tick, Some(UNIX_EPOCH + Duration::from_secs(3600)));
//! # Ok::<(), redis_lock_schedule::Error>(())
//! ```

#![warn(missing_docs)]

mod cron;
mod duration;
mod error;
mod interval;
mod schedule;
mod text;
mod zone;

#[doc(hidden)]
pub mod limits;

pub use duration::parse_duration;
pub use error::Error;
pub use schedule::Schedule;
pub use zone::Zone;
