//! Handoff latency: the time from the end of one process's body to the start of another's.

use std::process::Stdio;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, redis_lock};
use redis_lock_tests::RawConnection;

use super::support::{create_self_command, format_percentiles, get_millis_since, to_millis};
use crate::stats::{Samples, format_number, print_table_header};

const BODY_DURATION: Duration = Duration::from_millis(5);

struct BodyInterval {
    started_at_ms: f64,
    ended_at_ms: f64,
    process_index: usize,
}

pub async fn run_suite() -> Result<()> {
    let server = Server::start();
    print_table_header(&[
        "3 processes, 5 ms bodies",
        "Round trip, ms",
        "Handoff p50, ms",
        "p99",
        "Maximum",
    ]);
    for (name, url) in [
        ("Loopback", server.url()),
        ("1 ms", crate::delay_proxy::start_proxy(server.port())?),
    ] {
        let spawn_contender = |_| {
            let mut child = create_self_command()?;
            Ok(child
                .args(["--contend", &url])
                .stdout(Stdio::piped())
                .spawn()?)
        };
        let mut bodies = Vec::new();
        for (process_index, child) in (0..3)
            .map(spawn_contender)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .enumerate()
        {
            let output = child.wait_with_output()?;
            anyhow::ensure!(
                output.status.success(),
                "contender {process_index} exited with {}",
                output.status
            );
            for (started_at, ended_at) in String::from_utf8(output.stdout)?
                .lines()
                .filter_map(|line| line.split_once(' '))
            {
                bodies.push(BodyInterval {
                    started_at_ms: started_at.parse()?,
                    ended_at_ms: ended_at.parse()?,
                    process_index,
                });
            }
        }
        bodies.sort_by(|left, right| left.started_at_ms.total_cmp(&right.started_at_ms));
        let latencies: Samples = bodies
            .array_windows()
            .filter(|[previous, next]| previous.process_index != next.process_index)
            .map(|[previous, next]| next.started_at_ms - previous.ended_at_ms)
            .collect();
        anyhow::ensure!(latencies.get_quantile(0.0) >= 0.0, "two bodies overlapped");
        println!(
            "| {name} | {} | {} |",
            format_number(measure_round_trip(&url)),
            format_percentiles(&latencies)
        );
    }
    Ok(())
}

/// Returns the median time of a `PING` in milliseconds. Each follows a pause as long as a body,
/// because an idle core takes time to wake.
fn measure_round_trip(url: &str) -> f64 {
    let redis = RawConnection::from_url(url);
    let measure_ping = |_| {
        std::thread::sleep(BODY_DURATION);
        let started_at = Instant::now();
        redis.run_command(&["PING"]);
        to_millis(started_at.elapsed())
    };
    (0..200).map(measure_ping).collect::<Samples>().get_median()
}

/// Runs in a child process. Prints the start and the end of each body in Unix milliseconds.
pub async fn run_contender(url: &str) -> Result<()> {
    Client::builder(url).build()?.install()?;
    for _ in 0..200 {
        let (started_at, ended_at) = run_locked_body().await?;
        println!("{started_at} {ended_at}");
    }
    Ok(())
}

#[redis_lock]
async fn run_locked_body() -> Result<(f64, f64)> {
    let started_at = get_millis_since(UNIX_EPOCH);
    tokio::time::sleep(BODY_DURATION).await;
    Ok((started_at, get_millis_since(UNIX_EPOCH)))
}
