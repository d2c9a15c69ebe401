//! Helpers for the deployments suite.

use redis_lock_runtime::{Client, Result};
use redis_lock_tests::faults::FaultHarness;
use redis_lock_tests::{CallRecorder, Fixture, TEST_TIMEOUT, Topology, ms, secs, wait_for_renewal};

pub const SENTINEL: Topology = Topology::Sentinel { replicas: 1 };
pub const CLUSTER: Topology = Topology::Cluster { replicas: 1 };
pub const CLUSTER_WITHOUT_REPLICAS: Topology = Topology::Cluster { replicas: 0 };

/// Starts the workload of the fault harness on the deployment of `fixture`.
pub fn start_harness(fixture: Fixture) -> FaultHarness {
    FaultHarness::start(env!("CARGO_BIN_EXE_faults"), fixture, 1)
}

pub fn create_client_from_url(url: impl AsRef<str>) -> Client {
    Client::builder(url).build().unwrap()
}

/// Acquires and releases the lock `job`.
pub async fn acquire_and_release(client: &Client) -> Result<()> {
    client.lock("job").run(async {}).await
}

#[track_caller]
pub fn assert_contains(text: &str, expected_fragment: &str) {
    assert!(
        text.contains(expected_fragment),
        "expected {expected_fragment:?} in {text:?}"
    );
}

/// Starts a listener, and returns a recorder of the expired keys that match `notify:*`.
pub async fn record_expired_keys(client: &Client) -> CallRecorder<String> {
    let recorder = CallRecorder::default();
    let handler_recorder = recorder.clone();
    client
        .on_expired("push", "notify:*")
        .spawn(async move |key| handler_recorder.record_call(key.to_string()))
        .await
        .unwrap();
    recorder
}

/// Exercises contention, renewal and release in each lock mode, then a `once_per` lock and a job.
pub async fn assert_locks_and_jobs_work(client: &Client) {
    let create_lock = || client.lock("job").lease(secs(3)).timeout(TEST_TIMEOUT);
    for holder_lock in [
        create_lock(),
        create_lock().shared(true),
        create_lock().permits(2),
    ] {
        let guard = holder_lock.acquire().await.unwrap();
        assert!(create_lock().timeout(ms(50)).acquire().await.is_err());
        wait_for_renewal(&guard, secs(3)).await;
        tokio::try_join!(create_lock().shared(true).run(async {}), guard.release()).unwrap();
    }
    let daily_lock = client.lock("digest").once_per("1d");
    daily_lock.run(async {}).await.unwrap();

    let recorder = CallRecorder::default();
    let job = client.job("sweep", "100ms").unwrap();
    let job_handle = job.spawn(recorder.create_handler());
    recorder.wait_for_count(1).await;
    job_handle.shutdown().await;
}

/// Sets a timer, and asserts that a worker receives it.
pub async fn assert_timers_work(client: &Client) {
    let timers = client.timers("reminders");
    let recorder = CallRecorder::default();
    let worker = timers.spawn(recorder.create_handler());
    timers.set_after("id", ms(50), "").await.unwrap();
    assert_eq!(recorder.wait_for_count(1).await[0].id(), "id");
    worker.shutdown().await;
}
