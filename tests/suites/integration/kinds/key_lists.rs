//! Locks on several keys at once.

use std::assert_matches;
use std::future::pending;
use std::time::Instant;

use redis_lock_runtime::{Error, Guard, Lock, Result, redis_lock};
use redis_lock_tests::{
    Fixture, assert_invalid, assert_unavailable, run_with_timeout, secs, wait_until,
};
use tokio::time::sleep;

use super::support::{
    CLUSTER_WITHOUT_REPLICAS, LOCK_APIS, acquire_lock, create_lock, run_four_workers,
    wait_for_waiters,
};

#[tokio::test]
async fn transfers_in_opposite_orders_never_deadlock_in_cluster() {
    for lock_api in LOCK_APIS {
        let fixture = Fixture::start_with_topology(CLUSTER_WITHOUT_REPLICAS);
        let find_port = |redis_key| fixture.deployment.find_primary(redis_key).port();
        assert_ne!(find_port("lock:account:a"), find_port("lock:account:b"));
        run_four_workers(&fixture, "transfer", lock_api, 3).await;
        let checker = &fixture.overlap_checker;
        assert_eq!(checker.assert_exclusive("account:a").len(), 4 * 3 * 15);
        assert_eq!(checker.assert_exclusive("account:b").len(), 4 * 2 * 15);
    }
}

#[tokio::test]
async fn failed_acquire_reports_busy_key_and_holds_no_key() {
    #[redis_lock(
        key = ["c", "b", "a"],
        retry = 1,
        min_hold_ms = 60_000,
        client = fixture.create_client()
    )]
    async fn run_annotated(fixture: &Fixture) -> Result<()> {
        Ok(())
    }
    let fixture = Fixture::start_with_topology(CLUSTER_WITHOUT_REPLICAS);
    let _guard = acquire_lock(create_lock(&fixture, "b")).await;
    let assert_rolled_back = |result: Result<()>| {
        assert_matches!(result, Err(Error::Busy { key, .. }) if key == "b");
        assert!(!fixture.is_locked("a") && !fixture.is_locked("c"));
    };
    assert_rolled_back(run_annotated(&fixture).await);
    assert_rolled_back(create_lock(&fixture, ["c", "b", "a"]).run(async {}).await);
}

#[tokio::test]
async fn cancelled_acquire_releases_acquired_keys() {
    let fixture = Fixture::start();
    let _guard = acquire_lock(create_lock(&fixture, "b")).await;
    let acquire_task = tokio::spawn(create_lock(&fixture, ["a", "b"]).wait_forever().acquire());
    wait_for_waiters(&fixture.create_client(), "b", 1).await;
    assert!(fixture.is_locked("a"));
    acquire_task.abort();
    wait_until("the first key to be released", || !fixture.is_locked("a")).await;
}

#[tokio::test]
async fn losing_one_key_cancels_body_and_releases_other_keys() {
    let fixture = Fixture::start();
    let call = create_lock(&fixture, ["a", "b"]).lease(secs(2)).run(async {
        fixture.redis.run_command(&["DEL", "lock:b"]);
        pending::<()>().await;
    });
    let result = run_with_timeout("the lock to be lost", call).await;
    assert_matches!(result, Err(Error::Lost { key, .. }) if key == "b");
    assert!(!fixture.is_locked("a"));
}

#[tokio::test]
async fn empty_or_oversized_key_list_is_invalid() {
    let fixture = Fixture::start();
    for key_count in [0, 1001] {
        let keys: Vec<_> = (0..key_count).map(|index| index.to_string()).collect();
        let message = assert_invalid(create_lock(&fixture, keys).run(async {}).await);
        assert!(message.contains("the number of keys"), "{message}");
    }
}

/// Acquires `lock`, whose keys are `a` and `b`, while another client holds `b`. Once `lock` has `a`
/// and is waiting for `b`, awaits `during_wait` and then releases `b`.
async fn acquire_after_wait(fixture: &Fixture, lock: Lock, during_wait: impl Future) -> Guard {
    let blocking_guard = acquire_lock(create_lock(fixture, "b")).await;
    let acquire_task = tokio::spawn(acquire_lock(lock.wait_forever()));
    wait_for_waiters(&fixture.create_client(), "b", 1).await;
    during_wait.await;
    blocking_guard.release().await.unwrap();
    acquire_task.await.unwrap()
}

#[tokio::test]
async fn key_lost_while_waiting_for_next_key_is_reacquired() {
    let fixture = Fixture::start();
    let lose_first_key = async {
        fixture.redis.run_command(&["DEL", "lock:a"]);
        sleep(secs(2)).await;
    };
    let lock = create_lock(&fixture, ["a", "b"]).lease(secs(2));
    let guard = acquire_after_wait(&fixture, lock, lose_first_key).await;
    assert!(fixture.is_locked("a"));
    guard.release().await.unwrap();
}

#[tokio::test]
async fn min_hold_and_max_hold_start_once_all_keys_are_held() {
    let fixture = Fixture::start();
    let lock = create_lock(&fixture, ["a", "b"])
        .min_hold(secs(2))
        .max_hold(secs(2));
    // The `async` block delays the creation of `sleep`, which fixes its deadline, until the wait.
    let guard = acquire_after_wait(&fixture, lock, async { sleep(secs(3)).await }).await;
    guard.release().await.unwrap();
    assert!(fixture.is_locked("a") && fixture.is_locked("b"));
}

#[tokio::test]
async fn outage_between_two_keys_is_reported_without_extra_delay() {
    let fixture = Fixture::start();
    let _guard = acquire_lock(create_lock(&fixture, "b")).await;
    let builder = fixture.create_proxied_builder().unavailable_after(secs(3));
    let proxied_client = builder.build().unwrap();
    let acquire_task = tokio::spawn(proxied_client.lock(["a", "b"]).timeout(secs(60)).acquire());
    wait_for_waiters(&fixture.create_client(), "b", 1).await;

    fixture.proxy.stall_traffic();
    let stalled_at = Instant::now();
    assert_unavailable(acquire_task.await.unwrap());
    let elapsed = stalled_at.elapsed();
    assert!(elapsed < secs(5), "the acquire failed after {elapsed:?}");
}
