//! The `run` subcommand: the arguments, environment and signals that the program receives, and the
//! exit status of the command.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::signal::Signal::*;
use redis_lock_tests::{Fixture, Process, secs, wait_until};

use crate::support::{
    BLOCKING_SCRIPT, CLI_PATH, LONG_INTERVAL, build_cli_command, build_isolated_command,
    build_script_command, capture_output, query_json, run_cli, run_script, send_signal,
    spawn_script,
};

/// Spawns `command`, and waits until it is in the wait queue of the lock `job`.
async fn spawn_waiter(fixture: &Fixture, command: &mut Command) -> Process {
    let process = Process::spawn(command);
    let is_queued = || query_json(fixture, &["lock", "job"])["waiters"] == 1;
    wait_until("the command to join the wait queue", is_queued).await;
    process
}

#[test]
fn exit_status_is_propagated_and_lock_is_released() {
    let fixture = Fixture::start();
    for (script, expected_code) in [
        ("true", 0),
        ("exit 3", 3),
        ("kill -9 $$", 137),
        ("kill -PIPE $$", 141),
    ] {
        run_script(&fixture, &[], script).assert_silent_exit(expected_code);
        assert!(!fixture.is_locked("job"));
    }
}

#[test]
fn arguments_are_passed_to_program_unchanged() {
    let fixture = Fixture::start();
    let args = [
        "run", "job", "--", "printf", "%s|", "$HOME; a", "", "--json", "--",
    ];
    let stdout = run_cli(&fixture, &args).assert_success();
    assert_eq!(stdout, "$HOME; a||--json|--|");
}

#[test]
fn script_without_shebang_is_run_by_shell() {
    let fixture = Fixture::start();
    let working_directory = fixture.get_server().dir();
    let setup_script = r#"echo 'echo "$1"' >script; chmod +x script"#;
    let mut command = build_script_command(&fixture, &[], setup_script);
    capture_output(command.current_dir(working_directory)).assert_success();

    let mut command = build_cli_command(&fixture, &["run", "job", "--", "./script", "$HOME; a"]);
    let stdout = capture_output(command.current_dir(working_directory)).assert_success();
    assert_eq!(stdout, "$HOME; a\n");
}

#[test]
fn fences_are_exported_in_key_argument_order() {
    let fixture = Fixture::start();
    // Returns `REDIS_LOCK_FENCE`, followed by the elements of `REDIS_LOCK_FENCES`.
    let get_fences = |extra_keys| -> Vec<u64> {
        let script = "test $REDIS_LOCK_KEY = job && echo $REDIS_LOCK_FENCE $REDIS_LOCK_FENCES";
        let mut command = build_script_command(&fixture, extra_keys, script);
        let stdout = capture_output(command.env("REDIS_LOCK_FENCE", "1")).assert_success();
        stdout
            .split_whitespace()
            .map(|fence| fence.parse().unwrap())
            .collect()
    };
    let (single_key_fences, multi_key_fences) = (get_fences(&[]), get_fences(&["a"]));
    assert!(
        single_key_fences[0] > 1 && single_key_fences[0] == single_key_fences[1],
        "{single_key_fences:?}"
    );
    assert!(
        multi_key_fences[0] > single_key_fences[0]
            && multi_key_fences[0] == multi_key_fences[1]
            && multi_key_fences[1] > multi_key_fences[2],
        "{multi_key_fences:?}"
    );
}

#[test]
fn long_key_list_is_acquired_without_warnings() {
    let fixture = Fixture::start();
    let keys: Vec<_> = (0..500).map(|index| index.to_string()).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    run_script(&fixture, &keys, "true").assert_success();
}

#[tokio::test]
async fn busy_lock_exits_with_75_and_reports_holder() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    run_script(&fixture, &["--wait", "0"], "echo ran")
        .assert_failure(75, &format!("held by {}@", std::process::id()));
    let options = ["--wait", "0", "--busy-exit-code", "0"];
    run_script(&fixture, &options, "echo ran").assert_silent_exit(0);
}

#[tokio::test]
async fn lease_is_renewed_after_waiting_for_lock() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let options = ["--wait", "forever", "--lease", "1s"];
    let mut command = build_script_command(&fixture, &options, "sleep 3");
    let mut waiter = spawn_waiter(&fixture, &mut command).await;
    guard.release().await.unwrap();
    assert!(waiter.wait_for_exit().await.success());
}

