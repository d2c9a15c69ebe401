//! Helpers that several benchmarks use.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis_lock_runtime::{Client, Guard};

use crate::stats::{Samples, format_number};

/// Runs `operation` for each index below `count`, 256 at a time.
pub(super) async fn run_concurrently<T, E, F>(
    count: usize,
    operation: impl FnMut(usize) -> F,
) -> Result<Vec<T>, E>
where
    F: Future<Output = Result<T, E>>,
{
    stream::iter(0..count)
        .map(operation)
        .buffer_unordered(256)
        .try_collect()
        .await
}

pub(super) async fn acquire_locks(client: &Client, count: usize) -> Result<Vec<Guard>> {
    Ok(run_concurrently(count, |id| client.lock(format!("order:{id}")).acquire()).await?)
}

pub(super) fn to_millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The result is negative if `time` is in the future.
pub(super) fn get_millis_since(time: SystemTime) -> f64 {
    time.elapsed()
        .map_or_else(|error| -to_millis(error.duration()), to_millis)
}

/// Formats the median, the 99th percentile and the maximum as table cells.
pub(super) fn format_percentiles(samples: &Samples) -> String {
    [0.5, 0.99, 1.0]
        .map(|quantile| format_number(samples.get_quantile(quantile)))
        .join(" | ")
}

pub(super) fn create_self_command() -> Result<std::process::Command> {
    Ok(std::process::Command::new(std::env::current_exe()?))
}
