//! Upper bounds on the round trips, connections, memory and Redis keys that locks use.

use std::time::Instant;

use futures_util::future::try_join_all;
use redis_lock_runtime::{Client, Result, redis_lock};
use redis_lock_tests::{
    Fixture, TEST_TIMEOUT, assert_busy, ms, run_with_timeout, secs, wait_until,
};
use tokio::task::JoinSet;

use super::support::{
    JOB_REDIS_KEY, connect_client, create_retrying_client, create_retrying_proxied_builder,
    run_locked, spawn_worker, wait_until_queued,
};

/// A client keeps one connection each for lock requests, health checks and its subscription.
const PERSISTENT_CONNECTION_COUNT: usize = 3;
/// Topology discovery opens one more connection, which is short-lived.
const TOTAL_CONNECTION_COUNT: usize = PERSISTENT_CONNECTION_COUNT + 1;

#[track_caller]
fn assert_accepted_connections_at_most(fixture: &Fixture, max_count: usize) {
    let accepted_count = fixture.proxy.get_accepted_connection_count();
    assert!(
        accepted_count <= max_count,
        "the proxy accepted {accepted_count} connections, expected at most {max_count}"
    );
}

fn count_background_commands(fixture: &Fixture) -> usize {
    ["INFO", "TIME", "PING"]
        .into_iter()
        .map(|command| fixture.proxy.get_command_count(command))
        .sum()
}

#[tokio::test]
async fn uncontended_call_takes_two_round_trips() {
    const CALL_COUNT: usize = 100;
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let run_calls = async || {
        for _ in 0..CALL_COUNT {
            run_locked(&client, async {}).await.unwrap();
        }
    };
    // The first run is not measured, so that background connections have time to open.
    run_calls().await;
    let initial_round_trip_count = fixture.proxy.get_round_trip_count();
    let initial_background_count = count_background_commands(&fixture);
    run_calls().await;
    let round_trip_count = fixture.proxy.get_round_trip_count() - initial_round_trip_count;
    let background_count = count_background_commands(&fixture) - initial_background_count;

    assert_eq!(round_trip_count, 2 * CALL_COUNT);
    assert_accepted_connections_at_most(&fixture, TOTAL_CONNECTION_COUNT);
    assert!(
        background_count < CALL_COUNT / 4,
        "the client sent {background_count} background commands"
    );
}

#[tokio::test]
async fn unpolled_call_sends_no_request() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let initial_call_count = fixture.proxy.get_script_call_count();
    drop(run_locked(&client, async {}));
    client.lock("other").run(async {}).await.unwrap();
    assert_eq!(
        fixture.proxy.get_script_call_count() - initial_call_count,
        2
    );
}

#[tokio::test]
async fn waiters_on_5000_keys_share_few_connections() {
    const KEY_COUNT: usize = 5000;
    #[redis_lock(key = "order:{id}", client = &client)]
    async fn lock_order(client: Client, id: usize) -> Result<()> {
        Ok(())
    }
    let fixture = Fixture::start();
    let holder_client = create_retrying_client(&fixture);
    let acquires = (0..KEY_COUNT).map(|id| holder_client.lock(format!("order:{id}")).acquire());
    let guards = try_join_all(acquires).await.unwrap();

    // A long `unavailable_after` prevents request timeouts, each of which replaces a connection.
    let builder = create_retrying_proxied_builder(&fixture).unavailable_after(secs(60));
    let client = builder.build().unwrap();
    let mut waiters = JoinSet::new();
    for id in 0..KEY_COUNT {
        waiters.spawn(lock_order(client.clone(), id));
    }
    let queue_keys = Vec::from_iter((0..KEY_COUNT).map(|id| format!("lock:~rl:q:order:{id}")));
    for chunk in queue_keys.chunks(50) {
        wait_until("a wait queue for each key", || {
            fixture.redis.send_command(redis::cmd("EXISTS").arg(chunk)) == Ok(chunk.len())
        })
        .await;
    }
    assert_accepted_connections_at_most(&fixture, TOTAL_CONNECTION_COUNT);

    drop(guards);
    for result in run_with_timeout("every waiter to return", waiters.join_all()).await {
        result.unwrap();
    }
    // Renewals use one more connection, which is replaced whenever a renewal is slow.
    assert_accepted_connections_at_most(&fixture, 25);
    wait_until("the replaced connections to close", || {
        fixture.proxy.get_open_connection_count() <= PERSISTENT_CONNECTION_COUNT + 1
    })
    .await;
    wait_until("the keys to be deleted", || {
        fixture.redis.list_keys("*order:*").is_empty()
    })
    .await;
}

#[tokio::test]
async fn locking_200_000_distinct_keys_leaks_no_memory_or_redis_keys() {
    let fixture = Fixture::start();
    let mut worker = spawn_worker(
        &fixture.get_url(),
        &["lock-distinct-keys", "4", "250", "200"],
    );
    let mut heap_bytes = Vec::new();
    for _ in 0..4 {
        let line = worker
            .wait_for_line_with_timeout(3 * TEST_TIMEOUT, "heap-bytes")
            .await;
        heap_bytes.push(line.parse::<usize>().unwrap());
    }
    assert!(worker.wait_for_exit().await.success());
    // The bound is less than four bytes for each of the 150,000 keys after the first round.
    assert!(heap_bytes[3] < heap_bytes[0] + 500_000, "{heap_bytes:?}");
    wait_until("DBSIZE to be at most 2", || {
        fixture.redis.run_query::<usize>(&["DBSIZE"]) <= 2
    })
    .await;
}

#[tokio::test]
async fn wait_queue_of_killed_waiter_expires() {
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["SET", JOB_REDIS_KEY, "foreign"]);
    let mut waiter = spawn_worker(&fixture.proxy.get_url(), &["hold", "3"]);
    wait_until_queued(&fixture.proxy).await;
    assert!(fixture.redis.list_keys("*job*").len() > 1);
    waiter.kill();
    wait_until("the wait queue to expire", || {
        fixture.redis.list_keys("*job*") == [JOB_REDIS_KEY]
    })
    .await;
}

#[tokio::test]
async fn idle_client_runs_no_scripts() {
    let fixture = Fixture::start();
    let client = connect_client(create_retrying_proxied_builder(&fixture)).await;
    let _guard = fixture.hold_lock("job").await;
    assert_busy(client.lock("job").timeout(ms(100)).run(async {}).await);
    let (mut call_count, mut last_call_at) = (0, Instant::now());
    wait_until("one second without a script call", || {
        if call_count != fixture.proxy.get_script_call_count() {
            (call_count, last_call_at) = (fixture.proxy.get_script_call_count(), Instant::now());
        }
        last_call_at.elapsed() > ms(1000)
    })
    .await;
}
