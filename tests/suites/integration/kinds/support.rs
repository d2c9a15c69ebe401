//! Helpers for the kinds suite.

use std::process::Command;

use redis_lock_runtime::{Client, Error, Guard, IntoKeys, Lock};
use redis_lock_tests::{Fixture, Process, Topology, run_with_timeout, wait_for_value};

/// The values of the `LOCK_API` argument of `kinds_worker`: `#[redis_lock]` and `Client::lock`.
pub const LOCK_APIS: [&str; 2] = ["attribute", "builder"];

pub const CLUSTER_WITHOUT_REPLICAS: Topology = Topology::Cluster { replicas: 0 };

/// Functions that set the two lock modes in which a key has several holders: shared and permits.
pub const GROUP_MODE_SETTERS: [fn(Lock) -> Lock; 2] =
    [|lock| lock.shared(true), |lock| lock.permits(2)];

/// Returns a lock on `keys` that has its own client and makes a single attempt.
pub fn create_lock(fixture: &Fixture, keys: impl IntoKeys) -> Lock {
    fixture.create_client().lock(keys).retry(0)
}

/// Acquires `lock`. Panics on an error, or after `TEST_TIMEOUT`.
pub async fn acquire_lock(lock: Lock) -> Guard {
    let result = run_with_timeout("the lock to be acquired", lock.acquire()).await;
    result.unwrap()
}

/// Runs an empty body under `lock`, and returns whether that failed with `Error::Busy`. Panics on
/// any other error.
pub async fn is_busy(lock: Lock) -> bool {
    match lock.run(async {}).await {
        Ok(()) => false,
        Err(Error::Busy { .. }) => true,
        Err(error) => panic!("expected success or Error::Busy, got {error:?}"),
    }
}

/// Waits until the wait queue of `key` in Redis has exactly `waiter_count` waiters.
pub async fn wait_for_waiters(client: &Client, key: &str, waiter_count: u32) {
    wait_for_value(&format!("{waiter_count} waiters on {key:?}"), async || {
        let status = client.inspect().lock(key).await.unwrap();
        status.filter(|status| status.waiters == waiter_count)
    })
    .await;
}

/// Starts `kinds_worker` with a lease of 2 s, and with enough retries to outlast any test.
pub fn spawn_worker(
    fixture: &Fixture,
    workload: &str,
    lock_api: &str,
    task_count: usize,
) -> Process {
    let url = format!("{}?retry=300&lease=2s", fixture.get_url());
    Process::spawn(
        Command::new(env!("CARGO_BIN_EXE_kinds_worker"))
            .env_clear()
            .env("REDIS_LOCK_URL", url)
            .args([workload, lock_api])
            .arg(fixture.overlap_checker.get_path())
            .arg(task_count.to_string()),
    )
}

/// Runs four workers concurrently, and asserts that each one exits successfully.
pub async fn run_four_workers(
    fixture: &Fixture,
    workload: &str,
    lock_api: &str,
    task_count: usize,
) {
    for mut worker in [(); 4].map(|()| spawn_worker(fixture, workload, lock_api, task_count)) {
        assert!(worker.wait_for_exit().await.success());
    }
}
