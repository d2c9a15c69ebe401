//! The worker process of the `kinds` suite. It uses the global client, which the environment
//! configures.
//!
//! Usage: `kinds_worker WORKLOAD LOCK_API OVERLAP_CHECKER_PATH TASK_COUNT`
//!
//! `LOCK_API` is `attribute` for `#[redis_lock]`, or `builder` for `Client::lock`. Each of the
//! `TASK_COUNT` concurrent tasks runs `WORKLOAD`:
//!
//! - `hold-permit`: acquires a permit of `pool`, prints `acquired`, and never releases it.
//! - `cycle-permit`: acquires and releases a permit of `pool` repeatedly.
//! - `read`: acquires and releases the shared lock `catalogue` until the process is killed.
//! - `transfer`: acquires and releases a list of two `account:` keys repeatedly.

use std::future::pending;

use futures_util::future::try_join_all;
use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{OverlapChecker, exit_with_parent, ms};
use tokio::time::sleep;

/// How many times each task acquires its lock in the `cycle-permit` and `transfer` workloads.
const ITERATION_COUNT: usize = 15;

#[derive(Clone, Copy)]
enum LockApi {
    Attribute,
    Builder,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    exit_with_parent();
    let args: Vec<String> = std::env::args().collect();
    let [_, workload, lock_api, checker_path, task_count] = &args[..] else {
        anyhow::bail!("expected WORKLOAD LOCK_API OVERLAP_CHECKER_PATH TASK_COUNT, got {args:?}");
    };
    let lock_api = match lock_api.as_str() {
        "attribute" => LockApi::Attribute,
        "builder" => LockApi::Builder,
        _ => anyhow::bail!("unknown LOCK_API {lock_api:?}"),
    };
    let checker = OverlapChecker::from_path(checker_path);
    let tasks = (0..task_count.parse()?)
        .map(|task_index| run_workload(workload, lock_api, &checker, task_index));
    try_join_all(tasks).await?;
    Ok(())
}

async fn run_workload(
    workload: &str,
    lock_api: LockApi,
    checker: &OverlapChecker,
    task_index: usize,
) -> anyhow::Result<()> {
    match workload {
        "hold-permit" => run_with_permit(lock_api, run_endless_section(checker, "pool")).await?,
        "cycle-permit" => {
            for _ in 0..ITERATION_COUNT {
                run_with_permit(lock_api, run_short_section(checker, "pool")).await?;
            }
        }
        "read" => loop {
            run_with_shared_lock(lock_api, run_short_section(checker, "catalogue")).await?;
        },
        "transfer" => {
            let (source_id, target_id) = [("a", "b"), ("b", "a"), ("a", "a")][task_index % 3];
            for _ in 0..ITERATION_COUNT {
                run_transfer(lock_api, checker, source_id, target_id).await?;
            }
        }
        _ => anyhow::bail!("unknown WORKLOAD {workload:?}"),
    }
    Ok(())
}

async fn run_short_section(checker: &OverlapChecker, key: &str) {
    let _section = checker.enter_section(key, 0);
    sleep(ms(20)).await;
}

async fn run_endless_section(checker: &OverlapChecker, key: &str) {
    let _section = checker.enter_section(key, 0);
    println!("acquired");
    pending().await
}

async fn run_with_permit(lock_api: LockApi, body: impl Future<Output = ()>) -> Result<()> {
    #[redis_lock(key = "pool", permits = 3)]
    async fn run_annotated(body: impl Future<Output = ()>) -> Result<()> {
        body.await;
        Ok(())
    }
    match lock_api {
        LockApi::Attribute => run_annotated(body).await,
        LockApi::Builder => Client::global()?.lock("pool").permits(3).run(body).await,
    }
}

async fn run_with_shared_lock(lock_api: LockApi, body: impl Future<Output = ()>) -> Result<()> {
    #[redis_lock(key = "catalogue", shared = true)]
    async fn run_annotated(body: impl Future<Output = ()>) -> Result<()> {
        body.await;
        Ok(())
    }
    let lock = Client::global()?.lock("catalogue").shared(true);
    match lock_api {
        LockApi::Attribute => run_annotated(body).await,
        LockApi::Builder => lock.run(body).await,
    }
}

async fn run_transfer(
    lock_api: LockApi,
    checker: &OverlapChecker,
    source_id: &str,
    target_id: &str,
) -> Result<()> {
    #[redis_lock(key = ["account:{source_id}", "account:{target_id}"])]
    async fn run_annotated(
        source_id: &str,
        target_id: &str,
        body: impl Future<Output = ()>,
    ) -> Result<()> {
        body.await;
        Ok(())
    }
    let keys = [source_id, target_id].map(|id| format!("account:{id}"));
    let body = async {
        let enter_section =
            |key: &str| checker.enter_section(key, current().unwrap().fence_of(key).unwrap());
        let _sections = (
            enter_section(&keys[0]),
            (source_id != target_id).then(|| enter_section(&keys[1])),
        );
        sleep(ms(1)).await;
    };
    match lock_api {
        LockApi::Attribute => run_annotated(source_id, target_id, body).await,
        LockApi::Builder => Client::global()?.lock(&keys).run(body).await,
    }
}
