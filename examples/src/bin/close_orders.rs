//! Every instance registers a job that closes unpaid orders. Each tick runs on one instance.

use std::time::SystemTime;

use anyhow::Result;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use redis_lock_examples::{
    ProcessGroup, connect_to_database, format_time, log_event, run_example, to_unix_seconds,
};
use redis_lock_runtime::{Client, Tick};

/// A sorted set of order IDs, scored by payment deadline in Unix seconds.
const UNPAID_ORDERS_KEY: &str = "orders:unpaid";

async fn close_unpaid_orders(mut database: MultiplexedConnection, tick: Tick) -> Result<()> {
    let tick_time = format_time(tick.scheduled_at());
    log_event(format_args!("runs the tick {tick_time}"));
    let now_secs = to_unix_seconds(tick.scheduled_at());
    let overdue_ids: Vec<u64> = database
        .zrangebyscore(UNPAID_ORDERS_KEY, 0, now_secs)
        .await?;
    for order_id in overdue_ids {
        let () = database.zrem(UNPAID_ORDERS_KEY, order_id).await?;
        log_event(format_args!("closes order {order_id}"));
    }
    Ok(())
}

async fn start_instance() -> Result<()> {
    let database = connect_to_database().await?;
    // The job runs every second. A production schedule would be "0 */1 * * * ?", every minute.
    Client::global()?
        .job("close-orders", "* * * * * ?")?
        .timezone("Asia/Shanghai")?
        .spawn(move |tick| close_unpaid_orders(database, tick));
    Ok(())
}

async fn run_scenario(group: &mut ProcessGroup) -> Result<()> {
    let mut database = group.connect_to_database().await?;
    let now_secs = to_unix_seconds(SystemTime::now());
    for order_id in 1..=4 {
        let deadline_secs = now_secs + order_id;
        let () = database
            .zadd(UNPAID_ORDERS_KEY, order_id, deadline_secs)
            .await?;
    }
    group.log_step("four unpaid orders are created");
    group.wait_for_lines("closes order", 4).await?;
    if let Some(job) = group.create_client().inspect().job("close-orders").await? {
        let (tick_time, pid) = (format_time(job.last_run.tick), job.last_run.runner.pid);
        group.log_step(format_args!(
            "last run recorded in Redis: tick {tick_time}, process {pid}"
        ));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run_example(start_instance, run_scenario).await
}
