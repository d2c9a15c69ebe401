//! `once_per` locks and jobs.

use std::time::SystemTime;

use futures_util::future::join_all;
use redis_lock_runtime::Error;
use redis_lock_tests::{CallRecorder, Fixture, TEST_TIMEOUT, test_on_topologies};

use super::support::collect_sorted;

test_on_topologies! {
    servers: shared,
    cases: [
        tick_runs_once_for_concurrent_and_later_calls,
        job_on_three_instances_repeats_no_tick,
    ],
}

async fn tick_runs_once_for_concurrent_and_later_calls(fixture: Fixture) {
    let now = SystemTime::now();
    let run_tick = async || {
        let builder = fixture.create_builder().wall_clock(move || now);
        let client = builder.build().unwrap();
        let lock = client.lock("digest").once_per("1d").timeout(TEST_TIMEOUT);
        lock.run(async {}).await
    };
    let mut results = join_all([run_tick(), run_tick(), run_tick()]).await;
    results.push(run_tick().await);

    let success_count = results.iter().filter(|result| result.is_ok()).count();
    let tick_taken_count = results
        .iter()
        .filter(|result| matches!(result, Err(Error::TickTaken { .. })))
        .count();
    assert_eq!((success_count, tick_taken_count), (1, 3), "{results:?}");
}

async fn job_on_three_instances_repeats_no_tick(fixture: Fixture) {
    let clients = fixture.create_clients::<3>();
    let recorder = CallRecorder::default();
    for client in &clients {
        let recorder = recorder.clone();
        let job = client.job("sweep", "200ms").unwrap();
        job.spawn(async move |tick| recorder.record_call(tick.scheduled_at()));
    }
    recorder.wait_for_count(6).await;
    join_all(clients.iter().map(|client| client.shutdown())).await;

    let tick_times = collect_sorted(recorder.get_calls());
    assert!(
        tick_times.windows(2).all(|pair| pair[0] < pair[1]),
        "a tick ran twice: {tick_times:?}"
    );
    assert!(!fixture.is_locked("sweep"));
}
