//! `once_per` functions that an external scheduler calls, on instances with fixed wall clocks.

use std::assert_matches;

use futures_util::future::join_all;
use redis_lock_runtime::{Client, Error, Outcome, redis_lock};
use redis_lock_tests::{
    CallRecorder, Fixture, assert_busy, assert_invalid, from_unix_ms, ms, run_with_timeout, secs,
    to_unix_ms,
};

use super::support::{
    DAY_MS, TEN_YEAR_SCHEDULE, build_single_tick_job, get_now_ms, get_scheduled_times_ms,
    wait_for_outcome,
};

const MINUTE_MS: i64 = 60_000;

/// Returns a new client whose wall clock is fixed at `time_ms`.
fn create_client_at(fixture: &Fixture, time_ms: i64) -> Client {
    let builder = fixture
        .create_builder()
        .wall_clock(move || from_unix_ms(time_ms));
    builder.build().unwrap()
}

#[redis_lock(key = "job", once_per = schedule, timezone = timezone, client = &client)]
async fn run_tick(client: Client, schedule: &str, timezone: &str) -> Result<(), Error> {
    Ok(())
}

/// Calls [`run_tick`] in UTC on a new client whose wall clock is fixed at `time_ms`.
async fn run_tick_at(fixture: &Fixture, schedule: &str, time_ms: i64) -> Result<(), Error> {
    run_tick(create_client_at(fixture, time_ms), schedule, "UTC").await
}

#[track_caller]
fn assert_tick_taken(result: Result<(), Error>, expected_tick_ms: i64) {
    match result {
        Err(Error::TickTaken { tick, .. }) => assert_eq!(to_unix_ms(tick), expected_tick_ms),
        other => panic!("expected Error::TickTaken, got {other:?}"),
    }
}

/// Returns the current Unix time in milliseconds, rounded down to a whole second.
fn get_current_second_ms() -> i64 {
    get_now_ms() / 1000 * 1000
}

#[tokio::test]
async fn calls_2_ms_early_and_900_ms_late_resolve_to_same_tick() {
    let fixture = Fixture::start();
    let schedule = "0/10 * * * * ?";
    let first_tick_ms = get_now_ms() / 10_000 * 10_000;
    for (tick_ms, [first_offset_ms, second_offset_ms]) in [
        (first_tick_ms, [-2, 900]),
        (first_tick_ms + 10_000, [900, -2]),
    ] {
        run_tick_at(&fixture, schedule, tick_ms + first_offset_ms)
            .await
            .unwrap();
        let result = run_tick_at(&fixture, schedule, tick_ms + second_offset_ms).await;
        assert_tick_taken(result, tick_ms);
        let run = wait_for_outcome(&fixture, Outcome::Succeeded).await;
        assert_eq!(to_unix_ms(run.tick), tick_ms);
    }
}

#[tokio::test]
async fn ticks_skipped_by_fast_clock_remain_claimable_once_each() {
    let fixture = Fixture::start();
    let first_tick_ms = get_current_second_ms();
    for tick_ms in [0, 4, 2, 1, 5, 3].map(|index| first_tick_ms + index * 1000) {
        run_tick_at(&fixture, "1s", tick_ms).await.unwrap();
    }
    for tick_ms in (-1..=5).map(|index| first_tick_ms + index * 1000) {
        assert_tick_taken(run_tick_at(&fixture, "1s", tick_ms).await, tick_ms);
    }
}

#[tokio::test]
async fn clock_skew_of_one_day_returns_clock_skew_error_and_consumes_no_tick() {
    let fixture = Fixture::start();
    let tick_ms = get_current_second_ms();
    for (clock_skew_ms, expected_text) in [(DAY_MS, "ahead of"), (-DAY_MS, "behind")] {
        let result = run_tick_at(&fixture, "1s", tick_ms + clock_skew_ms).await;
        let error = result.unwrap_err();
        assert_matches!(error, Error::ClockSkew { .. });
        assert!(error.to_string().contains(expected_text) && !error.is_busy());
    }
    run_tick_at(&fixture, "1s", tick_ms).await.unwrap();
    run_tick_at(&fixture, "1s", tick_ms + 1000).await.unwrap();
}

#[tokio::test]
async fn wrong_timezone_returns_off_schedule_error_and_consumes_no_tick() {
    let fixture = Fixture::start();
    let tick_ms = get_current_second_ms();
    let shanghai_seconds = tick_ms / 1000 + 8 * 3600;
    let (hour, minute) = (shanghai_seconds / 3600 % 24, shanghai_seconds / 60 % 60);
    let schedule = format!("{} {minute} {hour} * * ?", shanghai_seconds % 60);
    let run_in_timezone =
        |timezone| run_tick(create_client_at(&fixture, tick_ms), &schedule, timezone);

    let error = run_in_timezone("UTC").await.unwrap_err();
    assert_matches!(error, Error::OffSchedule { .. });
    assert!(error.to_string().contains("time zone") && !error.is_busy());
    run_in_timezone("Asia/Shanghai").await.unwrap();
    assert_tick_taken(run_in_timezone("asia/shanghai").await, tick_ms);
}

