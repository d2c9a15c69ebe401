//! Lost or delayed requests and replies leave no orphaned key and cause no spurious `Lost` error.

use redis_lock_runtime::{Client, Result};
use redis_lock_tests::{Direction, Fixture, Interceptor, assert_unavailable, ms, secs, wait_until};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::support::{
    HolderTask, JOB_REDIS_KEY, assert_lock_becomes_free, connect_client, connect_without_retries,
    create_retrying_client, create_retrying_proxied_builder, replay_request, run_locked,
    spawn_holder,
};

async fn connect_with_short_timeout(fixture: &Fixture) -> Client {
    connect_client(create_retrying_proxied_builder(fixture).unavailable_after(secs(1))).await
}

/// Starts a call, and intercepts the request or the reply of its acquire.
async fn intercept_acquire(
    fixture: &Fixture,
    client: &Client,
    direction: Direction,
) -> (HolderTask, Interceptor) {
    let mut interceptor = fixture
        .proxy
        .intercept_script_call(direction, JOB_REDIS_KEY);
    let holder = spawn_holder(fixture, client);
    interceptor.wait_for_match().await;
    (holder, interceptor)
}

/// Runs a call to the end of its body, and intercepts the request or the reply of its release.
async fn intercept_release(
    fixture: &Fixture,
    client: &Client,
    direction: Direction,
) -> (JoinHandle<Result<()>>, Interceptor) {
    let holder = spawn_holder(fixture, client).wait_for_entry().await;
    let mut interceptor = fixture
        .proxy
        .intercept_script_call(direction, JOB_REDIS_KEY);
    let call = tokio::spawn(holder.finish_body());
    interceptor.wait_for_match().await;
    (call, interceptor)
}

/// Delivers an intercepted `request`, and waits until Redis has executed it.
async fn deliver_delayed_request(fixture: &Fixture, request: Interceptor) {
    let get_evalsha_stats = || {
        let stats = fixture
            .redis
            .get_reply_field(&["INFO", "commandstats"], "cmdstat_evalsha");
        stats.expect("INFO commandstats must include cmdstat_evalsha")
    };
    let initial_stats = get_evalsha_stats();
    request.deliver_message();
    wait_until("the delayed request to execute", || {
        get_evalsha_stats() != initial_stats
    })
    .await;
}

#[tokio::test]
async fn acquire_retries_after_lost_request_or_reply() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    for direction in [Direction::Request, Direction::Reply] {
        let (holder, interceptor) = intercept_acquire(&fixture, &client, direction).await;
        interceptor.discard_message();
        holder.wait_for_entry().await.finish_body().await.unwrap();
        assert!(!fixture.is_locked("job"));
    }
}

#[tokio::test]
async fn release_succeeds_after_lost_request_or_reply() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    for direction in [Direction::Request, Direction::Reply] {
        let (call, interceptor) = intercept_release(&fixture, &client, direction).await;
        interceptor.discard_message();
        call.await.unwrap().unwrap();
        assert!(!fixture.is_locked("job"));
    }
}

#[tokio::test]
async fn resent_release_does_not_affect_next_holder() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let (call, reply) = intercept_release(&fixture, &client, Direction::Reply).await;
    let next_guard = fixture.hold_lock("job").await;
    reply.discard_message();
    call.await.unwrap().unwrap();
    next_guard.release().await.unwrap();
}

