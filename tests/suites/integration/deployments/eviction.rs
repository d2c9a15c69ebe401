//! Servers that can evict keys or have reached `maxmemory`.

use redis_lock_runtime::testing::Server;
use redis_lock_tests::{Fixture, assert_invalid, assert_unavailable, ms};

use super::support::{acquire_and_release, assert_contains, create_client_from_url};

const MEMORY_LIMIT_ARGS: [&str; 2] = ["--maxmemory", "100mb"];
const EVICTION_POLICY_ARGS: [&str; 2] = ["--maxmemory-policy", "volatile-lru"];

fn start_evicting_server() -> Fixture {
    let args = [MEMORY_LIMIT_ARGS, EVICTION_POLICY_ARGS].concat();
    Fixture::from_server(Server::with_args(args))
}

#[tokio::test]
async fn evicting_server_is_rejected_with_error_that_names_fix_and_opt_in() {
    let fixture = start_evicting_server();
    let client = &fixture.client;
    let ping_message = assert_invalid(client.ping().await);
    assert_contains(&ping_message, "set maxmemory-policy to noeviction");
    let lock_message = assert_invalid(acquire_and_release(client).await);
    assert_contains(&lock_message, "allow_eviction=true");
    let timer_message = assert_invalid(client.timers("t").set_after("id", ms(1), "").await);
    assert_contains(&timer_message, "volatile-lru");
    assert_eq!(fixture.redis.list_keys("*"), [""; 0]);
}

#[tokio::test]
async fn eviction_policy_is_accepted_with_allow_eviction_or_without_maxmemory() {
    let fixture = start_evicting_server();
    let opted_in_client =
        create_client_from_url(format!("{}?allow_eviction=true", fixture.get_url()));
    acquire_and_release(&opted_in_client).await.unwrap();
    assert!(!opted_in_client.ping().await.unwrap().eviction_check);

    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "0"]);
    acquire_and_release(&fixture.client).await.unwrap();
}

#[tokio::test]
async fn release_succeeds_after_eviction_is_enabled() {
    let fixture = Fixture::from_server(Server::with_args(EVICTION_POLICY_ARGS));
    let guard = fixture.client.lock("held").acquire().await.unwrap();
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "100mb"]);
    assert_contains(&assert_invalid(fixture.client.ping().await), "may evict");
    guard.release().await.unwrap();
    assert!(!fixture.is_locked("held"));
}

#[tokio::test]
async fn out_of_memory_server_rejects_acquire_but_allows_renewal_and_release() {
    let fixture = Fixture::start();
    let create_lock = |key| fixture.client.lock(key).lease(ms(1500));
    let (exclusive_guard, shared_guard) = tokio::try_join!(
        create_lock("exclusive").acquire(),
        create_lock("shared").shared(true).acquire()
    )
    .unwrap();
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    let message = assert_unavailable(acquire_and_release(&fixture.client).await);
    assert_contains(&message, "OOM");

    tokio::time::sleep(ms(2000)).await;
    tokio::try_join!(exclusive_guard.release(), shared_guard.release()).unwrap();
    assert!(!fixture.is_locked("exclusive") && !fixture.is_locked("shared"));
}
