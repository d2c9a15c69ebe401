//! Faults under load. In every test, `FaultHarness` checks mutual exclusion, fences, ticks, timers
//! and progress.

use redis_lock_tests::faults::Fault;
use redis_lock_tests::{
    Deployment, Fixture, Topology, assert_busy, secs, test_on_topologies, wait_for_renewal,
};

use super::support::{CLUSTER, SENTINEL, start_harness};

test_on_topologies! {
    servers: private,
    topologies: { one_replica: SENTINEL, two_replicas: Topology::Sentinel { replicas: 2 } },
    cases: [workload_resumes_within_two_seconds_of_sentinel_failover],
}

test_on_topologies! {
    servers: private,
    topologies: { sentinel: SENTINEL, cluster: CLUSTER },
    cases: [
        holder_keeps_lock_when_primary_crashes_with_unreplicated_writes,
        acquires_and_renewals_continue_when_replica_crashes,
    ],
}

test_on_topologies! {
    servers: private,
    cases: [script_flush_client_kill_and_out_of_memory_lose_no_lock],
}

async fn workload_resumes_within_two_seconds_of_sentinel_failover(fixture: Fixture) {
    let old_primary_port = fixture.get_server().port();
    let mut harness = start_harness(fixture);
    harness.fixture.deployment.fail_over(old_primary_port);
    let recovery_time = harness.wait_for_progress();
    assert!(
        recovery_time < secs(2),
        "the workload resumed after {recovery_time:?}"
    );
    harness.fixture.get_deployment_mut().restore_all_servers();
    harness.wait_for_progress();
    harness.assert_no_violations();
}

/// Holds a lock while `inject_fault` runs, and until a renewal succeeds afterwards. `inject_fault`
/// receives the port of the lock's primary.
async fn assert_lock_survives_fault(
    fixture: Fixture,
    inject_fault: impl FnOnce(&mut Deployment, u16),
) {
    let mut harness = start_harness(fixture);
    // The hash tag puts this key in the slot of a key that the harness workload uses.
    let key = "{lock:short}:held";
    let [holder, contender] = harness.fixture.create_clients();
    let guard = holder.lock(key).lease(secs(18)).acquire().await.unwrap();
    let primary_port = harness.fixture.deployment.find_primary(key).port();

    inject_fault(harness.fixture.get_deployment_mut(), primary_port);
    harness.wait_for_progress();
    assert_busy(contender.lock(key).retry(0).acquire().await);
    wait_for_renewal(&guard, secs(18)).await;
    guard.release().await.unwrap();
    harness.assert_no_violations();
}

async fn holder_keeps_lock_when_primary_crashes_with_unreplicated_writes(fixture: Fixture) {
    assert_lock_survives_fault(fixture, |deployment, primary_port| {
        deployment.kill_primary_with_unreplicated_writes(primary_port);
    })
    .await;
}

async fn acquires_and_renewals_continue_when_replica_crashes(fixture: Fixture) {
    assert_lock_survives_fault(fixture, |deployment, primary_port| {
        let replica_port = deployment.list_replica_ports(primary_port)[0];
        deployment.get_server_mut(replica_port).stop();
    })
    .await;
}

async fn script_flush_client_kill_and_out_of_memory_lose_no_lock(fixture: Fixture) {
    let mut harness = start_harness(fixture);
    for fault in [Fault::ScriptFlush, Fault::ClientKill, Fault::OutOfMemory] {
        harness.run_fault(fault);
    }
    harness.assert_no_violations();
    for error in harness.get_errors() {
        assert!(
            error.starts_with("Unavailable") && error.contains("OOM"),
            "expected Error::Unavailable caused by OOM, got {error}"
        );
    }
}
