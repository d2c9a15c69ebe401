//! Functions that start listeners, expire keys and collect the results.

use std::thread;

use redis_lock_runtime::{Client, ExpiredKey, Gap, Listener, ListenerBuilder};
use redis_lock_tests::{CallRecorder, Fixture, RawConnection, ms, wait_until};

/// The key pattern of most listeners in these tests.
pub const KEY_PATTERN: &str = "notify:*";

/// Returns a builder for the listener named `push`, on a new client that connects to `url`.
pub fn build_listener_at(url: &str, pattern: &str, gaps: &CallRecorder<Gap>) -> ListenerBuilder {
    let client = Client::builder(url).build().unwrap();
    let gaps = gaps.clone();
    client
        .on_expired("push", pattern)
        .on_gap(move |gap| gaps.record_call(gap))
}

/// Calls [`build_listener_at`] with the URL of `fixture` and [`KEY_PATTERN`].
pub fn build_listener(fixture: &Fixture, gaps: &CallRecorder<Gap>) -> ListenerBuilder {
    build_listener_at(&fixture.get_url(), KEY_PATTERN, gaps)
}

/// Spawns the listener of [`build_listener_at`] with a handler that records each key in `calls`.
pub async fn spawn_listener_at(
    url: &str,
    pattern: &str,
    calls: &CallRecorder<ExpiredKey>,
    gaps: &CallRecorder<Gap>,
) -> Listener {
    let builder = build_listener_at(url, pattern, gaps);
    builder.spawn(calls.create_handler()).await.unwrap()
}

/// Calls [`spawn_listener_at`] with the URL of `fixture` and [`KEY_PATTERN`].
pub async fn spawn_listener(
    fixture: &Fixture,
    calls: &CallRecorder<ExpiredKey>,
    gaps: &CallRecorder<Gap>,
) -> Listener {
    spawn_listener_at(&fixture.get_url(), KEY_PATTERN, calls, gaps).await
}

/// Shuts down `listeners`, which first handle all events that they have received. Returns the keys
/// in `calls`, sorted.
pub async fn drain_listeners(
    listeners: impl IntoIterator<Item = Listener>,
    calls: &CallRecorder<ExpiredKey>,
) -> Vec<String> {
    for listener in listeners {
        listener.shutdown().await;
    }
    to_sorted_strings(calls.get_calls())
}

/// Expires a key repeatedly until `calls` records a new handler call.
pub async fn wait_for_resubscription(fixture: &Fixture, calls: &CallRecorder<ExpiredKey>) {
    let initial_call_count = calls.get_call_count();
    wait_until("the listener to receive events again", || {
        expire_key(fixture, "notify:probe");
        calls.get_call_count() > initial_call_count
    })
    .await;
}

/// Waits for the first gap, asserts that it is [`Gap::Unheard`], and returns its `reason`.
pub async fn wait_for_subscription_gap(gaps: &CallRecorder<Gap>) -> String {
    match gaps.wait_for_count(1).await.remove(0) {
        Gap::Unheard { reason, .. } => reason,
        other => panic!("expected Gap::Unheard, got {other:?}"),
    }
}

/// Sets `key` with a TTL of 1 ms, and blocks until Redis has expired it and published the event.
pub fn expire_key(fixture: &Fixture, key: impl AsRef<[u8]>) {
    expire_key_on_connection(&fixture.redis, key);
}

/// Like [`expire_key`], but sends the commands on `connection`.
pub fn expire_key_on_connection(connection: &RawConnection, key: impl AsRef<[u8]>) {
    let key = key.as_ref();
    let set_command = redis::cmd("SET").arg(key).arg(1).arg("PX").arg(1).take();
    connection.send_command::<()>(&set_command).unwrap();
    // Accessing a key whose TTL has elapsed expires it immediately.
    while connection
        .send_command(redis::cmd("EXISTS").arg(key))
        .unwrap()
    {
        thread::sleep(ms(1));
    }
}

/// Expires the keys of [`generate_keys`] one at a time.
pub fn expire_keys_sequentially(fixture: &Fixture, key_count: usize) {
    for key in generate_keys(key_count) {
        expire_key(fixture, key);
    }
}

/// Expires the keys of [`generate_keys`] in one burst. The second script accesses every key,
/// because the active expiry cycle of Redis is slow to find the last keys.
pub fn expire_keys_in_burst(fixture: &Fixture, key_count: usize) {
    for call_args in ["'SET', key, 1, 'PX', 50", "'EXISTS', key"] {
        let loop_body = format!("local key = 'notify:' .. index; redis.call({call_args})");
        let script = format!("for index = 0, {key_count} - 1 do {loop_body} end");
        fixture.redis.run_command(&["EVAL", &script, "0"]);
        thread::sleep(ms(60));
    }
}

/// Returns `notify:{index}` for each index in `0..key_count`, sorted as strings.
pub fn generate_keys(key_count: usize) -> Vec<String> {
    to_sorted_strings((0..key_count).map(|index| format!("notify:{index}")))
}

pub fn to_sorted_strings(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    let mut strings: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    strings.sort();
    strings
}
