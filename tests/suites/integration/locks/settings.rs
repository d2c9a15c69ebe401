//! Parsing of URLs and options, and the error messages for invalid ones.

use std::assert_matches;
use std::io;
use std::time::Duration;

use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, Error, Result, redis_lock};
use redis_lock_tests::{Fixture, RawConnection, assert_invalid, assert_unavailable, ms, secs};

use super::support::{
    JOB_REDIS_KEY, create_retrying_builder, create_retrying_proxied_client, run_locked,
};

/// Acquires `job` with a client built from `url`, and asserts that `connection` finds the lock at
/// `redis_key`. Returns the key's TTL in milliseconds.
async fn assert_url_locks_key(url: &str, connection: &RawConnection, redis_key: &str) -> i64 {
    let client = Client::builder(url).build();
    let client = client.unwrap_or_else(|error| panic!("{url:?}: {error}"));
    let result = run_locked(&client, async { connection.get_pttl(redis_key) }).await;
    let ttl_ms = result.unwrap_or_else(|error| panic!("{url:?}: {error}"));
    assert!(ttl_ms > 0, "{url:?} did not lock {redis_key}");
    ttl_ms
}

#[tokio::test]
async fn equivalent_urls_connect_to_same_server() {
    let fixture = Fixture::start();
    for url_template in [
        "redis://127.0.0.1:PORT/",
        "redis://127.0.0.1:PORT/0",
        "  redis://127.0.0.1:PORT \n",
        "REDIS://127.0.0.1:PORT",
        "valkey://127.0.0.1:PORT",
        "redis://LocalHost:PORT",
    ] {
        let url = url_template.replace("PORT", &fixture.get_server().port().to_string());
        assert_url_locks_key(&url, &fixture.redis, JOB_REDIS_KEY).await;
    }
}

#[tokio::test]
async fn url_selects_database_and_settings() {
    let fixture = Fixture::start();
    let database_url = format!("{}/3", fixture.get_url());
    let url = format!("{database_url}?prefix=shop%3A&Lease=10m&retry=0");
    let connection = RawConnection::from_url(&database_url);
    let ttl_ms = assert_url_locks_key(&url, &connection, "shop:job").await;
    assert!((500_000..=600_000).contains(&ttl_ms), "ttl_ms={ttl_ms}");
}

#[tokio::test]
async fn url_accepts_username_and_percent_encoded_password() {
    let fixture = Fixture::start();
    fixture.redis.run_command(&[
        "ACL",
        "SETUSER",
        "app",
        "on",
        ">p@ss/w:rd",
        "~*",
        "&*",
        "+@all",
    ]);
    fixture
        .redis
        .run_command(&["ACL", "SETUSER", "default", "resetpass", ">other"]);
    let url = format!(
        "redis://app:p%40ss%2Fw%3Ard@127.0.0.1:{}",
        fixture.get_server().port()
    );
    assert_url_locks_key(&url, &fixture.redis, JOB_REDIS_KEY).await;
}

#[tokio::test]
async fn unix_socket_url_connects() {
    let server = Server::with_args(["--unixsocket", "{dir}/redis.sock"]);
    for scheme in ["unix", "redis+unix"] {
        let url = format!("{scheme}://{}/redis.sock", server.dir().display());
        assert_url_locks_key(&url, &RawConnection::from_server(&server), JOB_REDIS_KEY).await;
    }
}

#[test]
fn malformed_url_error_identifies_cause_and_omits_password() {
    let server = Server::start();
    for (url_template, expected_fragment) in [
        ("", "URL"),
        ("http://app:hunter2@HOST", "http"),
        ("redis://app:hunter2@127.0.0.1:port", "port"),
        ("redis://app:hunter2@127.0.0.1:99999", "65535"),
        ("redis://app:hunter2@HOST/first", "database"),
        ("redis://app:hunter2@HOST?lease=soon", "soon"),
        ("redis://app:hunter2@HOST?lease=30", "30"),
        ("redis://app:hunter2@HOST?leese=30s", "leese"),
        (
            "redis://app:hunter2@HOST?retry=-1&sentinel_password=hunter2",
            "-1",
        ),
        ("redis://app:hunter2/#?@HOST/first", ""),
        ("redis:/app:hunter2@HOST/first", ""),
        ("redis+sentinel://app:hunter2@HOST", "name"),
        ("redis://HOST/0&password=hunter2", "start with ?"),
        ("redis://HOST/0;password=hunter2", "start with ?"),
        ("redis://HOST/0&password=a@hunter2", "start with ?"),
        ("redis://HOST,password=hunter2", "start with ?"),
        ("unix:///run/redis.sock&password=hunter2", "start with ?"),
        (
            "redis+sentinel://HOST/main&sentinel_password=hunter2",
            "start with ?",
        ),
        ("redis://HOST/hunter2", "database"),
        ("redis://HOST@app:hunter2", "port"),
        ("redis://HOST?db=0?password=hunter2", "with &"),
        ("redis://HOST?prefix=shop:;password=hunter2", "with &"),
        ("redis://HOST?lease=30s%26password%3Dhunter2", "duration"),
        ("redis://HOST?retry=1:hunter2", "non-negative integer"),
        ("redis://HOST?allow_eviction=on,hunter2", "true or false"),
        ("redis://HOST?prefix={a,hunter2", "hash tag"),
        ("redis://HOST?password:hunter2=", "unknown setting"),
        ("redis://HOST?password=a&hunter2=b", "%26"),
        ("rediss://HOST?tls_key=hunter2", "path"),
        ("rediss://HOST/#insecure", "tls_ca"),
        ("rediss://HOST?db=1#insecure", "tls_ca"),
    ] {
        let url = url_template.replace("HOST", &format!("127.0.0.1:{}", server.port()));
        let result = Client::builder(&url).build();
        assert!(!format!("{result:?}").contains("hunter2"), "{result:?}");
        let message = assert_invalid(result);
        assert!(
            message.contains(expected_fragment) && !message.contains("hunter2"),
            "{url_template}: {message}"
        );
    }
}

