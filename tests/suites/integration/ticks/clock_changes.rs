//! Jobs under a shifted Redis clock: jumps, time zones, daylight saving time and weekdays.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis_lock_tests::{CallRecorder, Direction, Fixture, ms, wait_until};
use tokio::time::sleep;

use super::support::{
    DAY_MS, HOUR_MS, assert_ticks_increase, build_job, create_clock_shift, get_now_ms,
    get_scheduled_times_ms,
};

/// Midnight UTC at the start of a Sunday on which New York time skips from 02:00 to 03:00.
const MARCH_8_2026_MS: i64 = 1_772_928_000_000;
/// Midnight UTC at the start of a Sunday on which New York time repeats the hour from 01:00.
const NOVEMBER_1_2026_MS: i64 = 1_793_491_200_000;

/// Starts and shuts down a job with unlimited `catch_up` at each of `start_times_ms`. Returns the
/// scheduled times of the ticks that ran.
async fn collect_catch_up_ticks(
    schedule: &str,
    timezone: &str,
    start_times_ms: impl Iterator<Item = i64>,
) -> Vec<i64> {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let client = fixture.create_proxied_builder().build().unwrap();
    client.lock("warm-up").run(async {}).await.unwrap();
    for start_time_ms in start_times_ms {
        let mut claim_reply = fixture
            .proxy
            .intercept_script_call(Direction::Reply, "lock:job");
        let job = build_job(&client, schedule)
            .timezone(timezone)
            .unwrap()
            .catch_up(Duration::MAX)
            .clock_shift(create_clock_shift(start_time_ms))
            .spawn(calls.create_handler());
        claim_reply.wait_for_match().await;
        claim_reply.deliver_message();
        // An earlier shutdown could release a granted tick before its handler has started.
        wait_until("the job's lock to be free", || !fixture.is_locked("job")).await;
        job.shutdown().await;
    }
    get_scheduled_times_ms(&calls.get_calls())
}

/// Returns one second past every half hour from 05:00 to 10:00 UTC, on the day that starts at
/// `midnight_ms`.
fn generate_start_times_ms(midnight_ms: i64) -> impl Iterator<Item = i64> {
    (10..=20).map(move |half_hour_count| midnight_ms + half_hour_count * HOUR_MS / 2 + 1000)
}

#[tokio::test]
async fn daily_job_in_hour_skipped_by_daylight_saving_runs_once() {
    let start_times_ms = generate_start_times_ms(MARCH_8_2026_MS);
    let ticks_ms = collect_catch_up_ticks("30 2 * * *", "America/New_York", start_times_ms).await;
    let previous_day_tick_ms = MARCH_8_2026_MS - DAY_MS + 7 * HOUR_MS + HOUR_MS / 2;
    assert_eq!(
        ticks_ms,
        [previous_day_tick_ms, MARCH_8_2026_MS + 7 * HOUR_MS]
    );
}

#[tokio::test]
async fn daily_job_in_hour_repeated_by_daylight_saving_runs_once() {
    let start_times_ms = generate_start_times_ms(NOVEMBER_1_2026_MS);
    let ticks_ms = collect_catch_up_ticks("0 30 1 * * ?", "America/New_York", start_times_ms).await;
    let first_occurrence_ms = NOVEMBER_1_2026_MS + 5 * HOUR_MS + HOUR_MS / 2;
    assert_eq!(
        ticks_ms,
        [first_occurrence_ms - DAY_MS, first_occurrence_ms]
    );
}

#[tokio::test]
async fn weekdays_are_numbered_as_in_crontab() {
    for (weekday_field, expected_days) in [
        ("1-5", &[1, 2, 3, 4, 5][..]),
        ("0", &[7]),
        ("7", &[7]),
        ("mon", &[1]),
    ] {
        let schedule = format!("0 9 * * {weekday_field}");
        let start_times_ms = (1..=7).map(|day| MARCH_8_2026_MS + day * DAY_MS + 12 * HOUR_MS);
        let mut ticks_ms = collect_catch_up_ticks(&schedule, "Asia/Shanghai", start_times_ms).await;
        ticks_ms.retain(|tick_ms| *tick_ms > MARCH_8_2026_MS + DAY_MS);
        let expected_ticks_ms: Vec<_> = expected_days
            .iter()
            .map(|day| MARCH_8_2026_MS + day * DAY_MS + HOUR_MS)
            .collect();
        assert_eq!(ticks_ms, expected_ticks_ms, "schedule={schedule:?}");
    }
}

#[tokio::test]
async fn backward_clock_jump_repeats_no_tick_on_existing_or_new_instance() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let clock_shift = create_clock_shift(get_now_ms());
    let spawn_instance = || {
        build_job(&fixture.create_client(), "200ms")
            .clock_shift(Arc::clone(&clock_shift))
            .spawn(calls.create_handler())
    };
    spawn_instance();
    let initial_call_count = calls.wait_for_count(6).await.len();
    clock_shift.fetch_sub(1200, Ordering::Relaxed);
    spawn_instance();
    assert_ticks_increase(&calls.wait_for_count(initial_call_count + 3).await);
}

#[tokio::test]
async fn forward_clock_jump_skips_intermediate_ticks() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let started_at_ms = get_now_ms();
    let clock_shift = create_clock_shift(get_now_ms());
    build_job(&fixture.client, "200ms")
        .clock_shift(Arc::clone(&clock_shift))
        .spawn(calls.create_handler());
    let initial_call_count = calls.wait_for_count(2).await.len();
    clock_shift.fetch_add(DAY_MS, Ordering::Relaxed);
    let ticks = calls.wait_for_count(initial_call_count + 4).await;
    assert_ticks_increase(&ticks);
    let ticks_after_jump_ms = &get_scheduled_times_ms(&ticks)[initial_call_count + 1..];
    assert!(
        ticks_after_jump_ms
            .iter()
            .all(|tick_ms| *tick_ms > started_at_ms + DAY_MS),
        "{ticks:?}"
    );
}

#[tokio::test]
async fn job_runs_next_tick_after_clock_is_set_before_its_start_time() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let clock_shift = create_clock_shift(NOVEMBER_1_2026_MS + HOUR_MS);
    build_job(&fixture.client, "0 0 8 3 *")
        .clock_shift(Arc::clone(&clock_shift))
        .spawn(calls.create_handler());
    sleep(ms(500)).await;
    assert!(!fixture.redis.has_key("lock:~rl:tick:job"));
    // The job reads the clock at least every 5 s, so it detects this change before the tick.
    clock_shift.store(MARCH_8_2026_MS - 8000 - get_now_ms(), Ordering::Relaxed);
    let ticks = calls.wait_for_count(1).await;
    assert_eq!(get_scheduled_times_ms(&ticks), [MARCH_8_2026_MS]);
}
