//! The in-memory client, which lets users run their unit tests without Redis.

use futures_util::future::try_join_all;
use redis_lock_runtime::{Client, Result, redis_lock};
use redis_lock_tests::{OverlapChecker, assert_busy, assert_invalid, ms, secs};
use tokio::time::sleep;

use super::support::{get_current_fence, run_locked};

#[tokio::test]
async fn annotated_function_runs_in_client_scope() {
    #[redis_lock]
    async fn double_price(price: u32) -> Result<u32> {
        Ok(price * 2)
    }
    let result = Client::in_memory().scope(double_price(21)).await;
    assert_eq!(result.unwrap(), 42);
}

#[tokio::test]
async fn concurrent_calls_never_overlap() {
    let (client, overlap_checker) = (Client::in_memory(), OverlapChecker::create_log());
    let calls = (0..10).map(|_| {
        run_locked(&client, async {
            let _section = overlap_checker.enter_section("job", get_current_fence().await);
            sleep(ms(1)).await;
        })
    });
    try_join_all(calls).await.unwrap();
    assert_eq!(overlap_checker.assert_exclusive("job").len(), 10);
}

#[tokio::test]
async fn held_key_is_busy_only_for_same_client() {
    let client = Client::in_memory();
    let _guard = client.lock("job").acquire().await.unwrap();
    assert_busy(client.lock("job").retry(0).run(async {}).await);
    assert_busy(client.lock("job").timeout(ms(20)).run(async {}).await);
    run_locked(&Client::in_memory(), async {}).await.unwrap();
}

#[tokio::test]
async fn options_are_validated_as_with_redis() {
    let client = Client::in_memory();
    assert_invalid(client.lock("job").lease(ms(0)).run(async {}).await);
}

#[tokio::test(start_paused = true)]
async fn body_can_sleep_for_many_leases_under_paused_time() {
    let body = async { sleep(secs(3600)).await };
    run_locked(&Client::in_memory(), body).await.unwrap();
}
