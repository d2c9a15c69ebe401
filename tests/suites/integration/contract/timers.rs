//! Timers and their workers.

use redis_lock_runtime::{Cancellation, TimerState};
use redis_lock_tests::{CallRecorder, Fixture, ms, run_with_timeout, secs, test_on_topologies};

use super::support::{collect_sorted, generate_names};

test_on_topologies! {
    servers: shared,
    cases: [
        each_timer_reaches_one_worker_with_its_payload,
        timer_can_be_replaced_read_and_cancelled,
        failing_timer_is_retried_and_then_stored_as_failed,
    ],
}

async fn each_timer_reaches_one_worker_with_its_payload(fixture: Fixture) {
    let clients = fixture.create_clients::<3>();
    let recorder = CallRecorder::default();
    let ids = generate_names("user:");
    let timers_by_client = clients.each_ref().map(|client| client.timers("}{提醒}"));
    let timers = &timers_by_client[0];
    for id in &ids {
        timers.set_after(id, ms(200), id).await.unwrap();
    }
    let workers = timers_by_client.each_ref().map(|timers| {
        let recorder = recorder.clone();
        timers.spawn(async move |timer| {
            recorder.record_call((timer.id().to_owned(), timer.payload().to_vec()));
        })
    });
    recorder.wait_for_count(ids.len()).await;
    for worker in workers {
        worker.shutdown().await;
    }

    let expected_calls: Vec<_> = ids
        .iter()
        .map(|id| (id.clone(), id.clone().into_bytes()))
        .collect();
    assert_eq!(collect_sorted(recorder.get_calls()), expected_calls);
    let counts = timers.counts().await.unwrap();
    assert_eq!((counts.pending, counts.running, counts.failed), (0, 0, 0));
}

async fn timer_can_be_replaced_read_and_cancelled(fixture: Fixture) {
    let timers = fixture.client.timers("reminders");
    for payload in ["old", "new"] {
        timers.set_after("id", secs(600), payload).await.unwrap();
    }
    let status = timers.get("id").await.unwrap().unwrap();
    assert_eq!(status.timer.payload(), b"new");
    assert_eq!(timers.cancel("id").await.unwrap(), Cancellation::Cancelled);
    assert_eq!(timers.cancel("id").await.unwrap(), Cancellation::Absent);
}

async fn failing_timer_is_retried_and_then_stored_as_failed(fixture: Fixture) {
    let timers = fixture.client.timers("reminders").max_attempts(2).unwrap();
    let timers = timers.backoff(ms(10), ms(10)).unwrap();
    let recorder = CallRecorder::default();
    let handler_recorder = recorder.clone();
    let worker = timers.spawn(async move |timer| {
        handler_recorder.record_call(timer.attempt());
        Err::<(), _>("no such user")
    });
    timers.set_after("id", ms(0), "").await.unwrap();
    assert_eq!(recorder.wait_for_count(2).await, [1, 2]);
    run_with_timeout("the worker to shut down", worker.shutdown()).await;

    let failed_timers = timers.list(TimerState::Failed).all().await.unwrap();
    assert_eq!(failed_timers[0].last_error.as_deref(), Some("no such user"));
}
