//! Regression tests for rare event orderings that can violate a guarantee.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::poll_immediate;
use redis_lock_runtime::Client;
use redis_lock_tests::{
    Direction, FaultProxy, Fixture, assert_busy, assert_unavailable, ms, run_with_timeout, secs,
    wait_for_renewal, wait_until,
};
use tokio::time::sleep;

use super::support::{
    HIGH_RETRY_COUNT, JOB_REDIS_KEY, connect_client, create_retrying_builder,
    create_retrying_proxied_builder, replay_request, spawn_holder, spawn_worker, wait_until_queued,
};

#[tokio::test]
async fn call_fails_when_every_grant_arrives_after_its_lease() {
    let fixture = Fixture::start();
    let builder = create_retrying_proxied_builder(&fixture).unavailable_after(secs(1));
    let client = connect_client(builder).await;
    fixture.proxy.set_delay(ms(60));
    let call = client.lock("job").lease(ms(100)).retry(0).run(async {});
    assert_unavailable(run_with_timeout("the call to fail", call).await);
}

#[tokio::test]
async fn waiter_rejects_handoff_whose_ttl_was_shortened_by_late_request() {
    let fixture = Fixture::start();
    let contender = connect_client(create_retrying_builder(&fixture)).await;
    let builder = create_retrying_proxied_builder(&fixture).retry_interval(secs(1));
    let client = connect_client(builder.unavailable_after(secs(20))).await;
    let first_guard = contender.lock("job").acquire().await.unwrap();

    let mut interceptor = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    let mut waiter = pin!(client.lock("job").lease(ms(100)).acquire());
    assert!(poll_immediate(&mut waiter).await.is_none());
    let late_request = interceptor.wait_for_match().await;
    interceptor.discard_message();
    wait_until_queued(&fixture.proxy).await;
    // The remaining steps run before the waiter's next attempt.
    sleep(ms(20)).await;
    fixture.proxy.stall_traffic();
    first_guard.release().await.unwrap();
    replay_request(&fixture, &late_request);
    let second_guard = contender.lock("job").acquire().await.unwrap();
    fixture.proxy.restore_traffic();

    let result = tokio::time::timeout(ms(500), waiter).await;
    assert!(
        result.is_err(),
        "the waiter returned {result:?} while {second_guard:?} held the lock"
    );
}

#[tokio::test]
async fn late_renewal_rejection_does_not_end_lease_of_another_key() {
    assert_late_renewal_does_not_affect_another_key(Direction::Request).await;
}

#[tokio::test]
async fn late_renewal_reply_does_not_extend_lease_of_another_key() {
    assert_late_renewal_does_not_affect_another_key(Direction::Reply).await;
}

/// Requests two keys together, so that they share one token. The first key is released while its
/// renewal is delayed in `direction`, and the second is granted before the renewal's reply arrives.
async fn assert_late_renewal_does_not_affect_another_key(direction: Direction) {
    const LEASE: Duration = secs(3);
    let fixture = Fixture::start();
    let contender = connect_client(create_retrying_builder(&fixture).lease(LEASE)).await;
    let builder = create_retrying_proxied_builder(&fixture).unavailable_after(secs(60));
    let client = connect_client(builder).await;
    // The renewal of this guard loads the renewal script before `client` sends its own renewal.
    let contender_guard = contender.lock("second").acquire().await.unwrap();

    fixture.proxy.start_recording();
    fixture.proxy.stall_traffic();
    let first_task = tokio::spawn(client.lock("first").lease(3 * LEASE).acquire());
    let second_task = tokio::spawn(client.lock("second").lease(LEASE).acquire());
    for redis_key in ["lock:first", "lock:second"] {
        wait_until("the acquire request", || {
            !fixture.proxy.get_recorded_calls(redis_key).is_empty()
        })
        .await;
    }
    fixture.proxy.restore_traffic();
    let first_guard = first_task.await.unwrap().unwrap();

    let mut renewal = fixture.proxy.intercept_script_call(direction, "lock:first");
    renewal.wait_for_match().await;
    first_guard.release().await.unwrap();
    fixture.proxy.drop_notifications(true);
    contender_guard.release().await.unwrap();
    let second_guard = second_task.await.unwrap().unwrap();
    renewal.deliver_message();
    wait_for_renewal(&second_guard, LEASE).await;
    second_guard.release().await.unwrap();
}

