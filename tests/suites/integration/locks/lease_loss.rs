//! A holder that loses its lease stops before the next holder starts, and the loss is reported.

use std::assert_matches;
use std::future::pending;
use std::time::Instant;

use redis_lock_runtime::{Client, Error, OnLost, Result, current, redis_lock};
use redis_lock_tests::{
    Fixture, Process, assert_lost, block_until, ms, run_with_timeout, secs, wait_until,
};

use super::support::{
    JOB_REDIS_KEY, SHORT_LEASE, assert_lock_becomes_free, connect_client, create_retrying_builder,
    create_retrying_proxied_builder, create_retrying_proxied_client, run_locked, spawn_holder,
    spawn_worker, wait_until_queued,
};

/// Spawns a worker with a lease of one second, and waits until it holds `job`.
async fn start_holder_process(fixture: &Fixture) -> Process {
    let mut holder = spawn_worker(&format!("{}?lease=1s", fixture.get_url()), &["hold", "1"]);
    holder.wait_for_line("acquired").await;
    holder
}

#[tokio::test]
async fn partitioned_holder_is_cancelled_before_next_holder_acquires() {
    let fixture = Fixture::start();
    // The holder must stop within a tenth of the lease, so a long lease tolerates a loaded machine.
    let client = connect_client(create_retrying_proxied_builder(&fixture).lease(secs(6))).await;
    let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
    let builder = fixture.create_builder().retry(5000).retry_interval(ms(5));
    let waiter = spawn_holder(&fixture, &builder.build().unwrap());
    fixture.proxy.stall_traffic();
    let next_holder = waiter.wait_for_entry().await;
    fixture.proxy.restore_traffic();

    assert_lost(holder.wait_for_result().await);
    assert_eq!(fixture.overlap_checker.assert_exclusive("job").len(), 2);
    next_holder.finish_body().await.unwrap();
}

#[tokio::test]
async fn holder_paused_past_lease_reports_lost_and_does_not_affect_next_holder() {
    let fixture = Fixture::start();
    let mut holder = start_holder_process(&fixture).await;
    holder.pause();
    let builder = create_retrying_builder(&fixture).lease(ms(600_000));
    let next_client = builder.build().unwrap();
    let next_holder = spawn_holder(&fixture, &next_client).wait_for_entry().await;
    let token = fixture.redis.get_string(JOB_REDIS_KEY);
    let initial_ttl_ms = fixture.redis.get_pttl(JOB_REDIS_KEY);
    let measured_at = Instant::now();

    holder.resume();
    let result = holder.wait_for_line("result").await;
    assert!(
        result.starts_with("Err(Lost") && result.contains("completed: false"),
        "{result}"
    );
    holder.wait_for_exit().await;
    assert_eq!(fixture.redis.get_string(JOB_REDIS_KEY), token);
    let ttl_decrease_ms = initial_ttl_ms - fixture.redis.get_pttl(JOB_REDIS_KEY);
    let elapsed_ms = measured_at.elapsed().as_millis() as i64;
    assert!(
        (0..=elapsed_ms + 1000).contains(&ttl_decrease_ms),
        "the TTL decreased by {ttl_decrease_ms} ms in {elapsed_ms} ms"
    );
    next_holder.finish_body().await.unwrap();
}

#[tokio::test]
async fn waiter_acquires_within_lease_plus_300_ms_after_holder_is_killed() {
    let fixture = Fixture::start();
    let mut holder = start_holder_process(&fixture).await;
    let waiter = spawn_holder(&fixture, &create_retrying_proxied_client(&fixture));
    wait_until_queued(&fixture.proxy).await;
    holder.kill();
    let killed_at = Instant::now();
    waiter.wait_for_entry().await;
    let elapsed = killed_at.elapsed();
    assert!(elapsed < SHORT_LEASE + ms(300), "{elapsed:?}");
}

