//! The cost of many held locks, and of many waiters on one key.

use std::time::Duration;

use anyhow::{Context, Result};
use redis_lock_runtime::Client;
use redis_lock_runtime::testing::Server;
use redis_lock_tests::RawConnection;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::support::{acquire_locks, create_self_command};
use crate::stats::{format_number, get_script_call_count, print_table_header};

const LEASE: Duration = Duration::from_secs(6);

pub async fn run_suite() -> Result<()> {
    let server = Server::start();
    print_table_header(&[
        "Locks held for two leases",
        "Lost",
        "Client bytes each",
        "Renewals per script call",
    ]);
    for count in ["10000", "100000"] {
        // Use a new process, so that earlier suites do not affect the memory measurement.
        let status = create_self_command()?
            .args(["--hold-locks", &server.url(), count])
            .status()?;
        anyhow::ensure!(status.success(), "holding {count} locks failed");
    }

    println!();
    print_table_header(&["Waiters on one held key", "Script calls per second"]);
    let (redis, client) = (RawConnection::from_server(&server), server.client());
    let _guard = server.client().lock("hot").acquire().await?;
    for count in [1, 10_000] {
        let create_waiter = |_| {
            client
                .lock("hot")
                .timeout(Duration::from_secs(60))
                .acquire()
        };
        let mut waiters: JoinSet<_> = (0..count).map(create_waiter).collect();
        sleep(Duration::from_secs(1)).await;
        let initial_call_count = get_script_call_count(&redis);
        sleep(Duration::from_secs(4)).await;
        println!(
            "| {count} | {} |",
            format_number((get_script_call_count(&redis) - initial_call_count) as f64 / 4.0)
        );
        waiters.shutdown().await;
    }
    Ok(())
}

pub async fn measure_held_locks(url: &str, count: usize) -> Result<()> {
    let (client, redis) = (
        Client::builder(url).lease(LEASE).build()?,
        RawConnection::from_url(url),
    );
    client.lock("warm-up").run(sleep(LEASE / 2)).await?;
    let get_resident_bytes = || Some(memory_stats::memory_stats()?.physical_mem);
    let initial_bytes = get_resident_bytes().context("no memory statistics")?;
    let guards = acquire_locks(&client, count).await?;
    redis.run_command(&["CONFIG", "RESETSTAT"]);
    sleep(2 * LEASE).await;

    let bytes_per_lock = get_resident_bytes()
        .context("no memory statistics")?
        .saturating_sub(initial_bytes)
        / count;
    let lost_count = guards.iter().filter(|guard| guard.is_lost()).count();
    let renewal_count = crate::stats::get_command_count(&redis, "pexpire") as f64;
    let renewals_per_call = format_number(renewal_count / get_script_call_count(&redis) as f64);
    println!("| {count} | {lost_count} | {bytes_per_lock} | {renewals_per_call} |");
    drop(guards);
    client.shutdown().await;
    Ok(())
}
