//! The lock is released promptly on every exit path of a call. The leases in these tests are longer
//! than `TEST_TIMEOUT`, so expiry cannot be mistaken for a release.

use std::future::poll_fn;
use std::num::ParseIntError;
use std::task::Poll;
use std::time::Instant;

use redis_lock_runtime::{Client, Result, redis_lock};
use redis_lock_tests::{Direction, Fixture, assert_busy, ms, run_with_timeout, wait_until};
use tokio::time::sleep;

use super::support::{
    JOB_REDIS_KEY, assert_lock_becomes_free, connect_client, create_retrying_builder,
    create_retrying_client, create_retrying_proxied_builder, create_retrying_proxied_client,
    retry_setup_step, run_locked, spawn_holder,
};

#[derive(Clone, Copy)]
enum ExitPath {
    TailExpression,
    EarlyReturn,
    QuestionMark,
    Panic,
}

#[redis_lock(key = "job", retry = 0, client = &client)]
async fn run_with_exit_path(client: Client, exit_path: ExitPath) -> anyhow::Result<u8> {
    tokio::task::yield_now().await;
    match exit_path {
        ExitPath::TailExpression => {}
        ExitPath::EarlyReturn => return Ok(2),
        ExitPath::QuestionMark => return Ok("not a number".parse()?),
        ExitPath::Panic => panic!("intentional panic in the body"),
    }
    Ok(1)
}

#[tokio::test]
async fn call_returns_only_after_redis_executes_release() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    // With this delay, a release that was sent but not awaited would still be in flight.
    fixture.proxy.set_delay(ms(50));
    for (exit_path, expected_value) in [
        (ExitPath::TailExpression, Some(1)),
        (ExitPath::EarlyReturn, Some(2)),
        (ExitPath::QuestionMark, None),
    ] {
        match run_with_exit_path(client.clone(), exit_path).await {
            Ok(value) => assert_eq!(Some(value), expected_value),
            Err(error) => assert!(expected_value.is_none() && error.is::<ParseIntError>()),
        }
        assert!(!fixture.is_locked("job"));
    }
}

#[tokio::test]
async fn panic_releases_lock() {
    let fixture = Fixture::start();
    let client = create_retrying_client(&fixture);
    let task = tokio::spawn(run_with_exit_path(client.clone(), ExitPath::Panic));
    assert!(task.await.unwrap_err().is_panic());
    assert_lock_becomes_free(&fixture).await;
    run_locked(&client, async {}).await.unwrap();
}

#[tokio::test]
async fn aborting_task_releases_lock() {
    let fixture = Fixture::start();
    let holder = spawn_holder(&fixture, &fixture.client)
        .wait_for_entry()
        .await;
    holder.join_handle.abort();
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn dropping_guard_releases_lock() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    assert!(
        fixture.is_locked("job"),
        "the guard must keep the lock after its client is dropped"
    );
    drop(guard);
    assert_lock_becomes_free(&fixture).await;
}

