//! Nested calls for a key that the enclosing body already holds.

use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{Fixture, assert_invalid, run_with_timeout};
use tokio::sync::Barrier;

use super::support::{GROUP_MODE_SETTERS, acquire_lock, create_lock, wait_for_waiters};

#[tokio::test]
async fn exclusive_call_inside_reader_or_permit_holder_is_invalid_without_waiting() {
    #[redis_lock(key = "a", shared = true, client = client)]
    async fn run_reader(client: &Client) -> Result<()> {
        run_writer(client).await
    }
    #[redis_lock(key = "a", retry = 10_000, client = client)]
    async fn run_writer(client: &Client) -> Result<()> {
        Ok(())
    }
    let fixture = Fixture::start();
    let client = &fixture.client;
    assert_invalid(run_with_timeout("the nested call to fail", run_reader(client)).await);
    for set_mode in GROUP_MODE_SETTERS {
        let inner_call = client.lock(["0", "a"]).wait_forever().run(async {});
        let outer_call = set_mode(client.lock("a")).run(inner_call);
        let outer_result = run_with_timeout("the nested call to fail", outer_call).await;
        assert_invalid(outer_result.unwrap());
    }
    assert!(!fixture.is_locked("0"));
}

#[tokio::test]
async fn nested_readers_run_concurrently_despite_waiting_writer() {
    let fixture = Fixture::start();
    let barrier = Barrier::new(2);
    let create_read_lock = || fixture.client.lock("a").shared(true).retry(0);
    let outer_call = create_read_lock().run(async {
        tokio::spawn(create_lock(&fixture, "a").wait_forever().acquire());
        wait_for_waiters(&fixture.client, "a", 1).await;
        tokio::try_join!(
            create_read_lock().run(barrier.wait()),
            create_read_lock().run(barrier.wait())
        )
    });
    let outer_result = run_with_timeout("both nested readers to finish", outer_call).await;
    outer_result.unwrap().unwrap();
}

#[tokio::test]
async fn nested_call_reuses_permit_of_outer_call() {
    let fixture = Fixture::start();
    let _other_permit = acquire_lock(create_lock(&fixture, "a").permits(2)).await;
    let lock = create_lock(&fixture, "a").permits(2);
    let inner_result = lock.clone().run(lock.run(async {})).await.unwrap();
    inner_result.unwrap();
}

#[tokio::test]
async fn nested_key_list_acquires_and_releases_only_keys_not_already_held() {
    let fixture = Fixture::start();
    let get_fence = || current().unwrap().fence_of("a");
    let outer_call = fixture.client.lock("a").run(async {
        let inner_lock = fixture.client.lock(["a", "b"]);
        let inner_call = inner_lock.run(async { (get_fence(), fixture.is_locked("b")) });
        assert_eq!(inner_call.await.unwrap(), (get_fence(), true));
        assert!(fixture.is_locked("a") && !fixture.is_locked("b"));
    });
    outer_call.await.unwrap();
}