#[test]
fn password_may_end_in_base64_padding() {
    for url in [
        "redis://:a/b+c==@127.0.0.1",
        "redis://127.0.0.1?password=a/b+c==&db=1",
    ] {
        Client::builder(url).build().unwrap();
    }
}

#[tokio::test]
async fn unavailable_error_contains_address_and_omits_password() {
    let mut server = Server::start();
    server.stop();
    let address = format!("127.0.0.1:{}", server.port());
    let builder = Client::builder(format!("redis://app:hunter2@{address}"));
    let client = builder.unavailable_after(secs(1)).build().unwrap();
    let message = assert_unavailable(run_locked(&client, async {}).await);
    assert!(message.contains(&address), "{message}");
    assert!(
        !format!("{message} {client:?}").contains("hunter2"),
        "{message} {client:?}"
    );
}

#[tokio::test]
async fn invalid_options_are_reported_before_any_script_call() {
    let fixture = Fixture::start();
    let client = create_retrying_proxied_client(&fixture);
    let create_lock = || client.lock("job");
    for (lock, expected_fragment) in [
        (create_lock().lease(ms(0)), "lease"),
        (create_lock().lease(ms(99)), "99"),
        (create_lock().lease(Duration::MAX), "lease"),
        (
            create_lock().lease(secs(25 * 3600)),
            "is 25 hours but must be from 100ms to 24 hours",
        ),
        (
            create_lock().min_hold(secs(4000 * 86_400)),
            "is 4000 days but must be from 0s to 10 years",
        ),
        (create_lock().retry_interval(ms(0)), "retry_interval"),
        (create_lock().min_hold(Duration::MAX), "min_hold"),
        (create_lock().max_hold(ms(0)), "max_hold"),
        (
            create_lock().min_hold(secs(2)).max_hold(secs(1)),
            "max_hold",
        ),
        (client.lock(""), "empty"),
        (client.lock("k".repeat(1025)), "1025"),
        (client.lock("界".repeat(100_000)), "300000"),
        (client.lock("~rl:fence"), "~rl:"),
    ] {
        let message = assert_invalid(lock.run(async {}).await);
        assert!(
            message.replace(',', "").contains(expected_fragment) && message.len() < 500,
            "{expected_fragment}: {message}"
        );
    }
    assert_eq!(fixture.proxy.get_script_call_count(), 0);
    let result = create_retrying_builder(&fixture).lease(ms(0)).build();
    assert!(assert_invalid(result).contains("lease"));
}

#[tokio::test]
async fn zero_lease_from_runtime_value_is_invalid_even_without_throw() {
    #[redis_lock(lease_ms = lease_ms, throw = false, client = client)]
    async fn run_with_lease(client: &Client, lease_ms: u64) -> Result<()> {
        Ok(())
    }
    let fixture = Fixture::start();
    assert_invalid(run_with_lease(&fixture.client, 0).await);
}

#[tokio::test]
async fn maximum_retry_settings_do_not_overflow() {
    let fixture = Fixture::start();
    let lock = fixture.client.lock("job").retry(u32::MAX);
    let result = lock.retry_interval(secs(300_000_000)).run(async {}).await;
    assert_matches!(result, Ok(()) | Err(Error::Invalid { .. }));
}

#[tokio::test]
async fn ping_reports_enabled_safety_features() {
    let fixture = Fixture::start();
    let health = fixture.client.ping().await.unwrap();
    assert!(health.restart_detection && health.eviction_check && health.notifications);
    assert_eq!(health.replicas, 0);
}

#[test]
fn conversion_to_io_error_preserves_original_error() {
    let error = Error::Unavailable {
        reason: "no route".into(),
    };
    let io_error = io::Error::from(error.clone());
    assert_eq!(io_error.to_string(), error.to_string());
    assert!(io_error.get_ref().unwrap().is::<Error>());
}
