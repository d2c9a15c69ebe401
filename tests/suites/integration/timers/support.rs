//! Functions that set, inspect and wait for the timers of these tests.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use redis_lock_runtime::{Timer, TimerStatus, Timers};
use redis_lock_tests::{CallRecorder, Fixture, secs, wait_until};

pub const TIMERS_NAME: &str = "reminders";
pub const NO_DELAY: Duration = Duration::ZERO;
/// A delay, backoff or lease that does not elapse during a test.
pub const ONE_HOUR: Duration = secs(3600);

/// Returns the Redis key that ends in `suffix` for the timers named [`TIMERS_NAME`].
pub fn format_timers_key(suffix: &str) -> String {
    format!("lock:~rl:timers:{{t:{TIMERS_NAME}}}:{suffix}")
}

/// Returns the timers on `fixture.client`.
pub fn get_timers(fixture: &Fixture) -> Timers {
    fixture.client.timers(TIMERS_NAME)
}

/// Returns the timers on a new client, which acts as another instance.
pub fn create_instance_timers(fixture: &Fixture) -> Timers {
    fixture.create_client().timers(TIMERS_NAME)
}

/// Returns the timers on a new client that connects through `fixture.proxy`. It first loads the
/// timer scripts into Redis, so that an interceptor cannot match a `NOSCRIPT` exchange.
pub async fn create_proxied_timers(fixture: &Fixture) -> Timers {
    let calls = CallRecorder::default();
    let warm_up_timers = fixture.create_client().timers("warm-up");
    warm_up_timers.set_after("a", NO_DELAY, "").await.unwrap();
    let worker = warm_up_timers.spawn(calls.create_handler());
    calls.wait_for_count(1).await;
    worker.shutdown().await;
    let client = fixture.create_proxied_builder().build().unwrap();
    client.timers(TIMERS_NAME)
}

/// Sets a timer whose payload is its `id`.
pub async fn set_timer(fixture: &Fixture, id: &str, delay: Duration) {
    get_timers(fixture).set_after(id, delay, id).await.unwrap();
}

/// Concurrently sets the timers with the IDs `0..timer_count`.
pub async fn set_numbered_timers(fixture: &Fixture, timer_count: usize, delay: Duration) {
    stream::iter(0..timer_count)
        .for_each_concurrent(None, async |id| {
            set_timer(fixture, &id.to_string(), delay).await
        })
        .await;
}

pub async fn get_status(fixture: &Fixture, id: &str) -> TimerStatus {
    let status = get_timers(fixture).get(id).await.unwrap();
    status.unwrap_or_else(|| panic!("timer {id:?} does not exist"))
}

/// Returns the timer counts as `[pending, running, failed]`.
pub async fn get_counts(fixture: &Fixture) -> [u64; 3] {
    let counts = get_timers(fixture).counts().await.unwrap();
    [counts.pending, counts.running, counts.failed]
}

/// Waits until Redis stores no timer, so that no further handler call can start. Returns all calls
/// that `calls` has recorded.
pub async fn wait_until_drained(fixture: &Fixture, calls: &CallRecorder<Timer>) -> Vec<Timer> {
    let keys = ["data", "due", "running", "failed"].map(format_timers_key);
    let is_drained = || !keys.iter().any(|key| fixture.redis.has_key(key));
    wait_until("all timers to be removed from Redis", is_drained).await;
    calls.get_calls()
}

pub fn get_ids(timers: &[Timer]) -> Vec<&str> {
    timers.iter().map(Timer::id).collect()
}

pub fn get_attempt_numbers(timers: &[Timer]) -> Vec<u32> {
    timers.iter().map(Timer::attempt).collect()
}

pub fn get_payloads(timers: &[Timer]) -> Vec<&str> {
    let payloads = timers.iter().map(|timer| str::from_utf8(timer.payload()));
    payloads.map(Result::unwrap).collect()
}

/// Asserts that the IDs of `timers` are `0..timer_count`, once each and in any order.
#[track_caller]
pub fn assert_each_id_once(timers: &[Timer], timer_count: usize) {
    let mut ids: Vec<usize> = timers
        .iter()
        .map(|timer| timer.id().parse().unwrap())
        .collect();
    ids.sort_unstable();
    assert_eq!(ids, (0..timer_count).collect::<Vec<_>>());
}
