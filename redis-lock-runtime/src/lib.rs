//! Distributed locks, once-per-tick jobs and durable timers on Redis, with an attribute macro.
//!
//! ```
//! use redis_lock_runtime::{Error, redis_lock};
//!
//! #[redis_lock(retry = 5, wait_ms = 200, throw = true)]
//! async fn close_orders() -> Result<(), Error> {
//!     // The call waits up to one second for the lock, and otherwise returns `Error::Busy`.
//!     // The lease is renewed while this body runs.
//!     Ok(())
//! }
//! ```
//!
//! Set `REDIS_LOCK_URL` or `REDIS_URL`, or [build](Client::builder) and [install](Client::install)
//! a client. The crate requires tokio, and either Redis 6.2 or later or Valkey. The server must be
//! configured not to evict keys.
//!
//! # Choosing between a lock, a tick and a timer
//!
//! | Requirement | Use | Reason |
//! |---|---|---|
//! | Run on one instance at a time, globally or for each key, such as an order ID | A lock: [`macro@redis_lock`] or [`Client::lock`] | A lock prevents concurrent runs, but not repeated runs. |
//! | Run a scheduled job once per scheduled time | A tick: [`Client::job`] or [`Lock::once_per`] | With only a lock, an instance that starts slightly late runs a short job a second time. |
//! | Send one notification at a deadline | A timer: [`Client::timers`] | Redis key expiry events can be delayed or lost. If you already use them, [`Client::on_expired`] delivers each event to one instance. |
//!
//! # Features
//!
//! | Feature | Enables |
//! |---|---|
//! | `cluster` (default) | Redis Cluster |
//! | `sentinel` (default) | `redis+sentinel://` URLs |
//! | `tls` | `rediss://` URLs, with rustls |
//! | `metrics` | Metrics for wait time, hold time, lost locks and lateness, through the `metrics` crate |
//! | `testing` | `Client::in_memory`, `testing::Server` for a temporary Redis server, and a replaceable wall clock |

#![warn(missing_docs, missing_debug_implementations)]

// The modules are grouped by layer, from the lowest to the highest. Each module depends only on
// modules that are declared before it.
mod backoff;
mod clock;
mod error;
mod glob;
mod limits;
mod mutex;
mod telemetry;

mod config;

mod transport;

mod safety;

mod backend;

mod engine;

mod driver;

mod client;

mod handler;
mod listing;
mod lock;

mod expiry;
mod job;
mod timers;

mod inspect;

#[doc(hidden)]
pub mod attribute;

#[cfg(feature = "testing")]
pub mod testing;

pub use backend::{Mode, Outcome};
pub use client::{Client, ClientBuilder, Health};
pub use error::{Error, Holder, Result};
pub use expiry::{ExpiredKey, Gap, Listener, ListenerBuilder};
pub use handler::HandlerOutput;
pub use inspect::{Inspector, JobStatus, LockStatus, Run};
pub use job::{Job, JobBuilder, Tick};
pub use listing::Listing;
pub use lock::{Guard, Held, IntoKeys, Lock, OnLost, current};
#[doc = include_str!("attribute/redis_lock.md")]
pub use redis_lock_macros::redis_lock;
pub use timers::{Cancellation, Timer, TimerCounts, TimerState, TimerStatus, Timers, Worker};
pub use transport::Deployment;
