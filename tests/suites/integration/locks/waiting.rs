//! How long callers wait for a held lock, and in which order they acquire it.

use std::assert_matches;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::{poll_immediate, try_join_all};
use redis_lock_runtime::{Client, Error, Result, redis_lock};
use redis_lock_tests::{FaultProxy, Fixture, assert_busy, ms, run_with_timeout, secs, wait_until};

use super::support::{
    HIGH_RETRY_COUNT, JOB_REDIS_KEY, SHORT_LEASE, assert_lock_becomes_free, connect_client,
    create_retrying_client, create_retrying_proxied_builder, create_retrying_proxied_client,
    run_locked, spawn_holder, spawn_worker, wait_until_queued,
};

/// The scheduling delay that a loaded machine may add to an upper time bound.
const TIMING_TOLERANCE: Duration = ms(500);

#[tokio::test]
async fn five_retries_of_200_ms_return_busy_after_one_second_without_spinning() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let mut waiter = spawn_worker(&fixture.proxy.get_url(), &["measure-wait"]);
    let result = waiter.wait_for_line("result").await;
    assert!(result.starts_with("Err(Busy"), "{result}");
    let elapsed = ms(waiter.wait_for_line("elapsed-ms").await.parse().unwrap());
    assert!(
        (secs(1)..secs(1) + TIMING_TOLERANCE).contains(&elapsed),
        "{elapsed:?}"
    );
    let cpu_time = ms(waiter.wait_for_line("cpu-time-ms").await.parse().unwrap());
    assert!(cpu_time < ms(100), "{cpu_time:?}");
    let call_count = fixture.proxy.get_script_call_count();
    assert!(
        call_count <= 15,
        "the waiter made {call_count} script calls"
    );
}

#[tokio::test]
async fn zero_retries_make_one_attempt() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let builder = fixture.create_proxied_builder().retry(0);
    let client = connect_client(builder.retry_interval(secs(60))).await;
    let initial_round_trip_count = fixture.proxy.get_round_trip_count();
    let call = run_locked(&client, async {});
    let message = assert_busy(run_with_timeout("the call to fail", call).await);
    assert!(message.contains("job"), "{message}");
    assert_eq!(
        fixture.proxy.get_round_trip_count() - initial_round_trip_count,
        1
    );
}

#[tokio::test]
async fn timeout_behind_local_holder_returns_busy_with_custom_message() {
    let fixture = Fixture::start();
    let client = create_retrying_client(&fixture);
    let _guard = client.lock("job").acquire().await.unwrap();
    let lock = client.lock("job").timeout(ms(150)).error_msg("Try again");
    let error = run_with_timeout("the call to time out", lock.run(async {}))
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "Try again");
    assert!(error.is_busy());
    assert_matches!(error, Error::Busy { key, waited, .. } if key == "job" && waited >= ms(150));
}

#[tokio::test]
async fn release_wakes_waiter_before_its_next_attempt() {
    let fixture = Fixture::start();
    let builder = create_retrying_proxied_builder(&fixture).retry_interval(secs(60));
    let client = connect_client(builder).await;
    let mut delays = Vec::new();
    for _ in 0..3 {
        let guard = fixture.hold_lock("job").await;
        let waiter = spawn_holder(&fixture, &client);
        // This returns just after an attempt, so the next attempt is one poll interval later.
        wait_until_queued(&fixture.proxy).await;
        let released_at = Instant::now();
        guard.release().await.unwrap();
        let holder = waiter.wait_for_entry().await;
        delays.push(released_at.elapsed());
        holder.finish_body().await.unwrap();
    }
    assert!(delays.iter().any(|delay| *delay < ms(100)), "{delays:?}");
}

/// Queues a waiter with `wait_ms = 100`, then awaits `release`. Returns the time from the
/// completion of `release` until the waiter acquired the lock.
async fn measure_acquire_delay(fixture: &Fixture, release: impl Future<Output = ()>) -> Duration {
    #[redis_lock(key = "job", retry = 300, wait_ms = 100, client = client)]
    async fn get_acquire_time(client: &Client) -> Result<Instant> {
        Ok(Instant::now())
    }
    let client = create_retrying_proxied_client(fixture);
    let waiter = run_with_timeout("the waiter to acquire", get_acquire_time(&client));
    let (acquired_at, released_at) = tokio::join!(waiter, async {
        wait_until_queued(&fixture.proxy).await;
        release.await;
        Instant::now()
    });
    acquired_at.unwrap().saturating_duration_since(released_at)
}

#[tokio::test]
async fn waiter_acquires_at_next_attempt_without_notifications() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    fixture.proxy.drop_notifications(true);
    let delay = measure_acquire_delay(&fixture, async { guard.release().await.unwrap() }).await;
    assert!(delay < ms(100) + TIMING_TOLERANCE, "{delay:?}");
    assert!(fixture.proxy.get_dropped_notification_count() > 0);
}

