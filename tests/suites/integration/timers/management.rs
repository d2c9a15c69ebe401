//! Setting, replacing, cancelling, reading and listing timers.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use redis_lock_runtime::{Cancellation, Client, Timer, TimerState};
use redis_lock_tests::{
    CallRecorder, Fixture, assert_invalid, from_unix_ms, ms, secs, to_unix_ms, wait_until,
};

use super::support::{
    NO_DELAY, ONE_HOUR, assert_each_id_once, create_instance_timers, get_attempt_numbers,
    get_counts, get_ids, get_payloads, get_status, get_timers, set_timer, wait_until_drained,
};

#[tokio::test]
async fn timer_can_be_read_replaced_and_cancelled() {
    let fixture = Fixture::start();
    let timers = get_timers(&fixture);
    let due = from_unix_ms(4_000_000_000_123);
    set_timer(&fixture, "a", NO_DELAY).await;
    timers.set("a", due, "replacement").await.unwrap();
    let status = get_status(&fixture, "a").await;
    assert_eq!((status.state, status.at), (TimerState::Pending, due));
    let timer = status.timer;
    assert_eq!((timer.payload(), timer.due()), (&b"replacement"[..], due));
    assert_eq!((timer.attempt(), status.last_error), (0, None));
    assert_eq!(get_counts(&fixture).await, [1, 0, 0]);

    for expected in [Cancellation::Cancelled, Cancellation::Absent] {
        assert_eq!(timers.cancel("a").await.unwrap(), expected);
    }
    assert_eq!(timers.get("a").await.unwrap(), None);
    wait_until("all keys to be removed", || {
        fixture.redis.list_keys("*").is_empty()
    })
    .await;
}

#[tokio::test]
async fn timers_due_before_worker_starts_are_delivered_with_their_payloads() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    let all_byte_values: Vec<u8> = (0..=255).collect();
    let mut expected_timers = vec![
        ("empty".to_owned(), Vec::new()),
        ("a b\n{c}\0 订单".to_owned(), all_byte_values),
        ("record syntax".to_owned(), b"1 2 3 x\n\n".to_vec()),
        ("x".repeat(1024), b"7".to_vec()),
    ];
    for index in 0..6 {
        expected_timers.push((format!("max payload {index}"), vec![index; 1024 * 1024]));
    }
    for index in 0..1000 {
        expected_timers.push((index.to_string(), format!("payload {index}").into_bytes()));
    }
    for (id, payload) in &expected_timers {
        timers.set_after(id, ms(1), payload).await.unwrap();
    }
    create_instance_timers(&fixture).spawn(calls.create_handler());
    let calls = wait_until_drained(&fixture, &calls).await;
    let mut delivered_timers: Vec<_> = calls
        .iter()
        .map(|call| (call.id().to_owned(), call.payload().to_vec()))
        .collect();
    delivered_timers.sort();
    expected_timers.sort();
    assert!(
        delivered_timers == expected_timers,
        "delivered IDs: {:?}",
        get_ids(&calls)
    );
    assert!(
        get_attempt_numbers(&calls)
            .iter()
            .all(|attempt| *attempt == 1)
    );
}

#[tokio::test]
async fn timer_due_in_past_runs_immediately_and_keeps_due_time() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    timers.spawn(calls.create_handler());
    let one_day_ago = from_unix_ms(to_unix_ms(SystemTime::now() - secs(86_400)));
    timers.set("a", one_day_ago, "").await.unwrap();
    timers.set("b", from_unix_ms(0), "").await.unwrap();
    let calls = wait_until_drained(&fixture, &calls).await;
    let mut due_times: Vec<_> = calls.iter().map(Timer::due).collect();
    due_times.sort();
    assert_eq!(due_times, [from_unix_ms(0), one_day_ago]);
}

#[tokio::test]
async fn invalid_arguments_are_rejected_with_reason_and_store_nothing() {
    let fixture = Fixture::start();
    let timers = get_timers(&fixture);
    let out_of_range_due = from_unix_ms(300_000_000_000_000);
    let unnamed_timers = fixture.create_client().timers("");
    let create_timers = || create_instance_timers(&fixture);
    for (result, expected_text) in [
        (
            timers.set_after("a", NO_DELAY, vec![0; 1_048_577]).await,
            "1048576",
        ),
        (
            timers.set_after("x".repeat(1025), NO_DELAY, "").await,
            "1024",
        ),
        (timers.set_after("", NO_DELAY, "").await, "empty"),
        (timers.set_after("a", Duration::MAX, "").await, "delay"),
        (timers.set("a", out_of_range_due, "").await, "due time"),
        (unnamed_timers.set_after("a", NO_DELAY, "").await, "name"),
        (create_timers().concurrency(0).map(drop), "concurrency"),
        (create_timers().max_attempts(0).map(drop), "max_attempts"),
        (
            create_timers().backoff(secs(2), secs(1)).map(drop),
            "backoff",
        ),
        (
            Client::in_memory().timers("a").counts().await.map(drop),
            "Server",
        ),
    ] {
        let message = assert_invalid(result);
        assert!(message.contains(expected_text), "{message}");
    }
    assert_eq!(fixture.redis.list_keys("*"), [""; 0]);
}

#[tokio::test]
async fn list_paginates_timers_with_same_due_time() {
    let fixture = Fixture::start();
    let timers = get_timers(&fixture);
    let due = SystemTime::now() + ONE_HOUR;
    stream::iter(0..1200)
        .for_each_concurrent(None, async |id: usize| {
            timers.set(id.to_string(), due, "").await.unwrap();
        })
        .await;
    let statuses = timers.list(TimerState::Pending).all().await.unwrap();
    let listed_timers: Vec<_> = statuses.into_iter().map(|status| status.timer).collect();
    assert_each_id_once(&listed_timers, 1200);
}

#[tokio::test]
async fn timers_with_different_names_are_isolated() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let other_timers = fixture.create_client().timers("other-name");
    other_timers
        .set_after("a", NO_DELAY, "other payload")
        .await
        .unwrap();
    set_timer(&fixture, "a", NO_DELAY).await;
    get_timers(&fixture).spawn(calls.create_handler());
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_payloads(&calls), ["a"]);
    assert_eq!(other_timers.counts().await.unwrap().pending, 1);
}
