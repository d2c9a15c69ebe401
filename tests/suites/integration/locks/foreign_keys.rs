//! A lock is a plain Redis string with a TTL. A foreign key, which is a key that other software has
//! written, is never modified.

use redis_lock_tests::{Fixture, assert_busy, assert_lost, ms};

use super::support::{
    JOB_REDIS_KEY, SHORT_LEASE, create_retrying_builder, create_retrying_client, run_locked,
    spawn_holder,
};

#[tokio::test]
async fn foreign_key_of_any_type_is_busy_and_unchanged() {
    let fixture = Fixture::start();
    let builder = create_retrying_builder(&fixture).retry_interval(ms(20));
    let client = builder.build().unwrap();
    for (write_command, has_ttl) in [
        (&["SET", JOB_REDIS_KEY, "foreign"][..], true),
        (&["SET", JOB_REDIS_KEY, ""], false),
        (&["HSET", JOB_REDIS_KEY, "owner", "1"], true),
        (&["RPUSH", JOB_REDIS_KEY, "a"], false),
    ] {
        fixture.redis.run_command(write_command);
        if has_ttl {
            fixture
                .redis
                .run_command(&["PEXPIRE", JOB_REDIS_KEY, "600000"]);
        }
        let dump_key = || fixture.redis.run_query::<Vec<u8>>(&["DUMP", JOB_REDIS_KEY]);
        let initial_dump = dump_key();
        for retry_count in [0, 3] {
            assert_busy(client.lock("job").retry(retry_count).run(async {}).await);
        }
        assert_eq!(dump_key(), initial_dump);
        let ttl_ms = fixture.redis.get_pttl(JOB_REDIS_KEY);
        if has_ttl {
            assert!((500_000..=600_000).contains(&ttl_ms), "ttl_ms={ttl_ms}");
        } else {
            assert_eq!(ttl_ms, -1);
        }
        fixture.redis.run_command(&["DEL", JOB_REDIS_KEY]);
    }
}

#[tokio::test]
async fn waiter_acquires_when_foreign_lock_expires() {
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["SET", JOB_REDIS_KEY, "foreign", "NX", "PX", "300"]);
    let client = create_retrying_client(&fixture);
    let body = async { fixture.redis.get_string(JOB_REDIS_KEY) };
    let value = run_locked(&client, body).await.unwrap();
    assert_ne!(value.unwrap(), "foreign");
}

#[tokio::test]
async fn key_replaced_by_hash_is_lost_without_affecting_other_locks() {
    let fixture = Fixture::start();
    let builder = create_retrying_builder(&fixture).lease(SHORT_LEASE);
    let client = builder.build().unwrap();
    let other_guard = client.lock("other").acquire().await.unwrap();
    let holder = spawn_holder(&fixture, &client).wait_for_entry().await;
    let script = "redis.call('DEL', KEYS[1]) redis.call('HSET', KEYS[1], 'owner', '1')";
    fixture
        .redis
        .run_command(&["EVAL", script, "1", JOB_REDIS_KEY]);
    assert_lost(holder.wait_for_result().await);
    assert_eq!(fixture.redis.get_pttl(JOB_REDIS_KEY), -1);
    other_guard.release().await.unwrap();
}

#[tokio::test]
async fn arbitrary_key_is_stored_as_string_with_lease_as_ttl() {
    let fixture = Fixture::start();
    let max_length_key = "k".repeat(1024);
    for key in [
        "job",
        "a b\r\n",
        "订单:7",
        "{}",
        "}{*",
        "'); return 1 --",
        "%s\0",
        &max_length_key,
    ] {
        let redis_key = fixture.get_redis_key(key);
        let guard = fixture.client.lock(key).acquire().await.unwrap();
        assert_eq!(
            fixture.redis.run_query::<String>(&["TYPE", &redis_key]),
            "string"
        );
        assert!((20_000..=30_000).contains(&fixture.redis.get_pttl(&redis_key)));
        guard.release().await.unwrap();
        assert!(!fixture.is_locked(key));
    }
}
