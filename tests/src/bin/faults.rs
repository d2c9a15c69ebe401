//! The long run of the fault harness, and its worker processes.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Context;
use redis_lock_tests::faults::{
    EventCounts, Fault, FaultHarness, TOPOLOGIES, generate_schedule, run_workload,
};
use redis_lock_tests::{Fixture, Topology, exit_with_parent};

const USAGE: &str = "usage: faults [COUNT] [SEED], both non-negative integers";
/// A run with at least this many faults divides them among two deployments of each topology.
const MIN_FAULT_COUNT_FOR_TWO_DEPLOYMENTS: u64 = 400;

/// The result of the faults on one deployment.
struct DeploymentReport {
    topology: Topology,
    recovery_times: Vec<(Fault, Duration)>,
    event_counts: EventCounts,
    violation_count: usize,
}

fn main() -> anyhow::Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    if let [subcommand, url, history_path] = &args[..]
        && subcommand == "work"
    {
        exit_with_parent();
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        runtime.block_on(run_workload(url, Path::new(history_path)))?;
    }
    anyhow::ensure!(args.len() <= 2, USAGE);
    let parse_argument = |index: usize, default: u64| match args.get(index) {
        Some(text) => text.trim().parse().context(USAGE),
        None => Ok(default),
    };
    let fault_count = parse_argument(0, 1000)?;
    let seed = parse_argument(1, fastrand::u64(..1_000_000))?;
    println!("{fault_count} faults, seed {seed}");

    let started_at = Instant::now();
    let deployments_per_topology = match fault_count {
        MIN_FAULT_COUNT_FOR_TWO_DEPLOYMENTS.. => 2,
        _ => 1,
    };
    let topologies = TOPOLOGIES.repeat(deployments_per_topology);
    let deployment_count = topologies.len() as u64;
    let spawn_deployment = |(index, topology)| {
        let deployment_fault_count = (fault_count + index) / deployment_count;
        let deployment_seed = seed.wrapping_mul(deployment_count).wrapping_add(index);
        thread::spawn(move || run_faults(topology, deployment_fault_count, deployment_seed))
    };
    let threads: Vec<_> = (0..).zip(topologies).map(spawn_deployment).collect();
    let reports: Vec<_> = threads
        .into_iter()
        .flat_map(|thread| thread.join())
        .collect();
    print_recovery_times(&reports);
    print_summary(&reports, started_at.elapsed());
    let unrecovered_count = deployment_count as usize - reports.len();
    if unrecovered_count > 0 {
        println!("{unrecovered_count} deployments did not recover, and are not counted");
    }
    match unrecovered_count == 0 && reports.iter().all(|report| report.violation_count == 0) {
        true => Ok(ExitCode::SUCCESS),
        false => Ok(ExitCode::FAILURE),
    }
}

/// Injects `fault_count` faults into a new deployment, and stops at the first violation.
fn run_faults(topology: Topology, fault_count: u64, seed: u64) -> DeploymentReport {
    let worker_program = env::current_exe().unwrap();
    let mut harness =
        FaultHarness::start(worker_program, Fixture::start_with_topology(topology), seed);
    let (mut recovery_times, mut violations) = (Vec::new(), Vec::new());
    for (fault_number, fault) in (1..=fault_count).zip(generate_schedule(topology, seed)) {
        eprintln!("{topology}: {fault_number}/{fault_count} {fault:?}");
        let started_at = Instant::now();
        harness.run_fault(fault);
        recovery_times.push((fault, started_at.elapsed()));
        violations = harness.list_violations();
        if !violations.is_empty() {
            println!("{topology}, fault {fault_number}, {fault:?}: {violations:#?}");
            break;
        }
    }
    DeploymentReport {
        topology,
        recovery_times,
        event_counts: harness.get_event_counts(),
        violation_count: violations.len(),
    }
}

/// Prints a table with one row per kind of fault and one column per topology.
fn print_recovery_times(reports: &[DeploymentReport]) {
    let mut rows = BTreeMap::<Fault, [Vec<Duration>; TOPOLOGIES.len()]>::new();
    for report in reports {
        let column_index = TOPOLOGIES
            .iter()
            .position(|topology| *topology == report.topology)
            .unwrap();
        for (fault, recovery_time) in &report.recovery_times {
            rows.entry(*fault).or_default()[column_index].push(*recovery_time);
        }
    }
    println!("\nFault counts, and the mean seconds from injection to full recovery:");
    let headings = TOPOLOGIES.map(|topology| format!("{topology:>14}"));
    println!("{:26}{}", "", headings.concat());
    for (fault, columns) in rows {
        let format_cell = |recovery_times: Vec<Duration>| match recovery_times.len() {
            0 => format!("{:>14}", "-"),
            fault_count => {
                let total_seconds = recovery_times.iter().sum::<Duration>().as_secs_f64();
                format!(
                    "{fault_count:>7} {:>4.1} s",
                    total_seconds / fault_count as f64
                )
            }
        };
        println!(
            "{:26}{}",
            format!("{fault:?}"),
            columns.map(format_cell).concat()
        );
    }
}

fn print_summary(reports: &[DeploymentReport], elapsed: Duration) {
    let sum_reports =
        |get_count: fn(&DeploymentReport) -> usize| reports.iter().map(get_count).sum::<usize>();
    println!(
        "\n{} faults in {} s; {} lock holds, {} ticks and {} timers checked; {} violations",
        sum_reports(|report| report.recovery_times.len()),
        elapsed.as_secs(),
        sum_reports(|report| report.event_counts.hold_count),
        sum_reports(|report| report.event_counts.tick_count),
        sum_reports(|report| report.event_counts.timer_count),
        sum_reports(|report| report.violation_count),
    );
}
