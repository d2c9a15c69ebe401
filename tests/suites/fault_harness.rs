//! A short run of the fault harness, and checks that it detects a broken lock.

use std::process::Command;

use redis_lock_tests::faults::{Fault, FaultHarness, Violation};
use redis_lock_tests::{Deployment, Fixture, Topology, block_until, ms};

const FAULTS_PROGRAM: &str = env!("CARGO_BIN_EXE_faults");

/// Starts the harness on servers that run `replacement` when a client sends `command`.
fn start_with_replaced_command(
    topology: Topology,
    command: &str,
    replacement: &str,
) -> FaultHarness {
    let config = format!("rename-command {command} \"\"\nrename-command {replacement} {command}\n");
    let fixture = Fixture::from_deployment(Deployment::start_with_config(topology, &config));
    FaultHarness::start(FAULTS_PROGRAM, fixture, 1)
}

#[test]
fn short_fault_schedule_causes_no_violation_on_any_topology() {
    let output = Command::new(FAULTS_PROGRAM)
        .args(["24", "1"])
        .output()
        .unwrap();
    let [report, progress] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{report}\n{progress}");
    assert!(
        report.contains("24 faults in") && report.contains("; 0 violations"),
        "{report}"
    );
}

#[test]
fn checker_detects_locks_that_are_not_renewed() {
    let mut harness = start_with_replaced_command(Topology::Standalone, "PEXPIRE", "TOUCH");
    block_until("an overlap", || {
        std::thread::sleep(ms(200));
        let is_overlap = |violation: &Violation| matches!(violation, Violation::Overlap(_));
        harness.list_violations().iter().any(is_overlap)
    });
}

#[test]
fn checker_detects_writes_that_are_not_acknowledged() {
    // `WAIT 1 500` runs as `INCRBY 1 500`, so it immediately reports hundreds of acknowledgements.
    let topology = Topology::Sentinel { replicas: 1 };
    let mut harness = start_with_replaced_command(topology, "WAIT", "INCRBY");
    let is_detected = (0..5).any(|_| {
        harness.run_fault(Fault::Failover);
        let is_safety_violation =
            |violation: &Violation| !matches!(violation, Violation::Stalled(_));
        harness.list_violations().iter().any(is_safety_violation)
    });
    assert!(
        is_detected,
        "the checker found no safety violation in 5 failovers"
    );
}
