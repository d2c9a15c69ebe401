//! The child process of the `ticks`, `timers` and `expiry` suites. It runs until it is killed or
//! its parent exits.
//!
//! The arguments are a Redis URL and one of these subcommands:
//!
//! - `run-ticks CLOCK_SKEW_MS` runs a job and a `once_per` function every second. They print
//!   `job UNIX_SECONDS` and `once_per UNIX_SECONDS`.
//! - `hang-in-job SCHEDULE` prints `running TICK_MS` from a job handler that never returns.
//! - `hang-in-timers CONCURRENCY` prints `running ID` from timer handlers that never return.
//! - `listen HANDLER_DURATION_MS` runs an expiry listener. It prints `expired KEY`, `gap GAP` and,
//!   every 50 ms once it is subscribed, `heap BYTES`.

use std::alloc::System;
use std::future::pending;
use std::time::{Duration, SystemTime};

use cap::Cap;
use redis_lock_runtime::{Client, Error, redis_lock};
use redis_lock_tests::{exit_with_parent, from_unix_ms, ms, secs, to_unix_ms};
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

const LEASE: Duration = secs(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    exit_with_parent();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let builder = Client::builder(&args[0]);
    match args[1..].iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["run-ticks", clock_skew_ms] => {
            let clock_skew_ms: i64 = clock_skew_ms.parse()?;
            let get_time = move || from_unix_ms(to_unix_ms(SystemTime::now()) + clock_skew_ms);
            let client = builder.wall_clock(get_time).build()?;
            client.job("job", "* * * * * *")?.spawn(async |tick| {
                println!("job {}", to_unix_ms(tick.scheduled_at()) / 1000);
                sleep(ms(1)).await;
            });
            loop {
                let next_second = to_unix_ms(get_time()) / 1000 + 1;
                let delay = from_unix_ms(next_second * 1000).duration_since(get_time());
                sleep(delay.unwrap_or_default()).await;
                print_once_per_second(&client, next_second).await?;
            }
        }
        ["hang-in-job", schedule] => {
            let job = builder.lease(LEASE).build()?.job("job", schedule)?;
            let job = job.catch_up(Duration::MAX).rerun_unfinished();
            job.spawn(async |tick| {
                println!("running {}", to_unix_ms(tick.scheduled_at()));
                pending::<()>().await;
            });
        }
        ["hang-in-timers", concurrency] => {
            let timers = builder.lease(LEASE).build()?.timers("reminders");
            timers
                .concurrency(concurrency.parse()?)?
                .spawn(async |timer| {
                    println!("running {}", timer.id());
                    pending::<()>().await;
                });
        }
        ["listen", handler_duration_ms] => {
            let client = builder.build()?;
            let handler_duration = ms(handler_duration_ms.parse()?);
            client
                .on_expired("push", "notify:*")
                .concurrency(4)?
                .on_gap(|gap| println!("gap {gap:?}"))
                .spawn(async move |key| {
                    println!("expired {key}");
                    sleep(handler_duration).await;
                })
                .await?;
            loop {
                println!("heap {}", ALLOCATOR.allocated());
                sleep(ms(50)).await;
            }
        }
        _ => anyhow::bail!("unknown arguments {args:?}"),
    }
    pending().await
}

#[redis_lock(key = "once-per-call", once_per = "* * * * * *", throw = false, client = client)]
async fn print_once_per_second(client: &Client, unix_seconds: i64) -> Result<(), Error> {
    println!("once_per {unix_seconds}");
    sleep(ms(1)).await;
    Ok(())
}
