//! The driver completes the requests of a call that is blocked, cancelled or moved to another
//! runtime.

use std::pin::pin;

use redis_lock_runtime::Client;
use redis_lock_tests::{
    Direction, Fixture, Interceptor, block_until, ms, run_with_timeout, wait_until,
};
use tokio::time::timeout;

use super::support::{
    JOB_REDIS_KEY, cancel_in_flight, connect_without_retries, create_retrying_client,
    create_runtime, poll_once_while_stalled, run_locked,
};

#[tokio::test]
async fn driver_acquires_for_blocked_caller_without_duplicate_requests() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let initial_call_count = fixture.proxy.get_script_call_count();
    let mut acquire = pin!(client.lock("job").acquire());
    poll_once_while_stalled(&fixture, &mut acquire).await;
    block_until("the key to be set", || fixture.is_locked("job"));
    let _guard = run_with_timeout("the grant", acquire).await.unwrap();
    assert_eq!(
        fixture.proxy.get_script_call_count(),
        initial_call_count + 1
    );
}

#[tokio::test]
async fn cancelled_acquire_releases_lock() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let acquire = Box::pin(client.lock("job").acquire());
    cancel_in_flight(&fixture, acquire, JOB_REDIS_KEY).await;
    run_with_timeout("the shutdown", client.shutdown()).await;
    let next_client = create_retrying_client(&fixture);
    let call = run_locked(&next_client, async {});
    run_with_timeout("a new client to acquire", call)
        .await
        .unwrap();
}

#[tokio::test]
async fn cancelled_release_completes_after_client_drop_and_connections_close() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let guard = client.lock("job").acquire().await.unwrap();
    drop(client);
    poll_once_while_stalled(&fixture, Box::pin(guard.release())).await;
    block_until("the key to be deleted", || !fixture.is_locked("job"));
    block_until("the connections to close", || {
        fixture.proxy.get_open_connection_count() == 0
    });
}

#[test]
fn call_started_on_dropped_runtime_completes_on_another() {
    let fixture = Fixture::start();
    let client = create_runtime().block_on(connect_without_retries(&fixture));
    let mut call = pin!(run_locked(&client, async { fixture.is_locked("job") }));
    create_runtime().block_on(poll_once_while_stalled(&fixture, &mut call));
    let was_locked = create_runtime().block_on(run_with_timeout("the call to return", call));
    assert!(was_locked.unwrap());
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn acquire_is_ordered_after_release_of_dropped_guard() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let guard = client.lock("job").acquire().await.unwrap();
    let release_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    drop(guard);
    assert_acquire_follows_release(&fixture, &client, release_request).await;
}

#[tokio::test]
async fn acquire_is_ordered_after_release_of_cancelled_acquire() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let mut acquire_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, JOB_REDIS_KEY);
    let acquire_task = tokio::spawn(client.lock("job").acquire());
    acquire_reply.wait_for_match().await;
    acquire_task.abort();
    acquire_task.await.unwrap_err();
    let release_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    acquire_reply.deliver_message();
    assert_acquire_follows_release(&fixture, &client, release_request).await;
}

#[tokio::test]
async fn acquire_is_ordered_after_cancelled_release() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let guard = client.lock("job").acquire().await.unwrap();
    let release_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    poll_once_while_stalled(&fixture, Box::pin(guard.release())).await;
    assert_acquire_follows_release(&fixture, &client, release_request).await;
}

/// Acquires `job` while `release_request` is delayed, and asserts that the acquire is sent once.
/// An acquire that reached Redis before the release would have to be sent twice.
async fn assert_acquire_follows_release(
    fixture: &Fixture,
    client: &Client,
    mut release_request: Interceptor,
) {
    release_request.wait_for_match().await;
    fixture.proxy.start_recording();
    let acquire_task = tokio::spawn(client.lock("job").acquire());
    // An acquire that was sent on another connection would receive its reply within this timeout.
    let completion = wait_until("the acquire to complete", || acquire_task.is_finished());
    let _ = timeout(ms(300), completion).await;
    release_request.deliver_message();
    let _guard = acquire_task.await.unwrap().unwrap();
    assert_eq!(fixture.proxy.get_recorded_calls(JOB_REDIS_KEY).len(), 1);
}