#[tokio::test]
async fn acquire_and_release_succeed_with_delayed_replies() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let (holder, reply) = intercept_acquire(&fixture, &client, Direction::Reply).await;
    sleep(ms(600)).await;
    reply.deliver_message();
    holder.wait_for_entry().await.finish_body().await.unwrap();

    let (call, reply) = intercept_release(&fixture, &client, Direction::Reply).await;
    sleep(ms(600)).await;
    reply.deliver_message();
    call.await.unwrap().unwrap();
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn grant_received_after_call_timed_out_is_released() {
    let fixture = Fixture::start();
    let client = connect_with_short_timeout(&fixture).await;
    let (holder, reply) = intercept_acquire(&fixture, &client, Direction::Reply).await;
    fixture.proxy.stall_traffic();
    assert_unavailable(holder.wait_for_result().await);
    assert!(fixture.is_locked("job"));
    fixture.proxy.restore_traffic();
    reply.deliver_message();
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn grant_received_after_lease_expired_does_not_run_body() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture).lease(ms(300))).await;
    let (delayed_holder, reply) = intercept_acquire(&fixture, &client, Direction::Reply).await;
    fixture.proxy.stall_traffic();
    let contender = spawn_holder(&fixture, &create_retrying_client(&fixture))
        .wait_for_entry()
        .await;
    fixture.proxy.restore_traffic();
    reply.deliver_message();
    sleep(ms(300)).await;
    assert_eq!(
        fixture.overlap_checker.get_entries("job").len(),
        1,
        "the body ran with an expired grant"
    );
    contender.finish_body().await.unwrap();
    delayed_holder.join_handle.abort();
}

#[tokio::test]
async fn acquire_delivered_after_call_returned_leaves_no_orphaned_key() {
    let fixture = Fixture::start();
    let client = connect_with_short_timeout(&fixture).await;
    let (holder, request) = intercept_acquire(&fixture, &client, Direction::Request).await;
    // The call either times out or succeeds on a new connection. The test only needs it to return.
    let result = holder.finish_body().await;
    if result.is_err() {
        assert_unavailable(result);
    }
    let next_call = client.lock("job").wait_forever().run(async {});
    next_call.await.unwrap();
    deliver_delayed_request(&fixture, request).await;
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn acquire_delivered_after_its_resend_and_release_leaves_no_orphaned_key() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let mut interceptor = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    let holder = spawn_holder(&fixture, &client);
    // Simulate a proxy that resets the client's connection but still forwards the buffered request.
    let request = interceptor.wait_for_match().await;
    interceptor.discard_message();
    holder.wait_for_entry().await.finish_body().await.unwrap();

    replay_request(&fixture, &request);
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn delayed_release_does_not_affect_next_lock_of_same_client() {
    let fixture = Fixture::start();
    let client = connect_with_short_timeout(&fixture).await;
    let (call, request) = intercept_release(&fixture, &client, Direction::Request).await;
    call.await.unwrap().unwrap();
    wait_until("the release to be resent", || !fixture.is_locked("job")).await;
    let next_guard = client.lock("job").wait_forever().acquire().await.unwrap();
    deliver_delayed_request(&fixture, request).await;
    assert!(fixture.is_locked("job"));
    next_guard.release().await.unwrap();
}

#[tokio::test]
async fn call_returns_value_when_release_times_out_and_release_is_retried() {
    let fixture = Fixture::start();
    let client = connect_with_short_timeout(&fixture).await;
    let body = async {
        fixture.proxy.close_connections();
        7
    };
    assert_eq!(run_locked(&client, body).await.unwrap(), 7);
    assert!(fixture.is_locked("job"));
    fixture.proxy.restore_traffic();
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn tick_acquire_delivered_after_its_release_does_not_consume_tick() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let create_tick_lock = || client.lock("job").once_per("3650d").retry(0);
    let mut acquire_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, "tick:job");
    let acquire_task = tokio::spawn(create_tick_lock().acquire());
    let delayed_request = acquire_request.wait_for_match().await;
    acquire_task.abort();
    acquire_task.await.unwrap_err();

    let mut release_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "unstarted");
    acquire_request.discard_message();
    release_reply.wait_for_match().await;
    replay_request(&fixture, &delayed_request);
    release_reply.deliver_message();
    // The reply to this call arrives after the reply to the tick's release.
    client.lock("other").run(async {}).await.unwrap();
    create_tick_lock().run(async {}).await.unwrap();
}
