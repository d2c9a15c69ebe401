//! Listing locks, jobs and timers, through the library and through the command.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Listing, TimerState};

use super::command::measure_command;
use super::deadlines::set_timers;
use super::support::{acquire_locks, run_concurrently, to_millis};
use crate::stats::{format_number, print_table_header};

pub async fn run_suite() -> Result<()> {
    print_table_header(&["Listing, ms", "Library", "Command", "Command with `--json`"]);
    for count in [10_000, 100_000] {
        let server = Server::start();
        let (client, url) = (server.client(), server.url());
        let guards = acquire_locks(&client, count).await?;
        measure_listing(count, client.inspect().locks("*"), &url, &["locks"]).await?;
        drop(guards);

        let run_digest = |user_id| {
            client
                .lock(format!("digest:{user_id}"))
                .once_per("1d")
                .run(async {})
        };
        run_concurrently(count, run_digest).await?;
        measure_listing(count, client.inspect().jobs("*"), &url, &["jobs"]).await?;

        let (timers, due) = (
            client.timers("bench"),
            SystemTime::now() + Duration::from_secs(3600),
        );
        set_timers(&timers, "later", count, |_| due).await?;
        measure_listing(
            count,
            timers.list(TimerState::Pending),
            &url,
            &["timers", "bench"],
        )
        .await?;
    }
    Ok(())
}

async fn measure_listing<T: Send + 'static>(
    count: usize,
    listing: Listing<T>,
    url: &str,
    args: &[&str],
) -> Result<()> {
    let started_at = Instant::now();
    ensure!(
        listing.all().await?.len() == count,
        "the listing does not have {count} items"
    );
    let library_ms = format_number(to_millis(started_at.elapsed()));
    let table_ms = format_number(measure_command(url, args)?);
    let json_ms = format_number(measure_command(url, &[args, &["--json"]].concat())?);
    println!(
        "| {count} {} | {library_ms} | {table_ms} | {json_ms} |",
        args[0]
    );
    Ok(())
}