#[tokio::test]
async fn waiter_acquires_at_next_attempt_after_key_is_deleted_externally() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let delete_key = async { fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]) };
    let delay = measure_acquire_delay(&fixture, delete_key).await;
    assert!(delay < ms(100) + TIMING_TOLERANCE, "{delay:?}");
}

#[tokio::test]
async fn killed_processes_with_fifty_waiters_each_delay_live_waiter_by_about_one_second() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let mut workers = Vec::new();
    for _ in 0..3 {
        let proxy = FaultProxy::start(fixture.get_server());
        let worker = spawn_worker(&proxy.get_url(), &["hold", "50"]);
        wait_until_queued(&proxy).await;
        workers.push((worker, proxy));
    }
    let live_waiter = spawn_holder(&fixture, &create_retrying_proxied_client(&fixture));
    wait_until_queued(&fixture.proxy).await;

    drop(workers);
    let killed_at = Instant::now();
    guard.release().await.unwrap();
    live_waiter.wait_for_entry().await;
    let elapsed = killed_at.elapsed();
    assert!(elapsed < ms(1200) + TIMING_TOLERANCE, "{elapsed:?}");
}

/// Queues one call for each element of `callers`, in order, then awaits `release`. Returns the
/// indices of `callers` in the order in which they acquired the lock.
async fn record_acquire_order(
    callers: &[(Client, Option<FaultProxy>)],
    release: impl Future,
) -> Vec<usize> {
    let acquire_order = Mutex::new(Vec::new());
    let mut pending_calls = Vec::new();
    for (index, (client, proxy)) in callers.iter().enumerate() {
        let acquire_order = &acquire_order;
        let body = async move { acquire_order.lock().unwrap().push(index) };
        let mut call = Box::pin(run_locked(client, body));
        assert!(poll_immediate(&mut call).await.is_none());
        if let Some(proxy) = proxy {
            wait_until_queued(proxy).await;
        }
        pending_calls.push(call);
    }
    // The calls are polled in reverse, so that the polling order cannot produce the expected order.
    let (result, _) = tokio::join!(try_join_all(pending_calls.into_iter().rev()), release);
    result.unwrap();
    acquire_order.into_inner().unwrap()
}

#[tokio::test]
async fn tasks_acquire_in_arrival_order() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let client = create_retrying_client(&fixture);
    let callers: Vec<_> = (0..100).map(|_| (client.clone(), None)).collect();
    let acquire_order = record_acquire_order(&callers, guard.release()).await;
    assert_eq!(acquire_order, Vec::from_iter(0..100));
}

#[tokio::test]
async fn clients_acquire_in_arrival_order() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let callers = [(); 5].map(|()| {
        let proxy = FaultProxy::start(fixture.get_server());
        let builder = Client::builder(proxy.get_url()).retry(HIGH_RETRY_COUNT);
        (builder.retry_interval(ms(50)).build().unwrap(), Some(proxy))
    });
    let acquire_order = record_acquire_order(&callers, guard.release()).await;
    assert_eq!(acquire_order, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn process_that_always_has_waiters_does_not_starve_another() {
    let fixture = Fixture::start();
    let checker_path = fixture.overlap_checker.get_path().to_str().unwrap();
    let _worker = spawn_worker(
        &fixture.get_url(),
        &["contend", checker_path, "8", "1000000"],
    );
    wait_until("the worker to acquire", || {
        !fixture.overlap_checker.get_entries("job").is_empty()
    })
    .await;
    let client = fixture.create_builder().retry(10).build().unwrap();
    for _ in 0..5 {
        let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
        holder.finish_body().await.unwrap();
    }
    fixture.overlap_checker.assert_exclusive("job");
}

#[tokio::test]
async fn cancelled_waiter_does_not_block_later_waiters() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let client = create_retrying_proxied_client(&fixture);
    let first_waiter = spawn_holder(&fixture, &client);
    let second_waiter = spawn_holder(&fixture, &client);
    wait_until_queued(&fixture.proxy).await;
    first_waiter.join_handle.abort();
    guard.release().await.unwrap();
    let holder = second_waiter.wait_for_entry().await;
    holder.finish_body().await.unwrap();
    assert_eq!(fixture.overlap_checker.get_entries("job").len(), 1);
}

#[tokio::test]
async fn grant_to_unpolled_waiter_expires() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let builder = create_retrying_proxied_builder(&fixture).lease(SHORT_LEASE);
    let client = builder.build().unwrap();
    let mut call = Box::pin(run_locked(&client, async {}));
    assert!(poll_immediate(&mut call).await.is_none());
    wait_until_queued(&fixture.proxy).await;
    guard.release().await.unwrap();
    assert_lock_becomes_free(&fixture).await;
}
