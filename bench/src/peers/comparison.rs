//! Measures each implementation on each workload, interleaved in one run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use redis_lock_runtime::testing::Server;
use redis_lock_tests::RawConnection;

use super::chart;
use super::implementations::{IMPLEMENTATION_NAMES, LockClient};
use crate::load::{OverlapChecker, run_load};
use crate::stats::{Samples, get_cpu_seconds, print_table_header};

const ROUND_COUNT: usize = 5;
const ROUND_DURATION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    client_count: usize,
    tasks_per_client: usize,
    uses_one_key: bool,
    has_delay: bool,
}

const fn create_distinct_keys_workload(
    name: &'static str,
    tasks_per_client: usize,
    has_delay: bool,
) -> Workload {
    Workload {
        name,
        client_count: 1,
        tasks_per_client,
        uses_one_key: false,
        has_delay,
    }
}

const fn create_one_key_workload(
    name: &'static str,
    client_count: usize,
    tasks_per_client: usize,
) -> Workload {
    Workload {
        name,
        client_count,
        tasks_per_client,
        uses_one_key: true,
        has_delay: true,
    }
}

const WORKLOADS: [Workload; 7] = [
    create_distinct_keys_workload("512 tasks, distinct keys, loopback", 512, false),
    create_distinct_keys_workload("64 tasks, distinct keys, loopback", 64, false),
    create_distinct_keys_workload("64 tasks, distinct keys, 1 ms", 64, true),
    create_one_key_workload("One key, 4 clients × 4 tasks, 1 ms", 4, 4),
    create_one_key_workload("One key, 8 clients × 1 task, 1 ms", 8, 1),
    create_distinct_keys_workload("One task, 1 ms", 1, true),
    create_distinct_keys_workload("One task, loopback", 1, false),
];

/// The samples of one implementation on one workload, one for each round.
#[derive(Default)]
struct Measurements {
    rate: Samples,
    max_wait_ms: Samples,
    redis_cpu_micros: Samples,
}

pub async fn run_suite() -> Result<()> {
    let server = Server::start();
    let (redis, proxy_url) = (
        RawConnection::from_server(&server),
        crate::delay_proxy::start_proxy(server.port())?,
    );
    let version = redis.get_info_field("redis_version").unwrap_or_default();
    println!(
        "Redis {version}, {} cores\n",
        std::thread::available_parallelism()?
    );
    // Selects workloads by name, for profiling. The chart is written only if all of them run.
    let name_filter = std::env::var("BENCH_ONLY").unwrap_or_default();

    print_table_header(
        &[
            &["Cycles per second"],
            &IMPLEMENTATION_NAMES[..],
            &["Against the best crate"],
        ]
        .concat(),
    );
    let mut results = Vec::new();
    for workload in WORKLOADS
        .into_iter()
        .filter(|workload| workload.name.contains(&name_filter))
    {
        let url = if workload.has_delay {
            proxy_url.clone()
        } else {
            server.url()
        };
        let measurements = measure_workload(workload, &url, &redis).await?;
        print_row(
            workload.name,
            measurements.each_ref().map(|measurement| &measurement.rate),
            f64::max,
        );
        results.push((workload, measurements));
    }
    println!();
    print_table_header(
        &[
            &["Maximum wait, ms"],
            &IMPLEMENTATION_NAMES[..],
            &["Against the best crate"],
        ]
        .concat(),
    );
    for (workload, measurements) in results.iter().filter(|(workload, _)| workload.uses_one_key) {
        print_row(
            workload.name,
            measurements
                .each_ref()
                .map(|measurement| &measurement.max_wait_ms),
            f64::min,
        );
    }
    println!();
    print_table_header(
        &[
            &["Redis CPU per cycle, µs"],
            &IMPLEMENTATION_NAMES[..],
            &["Against the best crate"],
        ]
        .concat(),
    );
    for (workload, measurements) in results.iter().filter(|(workload, _)| !workload.has_delay) {
        print_row(
            workload.name,
            measurements
                .each_ref()
                .map(|measurement| &measurement.redis_cpu_micros),
            f64::min,
        );
    }

    if name_filter.is_empty() {
        let rates = results.iter().map(|(workload, measurements)| {
            (
                workload.name,
                measurements
                    .each_ref()
                    .map(|measurement| measurement.rate.get_median()),
            )
        });
        std::fs::write(
            "docs/performance.svg",
            chart::render_svg(&rates.collect::<Vec<_>>()),
        )?;
    }
    Ok(())
}

fn print_row(
    name: &str,
    [redis_lock, rslock, async_redis_lock, hand_written]: [&Samples; 4],
    select_best: fn(f64, f64) -> f64,
) {
    let ratio =
        redis_lock.get_median() / select_best(rslock.get_median(), async_redis_lock.get_median());
    let ratio = match ratio {
        ..0.1 => format!("1/{:.0}", 1.0 / ratio),
        _ => format!("{ratio:.2}×"),
    };
    println!(
        "| {name} | {redis_lock} | {rslock} | {async_redis_lock} | {hand_written} | {ratio} |"
    );
}

async fn measure_workload(
    workload: Workload,
    url: &str,
    redis: &RawConnection,
) -> Result<[Measurements; 4]> {
    let mut clients = Vec::new();
    for _ in 0..workload.client_count {
        clients.push(LockClient::connect_all_implementations(url).await?);
    }
    let clients = Arc::new(clients);
    let task_count = workload.client_count * workload.tasks_per_client;
    let mut measurements: [Measurements; 4] = Default::default();
    // Round 0 is a warm-up. The order of the implementations rotates in each round.
    for round_index in 0..=ROUND_COUNT {
        for implementation_index in (0..4).map(|offset| (offset + round_index) % 4) {
            let (clients, checker) = (Arc::clone(&clients), OverlapChecker::new(task_count));
            let run_cycle = move |task_index: usize, _| {
                let (clients, checker) = (Arc::clone(&clients), checker.clone());
                let key_index = if workload.uses_one_key { 0 } else { task_index };
                async move {
                    let client = &clients[task_index % workload.client_count][implementation_index];
                    client
                        .run_cycle(
                            key_index,
                            checker.run_critical_section(key_index, workload.uses_one_key),
                        )
                        .await
                }
            };
            let initial_cpu_seconds = get_cpu_seconds(redis);
            let load = run_load(
                task_count,
                if round_index == 0 {
                    ROUND_DURATION / 5
                } else {
                    ROUND_DURATION
                },
                run_cycle,
            )
            .await?;
            if round_index > 0 {
                let cpu_micros =
                    (get_cpu_seconds(redis) - initial_cpu_seconds) * 1e6 / load.cycle_count as f64;
                measurements[implementation_index]
                    .rate
                    .push(load.cycles_per_second);
                measurements[implementation_index]
                    .max_wait_ms
                    .push(load.max_cycle_time.as_secs_f64() * 1e3);
                measurements[implementation_index]
                    .redis_cpu_micros
                    .push(cpu_micros);
            }
        }
    }
    Ok(measurements)
}
