//! Behaviour that is common to readers and permit holders, which hold a key as a group.

use std::future::pending;
use std::time::Instant;

use redis_lock_runtime::{Result, redis_lock};
use redis_lock_tests::{Direction, Fixture, assert_lost, run_with_timeout, secs, wait_until};

use super::support::{GROUP_MODE_SETTERS, acquire_lock, create_lock, is_busy};

/// Tries to acquire the lock `a` with `SET NX`, as another library would. Returns whether the key
/// was set.
fn try_foreign_set_nx(fixture: &Fixture) -> bool {
    let command = ["SET", "lock:a", "foreign", "NX", "PX", "60000"];
    fixture.redis.run_query(&command)
}

#[tokio::test]
async fn foreign_set_nx_fails_until_last_release_and_then_excludes_group() {
    for set_mode in GROUP_MODE_SETTERS {
        let fixture = Fixture::start();
        let create_group_lock = || set_mode(create_lock(&fixture, "a"));
        let guards = [
            acquire_lock(create_group_lock()).await,
            acquire_lock(create_group_lock()).await,
        ];
        for guard in guards {
            assert!(!try_foreign_set_nx(&fixture));
            guard.release().await.unwrap();
        }
        assert_eq!(fixture.redis.list_keys("*"), ["lock:~rl:fence"]);
        assert!(try_foreign_set_nx(&fixture));
        assert!(is_busy(create_group_lock()).await);
        assert_eq!(fixture.redis.get_string("lock:a").unwrap(), "foreign");
    }
}

#[tokio::test]
async fn foreign_set_nx_fails_while_annotated_reader_runs() {
    #[redis_lock(key = "a", shared = true, client = fixture.create_client())]
    async fn try_set_nx_as_reader(fixture: &Fixture) -> Result<bool> {
        Ok(try_foreign_set_nx(fixture))
    }
    assert!(!try_set_nx_as_reader(&Fixture::start()).await.unwrap());
}

#[tokio::test]
async fn key_ttl_follows_longest_lease_among_holders() {
    for set_mode in GROUP_MODE_SETTERS {
        let fixture = Fixture::start();
        let create_group_lock = || set_mode(create_lock(&fixture, "a"));
        let long_lease_guard = acquire_lock(create_group_lock().lease(secs(600))).await;
        let _short_lease_guard = acquire_lock(create_group_lock().lease(secs(30))).await;
        assert!(fixture.redis.get_pttl("lock:a") > 500_000);
        long_lease_guard.release().await.unwrap();
        assert!((1..=30_000).contains(&fixture.redis.get_pttl("lock:a")));
    }
}

#[tokio::test]
async fn min_hold_retains_exactly_one_permit() {
    let fixture = Fixture::start();
    let create_permit_lock = || create_lock(&fixture, "a").permits(2);
    let min_hold_lock = create_permit_lock().min_hold(secs(600));
    min_hold_lock.run(async {}).await.unwrap();
    let second_permit = acquire_lock(create_permit_lock()).await;
    assert!(is_busy(create_permit_lock()).await);
    second_permit.release().await.unwrap();
    assert!(!is_busy(create_permit_lock()).await);
}

#[tokio::test]
async fn reader_min_hold_excludes_writers_for_its_duration() {
    let fixture = Fixture::start();
    let started_at = Instant::now();
    let read_lock = create_lock(&fixture, "a").shared(true).min_hold(secs(1));
    read_lock.run(async {}).await.unwrap();
    let _write_guard = acquire_lock(create_lock(&fixture, "a").wait_forever()).await;
    assert!(started_at.elapsed() >= secs(1));
}

#[tokio::test]
async fn deleted_key_is_lost_by_all_holders_without_affecting_next_holder() {
    for set_mode in GROUP_MODE_SETTERS {
        let fixture = Fixture::start();
        let create_group_lock = || set_mode(create_lock(&fixture, "a"));
        let guards = [
            acquire_lock(create_group_lock().lease(secs(1))).await,
            acquire_lock(create_group_lock().lease(secs(1))).await,
        ];
        fixture.redis.run_command(&["DEL", "lock:a"]);
        let next_guard = acquire_lock(create_group_lock()).await;
        for guard in guards {
            run_with_timeout("the lock to be lost", guard.lost()).await;
            assert_lost(guard.release().await);
        }
        next_guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn partitioned_holder_stops_before_its_permit_is_granted_again() {
    let fixture = Fixture::start();
    let checker = &fixture.overlap_checker;
    // The partitioned holder must stop within a tenth of this lease.
    let builder = fixture.create_proxied_builder().lease(secs(6));
    let proxied_client = builder.build().unwrap();
    let create_permit_lock = || create_lock(&fixture, "a").permits(2);
    let other_permit = acquire_lock(create_permit_lock()).await;

    let partitioned_call = proxied_client.lock("a").permits(2).run(async {
        let _section = checker.enter_section("a", 1);
        fixture.proxy.stall_traffic();
        pending::<()>().await;
    });
    let contender_call = async {
        wait_until("the partitioned holder to start its body", || {
            checker.get_max_concurrency("a") == 1
        })
        .await;
        let _permit = acquire_lock(create_permit_lock().wait_forever()).await;
        drop(checker.enter_section("a", 2));
    };
    let (partitioned_result, ()) = tokio::join!(partitioned_call, contender_call);
    assert_lost(partitioned_result);
    checker.assert_exclusive("a");
    other_permit.release().await.unwrap();
}

#[tokio::test]
async fn lost_request_or_reply_leaks_no_permit() {
    let fixture = Fixture::start();
    let proxied_client = fixture.create_proxied_builder().build().unwrap();
    let lock = proxied_client.lock("a").permits(2);
    lock.clone().run(async {}).await.unwrap();
    for direction in [Direction::Request, Direction::Reply] {
        let discard_next_message = || {
            let mut interceptor = fixture.proxy.intercept_script_call(direction, "lock:a");
            async move {
                interceptor.wait_for_match().await;
                interceptor.discard_message();
            }
        };
        let ((), guard) = tokio::join!(discard_next_message(), acquire_lock(lock.clone()));
        assert!(!is_busy(create_lock(&fixture, "a").permits(2)).await);
        let ((), release_result) = tokio::join!(discard_next_message(), guard.release());
        release_result.unwrap();
        assert!(!fixture.is_locked("a"));
    }
}
