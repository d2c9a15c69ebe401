//! A job whose cron expression is stored in a configuration service and changes at run time.

use std::time::Duration;

use anyhow::Result;
use redis::AsyncCommands;
use redis_lock_examples::{ProcessGroup, connect_to_database, format_time, log_event, run_example};
use redis_lock_runtime::{Client, Job};

/// This Redis key simulates a setting in the configuration service.
const SCHEDULE_KEY: &str = "config:approvals-cron";
const DEFAULT_SCHEDULE: &str = "0/2 * * * * ?";

/// Reschedules `job` whenever the value of [`SCHEDULE_KEY`] changes.
async fn poll_schedule_setting(job: Job) -> Result<()> {
    let mut config_store = connect_to_database().await?;
    let mut previous_schedule = DEFAULT_SCHEDULE.to_owned();
    loop {
        let schedule: Option<String> = config_store.get(SCHEDULE_KEY).await?;
        if let Some(schedule) = schedule
            && schedule != previous_schedule
        {
            match job.reschedule(&schedule) {
                Ok(()) => log_event(format_args!("reschedules the job to {schedule:?}")),
                Err(error) => log_event(format_args!("rejects the new schedule: {error}")),
            }
            previous_schedule = schedule;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn start_instance() -> Result<()> {
    let job = Client::global()?.job("pull-approvals", DEFAULT_SCHEDULE)?;
    let job = job.spawn(async |tick| {
        let time = format_time(tick.scheduled_at());
        log_event(format_args!("pulls approvals for {time}"));
    });
    tokio::spawn(poll_schedule_setting(job));
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    let mut config_store = group.connect_to_database().await?;
    // The second schedule is invalid, because its hour is 25.
    for (run_count, schedule) in [(2, "* * * * * ?"), (5, "0 0 25 * * ?")] {
        group.wait_for_lines("pulls approvals", run_count).await?;
        group.log_step(format_args!(
            "an operator sets the schedule to {schedule:?}"
        ));
        let () = config_store.set(SCHEDULE_KEY, schedule).await?;
    }
    group.wait_for_lines("rejects the new schedule", 3).await?;
    group.wait_for_lines("pulls approvals", 7).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
