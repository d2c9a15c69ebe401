//! During a Redis outage, a call fails in bounded time and never with `Busy`. Calls succeed again
//! after the outage.

use std::time::Instant;

use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, ClientBuilder, Error, Result, redis_lock};
use redis_lock_tests::{
    Direction, Fixture, RawConnection, assert_unavailable, ms, pause_process, resume_process,
    run_with_timeout, secs, wait_for_value,
};

use super::support::{
    JOB_REDIS_KEY, connect_client, connect_without_retries, create_retrying_builder,
    create_retrying_proxied_builder, retry_setup_step, run_locked, spawn_holder, wait_until_queued,
};

#[redis_lock(key = "no-throw", throw = false, client = client)]
async fn run_without_throw(client: &Client) -> Result<Option<()>> {
    panic!("the body ran while Redis was unavailable");
}

fn with_short_timeouts(builder: ClientBuilder) -> ClientBuilder {
    builder.unavailable_after(ms(500)).restart_grace(ms(100))
}

/// Asserts that a default call, a call with `throw = false` and `ping` all fail within 1.5 seconds.
/// Returns their errors.
async fn assert_calls_fail(client: &Client) -> [Error; 3] {
    let started_at = Instant::now();
    let calls = async {
        tokio::join!(
            run_locked(client, async {}),
            run_without_throw(client),
            client.ping()
        )
    };
    let (default_result, no_throw_result, ping_result) =
        run_with_timeout("the calls to fail", calls).await;
    let elapsed = started_at.elapsed();
    assert!(elapsed < ms(1500), "{elapsed:?}");
    [
        default_result.unwrap_err(),
        no_throw_result.unwrap_err(),
        ping_result.unwrap_err(),
    ]
}

async fn assert_calls_unavailable(client: &Client) {
    for error in assert_calls_fail(client).await {
        assert_unavailable(Err::<(), _>(error));
    }
}

/// Repeats a call until it succeeds, and asserts that it never fails with `Busy`.
async fn wait_for_recovery(client: &Client) {
    wait_for_value("a call to succeed", async || {
        let result = run_locked(client, async {}).await;
        result
            .inspect_err(|error| assert!(!error.is_busy(), "{error}"))
            .ok()
    })
    .await;
}

#[tokio::test]
async fn stopped_server_is_unavailable_until_restarted() {
    let mut fixture = Fixture::start();
    let builder = with_short_timeouts(create_retrying_builder(&fixture));
    let connected_client = connect_client(builder).await;
    fixture.get_server_mut().stop();
    let builder = with_short_timeouts(create_retrying_builder(&fixture));
    let new_client = builder.build().unwrap();
    tokio::join!(
        assert_calls_unavailable(&connected_client),
        assert_calls_unavailable(&new_client)
    );
    fixture.get_server_mut().restart();
    tokio::join!(
        wait_for_recovery(&connected_client),
        wait_for_recovery(&new_client)
    );
}

#[tokio::test]
async fn paused_server_is_unavailable_until_resumed() {
    let fixture = Fixture::start();
    let builder = with_short_timeouts(create_retrying_builder(&fixture));
    let connected_client = connect_client(builder).await;
    pause_process(fixture.get_server().pid());
    let builder = with_short_timeouts(create_retrying_builder(&fixture));
    let new_client = builder.build().unwrap();
    tokio::join!(
        assert_calls_unavailable(&connected_client),
        assert_calls_unavailable(&new_client)
    );
    resume_process(fixture.get_server().pid());
    tokio::join!(
        wait_for_recovery(&connected_client),
        wait_for_recovery(&new_client)
    );
}

#[tokio::test]
async fn authentication_error_does_not_contain_password() {
    let server = Server::with_args(["--requirepass", "old-secret"]);
    let build_url = |password| format!("redis://:{password}@127.0.0.1:{}", server.port());
    let builder = with_short_timeouts(Client::builder(build_url("new-secret")));
    let client = builder.build().unwrap();
    for error in assert_calls_fail(&client).await {
        let output = format!("{error} {error:?} {client:?}").to_lowercase();
        assert!(!error.is_busy() && !output.contains("secret"), "{output}");
        assert!(
            output.contains("password") || output.contains("auth"),
            "{output}"
        );
    }
    let connection = RawConnection::from_url(&build_url("old-secret"));
    connection.run_command(&["CONFIG", "SET", "requirepass", "new-secret"]);
    wait_for_recovery(&client).await;
}

