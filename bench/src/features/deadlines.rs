//! Timers and expiry events: throughput, lateness with many pending timers, and the cost of an idle
//! worker.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use redis_lock_runtime::Timers;
use redis_lock_runtime::testing::Server;
use redis_lock_tests::RawConnection;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::support::{format_percentiles, get_millis_since, run_concurrently};
use crate::stats::{Samples, format_number, get_info_number, print_table_header};

const HOUR: Duration = Duration::from_secs(3600);
const PAYLOAD: [u8; 64] = [b'x'; 64];

pub async fn run_suite() -> Result<()> {
    print_table_header(&[
        "Timers, one process",
        "Set per second",
        "Drained per second",
    ]);
    for count in [10_000, 100_000] {
        let server = Server::start();
        let timers = server.client().timers("bench");
        let set_rate = set_timers(&timers, "due", count, |_| SystemTime::now()).await?;
        let started_at = Instant::now();
        drain_timers(&timers, count).await?;
        println!(
            "| {count} | {} | {} |",
            format_number(set_rate),
            format_number(get_rate_per_second(count, started_at))
        );
    }

    println!();
    print_table_header(&[
        "Timers pending",
        "Late p50, ms",
        "p99",
        "Maximum",
        "Idle worker's commands per second",
    ]);
    for pending_count in [100_000, 1_000_000] {
        measure_lateness(pending_count).await?;
    }

    println!();
    print_table_header(&["Keys expiring together, 3 listeners", "Handled per second"]);
    for count in [10_000, 100_000] {
        println!(
            "| {count} | {} |",
            format_number(measure_expiry_rate(count).await?)
        );
    }
    Ok(())
}

/// Measures 2,000 timers that become due over ten seconds, with `pending_count` later timers and
/// 100,000 other keys with a TTL.
async fn measure_lateness(pending_count: usize) -> Result<()> {
    let server = Server::start();
    let (redis, timers) = (
        RawConnection::from_server(&server),
        server.client().timers("bench"),
    );
    set_expiring_keys(&redis, 100_000, SystemTime::now() + HOUR)?;
    set_timers(&timers, "later", pending_count, |_| {
        SystemTime::now() + HOUR
    })
    .await?;
    let first_due_time = SystemTime::now() + Duration::from_secs(1);
    set_timers(&timers, "soon", 2000, |index| {
        first_due_time + Duration::from_millis(5) * index as u32
    })
    .await?;
    let lateness = drain_timers(&timers, 2000).await?;

    let worker = timers.spawn(async |_| {});
    sleep(Duration::from_secs(1)).await;
    let initial_command_count = get_info_number(&redis, "total_commands_processed");
    sleep(Duration::from_secs(10)).await;
    let idle_command_rate =
        (get_info_number(&redis, "total_commands_processed") - initial_command_count - 1.0) / 10.0;
    worker.shutdown().await;
    println!(
        "| {pending_count} | {} | {} |",
        format_percentiles(&lateness),
        format_number(idle_command_rate)
    );
    Ok(())
}

/// Sets `count` timers, and returns how many were set per second.
pub(super) async fn set_timers(
    timers: &Timers,
    id_prefix: &str,
    count: usize,
    get_due_time: impl Fn(usize) -> SystemTime,
) -> Result<f64> {
    let started_at = Instant::now();
    run_concurrently(count, |index| {
        timers.set(format!("{id_prefix}:{index}"), get_due_time(index), PAYLOAD)
    })
    .await?;
    Ok(get_rate_per_second(count, started_at))
}

/// Runs a worker until it has finished `count` timers, and returns their lateness.
async fn drain_timers(timers: &Timers, count: usize) -> Result<Samples> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let worker = timers.spawn(async move |timer| sender.send(get_millis_since(timer.due())));
    let lateness = receive_items(&mut receiver, count).await?;
    worker.shutdown().await;
    Ok(lateness.into_iter().collect())
}

async fn measure_expiry_rate(count: usize) -> Result<f64> {
    let server = Server::start();
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let instances = [(); 3].map(|()| server.client());
    for client in &instances {
        let (listener, sender) = (client.on_expired("bench", "key:*"), sender.clone());
        listener.spawn(async move |key| sender.send(key)).await?;
    }
    let due = SystemTime::now() + Duration::from_secs(3);
    set_expiring_keys(&RawConnection::from_server(&server), count, due)?;
    let mut keys = receive_items(&mut receiver, count).await?;
    let seconds = get_millis_since(due) / 1e3;
    for client in instances {
        client.shutdown().await;
    }
    keys.sort();
    keys.dedup();
    anyhow::ensure!(
        keys.len() == count && receiver.is_empty(),
        "a key was handled twice"
    );
    Ok(count as f64 / seconds)
}

fn set_expiring_keys(redis: &RawConnection, count: usize, expires_at: SystemTime) -> Result<()> {
    let expires_at = expires_at
        .duration_since(SystemTime::UNIX_EPOCH)?
        .as_millis();
    let script = "for n = 1, ARGV[1] do redis.call('SET', 'key:' .. n, 1, 'PXAT', ARGV[2]) end";
    redis.run_command(&[
        "EVAL",
        script,
        "0",
        &count.to_string(),
        &expires_at.to_string(),
    ]);
    Ok(())
}

async fn receive_items<T>(
    receiver: &mut mpsc::UnboundedReceiver<T>,
    count: usize,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while items.len() < count {
        let next_batch = timeout(
            Duration::from_secs(30),
            receiver.recv_many(&mut items, count),
        );
        next_batch.await.context("no handler ran for 30 s")?;
    }
    Ok(items)
}

fn get_rate_per_second(count: usize, started_at: Instant) -> f64 {
    count as f64 / started_at.elapsed().as_secs_f64()
}
