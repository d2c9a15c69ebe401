//! Listeners with the same name: each event is handled by exactly one of them.

use std::thread;

use redis_lock_runtime::ExpiredKey;
use redis_lock_tests::{CallRecorder, Fixture, Process, ms, wait_until};
use tokio::time::sleep;

use super::support::{
    KEY_PATTERN, build_listener, drain_listeners, expire_key, expire_key_on_connection,
    expire_keys_in_burst, expire_keys_sequentially, generate_keys, spawn_listener,
    to_sorted_strings,
};
use crate::occurrence_worker::spawn_worker_process;

/// Returns the text after `line_prefix` of each output line that starts with it.
fn get_output_values(process: &Process, line_prefix: &str) -> Vec<String> {
    let lines = process.get_lines().into_iter();
    let values = lines.filter_map(|line| Some(line.strip_prefix(line_prefix)?.to_owned()));
    values.collect()
}

#[tokio::test]
async fn one_slow_and_two_fast_processes_handle_10_000_keys_once_each_in_bounded_memory() {
    let fixture = Fixture::start();
    let mut workers = ["0", "0", "200"].map(|handler_duration_ms| {
        spawn_worker_process(&fixture, &["listen", handler_duration_ms])
    });
    for worker in &mut workers {
        worker.wait_for_line("heap").await;
    }
    expire_keys_in_burst(&fixture, 10_000);
    let get_handled_keys = || {
        workers
            .iter()
            .flat_map(|worker| get_output_values(worker, "expired "))
    };
    for key_count in (1000..=10_000).step_by(1000) {
        wait_until(&format!("{key_count} handled keys"), || {
            thread::sleep(ms(50));
            get_handled_keys().count() >= key_count
        })
        .await;
    }
    // The slow process works through its backlog, in which every event is already claimed.
    sleep(ms(1500)).await;
    assert!(to_sorted_strings(get_handled_keys()) == generate_keys(10_000));
    assert!(get_output_values(&workers[2], "expired ").len() < 2000);
    for worker in &workers {
        assert_eq!(get_output_values(worker, "gap "), [""; 0]);
        let heap_samples = get_output_values(worker, "heap ").into_iter();
        let peak_bytes = heap_samples
            .map(|bytes| bytes.parse::<usize>().unwrap())
            .max();
        assert!(peak_bytes < Some(8 << 20), "peak_bytes={peak_bytes:?}");
    }
}

#[tokio::test]
async fn key_that_expires_three_times_is_handled_three_times() {
    // With an interval of 0 ms, all three events occur between the same two markers.
    for interval in [ms(0), ms(600)] {
        let fixture = Fixture::start();
        let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
        let mut listeners = Vec::new();
        for _ in 0..3 {
            listeners.push(spawn_listener(&fixture, &calls, &gaps).await);
        }
        for _ in 0..3 {
            expire_key(&fixture, "notify:7");
            sleep(interval).await;
        }
        assert_eq!(drain_listeners(listeners, &calls).await, ["notify:7"; 3]);
    }
}

#[tokio::test]
async fn rolling_restart_of_listeners_loses_and_duplicates_no_event() {
    for instance_count in [1, 3] {
        let fixture = Fixture::start();
        let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
        let mut listeners = Vec::new();
        for _ in 0..instance_count {
            listeners.push(spawn_listener(&fixture, &calls, &gaps).await);
        }
        let connection = fixture.connect_to_primary("notify:0");
        let expiry_thread = thread::spawn(move || {
            for key in generate_keys(600) {
                expire_key_on_connection(&connection, key);
            }
        });
        while !expiry_thread.is_finished() {
            listeners.push(spawn_listener(&fixture, &calls, &gaps).await);
            listeners.remove(0).shutdown().await;
            sleep(ms(30)).await;
        }
        assert_eq!(drain_listeners(listeners, &calls).await, generate_keys(600));
        assert_eq!(gaps.get_calls(), []);
    }
}

#[tokio::test]
async fn each_listener_name_receives_every_event() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let audit_calls = CallRecorder::default();
    let mut listeners = vec![
        spawn_listener(&fixture, &calls, &gaps).await,
        spawn_listener(&fixture, &calls, &gaps).await,
    ];
    for _ in 0..2 {
        let builder = fixture.create_client().on_expired("audit", KEY_PATTERN);
        listeners.push(builder.spawn(audit_calls.create_handler()).await.unwrap());
    }
    expire_keys_sequentially(&fixture, 50);
    assert_eq!(drain_listeners(listeners, &calls).await, generate_keys(50));
    assert_eq!(
        to_sorted_strings(audit_calls.get_calls()),
        generate_keys(50)
    );
}

#[tokio::test]
async fn listener_claims_at_most_concurrency_events_and_other_listener_handles_remainder() {
    let fixture = Fixture::start();
    let (slow_calls, fast_calls) = (CallRecorder::default(), CallRecorder::default());
    let gaps = CallRecorder::default();
    let spawn_blocked_listener = async |concurrency, calls: &CallRecorder<ExpiredKey>| {
        let builder = build_listener(&fixture, &gaps)
            .concurrency(concurrency)
            .unwrap();
        builder.spawn(calls.create_blocked_handler()).await.unwrap()
    };
    let slow_listener = spawn_blocked_listener(3, &slow_calls).await;
    let fast_listener = spawn_blocked_listener(1, &fast_calls).await;
    expire_keys_sequentially(&fixture, 20);
    slow_calls.wait_for_count(3).await;
    fast_calls.unblock_handlers();
    let fast_keys = drain_listeners([fast_listener], &fast_calls).await;
    assert_eq!((slow_calls.get_call_count(), fast_keys.len()), (3, 17));
    slow_calls.unblock_handlers();
    let slow_keys = drain_listeners([slow_listener], &slow_calls).await;
    assert_eq!(
        to_sorted_strings([slow_keys, fast_keys].concat()),
        generate_keys(20)
    );
}

#[tokio::test]
async fn shutdown_waits_for_running_handlers_and_receives_no_new_events() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let builder = build_listener(&fixture, &gaps);
    let listener = builder.spawn(calls.create_blocked_handler()).await.unwrap();
    expire_key(&fixture, "notify:1");
    calls.wait_for_count(1).await;
    let during_shutdown = async {
        wait_until("the listener to unsubscribe", || {
            let channels: Vec<String> = fixture.redis.run_query(&["PUBSUB", "CHANNELS", "__key*"]);
            channels.is_empty()
        })
        .await;
        expire_key(&fixture, "notify:2");
    };
    calls
        .assert_graceful_shutdown(listener.shutdown(), during_shutdown)
        .await;
}

#[tokio::test]
async fn handler_error_or_panic_consumes_event_and_listener_continues() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let handler = calls.create_handler_returning(|key: &ExpiredKey| match key.to_str() {
        Some("notify:0") => panic!("injected panic"),
        Some("notify:1") => Err("injected error"),
        _ => Ok(()),
    });
    let builder = build_listener(&fixture, &gaps).concurrency(1).unwrap();
    let listener = builder.spawn(handler).await.unwrap();
    expire_keys_sequentially(&fixture, 3);
    assert_eq!(drain_listeners([listener], &calls).await, generate_keys(3));
}
