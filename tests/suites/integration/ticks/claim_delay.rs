//! An instance whose last claim was rejected delays its next claim, so that the instance that ran
//! the last tick claims first. The delay must not cause a missed tick.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use redis_lock_runtime::{Client, Job, Tick};
use redis_lock_tests::{CallRecorder, Fixture, wait_until};

use super::support::{
    HOUR_MS, TEN_YEAR_SCHEDULE, assert_ticks_increase, build_job, create_clock_shift, get_now_ms,
    get_scheduled_times_ms,
};

fn create_mid_hour_clock_shift() -> Arc<AtomicI64> {
    create_clock_shift(get_now_ms() / HOUR_MS * HOUR_MS + HOUR_MS / 2)
}

/// Waits until a job of `client` has processed the reply to a claim that it has already sent.
async fn wait_for_claim_reply(client: &Client) {
    // The reply to this request arrives after the reply to the claim.
    client.lock("barrier").run(async {}).await.unwrap();
    tokio::task::yield_now().await;
}

/// Spawns an hourly job that connects through the proxy, and returns it with its clock shift. Its
/// claim for the current tick is rejected: another instance has run that tick and shut down.
async fn spawn_job_with_rejected_claim(
    fixture: &Fixture,
    calls: &CallRecorder<Tick>,
) -> (Job, Arc<AtomicI64>) {
    let clock_shift = create_mid_hour_clock_shift();
    let spawn_job = |client: &Client| {
        build_job(client, "1h")
            .catch_up(Duration::MAX)
            .clock_shift(Arc::clone(&clock_shift))
            .spawn(calls.create_handler())
    };
    let previous_runner = spawn_job(&fixture.create_client());
    calls.wait_for_count(1).await;
    previous_runner.shutdown().await;

    let client = fixture.create_proxied_builder().build().unwrap();
    let job = spawn_job(&client);
    wait_until("a claim", || fixture.proxy.get_script_call_count() > 0).await;
    wait_for_claim_reply(&client).await;
    (job, clock_shift)
}

#[tokio::test]
async fn tick_due_just_before_shutdown_runs() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let (job, clock_shift) = spawn_job_with_rejected_claim(&fixture, &calls).await;
    clock_shift.fetch_add(HOUR_MS, Ordering::Relaxed);
    let shutdown = job.shutdown();
    tokio::join!(shutdown, calls.wait_for_count(2));
    assert_ticks_increase(&calls.get_calls());
}

#[tokio::test]
async fn tick_due_just_before_reschedule_runs() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let (job, clock_shift) = spawn_job_with_rejected_claim(&fixture, &calls).await;
    clock_shift.fetch_add(HOUR_MS, Ordering::Relaxed);
    job.reschedule(TEN_YEAR_SCHEDULE).unwrap();
    let ticks_ms = get_scheduled_times_ms(&calls.wait_for_count(2).await);
    assert_eq!(ticks_ms[1], ticks_ms[0] + HOUR_MS);
}

#[tokio::test]
async fn shutdown_before_next_tick_sends_no_claim() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let (job, _) = spawn_job_with_rejected_claim(&fixture, &calls).await;
    fixture.proxy.start_recording();
    job.shutdown().await;
    assert_eq!(calls.get_call_count(), 1);
    assert_eq!(fixture.proxy.get_recorded_calls("tick:job").len(), 0);
}

#[tokio::test]
async fn rejected_rerun_check_does_not_delay_next_claim() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let client = fixture.create_proxied_builder().build().unwrap();
    fixture.proxy.start_recording();
    let clock_shift = create_mid_hour_clock_shift();
    let job = build_job(&client, "1h")
        .catch_up(Duration::MAX)
        .rerun_unfinished()
        .clock_shift(Arc::clone(&clock_shift))
        .spawn(calls.create_handler());
    // These arguments identify a claim without a tick, which checks if the last run needs a rerun.
    wait_until("the rerun check", || {
        !fixture.proxy.get_recorded_calls(" 1 0 0 0 ").is_empty()
    })
    .await;
    wait_for_claim_reply(&client).await;
    // Only a job that delays its claim would run the due tick during the shutdown.
    clock_shift.fetch_add(HOUR_MS, Ordering::Relaxed);
    job.shutdown().await;
    assert_eq!(calls.get_call_count(), 1);
}