#[tokio::test]
async fn shared_and_permit_holders_run_concurrently() {
    let fixture = Fixture::start();
    for options in [&["--shared"][..], &["--permits", "2"]] {
        let (mut first_holder, _) = spawn_script(&fixture, options, BLOCKING_SCRIPT).await;
        run_script(&fixture, options, "true").assert_success();
        first_holder.write_line("");
        assert!(first_holder.wait_for_exit().await.success());
    }
}

#[test]
fn min_hold_keeps_key_after_exit() {
    let fixture = Fixture::start();
    run_script(&fixture, &["--min-hold", "10 min"], "true").assert_success();
    assert!(fixture.redis.get_pttl("lock:job") > secs(500).as_millis() as i64);
}

#[test]
fn tick_runs_once_and_outcome_is_recorded() {
    for (script, expected_code, expected_outcome) in [
        ("true", 0, "succeeded"),
        ("exit 3", 3, "failed"),
        ("kill $$", 143, "unfinished"),
    ] {
        let fixture = Fixture::start();
        let options = ["--once-per", LONG_INTERVAL];
        run_script(&fixture, &options, script).assert_silent_exit(expected_code);
        run_script(&fixture, &options, "echo again").assert_silent_exit(76);
        let options = ["--once-per", LONG_INTERVAL, "--busy-exit-code", "0"];
        run_script(&fixture, &options, "echo again").assert_silent_exit(0);
        let job = query_json(&fixture, &["job", "job"]);
        assert_eq!(job["last_run"]["outcome"], expected_outcome);
    }
}

#[test]
fn off_schedule_call_exits_with_78() {
    let fixture = Fixture::start();
    let now_secs = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // The daily tick is about 12 hours from the current time.
    let schedule = format!("0 {} * * *", (now_secs / 3600 + 12) % 24);
    run_script(&fixture, &["--once-per", &schedule], "echo ran").assert_failure(78, "time zone");
}

#[test]
fn spawn_failure_leaves_tick_unclaimed() {
    let fixture = Fixture::start();
    let non_executable_file = tempfile::NamedTempFile::new().unwrap();
    for (program, expected_code) in [
        ("no-such-program", 127),
        (non_executable_file.path().to_str().unwrap(), 126),
    ] {
        let args = ["run", "job", "--once-per", LONG_INTERVAL, "--", program];
        run_cli(&fixture, &args).assert_failure(expected_code, program);
    }
    let stdout = run_script(&fixture, &["--once-per", LONG_INTERVAL], "echo ran").assert_success();
    assert_eq!(stdout, "ran\n");
}

#[tokio::test]
async fn signals_are_forwarded_and_lock_is_held_until_program_exits() {
    let fixture = Fixture::start();
    let script = "for s in HUP INT QUIT USR1 USR2 TERM; do trap \"echo received SIG$s\" $s; done
        echo group $$; until read line; do :; done; exit 5";
    let (mut process, _) = spawn_script(&fixture, &[], script).await;
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM] {
        send_signal(&process, signal);
        assert_eq!(process.wait_for_line("received").await, signal.as_str());
        assert!(fixture.is_locked("job"));
    }
    process.write_line("");
    assert_eq!(process.wait_for_exit().await.code(), Some(5));
}

#[tokio::test]
async fn sigint_that_terminates_program_also_terminates_command() {
    let fixture = Fixture::start();
    let (mut process, _) = spawn_script(&fixture, &[], BLOCKING_SCRIPT).await;
    send_signal(&process, SIGINT);
    assert_eq!(process.wait_for_exit().await.signal(), Some(SIGINT as i32));
    assert!(!fixture.is_locked("job"));
}

#[tokio::test]
async fn sigterm_cancels_acquisition_and_dequeues_waiter() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let mut command = build_script_command(&fixture, &["--wait", "forever"], "true");
    let mut waiter = spawn_waiter(&fixture, &mut command).await;
    send_signal(&waiter, SIGTERM);
    assert_eq!(waiter.wait_for_exit().await.signal(), Some(SIGTERM as i32));
    assert_eq!(query_json(&fixture, &["lock", "job"])["waiters"], 0);
}

#[tokio::test]
async fn sighup_under_nohup_is_ignored_by_waiter_and_program() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("job").await;
    let mut command = build_isolated_command("nohup");
    command.args([CLI_PATH, "--url", &fixture.get_url()]);
    command.args(["run", "job", "--wait", "1m"]);
    command.args(["--", "sh", "-c", BLOCKING_SCRIPT]);
    let mut process = spawn_waiter(&fixture, &mut command).await;
    send_signal(&process, SIGHUP);
    guard.release().await.unwrap();
    process.wait_for_line("group").await;
    send_signal(&process, SIGHUP);
    process.write_line("");
    assert!(process.wait_for_exit().await.success());
}
