//! Handlers that fail: backoff, the list of failed timers, and retrying a failed timer.

use std::time::{Instant, SystemTime};

use redis_lock_runtime::{Cancellation, Timer, TimerState, Timers};
use redis_lock_tests::{CallRecorder, Fixture, ms, secs, wait_until};

use super::support::{
    NO_DELAY, ONE_HOUR, create_instance_timers, format_timers_key, get_attempt_numbers, get_counts,
    get_ids, get_payloads, get_status, get_timers, set_numbered_timers, set_timer,
    wait_until_drained,
};

/// Returns an error whose text has a newline, which `last_error` replaces with a space.
fn return_error(_: &Timer) -> Result<(), &'static str> {
    Err("injected\nerror")
}

/// Returns the timers on a new client, with `max_attempts` and a backoff of 1 ms.
fn create_timers_with_max_attempts(fixture: &Fixture, max_attempts: u32) -> Timers {
    let timers = create_instance_timers(fixture)
        .max_attempts(max_attempts)
        .unwrap();
    timers.backoff(ms(1), ms(1)).unwrap()
}

async fn wait_for_failed_count(fixture: &Fixture, expected_count: usize) {
    let failed_key = format_timers_key("failed");
    wait_until(&format!("{expected_count} failed timers"), || {
        fixture.redis.run_query::<usize>(&["ZCARD", &failed_key]) == expected_count
    })
    .await;
}

#[tokio::test]
async fn backoff_doubles_after_each_failure_up_to_maximum() {
    let fixture = Fixture::start();
    let call_times = CallRecorder::default();
    let recorder = call_times.clone();
    let timers = create_instance_timers(&fixture)
        .backoff(ms(100), ms(400))
        .unwrap();
    timers.spawn(async move |timer| {
        recorder.record_call(Instant::now());
        return_error(&timer)
    });
    set_timer(&fixture, "a", NO_DELAY).await;
    let call_times = call_times.wait_for_count(7).await;
    let delays: Vec<_> = call_times
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .collect();
    for (delay, backoff_ms) in delays.iter().zip([100, 200, 400, 400, 400, 400]) {
        assert!(*delay >= ms(backoff_ms - 1), "{delays:?}");
    }
    assert!(delays[5] < ms(1600), "{delays:?}");
}

#[tokio::test]
async fn timer_in_backoff_reports_last_error_and_can_be_cancelled() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = create_instance_timers(&fixture)
        .backoff(ONE_HOUR, ONE_HOUR)
        .unwrap();
    set_timer(&fixture, "a", NO_DELAY).await;
    let worker = timers.spawn(calls.create_handler_returning(return_error));
    let first_call = calls.wait_for_count(1).await.remove(0);
    worker.shutdown().await;
    let status = get_status(&fixture, "a").await;
    assert_eq!(
        (status.state, &status.timer),
        (TimerState::Pending, &first_call)
    );
    assert_eq!(status.last_error.as_deref(), Some("injected error"));
    assert!(status.at > SystemTime::now() + ONE_HOUR - secs(60));
    assert_eq!(timers.cancel("a").await.unwrap(), Cancellation::Cancelled);
}

#[tokio::test]
async fn timer_is_listed_as_failed_after_max_attempts_and_can_be_retried() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    let worker = create_timers_with_max_attempts(&fixture, 3)
        .spawn(calls.create_handler_returning(return_error));
    set_timer(&fixture, "a", NO_DELAY).await;
    wait_for_failed_count(&fixture, 1).await;
    worker.shutdown().await;
    let statuses = timers.list(TimerState::Failed).all().await.unwrap();
    assert_eq!(statuses, [get_status(&fixture, "a").await]);
    assert_eq!(statuses[0].state, TimerState::Failed);
    assert_eq!(statuses[0].last_error.as_deref(), Some("injected error"));

    for (id, was_failed) in [("a", true), ("a", false), ("absent", false)] {
        assert_eq!(timers.retry(id).await.unwrap(), was_failed);
    }
    timers.spawn(calls.create_handler());
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1, 2, 3, 1]);
    assert_eq!(get_payloads(&calls), ["a"; 4]);
    assert!(calls.iter().all(|call| call.due() == calls[0].due()));
}

#[tokio::test]
async fn failed_timer_can_be_replaced_or_cancelled() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    create_timers_with_max_attempts(&fixture, 1)
        .spawn(calls.create_handler_returning(return_error));
    set_numbered_timers(&fixture, 2, NO_DELAY).await;
    wait_for_failed_count(&fixture, 2).await;
    set_timer(&fixture, "0", ONE_HOUR).await;
    let cancellation = get_timers(&fixture).cancel("1").await.unwrap();
    assert_eq!(cancellation, Cancellation::Cancelled);
    assert_eq!(get_counts(&fixture).await, [1, 0, 0]);
}

#[tokio::test]
async fn handler_panic_counts_as_failure_and_worker_continues() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let handler = calls.create_handler_returning(|timer: &Timer| {
        assert!(timer.id() != "panics", "injected panic");
    });
    create_timers_with_max_attempts(&fixture, 2)
        .concurrency(1)
        .unwrap()
        .spawn(handler);
    set_timer(&fixture, "panics", NO_DELAY).await;
    wait_for_failed_count(&fixture, 1).await;
    set_timer(&fixture, "succeeds", NO_DELAY).await;
    let calls = calls.wait_for_count(3).await;
    assert_eq!(get_ids(&calls), ["panics", "panics", "succeeds"]);
    let last_error = get_status(&fixture, "panics").await.last_error;
    assert_eq!(last_error.as_deref(), Some("panicked: injected panic"));
}
