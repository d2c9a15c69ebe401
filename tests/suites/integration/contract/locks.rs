//! Exclusive locks and `Client::ping`.

use std::assert_matches;

use futures_util::future::try_join_all;
use redis_lock_runtime::{Error, current};
use redis_lock_tests::{
    Fixture, TEST_TIMEOUT, Topology, assert_busy, ms, run_with_timeout, secs, test_on_topologies,
    wait_until,
};
use tokio::time::sleep;

use super::support::query_key;

test_on_topologies! {
    servers: shared,
    cases: [
        ping_reports_topology_and_enabled_safety_checks,
        contenders_never_overlap_and_fences_increase,
        held_lock_is_busy_and_release_deletes_key,
        lease_is_renewed_while_body_runs,
        overwritten_key_causes_loss_and_is_not_deleted,
        min_hold_keeps_key_after_call_returns,
        keys_with_braces_whitespace_and_unicode_work_for_every_lock_kind,
    ],
}

async fn ping_reports_topology_and_enabled_safety_checks(fixture: Fixture) {
    let topology_text = match fixture.deployment.get_topology() {
        Topology::Standalone => "standalone; acknowledging replicas: 0",
        Topology::Sentinel { .. } => "Sentinel; acknowledging replicas: 1",
        Topology::Cluster { .. } => "Cluster; acknowledging replicas: 1",
    };
    let expected =
        format!("{topology_text}; restart detection on; eviction check on; notifications on");
    assert_eq!(fixture.client.ping().await.unwrap().to_string(), expected);
}

async fn contenders_never_overlap_and_fences_increase(fixture: Fixture) {
    let clients = fixture.create_clients::<3>();
    let checker = &fixture.overlap_checker;
    let run_critical_section = async || {
        let _section = checker.enter_section("job", current().unwrap().fence());
        sleep(ms(1)).await;
    };
    let calls = clients.iter().cycle().take(60).map(|client| {
        let lock = client.lock("job").timeout(TEST_TIMEOUT);
        lock.run(run_critical_section())
    });
    try_join_all(calls).await.unwrap();
    assert_eq!(checker.assert_exclusive("job").len(), 60);
}

async fn held_lock_is_busy_and_release_deletes_key(fixture: Fixture) {
    let [holder, contender] = fixture.create_clients();
    let guard = holder.lock("job").acquire().await.unwrap();
    assert_matches!(
        contender.lock("job").retry(0).acquire().await,
        Err(Error::Busy {
            holder: Some(_),
            ..
        })
    );
    guard.release().await.unwrap();
    assert!(!fixture.is_locked("job"));

    drop(contender.lock("job").retry(0).acquire().await.unwrap());
    wait_until("the dropped guard to release the lock", || {
        !fixture.is_locked("job")
    })
    .await;
}

async fn lease_is_renewed_while_body_runs(fixture: Fixture) {
    let [holder, contender] = fixture.create_clients();
    let body = async {
        sleep(ms(2500)).await;
        contender.lock("job").retry(0).acquire().await
    };
    let contender_result = holder.lock("job").lease(ms(1500)).run(body).await.unwrap();
    assert_busy(contender_result);
}

async fn overwritten_key_causes_loss_and_is_not_deleted(fixture: Fixture) {
    let redis_key = fixture.get_redis_key("job");
    let call = fixture.client.lock("job").lease(secs(2)).run(async {
        query_key::<()>(&fixture, "SET", &redis_key, &["foreign"]);
        std::future::pending::<()>().await;
    });
    assert_matches!(
        run_with_timeout("the lock to be lost", call).await,
        Err(Error::Lost {
            completed: false,
            ..
        })
    );
    assert_busy(fixture.client.lock("job").retry(0).acquire().await);
    let stored_value: String = query_key(&fixture, "GET", &redis_key, &[]);
    assert_eq!(stored_value, "foreign");
}

async fn min_hold_keeps_key_after_call_returns(fixture: Fixture) {
    let lock = fixture.client.lock("job").min_hold(secs(60));
    lock.run(async {}).await.unwrap();
    let ttl_ms: i64 = query_key(&fixture, "PTTL", &fixture.get_redis_key("job"), &[]);
    assert!(ttl_ms > 30_000, "ttl_ms={ttl_ms}");
}

async fn keys_with_braces_whitespace_and_unicode_work_for_every_lock_kind(fixture: Fixture) {
    let [client, reader] = fixture.create_clients();
    for key in [
        "{}",
        "a{}b{c}",
        "{",
        "}",
        "}{x}",
        "{a}{b}",
        "{{a}}",
        "order:",
        "订单:🦀",
        "a b\n*",
    ] {
        let exclusive_guard = client.lock(key).acquire().await.unwrap();
        assert!(fixture.is_locked(key), "key={key:?}");
        let read_lock = reader.lock(key).shared(true).timeout(TEST_TIMEOUT);
        tokio::try_join!(read_lock.run(async {}), exclusive_guard.release()).unwrap();
        client.lock(key).permits(2).run(async {}).await.unwrap();
        client.lock(key).once_per("1d").run(async {}).await.unwrap();
    }
}
