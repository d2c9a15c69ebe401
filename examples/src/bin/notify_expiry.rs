//! Sends one notification per customer deadline, using key expiry events. Compare `notify_timers`.

use anyhow::Result;
use redis::AsyncCommands;
use redis_lock_examples::{ProcessGroup, log_event, run_example};
use redis_lock_runtime::{Client, ExpiredKey};

/// Redis has already deleted the value, so `key` must contain all the data that the handler needs.
/// A failed handler is not retried.
async fn notify_customer(key: ExpiredKey) {
    let customer_id = key.to_string().replacen("notify:", "", 1);
    log_event(format_args!("notifies {customer_id}"));
}

async fn start_instance() -> Result<()> {
    Client::global()?
        .on_expired("push", "notify:*")
        .on_gap(|gap| log_event(format_args!("may have missed events: {gap:?}")))
        .spawn(notify_customer)
        .await?;
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    let mut database = group.connect_to_database().await?;
    for customer_number in 1..=4 {
        let key = format!("notify:customer:{customer_number}");
        let () = database.pset_ex(key, "", 500 * customer_number).await?;
    }
    group.log_step("four keys are set with a TTL, and every instance subscribes to expiry events");
    group.wait_for_lines("notifies", 4).await?;
    group.log_step("the first key is set again, which creates a new deadline");
    let () = database.pset_ex("notify:customer:1", "", 500).await?;
    group.wait_for_lines("notifies", 5).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
