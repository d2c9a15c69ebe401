//! Leader election: all instances wait for one lock, and its holder is the leader.

use anyhow::Result;
use redis_lock_examples::{ProcessGroup, log_event, run_example};
use redis_lock_runtime::{Client, Error, current};

/// If the lease cannot be renewed, this future is dropped before another instance becomes leader.
/// After a forced release, it may be dropped shortly afterwards instead.
async fn run_leader() {
    // Send the fencing token with each write, so that the storage can reject a former leader's
    // delayed writes.
    let term = current().map_or(0, |held| held.fence());
    log_event(format_args!("is elected for term {term}"));
    std::future::pending().await
}

async fn start_instance() -> Result<()> {
    let leader_lock = Client::global()?.lock("leader").wait_forever();
    tokio::spawn(async move {
        loop {
            match leader_lock.clone().run(run_leader()).await {
                Ok(()) => log_event("has resigned, and rejoins the election"),
                Err(Error::Lost { .. }) => log_event("has lost the lock, and rejoins the election"),
                Err(error) => return log_event(format_args!("cannot join the election: {error}")),
            }
        }
    });
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    let first_leader = group.wait_for_lines("is elected", 1).await?;
    group.kill_instance(&first_leader)?;
    group.wait_for_lines("is elected", 2).await?;
    group.log_step("an operator force-releases the lock");
    group
        .create_client()
        .inspect()
        .force_release("leader")
        .await?;
    group.wait_for_lines("has lost the lock", 1).await?;
    group.wait_for_lines("is elected", 3).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
