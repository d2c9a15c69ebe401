//! No process in the program's process group outlives the lock.

use nix::sys::signal::Signal;
use redis_lock_tests::{Fixture, Process, wait_until};

use crate::support::{
    LONG_INTERVAL, is_group_empty, query_json, run_cli, run_script, send_signal, spawn_script,
};

/// A script that starts a child process. Neither of them exits on SIGTERM.
const IGNORE_SIGTERM_SCRIPT: &str = "trap '' TERM; sleep 100 & trap 'echo received SIGTERM' TERM
    echo group $$; until wait; do :; done";

/// The margin between SIGKILL and the expiry of the key is 10% of this lease.
const LEASE: &str = "6s";

/// Starts `script`, and waits until the command has forwarded a signal. The supervisor sends the
/// process group ID to the watchdog before it forwards any signal.
async fn spawn_script_with_watchdog(fixture: &Fixture, lease: &str, script: &str) -> Process {
    let script = format!("trap 'echo resized' WINCH; echo group $$; {script}");
    let (mut process, _) = spawn_script(fixture, &["--lease", lease], &script).await;
    send_signal(&process, Signal::SIGWINCH);
    process.wait_for_line("resized").await;
    process
}

#[tokio::test]
async fn network_partition_causes_sigterm_then_sigkill_before_key_expires() {
    let fixture = Fixture::start();
    let options = ["--url", &fixture.proxy.get_url(), "--lease", LEASE];
    let (mut process, group_id) = spawn_script(&fixture, &options, IGNORE_SIGTERM_SCRIPT).await;
    fixture.proxy.stall_traffic();
    process.wait_for_line("received SIGTERM").await;
    wait_until("the key to expire", || !fixture.is_locked("job")).await;
    assert!(is_group_empty(group_id));
    assert_eq!(process.wait_for_exit().await.code(), Some(77));
}

#[tokio::test]
async fn forced_release_kills_group_and_records_unfinished_outcome() {
    let fixture = Fixture::start();
    let options = [
        "--once-per",
        LONG_INTERVAL,
        "--lease",
        "1h",
        "--grace",
        "1h",
    ];
    let (mut process, group_id) = spawn_script(&fixture, &options, IGNORE_SIGTERM_SCRIPT).await;
    let list_channels = || {
        fixture
            .redis
            .run_query::<Vec<String>>(&["PUBSUB", "CHANNELS"])
    };
    wait_until("the command to subscribe", || !list_channels().is_empty()).await;
    run_cli(&fixture, &["release", "job"]).assert_success();
    assert_eq!(process.wait_for_exit().await.code(), Some(77));
    assert!(is_group_empty(group_id));
    let job = query_json(&fixture, &["job", "job"]);
    assert_eq!(job["last_run"]["outcome"], "unfinished");
}

#[test]
fn max_hold_reports_lost_lock_even_if_program_exits_with_0() {
    let fixture = Fixture::start();
    let script = "trap 'exit 0' TERM; sleep 100 & wait";
    run_script(&fixture, &["--max-hold", "1s"], script).assert_failure(77, "was lost");
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn orphaned_processes_are_killed_before_release() {
    let fixture = Fixture::start();
    let script = "trap '' TERM; sleep 100 & echo group $$; exit 4";
    let (mut process, group_id) = spawn_script(&fixture, &["--grace", "500ms"], script).await;
    wait_until("the lock to be released", || !fixture.is_locked("job")).await;
    assert!(is_group_empty(group_id));
    assert_eq!(process.wait_for_exit().await.code(), Some(4));
}

#[tokio::test]
async fn watchdog_kills_group_when_command_is_killed() {
    let fixture = Fixture::start();
    let script = "sleep 100 & until wait; do :; done";
    let mut process = spawn_script_with_watchdog(&fixture, "1h", script).await;
    send_signal(&process, Signal::SIGKILL);
    // This also waits for end of file on stdout, which every process in the group holds open.
    process.wait_for_exit().await;
    assert!(fixture.is_locked("job"));
}

#[tokio::test]
async fn watchdog_kills_group_before_key_expires_when_command_is_paused() {
    let fixture = Fixture::start();
    let script = "while :; do echo heartbeat; sleep 0.02; done";
    let mut process = spawn_script_with_watchdog(&fixture, LEASE, script).await;
    process.wait_for_line("heartbeat").await;
    process.pause();
    wait_until("the key to expire", || !fixture.is_locked("job")).await;
    let line_count_at_expiry = process.get_lines().len();
    run_script(&fixture, &[], "sleep 0.3").assert_success();
    assert_eq!(
        process.get_lines().len(),
        line_count_at_expiry,
        "the program ran concurrently with the next lock holder"
    );
    process.resume();
    assert_eq!(process.wait_for_exit().await.code(), Some(77));
}