#[tokio::test]
async fn each_key_of_template_has_separate_tick_record_with_ttl() {
    #[redis_lock(key = "digest:{user_id}", once_per = "1d", throw = false, client = client)]
    async fn send_digest(client: &Client, user_id: u32) -> Option<u32> {
        Some(user_id)
    }
    let fixture = Fixture::start();
    let client = create_client_at(&fixture, get_now_ms());
    for (user_id, expected) in [(1, Some(1)), (2, Some(2)), (1, None), (2, None)] {
        assert_eq!(send_digest(&client, user_id).await, expected);
    }
    let ttl_ms = fixture.redis.get_pttl("lock:~rl:tick:digest:1");
    assert!(
        (1..=DAY_MS + 3 * MINUTE_MS).contains(&ttl_ms),
        "ttl_ms={ttl_ms}"
    );
}

#[tokio::test]
async fn running_tick_is_rejected_immediately_and_next_tick_is_busy_but_remains_claimable() {
    let fixture = Fixture::start();
    let tick_ms = get_now_ms() / 20_000 * 20_000;
    let next_tick_ms = tick_ms + 20_000;
    let build_lock = |time_ms| {
        create_client_at(&fixture, time_ms)
            .lock("job")
            .once_per("20s")
    };
    let guard = build_lock(tick_ms).acquire().await.unwrap();
    let same_tick_call = build_lock(tick_ms).timeout(secs(600)).run(async {});
    let result = run_with_timeout("the call for the same tick to fail", same_tick_call).await;
    assert_tick_taken(result, tick_ms);
    assert_busy(
        build_lock(next_tick_ms)
            .timeout(ms(100))
            .run(async {})
            .await,
    );
    guard.release().await.unwrap();
    build_lock(next_tick_ms).run(async {}).await.unwrap();
}

#[tokio::test]
async fn only_one_of_concurrent_calls_on_one_client_runs() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let client = create_client_at(&fixture, get_now_ms());
    let run_body = |_| {
        client
            .lock("job")
            .once_per("1h")
            .run(async { calls.record_call(()) })
    };
    let results = join_all((0..50).map(run_body)).await;
    let tick_taken_count = results
        .iter()
        .filter(|result| matches!(result, Err(Error::TickTaken { .. })))
        .count();
    assert_eq!((calls.get_call_count(), tick_taken_count), (1, 49));
}

#[tokio::test]
async fn error_or_panic_consumes_tick_and_is_recorded() {
    #[redis_lock(key = "job", once_per = "1s", client = &client)]
    async fn fail_tick(client: Client, should_panic: bool) -> anyhow::Result<()> {
        assert!(!should_panic, "injected panic");
        anyhow::bail!("injected error")
    }
    let fixture = Fixture::start();
    let first_tick_ms = get_current_second_ms();
    for (tick_ms, outcome) in [
        (first_tick_ms, Outcome::Failed),
        (first_tick_ms + 1000, Outcome::Panicked),
    ] {
        let client = create_client_at(&fixture, tick_ms);
        let task = tokio::spawn(fail_tick(client, outcome == Outcome::Panicked));
        assert_matches!(task.await, Ok(Err(_)) | Err(_));
        wait_for_outcome(&fixture, outcome).await;
        assert_tick_taken(run_tick_at(&fixture, "1s", tick_ms).await, tick_ms);
    }
}

#[tokio::test]
async fn job_and_once_per_call_with_same_name_share_ticks() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    build_single_tick_job(&fixture.client).spawn(calls.create_handler());
    let tick_ms = get_scheduled_times_ms(&calls.wait_for_count(1).await)[0];
    let result = run_tick_at(&fixture, TEN_YEAR_SCHEDULE, get_now_ms()).await;
    assert_tick_taken(result, tick_ms);
}

#[tokio::test]
async fn invalid_options_are_rejected_with_reason() {
    let client = Client::in_memory();
    let build_lock = || client.lock("job");
    for (lock, expected_text) in [
        (build_lock().once_per("soon"), "soon"),
        (build_lock().once_per("1s").timezone("Nowhere"), "Nowhere"),
        (build_lock().timezone("UTC"), "requires once_per"),
        (build_lock().once_per("1s").permits(2), "exclusive"),
        (client.lock(["a", "b"]).once_per("1s"), "exclusive"),
    ] {
        let message = assert_invalid(lock.run(async {}).await);
        assert!(message.contains(expected_text), "{message}");
    }
}
