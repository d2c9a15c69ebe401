//! Timer workers: work distribution, wake-up latency, idle traffic and shutdown.

use std::process::Command;
use std::time::{Instant, SystemTime};
use std::{env, thread};

use redis_lock_runtime::{Client, TimerState, current};
use redis_lock_tests::{CallRecorder, Fixture, ms, secs, wait_until};
use tokio::time::sleep;

use super::support::{
    NO_DELAY, ONE_HOUR, TIMERS_NAME, assert_each_id_once, create_instance_timers,
    create_proxied_timers, get_attempt_numbers, get_counts, get_status, get_timers,
    set_numbered_timers, set_timer, wait_until_drained,
};

#[tokio::test]
async fn three_workers_run_each_timer_once() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..3 {
        create_instance_timers(&fixture).spawn(calls.create_handler());
    }
    set_numbered_timers(&fixture, 3000, ms(200)).await;
    assert_each_id_once(&wait_until_drained(&fixture, &calls).await, 3000);
}

#[tokio::test]
async fn new_earliest_timer_wakes_sleeping_worker_on_time() {
    let fixture = Fixture::start();
    let latencies = CallRecorder::default();
    set_timer(&fixture, "long-delay", ONE_HOUR).await;
    let recorder = latencies.clone();
    create_instance_timers(&fixture).spawn(async move |timer| {
        recorder.record_call(SystemTime::now().duration_since(timer.due()).ok());
    });
    for call_count in 1..=7 {
        sleep(ms(50)).await;
        set_timer(&fixture, "short-delay", ms(50)).await;
        latencies.wait_for_count(call_count).await;
    }
    let mut latencies = latencies.get_calls();
    latencies.sort();
    assert!(latencies[0].is_some(), "a timer ran before its due time");
    // A worker that only polled once per second would have a median latency of 900 ms.
    assert!(latencies[3] < Some(ms(250)), "{latencies:?}");
}

#[tokio::test]
async fn timers_run_when_notifications_are_dropped() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    fixture.proxy.drop_notifications(true);
    create_proxied_timers(&fixture)
        .await
        .spawn(calls.create_handler());
    for call_count in 1..=3 {
        set_timer(&fixture, &call_count.to_string(), NO_DELAY).await;
        calls.wait_for_count(call_count).await;
    }
    assert!(fixture.proxy.get_dropped_notification_count() > 0);
}

#[tokio::test]
async fn worker_claims_at_most_concurrency_timers() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    set_numbered_timers(&fixture, 20, NO_DELAY).await;
    create_instance_timers(&fixture)
        .concurrency(3)
        .unwrap()
        .spawn(calls.create_blocked_handler());
    calls.wait_for_count(3).await;
    sleep(ms(1200)).await;
    assert_eq!(calls.get_call_count(), 3);
    assert_eq!(get_counts(&fixture).await, [17, 3, 0]);
    let timers = get_timers(&fixture);
    let running_statuses = timers.list(TimerState::Running).all().await.unwrap();
    assert_eq!(running_statuses.len(), 3);
    calls.unblock_handlers();
    assert_each_id_once(&wait_until_drained(&fixture, &calls).await, 20);
}

#[tokio::test]
async fn handler_running_longer_than_lease_keeps_its_claim() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..2 {
        create_instance_timers(&fixture)
            .lease(secs(1))
            .unwrap()
            .spawn(calls.create_blocked_handler());
    }
    set_timer(&fixture, "a", NO_DELAY).await;
    sleep(ms(3500)).await;
    calls.unblock_handlers();
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1]);
}

#[tokio::test]
async fn fence_increases_with_each_run_of_same_id() {
    let fixture = Fixture::start();
    let fences = CallRecorder::default();
    for _ in 0..2 {
        let recorder = fences.clone();
        create_instance_timers(&fixture)
            .spawn(async move |_| recorder.record_call(current().unwrap().fence()));
    }
    for call_count in 1..=6 {
        set_timer(&fixture, "a", NO_DELAY).await;
        fences.wait_for_count(call_count).await;
        // A stored fence above the Redis time simulates a backward jump of the Redis clock.
        if call_count == 3 {
            fixture
                .redis
                .run_command(&["SET", "lock:~rl:fence", "8000000000000000"]);
        }
    }
    let fences = fences.get_calls();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    assert!(fences[3] > 8_000_000_000_000_000, "{fences:?}");
}

#[tokio::test]
async fn shutdown_waits_for_running_handlers_and_leaves_other_timers_pending() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    set_numbered_timers(&fixture, 2, NO_DELAY).await;
    let worker = get_timers(&fixture).spawn(calls.create_blocked_handler());
    calls.wait_for_count(2).await;
    let during_shutdown = async {
        set_timer(&fixture, "late", NO_DELAY).await;
        sleep(ms(300)).await;
    };
    calls
        .assert_graceful_shutdown(worker.shutdown(), during_shutdown)
        .await;
    assert_eq!(get_counts(&fixture).await, [1, 0, 0]);
    assert_eq!(get_status(&fixture, "late").await.timer.attempt(), 0);
    assert_eq!(fixture.redis.list_keys("*workers*"), [""; 0]);
}

#[tokio::test]
async fn idle_worker_sends_at_most_four_commands_per_second() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let proxy = &fixture.proxy;
    set_timer(&fixture, "long-delay", ONE_HOUR).await;
    let client = fixture.create_proxied_builder().build().unwrap();
    client.timers(TIMERS_NAME).spawn(calls.create_handler());
    wait_until("5 script calls", || proxy.get_script_call_count() >= 5).await;
    let count_commands = || {
        let health_check_counts =
            ["INFO", "TIME", "PING"].map(|name| proxy.get_command_count(name));
        proxy.get_round_trip_count() + health_check_counts.iter().sum::<usize>()
    };
    let (initial_command_count, started_at) = (count_commands(), Instant::now());
    sleep(secs(4)).await;
    let command_count = count_commands() - initial_command_count;
    let commands_per_second = command_count as f64 / started_at.elapsed().as_secs_f64();
    assert!(
        commands_per_second <= 4.0,
        "commands_per_second={commands_per_second}"
    );
}

/// Stderr is shared by the whole process, so this test runs itself in a child process to read it.
#[tokio::test]
async fn worker_start_error_is_printed_to_stderr_without_tracing_subscriber() {
    const CHILD_ENV_VAR: &str = "TIMERS_WORKER_CHILD";
    if env::var_os(CHILD_ENV_VAR).is_some() {
        let fixture = Fixture::start();
        let calls = CallRecorder::default();
        for timers in [
            Client::in_memory().timers(TIMERS_NAME),
            fixture.client.timers(""),
        ] {
            timers.spawn(calls.create_handler()).shutdown().await;
        }
        return;
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(CHILD_ENV_VAR, "1")
        .output();
    let stderr = String::from_utf8(output.unwrap().stderr).unwrap();
    for expected_reason in ["an in-memory client", "the timers' name is empty"] {
        assert!(
            stderr.contains(&format!("cannot start: {expected_reason}")),
            "{stderr}"
        );
    }
}
