//! Redis Cluster: discovery, key distribution and slot migration.

use redis_lock_runtime::Deployment;
use redis_lock_tests::faults::LEASE;
use redis_lock_tests::{
    Fixture, RawConnection, TEST_TIMEOUT, assert_invalid, ms, run_with_timeout, wait_for_value,
    wait_until,
};

use super::support::{
    CLUSTER, CLUSTER_WITHOUT_REPLICAS, acquire_and_release, assert_contains,
    create_client_from_url, record_expired_keys, start_harness,
};

#[tokio::test]
async fn cluster_is_detected_from_any_node_and_with_stopped_seed() {
    let mut fixture = Fixture::start_with_topology(CLUSTER);
    for node in fixture.deployment.get_nodes() {
        let health = node.client().ping().await.unwrap();
        assert_eq!(health.deployment, Deployment::Cluster);
    }

    let primary_port = fixture.deployment.find_primary("lock:job").port();
    let nodes = fixture.deployment.get_nodes();
    let mut ports = nodes.iter().map(|node| node.port());
    let stopped_port = ports.find(|port| *port != primary_port).unwrap();
    let deployment = fixture.get_deployment_mut();
    deployment.get_server_mut(stopped_port).stop();
    let seeds_url = format!("redis://127.0.0.1:{stopped_port},127.0.0.1:{primary_port}");
    acquire_and_release(&create_client_from_url(seeds_url))
        .await
        .unwrap();

    let database_url = format!("redis://127.0.0.1:{primary_port}/1");
    let message = assert_invalid(create_client_from_url(database_url).ping().await);
    assert_contains(&message, "ERR");
}

#[tokio::test]
async fn locks_are_distributed_over_all_primaries_unless_prefix_has_hash_tag() {
    let fixture = Fixture::start_with_topology(CLUSTER_WITHOUT_REPLICAS);
    for (prefix, key_stem, expected_node_count) in [
        ("a:", "{}", 3),
        ("b:", "订单}{", 3),
        ("", "c:", 3),
        ("{d}:", "", 1),
    ] {
        let client = fixture.create_builder().prefix(prefix).build().unwrap();
        let keys: Vec<_> = (0..30).map(|index| format!("{key_stem}{index}")).collect();
        let _guard = client.lock(keys).acquire().await.unwrap();
        let pattern = format!("{prefix}{key_stem}[0-9]*");
        let nodes = fixture.deployment.get_nodes().iter();
        let node_count = nodes
            .map(RawConnection::from_server)
            .filter(|node| !node.list_keys(&pattern).is_empty())
            .count();
        assert_eq!(node_count, expected_node_count, "pattern={pattern:?}");
    }
    // A prefix with an unclosed hash tag is rejected.
    assert_invalid(fixture.create_builder().prefix("{shop:").build());
}

#[tokio::test]
async fn holders_waiters_and_listeners_follow_slot_migration_to_new_node() {
    let mut harness = start_harness(Fixture::start_with_topology(CLUSTER));
    let [holder, waiter] = harness.fixture.create_clients();
    // The hash tag puts both keys in the slot of a key that the harness workload uses.
    let (key, expiring_key) = ("{lock:short}:held", "notify:{lock:short}");
    let guard = holder.lock(key).lease(LEASE).acquire().await.unwrap();
    let waiter_task = tokio::spawn(waiter.lock(key).timeout(3 * TEST_TIMEOUT).acquire());
    let expired_keys = record_expired_keys(&waiter).await;
    wait_for_value("the waiter to join the wait queue", async || {
        let status = holder.inspect().lock(key).await.unwrap().unwrap();
        (status.waiters > 0).then_some(())
    })
    .await;

    let deployment = harness.fixture.get_deployment_mut();
    let new_node_port = deployment.add_cluster_node().port();
    for slot_key in [key, "{t:load}", "lock:job"] {
        deployment.migrate_slot(slot_key, new_node_port, || {});
    }
    harness.wait_for_progress();
    assert!(!waiter_task.is_finished());
    guard.release().await.unwrap();
    let waiter_result = run_with_timeout("the waiter to acquire the lock", waiter_task).await;
    let _waiter_guard = waiter_result.unwrap().unwrap();
    let new_node = harness.fixture.deployment.connect_to_node(new_node_port);
    assert!(new_node.has_key(&harness.fixture.get_redis_key(key)));

    wait_until("an expiry event from the new node", || {
        new_node.run_command(&["SET", expiring_key, "", "NX", "PX", "1"]);
        expired_keys
            .get_calls()
            .iter()
            .any(|key| key == expiring_key)
    })
    .await;
    harness.assert_no_violations();
}

#[tokio::test]
async fn lock_on_importing_node_without_slots_is_renewed_over_one_connection() {
    let mut fixture = Fixture::start_with_topology(CLUSTER_WITHOUT_REPLICAS);
    let client = fixture.create_client();
    let new_node_port = fixture.get_deployment_mut().add_cluster_node().port();
    let guard = client.lock("job").lease(ms(4000)).acquire().await.unwrap();
    let new_node = fixture.deployment.connect_to_node(new_node_port);
    let get_connection_count = || -> u32 {
        let field_value = new_node.get_info_field("total_connections_received");
        field_value.unwrap().parse().unwrap()
    };
    let assert_connection_is_reused = || {
        let initial_count = get_connection_count();
        std::thread::sleep(ms(6500));
        let final_count = get_connection_count();
        assert!(
            final_count <= initial_count + 1,
            "total_connections_received increased from {initial_count} to {final_count}"
        );
    };
    fixture
        .deployment
        .migrate_slot("lock:job", new_node_port, assert_connection_is_reused);
    guard.release().await.unwrap();
}
