//! The subcommands that inspect and manage locks, jobs and timers. Each calls the library and
//! prints the result.

use redis_lock_runtime::{Cancellation, Client, Listing};
use serde_json::json;

use crate::args::{InspectCommand, TIMER_STATES};
use crate::failure::{Failure, FailureKind};
use crate::output::{Printer, Row};

pub async fn execute_command(
    client: &Client,
    command: InspectCommand,
    printer: Printer,
) -> Result<(), Failure> {
    let inspector = client.inspect();
    match command {
        InspectCommand::Ping => {
            let health = client.ping().await?;
            let json = json!({
                "deployment": health.deployment.to_string(),
                "replicas": health.replicas,
                "restart_detection": health.restart_detection,
                "eviction_check": health.eviction_check,
                "notifications": health.notifications,
            });
            printer.print_text_or_json(&health.to_string(), &json)?;
        }
        InspectCommand::Locks { pattern } => {
            print_listings(printer, [inspector.locks(&pattern)]).await?;
        }
        InspectCommand::Lock { key } => match inspector.lock(&key).await? {
            Some(lock) => printer.print_details(&lock)?,
            None => return Err(build_not_held_error(&key, client.prefix())),
        },
        InspectCommand::Release { key } => match inspector.force_release(&key).await? {
            true => print_result(printer, "released")?,
            false => return Err(build_not_held_error(&key, client.prefix())),
        },
        InspectCommand::Jobs { pattern } => {
            print_listings(printer, [inspector.jobs(&pattern)]).await?;
        }
        InspectCommand::Job { name } => match inspector.job(&name).await? {
            Some(job) => printer.print_details(&job)?,
            None => {
                let message = format!("no run is recorded for job {name:?}");
                return Err(Failure::new(FailureKind::NotFound, message));
            }
        },
        InspectCommand::Timers { name: None, .. } => {
            let (mut names, mut list_printer) = (inspector.timer_names(), printer.into_list());
            while let Some(name) = names.next().await.transpose()? {
                let counts = client.timers(&name).counts().await?;
                list_printer.add_row(&(name, counts))?;
            }
            list_printer.finish_list()?;
        }
        InspectCommand::Timers {
            name: Some(name),
            state,
        } => {
            let timers = client.timers(name);
            let states = state.map_or(TIMER_STATES.to_vec(), |state| vec![state]);
            print_listings(printer, states.into_iter().map(|state| timers.list(state))).await?;
        }
        InspectCommand::Timer { name, id } => match client.timers(&name).get(&id).await? {
            Some(timer) => printer.print_details(&timer)?,
            None => return Err(build_no_timer_error("timer", &name, &id)),
        },
        InspectCommand::Retry { name, id } => match client.timers(&name).retry(&id).await? {
            true => print_result(printer, "retried")?,
            false => return Err(build_no_timer_error("failed timer", &name, &id)),
        },
        InspectCommand::Cancel { name, id } => match client.timers(&name).cancel(&id).await? {
            Cancellation::Cancelled => print_result(printer, "cancelled")?,
            Cancellation::Running => {
                let message = format!(
                    "timer {id:?} is running: the current attempt continues, but is not retried"
                );
                return Err(Failure::new(FailureKind::Busy, message));
            }
            Cancellation::Absent => return Err(build_no_timer_error("timer", &name, &id)),
        },
    }
    Ok(())
}

/// Prints the rows of all `listings` as one table or JSON array.
async fn print_listings<R: Row + Send + 'static>(
    printer: Printer,
    listings: impl IntoIterator<Item = Listing<R>>,
) -> Result<(), Failure> {
    let mut list_printer = printer.into_list();
    for mut listing in listings {
        while let Some(row) = listing.next().await {
            list_printer.add_row(&row?)?;
        }
    }
    Ok(list_printer.finish_list()?)
}

fn print_result(printer: Printer, result: &str) -> std::io::Result<()> {
    printer.print_text_or_json(result, &json!({ "result": result }))
}

fn build_not_held_error(key: &str, prefix: &str) -> Failure {
    let mut message = format!("lock {key:?} is not held");
    if !prefix.is_empty() && key.starts_with(prefix) {
        message += &format!(": specify KEY without the prefix {prefix:?}");
    }
    Failure::new(FailureKind::NotFound, message)
}

fn build_no_timer_error(timer_description: &str, name: &str, id: &str) -> Failure {
    let message = format!("no {timer_description} with ID {id:?} in timer set {name:?}");
    Failure::new(FailureKind::NotFound, message)
}
