//! Server restarts and `restart_grace`.

use std::time::Instant;

use redis_lock_runtime::testing::Server;
use redis_lock_tests::faults::{Fault, LEASE};
use redis_lock_tests::{
    Fixture, Topology, assert_lost, assert_unavailable, run_with_timeout, secs, wait_for_value,
};

use super::support::{
    CLUSTER_WITHOUT_REPLICAS, acquire_and_release, assert_contains, create_client_from_url,
    start_harness,
};

fn assert_workload_recovers_from(restart_fault: Fault) {
    let mut harness = start_harness(Fixture::start());
    harness.run_fault(restart_fault);
    harness.assert_no_violations();
    let errors = harness.get_errors();
    assert!(
        errors.iter().any(|error| error.contains("restart_grace")),
        "no worker error mentions restart_grace: {errors:?}"
    );
}

#[test]
fn workload_resumes_and_fences_increase_after_empty_restart() {
    assert_workload_recovers_from(Fault::RestartWithoutData);
}

#[test]
fn workload_resumes_and_fences_increase_after_restart_from_stale_snapshot() {
    assert_workload_recovers_from(Fault::RestartFromSnapshot);
}

#[tokio::test]
async fn empty_restart_loses_lock_and_restart_grace_applies_to_new_clients() {
    for topology in [Topology::Standalone, CLUSTER_WITHOUT_REPLICAS] {
        let mut fixture = Fixture::start_with_topology(topology);
        let restart_grace = secs(6);
        let builder = fixture.create_builder().restart_grace(restart_grace);
        let old_client = builder.build().unwrap();
        let guard = old_client.lock("job").lease(LEASE).acquire().await.unwrap();
        let old_fence = guard.fence();

        let restarted_at = Instant::now();
        let primary_port = fixture.deployment.find_primary("lock:job").port();
        fixture
            .get_deployment_mut()
            .restart_without_data(primary_port);
        run_with_timeout("the lock to be lost", guard.lost()).await;
        assert_lost(guard.release().await);
        let message = assert_unavailable(acquire_and_release(&old_client).await);
        assert_contains(&message, "restart_grace");

        let new_client = fixture.create_client();
        let message = assert_unavailable(acquire_and_release(&new_client).await);
        assert_contains(&message, "restart_grace");
        let acquire = new_client.lock("job").wait_forever().acquire();
        let new_guard = run_with_timeout("restart_grace to end", acquire).await;
        assert!(new_guard.unwrap().fence() > old_fence);
        assert!(restarted_at.elapsed() >= restart_grace);
    }
}

#[tokio::test]
async fn holder_keeps_persisted_lock_across_restart() {
    let server = Server::with_args(["--appendonly", "yes", "--appendfsync", "always"]);
    let mut fixture = Fixture::from_server(server);
    let guard = fixture.client.lock("job").acquire().await.unwrap();
    fixture.get_server_mut().restart();
    guard.release().await.unwrap();
}

#[tokio::test]
async fn zero_restart_grace_disables_restart_detection() {
    let mut fixture = Fixture::start();
    let client = create_client_from_url(format!("{}?restart_grace=0s", fixture.get_url()));
    assert!(!client.ping().await.unwrap().restart_detection);
    fixture.get_server_mut().restart();
    wait_for_value(
        "an acquire to succeed within the default lease",
        async || acquire_and_release(&client).await.ok(),
    )
    .await;
}
