//! Locks with `permits`, which limit the number of concurrent holders.

use std::time::Instant;

use futures_util::future::join_all;
use redis_lock_tests::{Fixture, assert_invalid, run_with_timeout, secs};

use super::support::{
    GROUP_MODE_SETTERS, LOCK_APIS, acquire_lock, create_lock, is_busy, run_four_workers,
    spawn_worker, wait_for_waiters,
};

#[tokio::test]
async fn three_permits_allow_exactly_three_holders_across_four_processes() {
    for lock_api in LOCK_APIS {
        let fixture = Fixture::start();
        run_four_workers(&fixture, "cycle-permit", lock_api, 2).await;
        let checker = &fixture.overlap_checker;
        assert_eq!(checker.get_entries("pool").len(), 4 * 2 * 15);
        assert_eq!(checker.get_max_concurrency("pool"), 3);
        assert!(!fixture.is_locked("pool"));
    }
}

#[tokio::test]
async fn permit_of_killed_holder_expires_within_one_lease_while_others_renew() {
    for lock_api in LOCK_APIS {
        let fixture = Fixture::start();
        let mut holders = [(); 3].map(|()| spawn_worker(&fixture, "hold-permit", lock_api, 1));
        for holder in &mut holders {
            holder.wait_for_line("acquired").await;
        }
        let mut waiter = spawn_worker(&fixture, "hold-permit", lock_api, 2);
        wait_for_waiters(&fixture.create_client(), "pool", 1).await;

        holders[0].kill();
        let killed_at = Instant::now();
        fixture.overlap_checker.record_kill(holders[0].get_pid());
        waiter.wait_for_line("acquired").await;
        let elapsed = killed_at.elapsed();
        // The bound is the worker's lease of 2 s plus a margin of 1 s.
        assert!(
            elapsed < secs(2 + 1),
            "the waiter acquired after {elapsed:?}"
        );
        assert!(is_busy(create_lock(&fixture, "pool").permits(3)).await);
        assert_eq!(fixture.overlap_checker.get_max_concurrency("pool"), 3);
    }
}

#[tokio::test]
async fn mismatched_permit_count_is_invalid_until_key_is_released() {
    let fixture = Fixture::start();
    let create_permit_lock = |permit_count| create_lock(&fixture, "pool").permits(permit_count);
    for (held_count, requested_count) in [(3, 2), (3, 1), (1, 3)] {
        let guard = acquire_lock(create_permit_lock(held_count)).await;
        let mismatched_lock = create_permit_lock(requested_count).wait_forever();
        let call = mismatched_lock.run(async {});
        let message = assert_invalid(run_with_timeout("the mismatched call to fail", call).await);
        let expected_fragment =
            format!("permits = {held_count}, but this call specifies permits = {requested_count}");
        assert!(message.contains(&expected_fragment), "{message}");
        guard.release().await.unwrap();
        assert!(!is_busy(create_permit_lock(requested_count)).await);
    }
}

#[tokio::test]
async fn permit_holders_and_readers_exclude_each_other() {
    let fixture = Fixture::start();
    let [set_shared, set_permits] = GROUP_MODE_SETTERS;
    for (set_holder_mode, set_contender_mode) in
        [(set_shared, set_permits), (set_permits, set_shared)]
    {
        let guard = acquire_lock(set_holder_mode(create_lock(&fixture, "pool"))).await;
        assert!(is_busy(set_contender_mode(create_lock(&fixture, "pool"))).await);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn one_client_acquires_more_permits_than_fit_in_one_request() {
    let fixture = Fixture::start();
    let lock = create_lock(&fixture, "pool").permits(600).timeout(secs(20));
    let guards = join_all((0..600).map(|_| acquire_lock(lock.clone()))).await;
    assert!(is_busy(lock.clone().retry(0)).await);
    drop(guards);
    let read_guard = acquire_lock(create_lock(&fixture, "pool").shared(true).wait_forever()).await;
    read_guard.release().await.unwrap();
}

#[tokio::test]
async fn mismatched_permit_count_is_invalid_behind_waiter_of_same_client() {
    let fixture = Fixture::start();
    let _guard = acquire_lock(create_lock(&fixture, "pool")).await;
    tokio::spawn(fixture.client.lock("pool").wait_forever().acquire());
    wait_for_waiters(&fixture.client, "pool", 1).await;
    assert_invalid(fixture.client.lock("pool").permits(3).run(async {}).await);
}
