//! How late runs start, with every job due at the same instant on three instances.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use redis_lock_runtime::testing::Server;
use tokio::sync::mpsc;

use super::support::{format_percentiles, get_millis_since};
use crate::stats::{Samples, print_table_header};

const TICK_COUNT: u32 = 15;

pub async fn run_suite() -> Result<()> {
    print_table_header(&[
        "Jobs on each of 3 instances",
        "Runs",
        "Late p50, ms",
        "p99",
        "Maximum",
    ]);
    for job_count in [100, 1000] {
        let server = Server::start();
        let instances = [(); 3].map(|()| server.client());
        let (sender, mut receiver) = mpsc::unbounded_channel();
        for (client, job_index) in instances
            .iter()
            .flat_map(|client| (0..job_count).map(move |job_index| (client, job_index)))
        {
            let sender = sender.clone();
            client
                .job(format!("job:{job_index}"), "* * * * * ?")?
                .spawn(async move |tick| {
                    sender.send((
                        job_index,
                        tick.scheduled_at(),
                        get_millis_since(tick.scheduled_at()),
                    ))
                });
        }
        let window_start = SystemTime::now() + Duration::from_secs(1);
        let measured_window = window_start..window_start + Duration::from_secs(TICK_COUNT.into());
        tokio::time::sleep(Duration::from_secs((TICK_COUNT + 2).into())).await;
        for client in instances {
            client.shutdown().await;
        }

        let (mut seen_ticks, mut lateness) = (HashSet::new(), Samples::default());
        while let Ok((job_index, tick, lateness_ms)) = receiver.try_recv() {
            anyhow::ensure!(
                seen_ticks.insert((job_index, tick)),
                "job {job_index} ran tick {tick:?} twice"
            );
            if measured_window.contains(&tick) {
                lateness.push(lateness_ms);
            }
        }
        let (run_count, tick_count) = (lateness.len(), job_count * TICK_COUNT);
        println!(
            "| {job_count} | {run_count} of {tick_count} | {} |",
            format_percentiles(&lateness)
        );
    }
    Ok(())
}