#[tokio::test]
async fn deleting_key_cancels_body() {
    let fixture = Fixture::start();
    let builder = create_retrying_builder(&fixture).lease(SHORT_LEASE);
    let client = builder.build().unwrap();
    let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
    fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]);
    let result = holder.wait_for_result().await;
    assert_matches!(
        result,
        Err(Error::Lost {
            completed: false,
            ..
        })
    );
    assert!(!fixture.is_locked("job"), "a renewal recreated the key");
}

#[tokio::test]
async fn loss_detected_by_release_is_reported_as_completed() {
    let fixture = Fixture::start();
    let set_command = ["SET", JOB_REDIS_KEY, "next-holder", "PX", "600000"];
    let body = async { fixture.redis.run_command(&set_command) };
    let result = run_locked(&fixture.client, body).await;
    assert_matches!(
        result,
        Err(Error::Lost {
            completed: true,
            ..
        })
    );
    assert_eq!(
        fixture.redis.get_string(JOB_REDIS_KEY).unwrap(),
        "next-holder"
    );
    assert!(fixture.redis.get_pttl(JOB_REDIS_KEY) > 500_000);
}

#[tokio::test]
async fn body_is_not_polled_after_loss() {
    let fixture = Fixture::start();
    let builder = create_retrying_builder(&fixture).lease(SHORT_LEASE);
    let client = builder.build().unwrap();
    let mut was_polled_after_loss = false;
    let body = async {
        fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]);
        block_until("the lease to be lost", || current().unwrap().is_lost());
        tokio::task::yield_now().await;
        was_polled_after_loss = true;
    };
    assert_lost(run_locked(&client, body).await);
    assert!(!was_polled_after_loss);
}

#[tokio::test]
async fn on_lost_continue_lets_body_observe_loss_and_return_value() {
    #[redis_lock(
        key = "job",
        lease_ms = 1000,
        on_lost = "continue",
        client = fixture.create_client()
    )]
    async fn delete_own_key(fixture: &Fixture) -> Result<bool> {
        let held = current().unwrap();
        assert!(!held.is_lost());
        fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]);
        held.lost().await;
        tokio::time::sleep(ms(20)).await;
        Ok(held.is_lost())
    }
    let fixture = Fixture::start();
    let is_lost = run_with_timeout("the call to return", delete_own_key(&fixture)).await;
    assert!(is_lost.unwrap());
}

#[tokio::test]
async fn guard_signals_loss_and_release_returns_lost() {
    let fixture = Fixture::start();
    let lock = fixture.create_client().lock("job").lease(SHORT_LEASE);
    let guard = lock.acquire().await.unwrap();
    assert!(!guard.is_lost());
    assert!((ms(1)..=SHORT_LEASE).contains(&guard.lease_left()));
    fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]);
    run_with_timeout("the loss signal", guard.lost()).await;
    assert!(guard.is_lost());
    assert_eq!(guard.lease_left(), ms(0));
    assert_lost(guard.release().await);
}

#[tokio::test]
async fn max_hold_cancels_body_that_never_completes() {
    #[redis_lock(key = "job", max_hold_ms = 400, client = client)]
    async fn hold_forever(client: &Client) -> Result<()> {
        pending().await
    }
    let fixture = Fixture::start();
    let started_at = Instant::now();
    assert_lost(
        run_with_timeout("max_hold to elapse", hold_forever(&fixture.create_client())).await,
    );
    let elapsed = started_at.elapsed();
    assert!(elapsed >= ms(350), "{elapsed:?}");
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn max_hold_stops_renewal_while_body_continues() {
    let fixture = Fixture::start();
    let lock = fixture.client.lock("job").lease(ms(500)).max_hold(ms(700));
    let body = async {
        wait_until("the key to be deleted", || !fixture.is_locked("job")).await;
        current().unwrap().is_lost()
    };
    assert!(lock.on_lost(OnLost::Continue).run(body).await.unwrap());
}
