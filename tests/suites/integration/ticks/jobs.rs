//! A job's options, its last-run record and its shutdown.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use redis_lock_runtime::{Client, Job, Outcome, current};
use redis_lock_tests::{
    CallRecorder, Direction, Fixture, assert_invalid, ms, run_with_timeout, secs, to_unix_ms,
};
use tokio::sync::Barrier;
use tokio::time::sleep;

use super::support::{
    HOUR_MS, TEN_YEAR_SCHEDULE, assert_ticks_increase, build_job, build_single_tick_job,
    create_clock_shift, get_now_ms, get_scheduled_times_ms, wait_for_outcome,
};

#[tokio::test]
async fn handler_receives_scheduled_time_holds_lock_and_never_starts_early() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let recorder = calls.clone();
    build_job(&fixture.client, "300ms").spawn(async move |tick| {
        recorder.record_call((tick, SystemTime::now(), current().unwrap().key().to_owned()));
    });
    for (tick, started_at, key) in calls.wait_for_count(3).await {
        assert_eq!(to_unix_ms(tick.scheduled_at()) % 300, 0);
        assert!(started_at >= tick.scheduled_at() && !tick.is_rerun());
        assert_eq!(key, "job");
    }
}

#[tokio::test]
async fn last_run_is_recorded_in_redis() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    build_single_tick_job(&fixture.client).spawn(calls.create_blocked_handler());
    let scheduled_at = calls.wait_for_count(1).await[0].scheduled_at();
    let active_run = wait_for_outcome(&fixture, Outcome::Running).await;
    assert_eq!(active_run.duration, None);
    sleep(ms(100)).await;
    calls.unblock_handlers();

    let run = wait_for_outcome(&fixture, Outcome::Succeeded).await;
    assert_eq!((run.tick, run.rerun), (scheduled_at, false));
    assert_eq!(run.runner.pid, std::process::id());
    assert!(!run.runner.host.is_empty());
    assert!(run.duration >= Some(ms(100)), "{run:?}");
    assert!(fixture.redis.get_pttl("lock:~rl:tick:job") > 0);
}

#[tokio::test]
async fn reschedule_applies_immediately_and_invalid_schedule_changes_nothing() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let job = build_job(&fixture.client, TEN_YEAR_SCHEDULE).spawn(calls.create_handler());
    sleep(ms(100)).await;
    job.reschedule("300 MS").unwrap();
    calls.wait_for_count(2).await;
    for invalid_schedule in ["0 0 30 2 *", "61 * * * *", ""] {
        assert_invalid(job.reschedule(invalid_schedule));
    }
    let ticks_ms = get_scheduled_times_ms(&calls.wait_for_count(calls.get_call_count() + 2).await);
    assert!(
        ticks_ms.iter().all(|tick_ms| tick_ms % 300 == 0),
        "{ticks_ms:?}"
    );

    job.reschedule(TEN_YEAR_SCHEDULE).unwrap();
    let rescheduled_at_ms = get_now_ms();
    sleep(ms(900)).await;
    let ticks_ms = get_scheduled_times_ms(&calls.get_calls());
    assert!(ticks_ms.iter().all(|tick_ms| *tick_ms <= rescheduled_at_ms));
}

#[tokio::test]
async fn ticks_run_during_repeated_reschedule_with_same_schedule() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let job = build_job(&fixture.client, "200ms").spawn(calls.create_handler());
    let reschedule_loop = async {
        loop {
            job.reschedule("200ms").unwrap();
            sleep(ms(1)).await;
        }
    };
    tokio::select! {
        ticks = calls.wait_for_count(5) => assert_ticks_increase(&ticks),
        () = reschedule_loop => {}
    }
}

#[test]
fn invalid_options_are_rejected_with_reason() {
    let client = Client::in_memory();
    let build_hourly_job = || build_job(&client, "@hourly");
    for (result, expected_text) in [
        (client.job("", "1s"), "empty"),
        (client.job("job", "0 0 31 2 *"), "0 0 31 2 *"),
        (build_hourly_job().timezone("Mars/Olympus"), "Mars/Olympus"),
        (build_hourly_job().lease(Duration::ZERO), "lease"),
        (build_hourly_job().max_hold(Duration::ZERO), "max_hold"),
    ] {
        let message = assert_invalid(result);
        assert!(message.contains(expected_text), "{message}");
    }
}

