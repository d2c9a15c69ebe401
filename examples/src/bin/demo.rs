//! Three instances contend for one locked function and share a scheduled job. One instance is
//! killed while it holds the lock.

use std::time::Duration;

use anyhow::Result;
use redis_lock_examples::{ProcessGroup, format_time, log_event, run_example};
use redis_lock_runtime::{Client, Error, redis_lock};
use tokio::time::sleep;

#[redis_lock(retry = 5, wait_ms = 200, throw = true)]
async fn close_orders() -> Result<(), Error> {
    log_event("acquires the lock");
    sleep(Duration::from_millis(350)).await;
    log_event("releases the lock");
    Ok(())
}

async fn start_instance() -> Result<()> {
    tokio::spawn(async {
        loop {
            if let Err(error) = close_orders().await {
                log_event(format_args!("retries after an error: {error}"));
            }
        }
    });
    let report_job = Client::global()?.job("report", "*/2 * * * * *")?;
    report_job.spawn(async |tick| {
        let time = format_time(tick.scheduled_at());
        log_event(format_args!("                   runs the job for {time}"));
    });
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    group.log_step("each instance calls a locked function in a loop, and schedules a job every 2s");
    let holder = group.wait_for_lines("acquires the lock", 7).await?;
    group.kill_instance(&holder)?;
    let next_holder = group.wait_for_lines("acquires the lock", 8).await?;
    group.log_step(format_args!(
        "the lease of {holder} has expired, and {next_holder} is the new holder"
    ));
    group.wait_for_lines("acquires the lock", 12).await?;
    group.wait_for_lines("runs the job", 3).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
