//! Enabling expiry events in `notify-keyspace-events`, and detecting that they are disabled.

use redis_lock_runtime::testing::Server;
use redis_lock_tests::{CallRecorder, Fixture, assert_invalid};

use super::support::{
    build_listener_at, drain_listeners, expire_key, spawn_listener, spawn_listener_at,
    to_sorted_strings, wait_for_resubscription, wait_for_subscription_gap,
};

const SETTING_NAME: &str = "notify-keyspace-events";

/// Asserts that the setting has exactly the characters of `expected_flags`, in any order.
#[track_caller]
fn assert_flags(fixture: &Fixture, expected_flags: &str) {
    let (_, flags): (String, String) = fixture.redis.run_query(&["CONFIG", "GET", SETTING_NAME]);
    assert_eq!(
        to_sorted_strings(flags.chars()),
        to_sorted_strings(expected_flags.chars())
    );
}

fn set_flags(fixture: &Fixture, flags: &str) {
    fixture
        .redis
        .run_command(&["CONFIG", "SET", SETTING_NAME, flags]);
}

/// Creates an ACL user that may run every command except `CONFIG`, and returns its URL.
fn create_user_without_config(fixture: &Fixture) -> String {
    let acl_rules = ["on", ">secret", "~*", "&*", "+@all", "-config"];
    let command = [&["ACL", "SETUSER", "app"], &acl_rules[..]].concat();
    fixture.redis.run_command(&command);
    fixture.get_url().replace("//", "//app:secret@")
}

#[tokio::test]
async fn listener_adds_required_flags_and_keeps_existing_flags() {
    for (initial_flags, expected_flags) in
        [("", "Ex"), ("Kl", "KlEx"), ("KA", "KAE"), ("Ee", "Eex")]
    {
        let fixture = Fixture::start();
        let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
        set_flags(&fixture, initial_flags);
        let listener = spawn_listener(&fixture, &calls, &gaps).await;
        assert_flags(&fixture, expected_flags);
        expire_key(&fixture, "notify:1");
        assert_eq!(drain_listeners([listener], &calls).await, ["notify:1"]);
    }
}

#[tokio::test]
async fn listener_reports_gap_and_restores_flags_after_restart() {
    let mut fixture = Fixture::from_server(Server::with_args(["--notify-keyspace-events", "Kl"]));
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    spawn_listener(&fixture, &calls, &gaps).await;
    fixture.get_server_mut().restart();
    wait_for_subscription_gap(&gaps).await;
    wait_for_resubscription(&fixture, &calls).await;
    assert_flags(&fixture, "KlEx");
}

#[tokio::test]
async fn listener_reports_gap_and_restores_overwritten_flags() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    spawn_listener(&fixture, &calls, &gaps).await;
    set_flags(&fixture, "Kg");
    let reason = wait_for_subscription_gap(&gaps).await;
    assert!(reason.contains("turned off"), "{reason}");
    assert_flags(&fixture, "KgEx");
    wait_for_resubscription(&fixture, &calls).await;
}

#[tokio::test]
async fn spawn_error_names_setting_when_config_is_blocked_and_events_are_disabled() {
    let server = Server::with_config("rename-command CONFIG \"\"", [""; 0]);
    let renamed_command_fixture = Fixture::from_server(server);
    let acl_fixture = Fixture::start();
    for url in [
        renamed_command_fixture.get_url(),
        create_user_without_config(&acl_fixture),
    ] {
        let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
        let builder = build_listener_at(&url, "*", &gaps);
        let message = assert_invalid(builder.spawn(calls.create_handler()).await);
        assert!(
            message.contains(SETTING_NAME) && message.contains("Ex"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn listener_without_config_permission_receives_events_and_detects_disabled_flags() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    set_flags(&fixture, "Ex");
    spawn_listener_at(&create_user_without_config(&fixture), "*", &calls, &gaps).await;
    expire_key(&fixture, "notify:1");
    assert_eq!(
        to_sorted_strings(calls.wait_for_count(1).await),
        ["notify:1"]
    );
    set_flags(&fixture, "");
    let reason = wait_for_subscription_gap(&gaps).await;
    assert!(reason.contains(SETTING_NAME), "{reason}");
    set_flags(&fixture, "Ex");
    wait_for_resubscription(&fixture, &calls).await;
}
