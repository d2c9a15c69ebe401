//! Compatibility with stored format 1. `format-1.json` must never change, because later releases
//! must read the data that earlier releases wrote.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::SystemTime;

use redis_lock_runtime::TimerState::{Failed, Pending, Running};
use redis_lock_runtime::{Cancellation, Outcome, current};
use redis_lock_tests::{CallRecorder, Fixture, from_unix_ms, ms, to_unix_ms};

use super::support::{
    NO_DELAY, format_timers_key, get_attempt_numbers, get_counts, get_ids, get_status, get_timers,
    set_timer,
};

/// The start of 2026 in UTC, from which the times in `format-1.json` are offset.
const BASE_TIME_MS: i64 = 1_767_225_600_000;
const YEAR_2100_MS: i64 = 4_102_444_800_000;

/// Runs the Redis commands in `format-1.json`.
fn load_format_1_data(fixture: &Fixture) {
    let json = include_str!("../../../data/format-1.json");
    for command in serde_json::from_str::<Vec<Vec<String>>>(json).unwrap() {
        let args: Vec<_> = command.iter().map(String::as_str).collect();
        fixture.redis.run_command(&args);
    }
}

#[tokio::test]
async fn stored_timers_are_read_with_original_values() {
    let fixture = Fixture::start();
    load_format_1_data(&fixture);
    // The columns are `id`, `state`, `due`, `at`, `attempt`, `last_error` and `payload`.
    #[rustfmt::skip]
    let expected_rows = [
        ("future", Pending, YEAR_2100_MS, YEAR_2100_MS, 0, "", "in the year 2100"),
        ("overdue", Pending, BASE_TIME_MS, BASE_TIME_MS, 0, "", "two\nlines"),
        ("retrying", Pending, BASE_TIME_MS + 1000, BASE_TIME_MS + 5000, 2, "connection refused", "third try"),
        ("running", Running, BASE_TIME_MS + 2000, BASE_TIME_MS + 2000, 1, "", "its worker is gone"),
        ("replaced", Pending, BASE_TIME_MS + 3000, BASE_TIME_MS + 3000, 0, "", "set while its predecessor ran"),
        ("failed", Failed, BASE_TIME_MS + 4000, BASE_TIME_MS + 400_000, 10, "panicked: no such user", ""),
    ];
    for expected_row @ (id, ..) in expected_rows {
        let status = get_status(&fixture, id).await;
        let actual_row = (
            status.timer.id(),
            status.state,
            to_unix_ms(status.timer.due()),
            to_unix_ms(status.at),
            status.timer.attempt(),
            status.last_error.as_deref().unwrap_or_default(),
            str::from_utf8(status.timer.payload()).unwrap(),
        );
        assert_eq!(actual_row, expected_row);
    }
    assert_eq!(get_counts(&fixture).await, [3, 2, 1]);
}

#[tokio::test]
async fn worker_runs_stored_timers_that_are_due_or_orphaned() {
    let fixture = Fixture::start();
    load_format_1_data(&fixture);
    let calls = CallRecorder::default();
    let worker = get_timers(&fixture).spawn(calls.create_handler());
    let mut calls = calls.wait_for_count(4).await;
    worker.shutdown().await;
    calls.sort_by_key(|call| call.due());
    assert_eq!(
        get_ids(&calls),
        ["overdue", "retrying", "running", "replaced"]
    );
    assert_eq!(get_attempt_numbers(&calls), [1, 3, 2, 1]);
    assert_eq!(get_counts(&fixture).await, [1, 0, 1]);
}

#[tokio::test]
async fn job_continues_from_stored_tick_record_and_fence() {
    let fixture = Fixture::start();
    load_format_1_data(&fixture);
    let client = &fixture.client;
    let status = client.inspect().job("close-orders").await.unwrap().unwrap();
    assert_eq!(
        [status.schedule, status.timezone],
        ["0 */1 * * * ?", "Asia/Shanghai"]
    );
    let (run, stored_tick) = (status.last_run, from_unix_ms(BASE_TIME_MS + 60_000));
    assert_eq!(
        (run.tick, run.outcome, run.rerun),
        (stored_tick, Outcome::Failed, false)
    );
    assert_eq!((&*run.runner.host, run.runner.pid), ("shop-1", 4242));
    assert_eq!(
        (run.runner.since, run.duration),
        (stored_tick + ms(4), Some(ms(1250)))
    );

    // A job whose clock starts 500 ms before `stored_tick` runs only later ticks.
    let calls = CallRecorder::default();
    let clock_shift_ms = BASE_TIME_MS + 59_500 - to_unix_ms(SystemTime::now());
    let recorder = calls.clone();
    client
        .job("close-orders", "1s")
        .unwrap()
        .clock_shift(Arc::new(AtomicI64::new(clock_shift_ms)))
        .spawn(async move |tick| {
            recorder.record_call((tick.scheduled_at(), current().unwrap().fence()));
        });
    let (first_tick, fence) = calls.wait_for_count(1).await[0];
    assert!(first_tick > stored_tick, "{first_tick:?}");
    assert_eq!(fence, 8_000_000_000_000_001);
}

#[tokio::test]
async fn new_timer_is_written_in_format_1() {
    let fixture = Fixture::start();
    let reference_fixture = Fixture::start();
    load_format_1_data(&reference_fixture);
    get_timers(&fixture)
        .set("overdue", from_unix_ms(BASE_TIME_MS), "two\nlines")
        .await
        .unwrap();
    let (data_key, due_key) = (format_timers_key("data"), format_timers_key("due"));
    let read_stored_timer = |fixture: &Fixture| {
        let record: String = fixture.redis.run_query(&["HGET", &data_key, "overdue"]);
        let due_ms: f64 = fixture.redis.run_query(&["ZSCORE", &due_key, "overdue"]);
        (record, due_ms as i64)
    };
    assert_eq!(
        read_stored_timer(&fixture),
        read_stored_timer(&reference_fixture)
    );
}

#[tokio::test]
async fn record_in_unknown_format_is_kept_as_failed() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    let (data_key, due_key) = (format_timers_key("data"), format_timers_key("due"));
    fixture
        .redis
        .run_command(&["HSET", &data_key, "new", "2 unknown format"]);
    fixture.redis.run_command(&["ZADD", &due_key, "0", "new"]);
    set_timer(&fixture, "a", NO_DELAY).await;
    let worker = timers.spawn(calls.create_handler());
    assert_eq!(get_ids(&calls.wait_for_count(1).await), ["a"]);
    worker.shutdown().await;
    assert_eq!(get_counts(&fixture).await, [0, 0, 1]);
    assert!(
        fixture
            .redis
            .run_query::<bool>(&["HEXISTS", &data_key, "new"])
    );

    let status = get_status(&fixture, "new").await;
    assert_eq!(status.last_error.as_deref(), Some("unreadable record"));
    assert_eq!(timers.list(Failed).all().await.unwrap(), [status]);
    assert_eq!(timers.cancel("new").await.unwrap(), Cancellation::Cancelled);
    assert_eq!(get_counts(&fixture).await, [0, 0, 0]);
}
