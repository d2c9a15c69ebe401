//! Durable timers, which Redis stores until a handler has succeeded.

mod handle;
mod keys;
mod options;
mod steps;
mod store;
mod timer;
mod worker;

pub use handle::{Timers, Worker};
pub(crate) use keys::TimerKeys;
pub use timer::{Cancellation, Timer, TimerCounts, TimerState, TimerStatus};
