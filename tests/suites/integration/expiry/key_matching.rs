//! Which keys a listener receives events for, and how the keys are passed to its handler.

use redis_lock_runtime::Client;
use redis_lock_tests::{CallRecorder, Fixture, RawConnection, assert_invalid, wait_until};

use super::support::{
    KEY_PATTERN, drain_listeners, expire_key, expire_key_on_connection, spawn_listener,
    spawn_listener_at, to_sorted_strings,
};

#[tokio::test]
async fn wildcard_pattern_excludes_library_keys() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let listener = spawn_listener_at(&fixture.get_url(), "*", &calls, &gaps).await;
    expire_key(&fixture, "application-key");
    let list_claim_keys = || fixture.redis.list_keys("lock:~rl:events:*");
    wait_until("the event's claim key", || !list_claim_keys().is_empty()).await;
    assert!(fixture.redis.get_pttl(&list_claim_keys()[0]) > 0);
    for key in list_claim_keys() {
        expire_key(&fixture, key);
    }
    expire_key(&fixture, "lock:order:7");
    expire_key(&fixture, "another-prefix:~rl:events:push:1");
    assert_eq!(
        drain_listeners([listener], &calls).await,
        ["application-key"]
    );
}

#[tokio::test]
async fn binary_keys_are_delivered_unchanged() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let url = fixture.get_url();
    let listeners = [
        spawn_listener_at(&url, "*", &calls, &gaps).await,
        spawn_listener_at(&url, "*", &calls, &gaps).await,
    ];
    let keys: [&[u8]; 6] = [b"", b"\0\r\n", b"1 a", "订单".as_bytes(), b"\xfe", b"\xff"];
    for key in keys {
        expire_key(&fixture, key);
    }
    drain_listeners(listeners, &calls).await;
    let mut handled_keys = calls.get_calls();
    handled_keys.sort();
    let handled_bytes: Vec<_> = handled_keys.iter().map(|key| key.as_bytes()).collect();
    assert_eq!(handled_bytes, keys);
    let non_utf8_key = &handled_keys[5];
    assert_eq!(non_utf8_key.to_str(), None);
    assert_eq!(non_utf8_key.to_string(), "\u{fffd}");
}

#[tokio::test]
async fn patterns_match_same_keys_as_redis_keys_command() {
    let fixture = Fixture::start();
    let keys = [
        "a", "ab", "a/b", "a*", "abc", "a]", "a-", "A", r"a\", "b:a:b", "{a}",
    ];
    for key in keys {
        fixture.redis.run_command(&["SET", key, "1"]);
    }
    let mut cases = Vec::new();
    for pattern in [
        "a*", "?", "*a*b", r"a\*", "a[b-c]*", "a[^b]", r"a[\]]", r"a\", "{a}", "a[b",
    ] {
        let calls = CallRecorder::default();
        let builder = fixture.client.on_expired(pattern, pattern);
        builder.spawn(calls.create_handler()).await.unwrap();
        cases.push((pattern, calls, fixture.redis.list_keys(pattern)));
    }
    for key in keys {
        expire_key(&fixture, key);
    }
    fixture.client.shutdown().await;
    for (pattern, calls, expected_keys) in cases {
        let handled_keys = to_sorted_strings(calls.get_calls());
        assert_eq!(handled_keys, expected_keys, "pattern={pattern}");
    }
}

#[tokio::test]
async fn listener_receives_events_only_from_its_database() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    let database_3_url = format!("{}/3", fixture.get_url());
    let listener = spawn_listener_at(&database_3_url, KEY_PATTERN, &calls, &gaps).await;
    expire_key(&fixture, "notify:in-0");
    expire_key_on_connection(&RawConnection::from_url(&database_3_url), "notify:in-3");
    assert_eq!(drain_listeners([listener], &calls).await, ["notify:in-3"]);
}

#[tokio::test]
async fn setting_ttl_or_deleting_key_does_not_call_handler() {
    let fixture = Fixture::start();
    let (calls, gaps) = (CallRecorder::default(), CallRecorder::default());
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "notify-keyspace-events", "KEA"]);
    let listener = spawn_listener(&fixture, &calls, &gaps).await;
    fixture
        .redis
        .run_command(&["SET", "notify:deleted", "1", "EX", "100"]);
    fixture.redis.run_command(&["DEL", "notify:deleted"]);
    expire_key(&fixture, "notify:expired");
    assert_eq!(
        drain_listeners([listener], &calls).await,
        ["notify:expired"]
    );
}

#[tokio::test]
async fn invalid_options_are_rejected_with_reason() {
    let client = Client::in_memory();
    let calls = CallRecorder::default();
    for (builder, expected_text) in [
        (client.on_expired("", "*"), "name"),
        (client.on_expired("push", ""), "pattern"),
        (client.on_expired("push", "*"), "in-memory"),
    ] {
        let message = assert_invalid(builder.spawn(calls.create_handler()).await);
        assert!(message.contains(expected_text), "{message}");
    }
    let message = assert_invalid(client.on_expired("push", "*").concurrency(0));
    assert!(message.contains("concurrency"), "{message}");
}