#[tokio::test]
async fn unresponsive_server_is_unavailable_after_five_seconds_with_default_settings() {
    let fixture = Fixture::start();
    let client = connect_client(fixture.create_proxied_builder()).await;
    fixture.proxy.stall_traffic();
    let started_at = Instant::now();
    assert_unavailable(run_with_timeout("the call to fail", run_locked(&client, async {})).await);
    let elapsed = started_at.elapsed();
    assert!(elapsed < secs(6), "{elapsed:?}");
}

#[tokio::test]
async fn waiter_behind_local_holder_reports_outage_as_unavailable() {
    for retry_count in [1, 300] {
        let fixture = Fixture::start();
        let builder = with_short_timeouts(create_retrying_proxied_builder(&fixture));
        let client = connect_client(builder).await;
        let _guard = retry_setup_step(async || client.lock("job").acquire().await).await;
        fixture.proxy.stall_traffic();
        let call = client.lock("job").retry(retry_count).run(async {});
        assert_unavailable(run_with_timeout("the call to fail", call).await);
    }
}

#[tokio::test]
async fn outage_during_wait_is_reported_as_unavailable() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let builder = with_short_timeouts(create_retrying_proxied_builder(&fixture));
    let waiter = spawn_holder(&fixture, &builder.build().unwrap());
    wait_until_queued(&fixture.proxy).await;
    fixture.proxy.close_connections();
    assert_unavailable(waiter.wait_for_result().await);
}

#[tokio::test]
async fn call_does_not_restart_wait_after_pending_release_of_same_client_fails() {
    let fixture = Fixture::start();
    let builder = fixture.create_proxied_builder().retry(0);
    let client = connect_client(builder.unavailable_after(secs(10))).await;
    // A release with `min_hold` fails individually. The error of a plain release would also fail
    // an acquire attempt in the same batch.
    let lock = client.lock("job").lease(secs(3)).min_hold(secs(60));
    let guard = lock.acquire().await.unwrap();
    // Without DEL, acquire attempts still work, but the release fails until the client stops
    // retrying it, some time after the lease ends.
    fixture
        .redis
        .run_command(&["ACL", "SETUSER", "default", "-del"]);
    let mut release_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, JOB_REDIS_KEY);
    drop(guard);
    release_request.wait_for_match().await;
    fixture.redis.run_command(&["PERSIST", JOB_REDIS_KEY]);
    release_request.deliver_message();
    let message = assert_unavailable(run_locked(&client, async {}).await);
    assert!(
        message.contains("timed out waiting for Redis to confirm a release"),
        "{message}"
    );
}

#[tokio::test]
async fn wait_forever_acquires_after_outage() {
    let fixture = Fixture::start();
    let builder = with_short_timeouts(create_retrying_proxied_builder(&fixture));
    let client = builder.build().unwrap();
    fixture.proxy.close_connections();
    let lock = client.lock("leader").wait_forever();
    let leader_task = tokio::spawn(lock.run(async { "elected" }));
    assert_calls_unavailable(&client).await;
    assert_calls_unavailable(&client).await;
    assert!(!leader_task.is_finished());
    fixture.proxy.restore_traffic();
    let result = run_with_timeout("the leader to acquire", leader_task).await;
    assert_eq!(result.unwrap().unwrap(), "elected");
}

#[tokio::test]
async fn call_succeeds_after_server_closes_idle_connections() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    for _ in 0..3 {
        let closed_count: usize = fixture
            .redis
            .run_query(&["CLIENT", "KILL", "TYPE", "normal"]);
        assert!(closed_count > 0);
        run_locked(&client, async {}).await.unwrap();
    }
}
