//! tokio-cron-scheduler triggers a job on every instance, and `once_per` runs one call per tick.

use std::time::SystemTime;

use anyhow::Result;
use redis_lock_examples::{ProcessGroup, format_time, log_event, run_example};
use redis_lock_runtime::redis_lock;
use tokio_cron_scheduler::{Job, JobScheduler};

/// The scheduler and the attribute must use the same cron expression and time zone.
const SCHEDULE: &str = "*/2 * * * * *";

#[redis_lock(key = "digest", once_per = SCHEDULE, throw = false)]
async fn send_digest() -> Option<SystemTime> {
    Some(SystemTime::now())
}

async fn handle_trigger() {
    match send_digest().await {
        Some(sent_at) => {
            let time = format_time(sent_at);
            log_event(format_args!("is triggered, and sends the digest at {time}"));
        }
        None => log_event("is triggered, but the tick is already claimed"),
    }
}

async fn start_instance() -> Result<()> {
    let scheduler = JobScheduler::new().await?;
    let job = Job::new_async(SCHEDULE, |_, _| Box::pin(handle_trigger()))?;
    scheduler.add(job).await?;
    Ok(scheduler.start().await?)
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    group.wait_for_lines("sends the digest", 3).await?;
    group.wait_for_lines("is triggered", 9).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
