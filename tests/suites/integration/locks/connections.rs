//! A client reuses its connections, and replaces one that has closed or timed out.

use redis_lock_tests::{Direction, Fixture, assert_busy, assert_unavailable, secs};
use tokio::time::sleep;

use super::support::{
    JOB_REDIS_KEY, connect_client, connect_without_retries, run_locked, spawn_holder,
};

/// Returns the IDs of the connections whose last command was a script call, oldest first.
fn list_script_connection_ids(fixture: &Fixture) -> Vec<u64> {
    let client_list: String = fixture.redis.run_query(&["CLIENT", "LIST"]);
    let mut ids: Vec<_> = client_list
        .lines()
        .filter(|line| line.contains(" cmd=eval"))
        .filter_map(|line| line.strip_prefix("id=")?.split(' ').next()?.parse().ok())
        .collect();
    assert!(!ids.is_empty(), "no script connection in {client_list}");
    ids.sort_unstable();
    ids
}

#[tokio::test]
async fn each_call_runs_two_scripts_on_reused_connections() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let initial_call_count = fixture.proxy.get_script_call_count();
    let connection_ids = list_script_connection_ids(&fixture);
    for _ in 0..100 {
        let body = async { assert!(fixture.is_locked("job")) };
        run_locked(&client, body).await.unwrap();
        assert!(!fixture.is_locked("job"));
    }
    assert_eq!(
        fixture.proxy.get_script_call_count(),
        initial_call_count + 200
    );
    assert_eq!(list_script_connection_ids(&fixture), connection_ids);
}

#[tokio::test(start_paused = true)]
async fn paused_time_does_not_time_out_requests() {
    let fixture = Fixture::start();
    let client = fixture.create_proxied_builder().retry(0).build().unwrap();
    run_locked(&client, async {}).await.unwrap();
    let connection_ids = list_script_connection_ids(&fixture);
    for _ in 0..50 {
        run_locked(&client, sleep(secs(3600))).await.unwrap();
    }
    assert_eq!(list_script_connection_ids(&fixture), connection_ids);
}

#[tokio::test]
async fn reply_to_timed_out_request_is_not_matched_to_later_call() {
    let fixture = Fixture::start();
    let builder = fixture.create_proxied_builder().retry(0);
    let client = connect_client(builder.unavailable_after(secs(3))).await;
    fixture.redis.run_command(&["SET", "lock:busy", "foreign"]);
    let mut acquire_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, JOB_REDIS_KEY);
    let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
    acquire_reply.wait_for_match().await;
    acquire_reply.deliver_message();
    for _ in 0..100 {
        assert_busy(client.lock("busy").run(async {}).await);
    }
    holder.finish_body().await.unwrap();
}

#[tokio::test]
async fn script_is_resent_after_script_flush() {
    const FLUSH_COUNT: usize = 5;
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    for _ in 0..FLUSH_COUNT {
        let body = async { fixture.redis.run_command(&["SCRIPT", "FLUSH"]) };
        run_locked(&client, body).await.unwrap();
        assert!(!fixture.is_locked("job"));
    }
    assert!(fixture.proxy.get_command_count("EVAL") > FLUSH_COUNT);
}

#[tokio::test]
async fn client_detects_server_restart() {
    let mut fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    fixture.get_server_mut().restart();
    let message = assert_unavailable(run_locked(&client, async {}).await);
    assert!(message.contains("restart_grace"), "{message}");
}
