//! Lease renewal keeps a lock held for as long as its holder runs.

use std::time::{Duration, Instant};

use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{FaultProxy, Fixture, ms, wait_until};
use tokio::time::sleep;

use super::support::{
    JOB_REDIS_KEY, SHORT_LEASE, connect_client, create_retrying_proxied_builder, spawn_holder,
};

/// Runs `body` with a lease of [`SHORT_LEASE`], and asserts that the lease was not lost.
#[redis_lock(key = "job", lease_ms = 1000, client = client)]
async fn run_with_short_lease(client: &Client, body: impl Future<Output = ()>) -> Result<()> {
    body.await;
    assert!(!current().unwrap().is_lost());
    Ok(())
}

/// Asserts that a foreign client cannot set the key, and that its TTL does not exceed the lease.
fn assert_lock_held(fixture: &Fixture) {
    let set_command = ["SET", JOB_REDIS_KEY, "foreign", "NX", "PX", "60000"];
    assert_eq!(
        fixture.redis.run_query::<Option<String>>(&set_command),
        None
    );
    assert!((0..=1000).contains(&fixture.redis.get_pttl(JOB_REDIS_KEY)));
}

async fn assert_lock_held_for(
    fixture: &Fixture,
    duration: Duration,
    sleep_between_checks: impl AsyncFn(),
) {
    let started_at = Instant::now();
    while started_at.elapsed() < duration {
        assert_lock_held(fixture);
        sleep_between_checks().await;
    }
}

#[tokio::test]
async fn lock_stays_held_while_body_runs_for_four_leases() {
    let fixture = Fixture::start();
    let body = assert_lock_held_for(&fixture, 4 * SHORT_LEASE, async || sleep(ms(20)).await);
    run_with_short_lease(&fixture.client, body).await.unwrap();
}

#[tokio::test(flavor = "current_thread")]
async fn lock_stays_held_while_body_blocks_runtime_for_four_leases() {
    let fixture = Fixture::start();
    let block_thread = async || std::thread::sleep(ms(20));
    let body = assert_lock_held_for(&fixture, 4 * SHORT_LEASE, block_thread);
    run_with_short_lease(&fixture.client, body).await.unwrap();
}

async fn assert_lease_survives_200_ms_fault(inject_fault: fn(&FaultProxy)) {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let body = async {
        // The first renewal is due after a third of the lease, which is during the fault.
        sleep(ms(250)).await;
        inject_fault(&fixture.proxy);
        sleep(ms(200)).await;
        fixture.proxy.restore_traffic();
        assert_lock_held_for(&fixture, SHORT_LEASE, async || sleep(ms(20)).await).await;
    };
    run_with_short_lease(&client, body).await.unwrap();
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn lease_survives_200_ms_disconnect() {
    assert_lease_survives_200_ms_fault(FaultProxy::close_connections).await;
}

#[tokio::test]
async fn lease_survives_200_ms_traffic_stall() {
    assert_lease_survives_200_ms_fault(FaultProxy::stall_traffic).await;
}

#[tokio::test]
async fn renewal_stops_when_holder_is_aborted() {
    let fixture = Fixture::start();
    // The lease is long enough that no renewal is in flight when the holder is aborted.
    let builder = create_retrying_proxied_builder(&fixture).lease(3 * SHORT_LEASE);
    let client = connect_client(builder).await;
    let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
    let token = fixture.redis.get_string(JOB_REDIS_KEY).unwrap();
    holder.join_handle.abort();
    wait_until("the release", || !fixture.is_locked("job")).await;

    // Restore the holder's token, so that a leaked renewal would match it and extend the key.
    let initial_call_count = fixture.proxy.get_script_call_count();
    fixture
        .redis
        .run_command(&["SET", JOB_REDIS_KEY, &token, "PX", "2400"]);
    wait_until("the restored key to expire", || !fixture.is_locked("job")).await;
    assert_eq!(fixture.proxy.get_script_call_count(), initial_call_count);
}
