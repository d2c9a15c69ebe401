//! Lost and delayed requests and replies. Retried requests must be idempotent.

use redis_lock_runtime::{Cancellation, Client};
use redis_lock_tests::{CallRecorder, Direction, Fixture, ms, wait_for_value, wait_until};
use tokio::time::sleep;

use super::support::{
    NO_DELAY, ONE_HOUR, TIMERS_NAME, create_proxied_timers, format_timers_key, get_attempt_numbers,
    get_counts, get_ids, get_timers, set_timer, wait_until_drained,
};

#[tokio::test]
async fn timer_runs_once_as_first_attempt_after_lost_claim_reply() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let proxied_timers = create_proxied_timers(&fixture).await;
    set_timer(&fixture, "a", NO_DELAY).await;
    let running_key = format_timers_key("running");
    let mut claim_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, &running_key);
    proxied_timers.spawn(calls.create_handler());
    claim_reply.wait_for_match().await;
    assert_eq!(get_counts(&fixture).await, [0, 1, 0]);
    claim_reply.discard_message();
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1]);
}

#[tokio::test]
async fn claim_delivered_after_request_timeout_orphans_no_timer() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let proxied_timers = create_proxied_timers(&fixture).await;
    set_timer(&fixture, "a", NO_DELAY).await;
    let running_key = format_timers_key("running");
    let mut claim_request = fixture
        .proxy
        .intercept_script_call(Direction::Request, &running_key);
    proxied_timers
        .concurrency(1)
        .unwrap()
        .spawn(calls.create_blocked_handler());
    claim_request.wait_for_match().await;
    calls.wait_for_count(1).await;
    set_timer(&fixture, "b", NO_DELAY).await;
    claim_request.deliver_message();
    sleep(ms(100)).await;
    calls.unblock_handlers();
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_attempt_numbers(&calls), [1, 1]);
}

#[tokio::test]
async fn completion_report_is_retried_after_lost_request_or_reply() {
    for direction in [Direction::Request, Direction::Reply] {
        let fixture = Fixture::start();
        let calls = CallRecorder::default();
        let proxied_timers = create_proxied_timers(&fixture).await;
        let mut report = fixture.proxy.intercept_script_call(direction, "done");
        proxied_timers.spawn(calls.create_handler());
        set_timer(&fixture, "a", NO_DELAY).await;
        report.wait_for_match().await;
        report.discard_message();
        set_timer(&fixture, "b", NO_DELAY).await;
        let calls = wait_until_drained(&fixture, &calls).await;
        assert_eq!(get_ids(&calls), ["a", "b"]);
    }
}

#[tokio::test]
async fn set_retried_after_timer_completed_does_not_run_timer_twice() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let proxied_timers = create_proxied_timers(&fixture).await;
    get_timers(&fixture).spawn(calls.create_handler());
    let mut set_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "payload");
    let reply_loss = async {
        set_reply.wait_for_match().await;
        wait_until_drained(&fixture, &calls).await;
        set_reply.discard_message();
    };
    let (result, ()) = tokio::join!(
        proxied_timers.set_after("a", NO_DELAY, "payload"),
        reply_loss
    );
    result.unwrap();
    assert_eq!(wait_until_drained(&fixture, &calls).await.len(), 1);
}

#[tokio::test]
async fn retried_cancel_returns_original_result_and_keeps_new_timer_with_same_id() {
    let fixture = Fixture::start();
    let proxied_timers = create_proxied_timers(&fixture).await;
    set_timer(&fixture, "a", ONE_HOUR).await;
    let mut cancel_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "cancel");
    let reply_loss = async {
        cancel_reply.wait_for_match().await;
        set_timer(&fixture, "a", ONE_HOUR).await;
        cancel_reply.discard_message();
    };
    let (result, ()) = tokio::join!(proxied_timers.cancel("a"), reply_loss);
    assert_eq!(result.unwrap(), Cancellation::Cancelled);
    assert_eq!(get_counts(&fixture).await, [1, 0, 0]);
}

#[tokio::test]
async fn client_with_shorter_unavailable_after_does_not_reduce_reply_cache_ttl() {
    let fixture = Fixture::start();
    let url = format!("{}?unavailable_after=1h", fixture.get_url());
    let long_timeout_timers = Client::builder(url).build().unwrap().timers(TIMERS_NAME);
    // The reply cache has one `answers` key per second, so consecutive writes usually share a key.
    let shared_key = wait_for_value("two writes in the same second", async || {
        long_timeout_timers
            .set_after("a", ONE_HOUR, "")
            .await
            .unwrap();
        set_timer(&fixture, "b", ONE_HOUR).await;
        let cache_keys = fixture.redis.list_keys(&format_timers_key("answers:*"));
        let shared_key = cache_keys
            .into_iter()
            .find(|key| fixture.redis.run_query::<usize>(&["HLEN", key]) == 2);
        if shared_key.is_none() {
            fixture.redis.run_command(&["FLUSHALL"]);
        }
        shared_key
    })
    .await;
    let ttl_seconds: u64 = fixture.redis.run_query(&["TTL", &shared_key]);
    assert!(ttl_seconds > 3600, "ttl_seconds={ttl_seconds}");
}

#[tokio::test]
async fn retried_completion_report_writes_so_that_replicas_must_acknowledge_it() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let proxied_timers = create_proxied_timers(&fixture)
        .await
        .lease(ONE_HOUR)
        .unwrap();
    let mut report_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "done");
    proxied_timers.spawn(calls.create_handler());
    set_timer(&fixture, "a", NO_DELAY).await;
    report_reply.wait_for_match().await;
    let get_write_count = || fixture.redis.get_info_field("rdb_changes_since_last_save");
    // Delete the reply cache, because the expiry of its keys would count as a write.
    for key in fixture.redis.list_keys("*answers*") {
        fixture.redis.run_command(&["DEL", &key]);
    }
    let initial_write_count = get_write_count();
    report_reply.discard_message();
    wait_until("a write", || get_write_count() != initial_write_count).await;
}
