//! Records metrics if the `metrics` feature is enabled, and reports errors that cannot be returned
//! to a caller.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use tracing::subscriber::NoSubscriber;

use crate::error::Error;

/// A key template or a name. It never contains argument values, whose cardinality is unbounded.
pub(crate) type MetricLabel = Cow<'static, str>;

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) enum Measurement {
    WaitTime(Duration),
    HoldTime(Duration),
    Busy,
    Lost,
    TickLateness(Duration),
    TimerLateness(Duration),
}

#[cfg(feature = "metrics")]
pub(crate) fn record_metric(label: &MetricLabel, measurement: Measurement) {
    use metrics::{counter, histogram};
    let labels = [("key", label.clone())];
    match measurement {
        Measurement::WaitTime(duration) => {
            histogram!("redis_lock_wait_seconds", &labels).record(duration)
        }
        Measurement::HoldTime(duration) => {
            histogram!("redis_lock_hold_seconds", &labels).record(duration)
        }
        Measurement::Busy => counter!("redis_lock_busy_total", &labels).increment(1),
        Measurement::Lost => counter!("redis_lock_lost_total", &labels).increment(1),
        Measurement::TickLateness(duration) => {
            histogram!("redis_lock_tick_lateness_seconds", &labels).record(duration)
        }
        Measurement::TimerLateness(duration) => {
            histogram!("redis_lock_timer_lateness_seconds", &labels).record(duration)
        }
    }
}

#[cfg(not(feature = "metrics"))]
pub(crate) fn record_metric(_: &MetricLabel, _: Measurement) {}

/// Prints an already logged `error` to stderr if no `tracing` subscriber is installed, because the
/// log event is then discarded.
pub(crate) fn print_if_no_subscriber(subject: &str, error: &Error) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
        // Unlike `eprintln!`, this does not panic when stderr is closed.
        let _ = writeln!(io::stderr(), "redis-lock: {subject}: {error}");
    }
}