/// Drops `call` after it has returned `Pending` `suspension_limit` times: immediately, or at its
/// next wakeup if `wait_for_wakeup` is set. Returns `false` if `call` completed before that.
async fn drop_after_suspensions(
    suspension_limit: usize,
    wait_for_wakeup: bool,
    call: impl Future,
) -> bool {
    let mut call = Box::pin(call);
    let mut suspension_count = 0;
    poll_fn(|context| {
        if suspension_count == suspension_limit {
            return Poll::Ready(true);
        }
        if call.as_mut().poll(context).is_ready() {
            return Poll::Ready(false);
        }
        suspension_count += 1;
        if suspension_count == suspension_limit && !wait_for_wakeup {
            Poll::Ready(true)
        } else {
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
async fn dropping_call_at_any_await_point_releases_lock() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    // Without the delay, a reply could arrive before its caller is polled and skip a suspension.
    fixture.proxy.set_delay(ms(50));
    let create_call = || run_locked(&client, sleep(ms(20)));
    for wait_for_wakeup in [false, true] {
        let mut suspension_limit = 1;
        while drop_after_suspensions(suspension_limit, wait_for_wakeup, create_call()).await {
            // This call is ordered after the dropped call, so when it returns, every request of
            // the dropped call has reached Redis.
            let next_call = run_locked(&client, async {});
            run_with_timeout("the next call to return", next_call)
                .await
                .unwrap();
            assert_lock_becomes_free(&fixture).await;
            suspension_limit += 1;
        }
        assert!(
            suspension_limit > 2,
            "both the acquire and the release must suspend"
        );
    }
}

#[tokio::test]
async fn dropping_call_with_acquire_in_flight_releases_lock() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let mut acquire_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, JOB_REDIS_KEY);
    let task = spawn_holder(&fixture, &client).join_handle;
    acquire_reply.wait_for_match().await;
    wait_until("the key to be set", || fixture.is_locked("job")).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    acquire_reply.deliver_message();
    assert_lock_becomes_free(&fixture).await;
}

#[tokio::test]
async fn min_hold_keeps_key_without_blocking_caller() {
    #[redis_lock(key = "job", min_hold_ms = 1500, client = client)]
    async fn run_with_min_hold(client: &Client) -> Result<()> {
        Ok(())
    }
    let fixture = Fixture::start();
    let client = connect_client(fixture.create_builder().retry(0)).await;
    let started_at = Instant::now();
    run_with_min_hold(&client).await.unwrap();
    assert!((1..=1500).contains(&fixture.redis.get_pttl(JOB_REDIS_KEY)));
    assert_busy(run_with_min_hold(&client).await);
    let other_client = fixture.create_builder().retry(0).build().unwrap();
    assert_busy(run_with_min_hold(&other_client).await);
    assert_lock_becomes_free(&fixture).await;
    let elapsed = started_at.elapsed();
    assert!(elapsed >= ms(1490), "{elapsed:?}");
}

#[tokio::test]
async fn min_hold_delays_local_waiters() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_builder(&fixture)).await;
    let started_at = Instant::now();
    let measure_acquire_delay = || {
        let lock = client.lock("job").min_hold(ms(300));
        lock.run(async { started_at.elapsed() })
    };
    let (first_delay, second_delay) =
        tokio::try_join!(measure_acquire_delay(), measure_acquire_delay()).unwrap();
    assert!(
        first_delay.max(second_delay) >= ms(295),
        "{first_delay:?}, {second_delay:?}"
    );
}

#[tokio::test]
async fn min_hold_is_measured_from_acquisition() {
    let fixture = Fixture::start();
    let lock = fixture.client.lock("job").min_hold(ms(100));
    lock.run(async { sleep(ms(150)).await }).await.unwrap();
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn shutdown_flushes_releases_of_dropped_guards() {
    let fixture = Fixture::start();
    let client = create_retrying_proxied_client(&fixture);
    let mut guards = Vec::new();
    for id in 0..10 {
        guards.push(client.lock(format!("order:{id}")).acquire().await.unwrap());
    }
    fixture.proxy.set_delay(ms(100));
    drop(guards);
    run_with_timeout("the shutdown", client.shutdown()).await;
    assert_eq!(fixture.redis.list_keys("lock:order:*"), [""; 0]);
}

#[tokio::test]
async fn shutdown_returns_when_redis_is_unresponsive() {
    let fixture = Fixture::start();
    let builder = create_retrying_proxied_builder(&fixture).unavailable_after(ms(500));
    let client = connect_client(builder).await;
    let guard = retry_setup_step(async || client.lock("job").acquire().await).await;
    fixture.proxy.stall_traffic();
    drop(guard);
    run_with_timeout("the shutdown", client.shutdown()).await;
    assert!(fixture.is_locked("job"));
}

#[tokio::test]
async fn dropping_last_client_handle_closes_connections() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    assert!(fixture.proxy.get_open_connection_count() > 0);
    drop(client);
    wait_until("the connections to close", || {
        fixture.proxy.get_open_connection_count() == 0
    })
    .await;
}
