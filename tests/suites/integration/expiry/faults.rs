//! Broken subscriptions, lost messages and overload. Every possible loss of events is reported as
//! a `Gap`.

use redis_lock_runtime::Gap;
use redis_lock_tests::{
    CallRecorder, Direction, FaultProxy, Fixture, assert_unavailable, ms, run_with_timeout,
    wait_until,
};

use super::support::{
    KEY_PATTERN, build_listener, drain_listeners, expire_key, expire_keys_in_burst,
    expire_keys_sequentially, generate_keys, spawn_listener, spawn_listener_at,
    wait_for_resubscription, wait_for_subscription_gap,
};

#[tokio::test]
async fn broken_subscription_is_reported_and_replaced() {
    let drop_notifications: fn(&FaultProxy) = |proxy| proxy.drop_notifications(true);
    for inject_fault in [
        FaultProxy::close_connections,
        FaultProxy::stall_traffic,
        drop_notifications,
    ] {
        let fixture = Fixture::start();
        let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
        spawn_listener_at(&fixture.proxy.get_url(), KEY_PATTERN, &calls, &gaps).await;
        inject_fault(&fixture.proxy);
        wait_for_subscription_gap(&gaps).await;
        fixture.proxy.restore_traffic();
        fixture.proxy.drop_notifications(false);
        wait_for_resubscription(&fixture, &calls).await;
    }
}

#[tokio::test]
async fn subscription_delayed_by_event_burst_is_not_reported_as_broken() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let listener = spawn_listener_at(&fixture.proxy.get_url(), KEY_PATTERN, &calls, &gaps).await;
    // The next marker is queued behind 100 events of 50 ms each, twice the request timeout.
    fixture.proxy.set_notification_interval(ms(50));
    expire_keys_in_burst(&fixture, 100);
    wait_until("100 handler calls", || {
        assert_eq!(gaps.get_calls(), []);
        calls.get_call_count() == 100
    })
    .await;
    assert_eq!(
        drain_listeners([listener], &calls).await,
        generate_keys(100)
    );
}

#[tokio::test]
async fn other_listener_handles_events_while_one_listener_is_partitioned() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let proxy_url = fixture.proxy.get_url();
    let proxied_listener = spawn_listener_at(&proxy_url, KEY_PATTERN, &calls, &gaps).await;
    let direct_listener = spawn_listener(&fixture, &calls, &gaps).await;
    fixture.proxy.stall_traffic();
    expire_keys_sequentially(&fixture, 20);
    calls.wait_for_count(20).await;
    fixture.proxy.restore_traffic();
    let handled_keys = drain_listeners([proxied_listener, direct_listener], &calls).await;
    assert_eq!(handled_keys, generate_keys(20));
}

#[tokio::test]
async fn event_is_handled_once_after_lost_claim_request_or_reply() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let listener = spawn_listener_at(&fixture.proxy.get_url(), KEY_PATTERN, &calls, &gaps).await;
    expire_key(&fixture, "notify:0");
    calls.wait_for_count(1).await;
    for (key, direction) in [
        ("notify:1", Direction::Request),
        ("notify:2", Direction::Reply),
    ] {
        let mut interceptor = fixture.proxy.intercept_script_call(direction, key);
        expire_key(&fixture, key);
        interceptor.wait_for_match().await;
        interceptor.discard_message();
    }
    assert_eq!(drain_listeners([listener], &calls).await, generate_keys(3));
    assert_eq!(gaps.get_calls(), []);
}

/// Returns the total event count of `gaps`. Panics if a gap is not [`Gap::Dropped`].
fn count_dropped_events(gaps: &CallRecorder<Gap>) -> usize {
    let get_event_count = |gap| match gap {
        Gap::Dropped { events } => events as usize,
        other => panic!("expected Gap::Dropped, got {other:?}"),
    };
    gaps.get_calls().into_iter().map(get_event_count).sum()
}

#[tokio::test]
async fn blocked_listener_buffers_64_mib_and_reports_each_dropped_event() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let builder = build_listener(&fixture, &gaps).concurrency(1).unwrap();
    let listener = builder.spawn(calls.create_blocked_handler()).await.unwrap();
    fixture.redis.run_command(&[
        "CONFIG",
        "SET",
        "client-output-buffer-limit",
        "pubsub 0 0 0",
    ]);
    expire_key(&fixture, "notify:first");
    calls.wait_for_count(1).await;
    let large_key = format!("notify:{}", "x".repeat(1 << 20));
    for _ in 0..66 {
        expire_key(&fixture, &large_key);
    }
    // Each event has overhead in addition to its 1 MiB key, so 63 of the 66 events fit in 64 MiB.
    wait_until("3 dropped events", || count_dropped_events(&gaps) == 3).await;
    calls.unblock_handlers();
    run_with_timeout("the listener to drain its backlog", listener.shutdown()).await;
    assert_eq!(
        (calls.get_call_count(), count_dropped_events(&gaps)),
        (64, 3)
    );
}

#[tokio::test]
async fn events_that_cannot_be_claimed_at_maxmemory_are_reported_and_not_handled() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let builder = build_listener(&fixture, &gaps).concurrency(1).unwrap();
    let listener = builder.spawn(calls.create_blocked_handler()).await.unwrap();
    expire_key(&fixture, "notify:first");
    calls.wait_for_count(1).await;
    expire_keys_sequentially(&fixture, 3);
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    calls.unblock_handlers();
    assert_eq!(drain_listeners([listener], &calls).await, ["notify:first"]);
    assert_eq!(count_dropped_events(&gaps), 3);
}

#[tokio::test]
async fn spawn_fails_and_shutdown_completes_while_redis_is_down() {
    let mut fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let listener = spawn_listener(&fixture, &calls, &gaps).await;
    fixture.get_server_mut().stop();
    let spawn = build_listener(&fixture, &gaps).spawn(calls.create_handler());
    let (spawn_result, ()) = run_with_timeout("spawn and shutdown to return", async {
        tokio::join!(spawn, listener.shutdown())
    })
    .await;
    assert_unavailable(spawn_result);
    wait_for_subscription_gap(&gaps).await;
}
