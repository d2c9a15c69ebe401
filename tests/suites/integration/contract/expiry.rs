//! Listeners for key expiry events.

use redis_lock_runtime::{Client, Listener};
use redis_lock_tests::{CallRecorder, Fixture, test_on_topologies, wait_until};

use super::support::{collect_sorted, generate_names, query_key};

test_on_topologies! {
    servers: shared,
    cases: [expiry_on_any_primary_reaches_one_listener_per_name],
}

/// Starts the listener `name`, which records the expired keys that start with `key_prefix`.
async fn spawn_listener(
    client: &Client,
    name: &str,
    key_prefix: &str,
    recorder: &CallRecorder<String>,
) -> Listener {
    let recorder = recorder.clone();
    client
        .on_expired(name, format!("{key_prefix}*"))
        .spawn(async move |key| recorder.record_call(key.to_string()))
        .await
        .unwrap()
}

/// Creates `redis_key` with a TTL of 1 ms, and waits until it has expired.
async fn expire_key(fixture: &Fixture, redis_key: &str) {
    query_key::<()>(fixture, "SET", redis_key, &["1", "PX", "1"]);
    wait_until("the key to expire", || {
        !query_key::<bool>(fixture, "EXISTS", redis_key, &[])
    })
    .await;
}

async fn expiry_on_any_primary_reaches_one_listener_per_name(fixture: Fixture) {
    let [first_client, second_client] = fixture.create_clients();
    let (push_calls, mail_calls) = (CallRecorder::default(), CallRecorder::default());
    // The expiring keys are outside the client's prefix, but must still be unique to this test.
    let key_prefix = format!("notify:{}", fixture.get_redis_key(""));
    spawn_listener(&first_client, "push", &key_prefix, &push_calls).await;
    spawn_listener(&second_client, "push", &key_prefix, &push_calls).await;
    spawn_listener(&first_client, "mail", &key_prefix, &mail_calls).await;

    let mut keys = generate_names(&key_prefix);
    // The first key expires twice.
    keys.insert(0, keys[0].clone());
    for key in &keys {
        expire_key(&fixture, key).await;
    }
    tokio::join!(first_client.shutdown(), second_client.shutdown());

    for recorder in [push_calls, mail_calls] {
        let expired_keys = recorder.wait_for_count(keys.len()).await;
        assert_eq!(collect_sorted(expired_keys), keys);
    }
}
