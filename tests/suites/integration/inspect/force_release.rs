//! `Inspector::force_release`.

use std::future::pending;

use futures_util::future::try_join_all;
use redis_lock_tests::{
    Direction, Fixture, RawConnection, Topology, assert_invalid, assert_lost, run_with_timeout,
    secs, test_on_topologies, wait_for_value, wait_until,
};

test_on_topologies! {
    servers: private,
    topologies: { standalone: Topology::Standalone, cluster: Topology::Cluster { replicas: 0 } },
    cases: [
        foreign_keys_are_reported_but_never_released,
        force_release_notifies_every_holder_before_next_renewal,
        force_release_cancels_body_and_grants_lock_to_waiter,
    ],
}

async fn foreign_keys_are_reported_but_never_released(fixture: Fixture) {
    let inspector = fixture.client.inspect();
    let primary = fixture.connect_to_primary("lock:a");
    for write_command in [
        &["HSET", "lock:a", "b", "c"][..],
        &["SET", "lock:a", "foreign"],
    ] {
        primary.run_command(write_command);
        let status = inspector.lock("a").await.unwrap().unwrap();
        assert_eq!(
            (status.mode, status.holders.len(), status.lease_left),
            (None, 0, None)
        );
        assert_invalid(inspector.force_release("a").await);
        assert!(primary.has_key("lock:a"));
    }
    assert_invalid(inspector.force_release("~rl:fence").await);
}

/// Returns the number of Pub/Sub channels that have a subscriber, summed over all nodes.
fn count_subscribed_channels(fixture: &Fixture) -> usize {
    let nodes = fixture.deployment.get_nodes().iter();
    nodes
        .map(RawConnection::from_server)
        .map(|node| node.run_query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).len())
        .sum()
}

async fn force_release_notifies_every_holder_before_next_renewal(fixture: Fixture) {
    let inspector = fixture.client.inspect();
    assert!(!inspector.force_release("a b").await.unwrap());
    let clients = fixture.create_clients::<3>();
    let warm_up_calls = clients
        .iter()
        .map(|client| client.lock("warm-up").shared(true).run(async {}));
    try_join_all(warm_up_calls).await.unwrap();
    wait_until("the inspector and the three clients to subscribe", || {
        count_subscribed_channels(&fixture) == 4
    })
    .await;

    for (is_shared, permit_count, holder_count) in [(false, 1, 1), (true, 1, 3), (false, 2, 2)] {
        let acquires = clients[..holder_count].iter().map(|client| {
            // With this lease, no renewal can detect the loss within `TEST_TIMEOUT`.
            let lock = client.lock("a b").lease(secs(600));
            lock.shared(is_shared).permits(permit_count).acquire()
        });
        let guards = try_join_all(acquires).await.unwrap();
        assert!(inspector.force_release("a b").await.unwrap());
        for guard in guards {
            run_with_timeout("the lock to be lost", guard.lost()).await;
            assert_lost(guard.release().await);
        }
    }
}

async fn force_release_cancels_body_and_grants_lock_to_waiter(fixture: Fixture) {
    let inspector = fixture.client.inspect();
    let holder_task = tokio::spawn(fixture.create_client().lock("a").run(pending::<()>()));
    wait_for_value("the holder to acquire the lock", async || {
        inspector.lock("a").await.unwrap()
    })
    .await;
    let waiter_task = tokio::spawn(fixture.create_client().lock("a").wait_forever().acquire());

    assert!(inspector.force_release("a").await.unwrap());
    let holder_result = run_with_timeout("the lock to be lost", holder_task).await;
    assert_eq!(
        assert_lost(holder_result.unwrap()),
        "lock \"a\" was lost before its work finished"
    );
    let waiter_result = run_with_timeout("the waiter to acquire the lock", waiter_task).await;
    let waiter_guard = waiter_result.unwrap().unwrap();
    waiter_guard.release().await.unwrap();
}

#[tokio::test]
async fn force_release_deletes_key_only_if_owner_token_is_unchanged() {
    let fixture = Fixture::start();
    let inspector = fixture.create_proxied_builder().build().unwrap().inspect();
    let observed_value = "rl1:c0ffee:7:1;1000 42@host";
    for (replacement_value, should_keep_key) in [
        ("rl1:c0ffee:7:1;2000 42@host", false),
        ("rl1:c0ffee:70:1;2000 42@host", true),
    ] {
        fixture
            .redis
            .run_command(&["SET", "lock:a", observed_value]);
        let mut interceptor = fixture
            .proxy
            .intercept_script_call(Direction::Request, observed_value);
        let replace_value = async {
            interceptor.wait_for_match().await;
            fixture
                .redis
                .run_command(&["SET", "lock:a", replacement_value]);
            interceptor.deliver_message();
        };
        let (release_result, ()) = tokio::join!(inspector.force_release("a"), replace_value);
        assert!(release_result.unwrap());
        assert_eq!(
            fixture.redis.has_key("lock:a"),
            should_keep_key,
            "replacement_value={replacement_value:?}"
        );
    }
}