#[tokio::test]
async fn catch_up_runs_only_latest_missed_tick_within_window() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let latest_tick_ms = get_now_ms() / HOUR_MS * HOUR_MS;
    let spawn_instance = |catch_up_window| {
        build_job(&fixture.create_client(), "@hourly")
            .catch_up(catch_up_window)
            .clock_shift(create_clock_shift(latest_tick_ms + 600_000))
            .spawn(calls.create_handler())
    };
    spawn_instance(Duration::ZERO);
    spawn_instance(secs(590));
    sleep(ms(700)).await;
    assert_eq!(calls.get_calls(), []);
    spawn_instance(secs(10 * 3600));
    spawn_instance(secs(10 * 3600));
    calls.wait_for_count(1).await;
    sleep(ms(700)).await;
    assert_eq!(get_scheduled_times_ms(&calls.get_calls()), [latest_tick_ms]);
}

#[tokio::test]
async fn shutdown_waits_for_run_and_release_and_starts_no_new_run() {
    for shuts_down_client in [false, true] {
        let fixture = Fixture::start();
        let calls = CallRecorder::default();
        let job = build_job(&fixture.client, "100ms").spawn(calls.create_blocked_handler());
        calls.wait_for_count(1).await;
        let shutdown = async {
            match shuts_down_client {
                true => fixture.client.shutdown().await,
                false => job.shutdown().await,
            }
        };
        calls
            .assert_graceful_shutdown(shutdown, sleep(ms(400)))
            .await;
        assert!(!fixture.is_locked("job"));
        wait_for_outcome(&fixture, Outcome::Succeeded).await;
        sleep(ms(300)).await;
        assert_eq!(calls.get_call_count(), 1);
    }
}

#[tokio::test]
async fn tick_runs_when_grant_arrives_during_shutdown() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let client = fixture.create_proxied_builder().build().unwrap();
    client.lock("warm-up").run(async {}).await.unwrap();
    let mut grant_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "tick:job");
    let job = build_single_tick_job(&client).spawn(calls.create_handler());
    grant_reply.wait_for_match().await;
    let delayed_delivery = async {
        sleep(ms(10)).await;
        grant_reply.deliver_message();
    };
    tokio::join!(job.shutdown(), delayed_delivery);
    assert_eq!(calls.get_call_count(), 1);
}

#[tokio::test]
async fn handler_can_shut_down_its_own_job() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let job_cell = Arc::new(OnceLock::<Job>::new());
    let (handler_job_cell, recorder) = (Arc::clone(&job_cell), calls.clone());
    let job = build_job(&fixture.client, "100ms").spawn(async move |tick| {
        handler_job_cell.get().unwrap().shutdown().await;
        recorder.record_call(tick);
    });
    job_cell.set(job.clone()).unwrap();
    calls.wait_for_count(1).await;
    run_with_timeout("the job to shut down", job.shutdown()).await;
    assert_eq!(calls.get_call_count(), 1);
}

#[tokio::test]
async fn in_memory_job_with_rerun_unfinished_runs_only_at_its_ticks() {
    let calls = CallRecorder::default();
    build_job(&Client::in_memory(), "200ms")
        .rerun_unfinished()
        .spawn(calls.create_handler());
    let ticks = calls.wait_for_count(3).await;
    assert_ticks_increase(&ticks);
    assert!(get_scheduled_times_ms(&ticks)[2] <= get_now_ms());
}

#[tokio::test]
async fn handlers_of_two_jobs_can_shut_down_client_concurrently() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let barrier = Arc::new(Barrier::new(2));
    for job_name in ["job-1", "job-2"] {
        let client = fixture.client.clone();
        let (barrier, recorder) = (Arc::clone(&barrier), calls.clone());
        let builder = client.job(job_name, "100ms").unwrap();
        builder.spawn(async move |tick| {
            barrier.wait().await;
            client.shutdown().await;
            recorder.record_call(tick);
        });
    }
    calls.wait_for_count(2).await;
    run_with_timeout("the client to shut down", fixture.client.shutdown()).await;
}

#[tokio::test]
async fn shutdown_from_handler_waits_for_handler_whose_own_shutdown_call_has_returned() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let build_named_job = |job_name| {
        let builder = fixture.client.job(job_name, TEN_YEAR_SCHEDULE).unwrap();
        builder.catch_up(Duration::MAX)
    };
    let idle_job = build_job(&fixture.client, TEN_YEAR_SCHEDULE).spawn(async |_| ());
    let blocked_handler = calls.create_blocked_handler();
    let busy_job = build_named_job("busy").spawn(async move |tick| {
        idle_job.shutdown().await;
        blocked_handler(tick).await;
    });
    calls.wait_for_count(1).await;

    let events = CallRecorder::default();
    let recorder = events.clone();
    build_named_job("admin").spawn(async move |_| {
        recorder.record_call("shutdown called");
        busy_job.shutdown().await;
        recorder.record_call("shutdown returned");
    });
    let during_shutdown = async {
        events.wait_for_count(1).await;
        sleep(ms(100)).await;
    };
    calls
        .assert_graceful_shutdown(events.wait_for_count(2), during_shutdown)
        .await;
}
