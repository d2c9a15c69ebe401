//! Concurrent calls are batched into shared script calls, and each receives its own result.

use std::assert_matches;
use std::pin::pin;

use futures_util::future::{join_all, try_join_all};
use redis_lock_runtime::{Client, Error, Guard, Result};
use redis_lock_tests::{Fixture, TEST_TIMEOUT, assert_busy, block_until, run_with_timeout};

use super::support::{
    cancel_in_flight, connect_client, connect_without_retries, create_retrying_client,
    create_runtime, get_current_fence, poll_once_while_stalled,
};

const KEY_COUNT: usize = 40;

async fn acquire_all_keys(client: &Client) -> Result<Vec<Guard>> {
    let acquire_key = |index| client.lock(format!("key:{index}:")).acquire();
    try_join_all((0..KEY_COUNT).map(acquire_key)).await
}

fn count_held_locks(fixture: &Fixture) -> usize {
    fixture.redis.list_keys("lock:key:*").len()
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_contending_for_few_keys_never_overlap() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let contender = create_retrying_client(&fixture);
    let spawn_task = |task_index: usize| {
        let client = [&client, &contender][task_index % 2].clone();
        let overlap_checker = fixture.overlap_checker.clone();
        tokio::spawn(async move {
            for iteration in 0..20 {
                let key = format!("key:{}", (task_index + iteration) % 8);
                let body =
                    async { drop(overlap_checker.enter_section(&key, get_current_fence().await)) };
                let lock = client.lock(&key).timeout(TEST_TIMEOUT);
                lock.run(body).await.unwrap();
            }
        })
    };
    try_join_all((0..32).map(spawn_task)).await.unwrap();
    for index in 0..8 {
        let key = format!("key:{index}");
        assert_eq!(fixture.overlap_checker.assert_exclusive(&key).len(), 80);
    }
    assert_eq!(count_held_locks(&fixture), 0);
}

#[tokio::test]
async fn unpolled_grants_are_released_without_duplicate_requests() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    fixture.proxy.start_recording();
    let mut acquire = pin!(acquire_all_keys(&client));
    poll_once_while_stalled(&fixture, &mut acquire).await;
    let get_call_counts = || {
        (0..KEY_COUNT).map(|index| {
            let redis_key = format!("lock:key:{index}:");
            fixture.proxy.get_recorded_calls(&redis_key).len()
        })
    };
    block_until("the release requests", || {
        get_call_counts().all(|count| count >= 2)
    });
    block_until("the keys to be deleted", || count_held_locks(&fixture) == 0);
    assert!(get_call_counts().all(|count| count == 2));
    let guards = run_with_timeout("new grants", acquire).await.unwrap();
    assert_eq!(guards.len(), count_held_locks(&fixture));
}

#[test]
fn dropping_runtime_during_batch_leaks_no_lock_or_connection() {
    let fixture = Fixture::start();
    let runtime = create_runtime();
    let client = runtime.block_on(connect_without_retries(&fixture));
    let acquire = Box::pin(acquire_all_keys(&client));
    runtime.block_on(cancel_in_flight(&fixture, acquire, "lock:key:"));
    drop((client, runtime));
    block_until("the connections to close", || {
        fixture.proxy.get_open_connection_count() == 0
    });
    assert_eq!(count_held_locks(&fixture), 0);
}

#[tokio::test]
async fn every_batched_lock_has_ttl_when_acl_denies_commands() {
    for acl_rule in ["-flushall", "-msetnx", "-pexpire"] {
        let fixture = Fixture::start();
        fixture
            .redis
            .run_command(&["ACL", "SETUSER", "default", acl_rule]);
        // The client's first batch waits for the connection, so it contains every acquire.
        let client = create_retrying_client(&fixture);
        let _guards = acquire_all_keys(&client).await.unwrap();
        for index in 0..KEY_COUNT {
            let ttl_ms = fixture.redis.get_pttl(&format!("lock:key:{index}:"));
            assert!(
                (1..=30_000).contains(&ttl_ms),
                "{acl_rule}: ttl_ms={ttl_ms}"
            );
        }
    }
}

#[tokio::test]
async fn foreign_key_in_batch_is_unchanged_and_fails_only_its_own_call() {
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["HSET", "lock:7", "field", "value"]);
    let client = fixture.create_builder().retry(0).build().unwrap();
    let calls = (0..20).map(|index| client.lock(index.to_string()).acquire());
    let mut results = join_all(calls).await;
    assert_busy(results.remove(7));
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(fixture.redis.get_pttl("lock:7"), -1);
}

#[tokio::test]
async fn lock_with_unknown_mode_is_busy_and_does_not_grant_other_call_in_batch() {
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["SET", "lock:unknown", "rl1:x:1:w;1 1@host"]);
    let other_client = create_retrying_client(&fixture);
    let run_tick = |client: &Client| client.lock("tick").once_per("3650d").run(async {});
    run_tick(&other_client).await.unwrap();
    let client = connect_client(fixture.create_builder().retry(0)).await;
    for _ in 0..10 {
        let (lock_result, tick_result) =
            tokio::join!(client.lock("unknown").run(async {}), run_tick(&client));
        assert_busy(lock_result);
        assert_matches!(tick_result, Err(Error::TickTaken { .. }));
    }
}
