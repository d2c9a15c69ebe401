//! Job builders, clock shifts and assertions that the tick tests share.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::{Duration, SystemTime};

use redis_lock_runtime::{Client, JobBuilder, Outcome, Run, Tick};
use redis_lock_tests::{Fixture, to_unix_ms, wait_for_value};

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// A schedule whose next tick is not due during a test. With `catch_up`, its latest tick runs
/// immediately.
pub const TEN_YEAR_SCHEDULE: &str = "3650d";

/// Returns a builder for the job named `job`.
pub fn build_job(client: &Client, schedule: &str) -> JobBuilder {
    client.job("job", schedule).unwrap()
}

/// Returns a builder for a job with a single tick, which is already due.
pub fn build_single_tick_job(client: &Client) -> JobBuilder {
    build_job(client, TEN_YEAR_SCHEDULE).catch_up(Duration::MAX)
}

pub fn get_now_ms() -> i64 {
    to_unix_ms(SystemTime::now())
}

/// Returns the scheduled time of each tick, in Unix milliseconds.
pub fn get_scheduled_times_ms(ticks: &[Tick]) -> Vec<i64> {
    let scheduled_times = ticks.iter().map(Tick::scheduled_at);
    scheduled_times.map(to_unix_ms).collect()
}

/// Returns an offset for `JobBuilder::clock_shift` that sets the job's current time to `time_ms`.
pub fn create_clock_shift(time_ms: i64) -> Arc<AtomicI64> {
    Arc::new(AtomicI64::new(time_ms - get_now_ms()))
}

/// Asserts that the scheduled times strictly increase, which implies that no tick ran twice.
#[track_caller]
pub fn assert_ticks_increase(ticks: &[Tick]) {
    let times_ms = get_scheduled_times_ms(ticks);
    assert!(times_ms.is_sorted_by(|a, b| a < b), "{ticks:?}");
}

/// Waits until Redis records `outcome` for the last run of the job named `job`, and returns that
/// run.
pub async fn wait_for_outcome(fixture: &Fixture, outcome: Outcome) -> Run {
    let inspector = fixture.create_client().inspect();
    wait_for_value(&format!("a run with outcome {outcome:?}"), async || {
        let last_run = inspector.job("job").await.unwrap()?.last_run;
        (last_run.outcome == outcome).then_some(last_run)
    })
    .await
}
