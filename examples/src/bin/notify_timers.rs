//! Sends one notification per customer deadline, using durable timers. Compare `notify_expiry`.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis_lock_examples::{ProcessGroup, log_event, run_example};
use redis_lock_runtime::{Client, Timer};

async fn notify_customer(timer: Timer) -> Result<()> {
    let (customer_id, message) = (timer.id(), str::from_utf8(timer.payload())?);
    // Simulate a gateway outage during the first attempt for one customer.
    let is_gateway_available = customer_id != "customer:3" || timer.attempt() > 1;
    if !is_gateway_available {
        log_event(format_args!(
            "fails to notify {customer_id}, so the timer will be retried"
        ));
    }
    ensure!(is_gateway_available, "the gateway is unavailable");
    log_event(format_args!("notifies {customer_id}: {message}"));
    Ok(())
}

async fn start_instance() -> Result<()> {
    Client::global()?.timers("notify").spawn(notify_customer);
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    let timers = group.create_client().timers("notify");
    for customer_number in 1..=5 {
        let id = format!("customer:{customer_number}");
        let delay = Duration::from_millis(500 * customer_number);
        timers.set_after(id, delay, "your table is ready").await?;
    }
    let cancellation = timers.cancel("customer:5").await?;
    group.log_step(format_args!(
        "five timers are set, and cancelling the last timer returns {cancellation:?}"
    ));
    group.wait_for_lines("notifies", 4).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
