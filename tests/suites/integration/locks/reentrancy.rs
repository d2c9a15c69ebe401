//! A call that is nested in a body holding the same key re-enters the lock without waiting. No
//! other call does.

use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{Fixture, assert_busy, assert_invalid, ms, run_with_timeout};

use super::support::{
    connect_without_retries, create_retrying_client, get_current_fence, run_locked,
};

fn create_client_without_retries(fixture: &Fixture) -> Client {
    fixture.create_builder().retry(0).build().unwrap()
}

#[tokio::test]
async fn nested_call_sends_no_request_and_does_not_release() {
    let fixture = Fixture::start();
    let client = connect_without_retries(&fixture).await;
    let body = async {
        let initial_call_count = fixture.proxy.get_script_call_count();
        let inner_fence = run_locked(&client.clone(), get_current_fence())
            .await
            .unwrap();
        assert_eq!(inner_fence, get_current_fence().await);
        assert_eq!(fixture.proxy.get_script_call_count(), initial_call_count);
        assert!(fixture.is_locked("job"));
    };
    run_locked(&client, body).await.unwrap();
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn annotated_function_can_recurse() {
    #[redis_lock(key = "job", client = client)]
    async fn count_recursive_calls(client: &Client, remaining_depth: u32) -> Result<u32> {
        if remaining_depth == 0 {
            return Ok(0);
        }
        Ok(1 + Box::pin(count_recursive_calls(client, remaining_depth - 1)).await?)
    }
    let fixture = Fixture::start();
    let client = create_client_without_retries(&fixture);
    assert_eq!(count_recursive_calls(&client, 10).await.unwrap(), 10);
}

#[tokio::test]
async fn reentry_works_through_another_lock_and_current_returns_innermost() {
    let fixture = Fixture::start();
    let client = create_client_without_retries(&fixture);
    let get_current_key = || current().unwrap().key().to_string();
    let middle_call = client.lock("other").run(async {
        let inner_key = run_locked(&client, async { get_current_key() })
            .await
            .unwrap();
        [inner_key, get_current_key()]
    });
    let keys = run_locked(&client, middle_call).await.unwrap().unwrap();
    assert_eq!(keys, ["job", "other"]);
}

#[tokio::test]
async fn concurrent_nested_calls_exclude_each_other() {
    let fixture = Fixture::start();
    let client = create_retrying_client(&fixture);
    let run_nested_call = || {
        run_locked(&client, async {
            let _section = fixture.overlap_checker.enter_section("job", 0);
            tokio::time::sleep(ms(10)).await;
        })
    };
    let body = async { tokio::try_join!(run_nested_call(), run_nested_call(), run_nested_call()) };
    let result = run_with_timeout("the nested calls to return", run_locked(&client, body)).await;
    result.unwrap().unwrap();
    assert_eq!(fixture.overlap_checker.get_entries("job").len(), 3);
    assert_eq!(fixture.overlap_checker.get_max_concurrency("job"), 1);
}

#[tokio::test]
async fn concurrent_call_in_same_task_does_not_reenter() {
    let fixture = Fixture::start();
    let client = create_client_without_retries(&fixture);
    let (entry_sender, entry_receiver) = tokio::sync::oneshot::channel();
    let holder_call = run_locked(&client, async {
        entry_sender.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    let concurrent_call = async {
        entry_receiver.await.unwrap();
        run_locked(&client, async {}).await
    };
    tokio::select! {
        result = holder_call => panic!("the holder returned unexpectedly: {result:?}"),
        result = concurrent_call => assert_busy(result),
    };
}

#[tokio::test]
async fn spawned_tasks_guards_and_other_clients_do_not_reenter() {
    let fixture = Fixture::start();
    let client = create_client_without_retries(&fixture);
    let body = async {
        let task_client = client.clone();
        let task = tokio::spawn(async move { run_locked(&task_client, async {}).await });
        assert_busy(task.await.unwrap());
        assert_busy(client.lock("job").acquire().await.map(drop));
        assert_busy(run_locked(&create_client_without_retries(&fixture), async {}).await);
    };
    run_locked(&client, body).await.unwrap();
}

#[tokio::test]
async fn holding_guard_does_not_allow_reentry() {
    let fixture = Fixture::start();
    let client = create_client_without_retries(&fixture);
    let _guard = client.lock("job").acquire().await.unwrap();
    assert!(current().is_none());
    assert_busy(run_locked(&client, async {}).await);
}

#[tokio::test]
async fn exclusive_call_nested_in_shared_lock_or_permit_is_invalid() {
    let fixture = Fixture::start();
    let client = create_retrying_client(&fixture);
    for outer_lock in [
        client.lock("job").shared(true),
        client.lock("job").permits(3),
    ] {
        let call = outer_lock.run(run_locked(&client, async {}));
        assert_invalid(
            run_with_timeout("the nested call to fail", call)
                .await
                .unwrap(),
        );
    }
}
