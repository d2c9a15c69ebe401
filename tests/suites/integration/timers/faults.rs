//! Killed workers, lost leases, Redis errors, restarts and outages.

use redis_lock_runtime::{Client, Timer};
use redis_lock_tests::{CallRecorder, Fixture, ms, run_with_timeout, secs, wait_until};
use tokio::time::sleep;

use super::support::{
    NO_DELAY, ONE_HOUR, TIMERS_NAME, assert_each_id_once, create_instance_timers,
    create_proxied_timers, format_timers_key, get_attempt_numbers, get_counts, get_ids, get_timers,
    set_numbered_timers, set_timer, wait_until_drained,
};
use crate::occurrence_worker::spawn_worker_process;

#[tokio::test]
async fn only_timers_started_by_killed_worker_get_second_attempt() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    set_numbered_timers(&fixture, 10, NO_DELAY).await;
    let mut hanging_worker = spawn_worker_process(&fixture, &["hang-in-timers", "3"]);
    let mut started_ids = Vec::new();
    for _ in 0..3 {
        started_ids.push(hanging_worker.wait_for_line("running").await);
    }
    get_timers(&fixture).spawn(calls.create_handler());
    calls.wait_for_count(7).await;
    sleep(ms(1500)).await;
    assert_eq!(calls.get_call_count(), 7);

    hanging_worker.kill();
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_each_id_once(&calls, 10);
    for call in calls {
        let was_started = started_ids.iter().any(|id| id == call.id());
        assert_eq!(call.attempt(), 1 + u32::from(was_started), "{call:?}");
    }
}

#[tokio::test]
async fn partitioned_worker_cancels_handler_before_another_worker_runs_timer() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let handler = {
        let overlap_checker = fixture.overlap_checker.clone();
        let blocked_handler = calls.create_blocked_handler();
        async move |timer: Timer| {
            let _section = overlap_checker.enter_section("a", 0);
            blocked_handler(timer).await;
        }
    };
    // The handler is cancelled 10% of the lease before it expires, so the margin is 600 ms.
    let proxied_timers = create_proxied_timers(&fixture)
        .await
        .lease(secs(6))
        .unwrap();
    proxied_timers.spawn(handler.clone());
    set_timer(&fixture, "a", NO_DELAY).await;
    calls.wait_for_count(1).await;
    let direct_worker = get_timers(&fixture).spawn(handler);
    fixture.proxy.start_recording();
    fixture.proxy.stall_traffic();
    calls.wait_for_count(2).await;
    assert_eq!(fixture.overlap_checker.get_max_concurrency("a"), 1);

    // The partitioned worker's late report must not affect the claim of `direct_worker`.
    fixture.proxy.restore_traffic();
    wait_until("the late report", || {
        !fixture
            .proxy
            .get_recorded_calls("lost its lease")
            .is_empty()
    })
    .await;
    sleep(secs(1)).await;
    assert_eq!(get_counts(&fixture).await, [0, 1, 0]);

    // The reconnected worker runs new timers.
    calls.unblock_handlers();
    direct_worker.shutdown().await;
    set_timer(&fixture, "b", NO_DELAY).await;
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1, 2, 1]);
}

#[tokio::test]
async fn worker_resumes_after_repeated_redis_errors_and_shuts_down_during_outage() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let worker = create_proxied_timers(&fixture)
        .await
        .spawn(calls.create_handler());
    let due_key = format_timers_key("due");
    fixture
        .redis
        .run_command(&["SET", &due_key, "not a sorted set"]);
    wait_until("more than 12 script calls", || {
        fixture.proxy.get_script_call_count() > 12
    })
    .await;
    fixture.redis.run_command(&["DEL", &due_key]);
    set_timer(&fixture, "a", NO_DELAY).await;
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1]);
    fixture.proxy.stall_traffic();
    run_with_timeout("the worker to shut down", worker.shutdown()).await;
}

#[tokio::test]
async fn redis_at_maxmemory_rejects_new_timers_and_drains_existing_timers() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    set_numbered_timers(&fixture, 5, NO_DELAY).await;
    create_instance_timers(&fixture)
        .concurrency(1)
        .unwrap()
        .spawn(calls.create_blocked_handler());
    calls.wait_for_count(1).await;
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    let result = get_timers(&fixture).set_after("new", NO_DELAY, "").await;
    let error = result.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");
    calls.unblock_handlers();
    assert_each_id_once(&wait_until_drained(&fixture, &calls).await, 5);
}

#[tokio::test]
async fn restart_from_snapshot_reruns_completed_timer_but_not_running_timer() {
    let mut fixture = Fixture::start();
    let url = format!("{}?restart_grace=0s", fixture.get_url());
    let timers = Client::builder(url).build().unwrap().timers(TIMERS_NAME);
    let set_due_timer = async |id: &str| timers.set_after(id, NO_DELAY, id).await.unwrap();
    let (long_calls, other_calls) = (CallRecorder::default(), CallRecorder::default());
    let handler = {
        let long_handler = long_calls.create_blocked_handler();
        let other_handler = other_calls.create_blocked_handler();
        async move |timer: Timer| match timer.id() {
            "long" => long_handler(timer).await,
            _ => other_handler(timer).await,
        }
    };
    set_due_timer("long").await;
    set_due_timer("short").await;
    timers.clone().lease(ONE_HOUR).unwrap().spawn(handler);
    tokio::join!(long_calls.wait_for_count(1), other_calls.wait_for_count(1));
    fixture.redis.run_command(&["SAVE"]);
    other_calls.unblock_handlers();
    let running_key = format_timers_key("running");
    wait_until("the completion report for \"short\"", || {
        fixture.redis.run_query::<usize>(&["HLEN", &running_key]) == 1
    })
    .await;
    // Once the worker has claimed another timer, it has read the reply to its report.
    set_due_timer("next").await;
    other_calls.wait_for_count(2).await;

    fixture.get_server_mut().restart();
    other_calls.wait_for_count(3).await;
    long_calls.unblock_handlers();
    let other_calls = wait_until_drained(&fixture, &other_calls).await;
    assert_eq!(get_ids(&other_calls), ["short", "next", "short"]);
    assert_eq!(get_attempt_numbers(&other_calls), [1, 1, 2]);
    assert_eq!(long_calls.get_call_count(), 1);
}

#[tokio::test]
async fn shutdown_started_during_outage_reports_completion_after_outage() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let worker = fixture
        .create_proxied_builder()
        .unavailable_after(secs(2))
        .build()
        .unwrap()
        .timers(TIMERS_NAME)
        .spawn(calls.create_blocked_handler());
    set_timer(&fixture, "a", NO_DELAY).await;
    calls.wait_for_count(1).await;
    fixture.proxy.close_connections();
    // Within 4 s, a worker request fails and `unavailable_after` elapses.
    sleep(secs(4)).await;
    let during_shutdown = async {
        sleep(ms(500)).await;
        fixture.proxy.restore_traffic();
    };
    calls
        .assert_graceful_shutdown(worker.shutdown(), during_shutdown)
        .await;
    assert_eq!(get_counts(&fixture).await, [0, 0, 0]);
}
