//! Listing, retrying and cancelling timers.

use redis_lock_tests::{Fixture, secs, wait_until};
use serde_json::json;

use crate::support::{assert_no_control_characters, query_json, run_cli};

#[tokio::test]
async fn pending_timers_are_listed_by_due_time_and_can_be_cancelled() {
    let fixture = Fixture::start();
    let timers = fixture.client.timers("mail");
    let long_payload = "é".repeat(500);
    timers.set_after("z", secs(600), b"\xff\x1b").await.unwrap();
    timers
        .set_after("a\r", secs(900), &long_payload)
        .await
        .unwrap();
    let expected_counts = json!([{ "name": "mail", "pending": 2, "running": 0, "failed": 0 }]);
    assert_eq!(query_json(&fixture, &["timers"]), expected_counts);

    let table = run_cli(&fixture, &["timers", "mail"]).assert_success();
    assert_no_control_characters(&table);
    let lines: Vec<_> = table.lines().collect();
    assert!(
        lines[1].contains(r"\xff\u{1b}") && lines[2].contains("é…"),
        "{table}"
    );
    let details = run_cli(&fixture, &["timer", "mail", "a\r"]).assert_success();
    assert!(details.contains(&long_payload));
    let listed_timers = query_json(&fixture, &["timers", "mail"]);
    assert_eq!(listed_timers[0]["payload_base64"], "/xs=");
    assert_eq!(listed_timers[1]["payload"], long_payload);

    let cancellation = query_json(&fixture, &["cancel", "mail", "z"]);
    assert_eq!(cancellation["result"], "cancelled");
    assert_eq!(timers.get("z").await.unwrap(), None);
    run_cli(&fixture, &["cancel", "mail", "z"]).assert_failure(1, "no timer");
    run_cli(&fixture, &["timer", "mail", "z"]).assert_failure(1, "no timer");
}

#[tokio::test]
async fn failed_timer_is_listed_with_error_and_can_be_retried() {
    let fixture = Fixture::start();
    let timers = fixture.client.timers("mail").max_attempts(1).unwrap();
    timers.set_after("a", secs(0), "").await.unwrap();
    let worker = timers.spawn(async |_| Err::<(), _>("no\u{1b}[2J"));
    let list_failed_timers = || query_json(&fixture, &["timers", "mail", "--state", " Failed"]);
    wait_until("the timer to fail", || list_failed_timers() != json!([])).await;
    worker.shutdown().await;
    assert_eq!(list_failed_timers()[0]["last_error"], "no\u{1b}[2J");
    let table = run_cli(&fixture, &["timers", "mail"]).assert_success();
    assert!(table.contains(r"no\u{1b}[2J"));

    let stdout = run_cli(&fixture, &["retry", "mail", "a"]).assert_success();
    assert_eq!(stdout, "retried\n");
    let timer = query_json(&fixture, &["timer", "mail", "a"]);
    assert_eq!(timer["state"], "pending");
    run_cli(&fixture, &["retry", "mail", "a"]).assert_failure(1, "no failed timer");
}

#[tokio::test]
async fn cancelling_running_timer_exits_with_75() {
    let fixture = Fixture::start();
    let timers = fixture.client.timers("mail");
    timers.set_after("a", secs(0), "").await.unwrap();
    timers.spawn(|_| std::future::pending::<()>());
    let is_running = || query_json(&fixture, &["timers"])[0]["running"] == 1;
    wait_until("the timer handler to start", is_running).await;
    run_cli(&fixture, &["cancel", "mail", "a"]).assert_failure(75, "is running");
}