#[tokio::test]
async fn paused_waiter_does_not_report_unavailable_after_resuming() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let settings = "retry=300&retry_interval=300ms&unavailable_after=2s";
    let url = format!("{}?{settings}", fixture.proxy.get_url());
    let mut waiter = spawn_worker(&url, &["wait-and-try"]);
    // Subscribing triggers an extra attempt outside the polling schedule.
    wait_until("the subscription", || {
        fixture.proxy.get_command_count("SUBSCRIBE") > 0
    })
    .await;
    wait_until_queued(&fixture.proxy).await;
    // An attempt in flight would time out during the pause, so the worker must be paused between
    // attempts. After an attempt completes, the next is due 300 ms after that attempt was sent.
    run_with_timeout("a pause between two attempts", async {
        loop {
            let requested_at = Instant::now();
            waiter.write_line("try");
            let result = waiter.wait_for_line("try-result").await;
            assert!(result.starts_with("Err(Busy"), "{result}");
            waiter.pause();
            if requested_at.elapsed() < ms(300) {
                break;
            }
            waiter.resume();
        }
    })
    .await;
    sleep(ms(2200)).await;
    waiter.resume();
    guard.release().await.unwrap();
    assert_eq!(waiter.wait_for_line("result").await, "Ok(())");
}

#[tokio::test]
async fn short_retry_interval_stops_applying_when_its_call_returns() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let _waiter = spawn_holder(&fixture, &client);
    wait_until_queued(&fixture.proxy).await;
    let short_interval_lock = client.lock("job").retry(1).retry_interval(ms(1));
    assert_busy(short_interval_lock.run(async {}).await);

    let initial_call_count = fixture.proxy.get_script_call_count();
    let started_at = Instant::now();
    sleep(ms(500)).await;
    let attempt_count = fixture.proxy.get_script_call_count() - initial_call_count;
    let expected_count = started_at.elapsed().as_millis() as usize / 200;
    assert!(
        attempt_count <= expected_count + 3,
        "the waiter made {attempt_count} attempts, expected about {expected_count}"
    );
}

#[tokio::test]
async fn out_of_memory_error_on_acquire_does_not_fail_release_in_same_batch() {
    let fixture = Fixture::start();
    let builder = create_retrying_proxied_builder(&fixture).unavailable_after(secs(20));
    let client = connect_client(builder).await;
    let reader_guard = client.lock("job").shared(true).acquire().await.unwrap();
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    let spawn_acquire = |index: usize| tokio::spawn(client.lock(index.to_string()).acquire());

    // Four stalled batches reach the in-flight limit, so the later operations share one batch.
    fixture.proxy.stall_traffic();
    fixture.proxy.start_recording();
    let mut acquire_tasks = Vec::new();
    for index in 0..4 {
        acquire_tasks.push(spawn_acquire(index));
        let redis_key = format!("lock:{index}");
        wait_until("the batch to be sent", || {
            !fixture.proxy.get_recorded_calls(&redis_key).is_empty()
        })
        .await;
    }
    acquire_tasks.push(spawn_acquire(4));
    tokio::task::yield_now().await;
    let mut release = pin!(reader_guard.release());
    assert!(poll_immediate(&mut release).await.is_none());
    fixture.proxy.restore_traffic();

    release.await.unwrap();
    let release_calls = fixture.proxy.get_recorded_calls(JOB_REDIS_KEY);
    assert_eq!(release_calls.len(), 1, "the release was resent");
    assert!(
        release_calls[0].contains("lock:4"),
        "the release was not batched with the acquire of lock:4"
    );
    for task in acquire_tasks {
        // An acquire may succeed, because Redis lets a script continue after its first write.
        if let Err(error) = task.await.unwrap() {
            assert!(error.to_string().contains("OOM"), "{error}");
        }
    }
}

#[tokio::test]
async fn waiter_between_two_timed_out_waiters_keeps_its_queue_position() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let other_proxy = FaultProxy::start(fixture.get_server());
    let other_builder = Client::builder(other_proxy.get_url()).retry(HIGH_RETRY_COUNT);
    let other_client = connect_client(other_builder).await;

    let first_waiter = tokio::spawn(client.lock("job").timeout(secs(2)).run(async {}));
    let deadline = tokio::time::Instant::now() + secs(2);
    tokio::task::yield_now().await;
    let middle_waiter = spawn_holder(&fixture, &client);
    wait_until_queued(&fixture.proxy).await;
    let _other_client_waiter = spawn_holder(&fixture, &other_client);
    wait_until_queued(&other_proxy).await;

    // Delay an attempt's reply until `first_waiter` and `last_waiter` are past their deadlines.
    tokio::time::sleep_until(deadline - ms(300)).await;
    let mut attempt_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, JOB_REDIS_KEY);
    attempt_reply.wait_for_match().await;
    tokio::time::sleep_until(deadline + ms(50)).await;
    let mut last_waiter = pin!(client.lock("job").retry(0).run(async {}));
    assert!(poll_immediate(&mut last_waiter).await.is_none());
    attempt_reply.deliver_message();
    assert_busy(last_waiter.await);
    assert_busy(first_waiter.await.unwrap());

    guard.release().await.unwrap();
    let holder = middle_waiter.wait_for_entry().await;
    holder.finish_body().await.unwrap();
}
