//! An error that the return type cannot represent is logged. The subscriber and stderr are global
//! to a process, so each test runs itself again in a child process.

use std::process::Command;
use std::{assert_matches, env, thread};

use redis_lock_runtime::redis_lock;
use redis_lock_tests::Fixture;

use crate::support::{run_with_client, set_foreign_lock};

const CHILD_MARKER_VARIABLE: &str = "ATTRIBUTE_LOGGING_CHILD";

#[redis_lock(key = "busy", retry = 0, throw = false)]
async fn skip_when_busy() {}

#[redis_lock(lease_ms = lease, throw = false)]
async fn run_with_lease(lease: i32) -> Option<u8> {
    Some(1)
}

/// In the parent, returns the child's stdout and stderr. In the child, makes the calls.
async fn capture_call_output(install_subscriber: fn()) -> Option<[String; 2]> {
    if env::var_os(CHILD_MARKER_VARIABLE).is_some() {
        install_subscriber();
        let fixture = Fixture::start();
        set_foreign_lock(&fixture, "busy");
        run_with_client(&fixture.client, skip_when_busy()).await;
        assert_eq!(
            run_with_client(&fixture.client, run_with_lease(-1)).await,
            None
        );
        return None;
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(CHILD_MARKER_VARIABLE, "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    Some([output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()))
}

#[tokio::test]
async fn error_is_printed_to_stderr_without_subscriber() {
    if let Some([_, stderr]) = capture_call_output(|| ()).await {
        let expected =
            "redis-lock: attribute::logging::run_with_lease: `lease_ms` is -1, which is negative\n";
        assert_eq!(stderr, expected);
    }
}

#[tokio::test]
async fn error_is_sent_only_to_installed_subscriber() {
    if let Some([stdout, stderr]) = capture_call_output(|| tracing_subscriber::fmt().init()).await {
        let error_lines: Vec<_> = stdout
            .lines()
            .filter(|line| line.contains("ERROR"))
            .collect();
        assert_matches!(
            error_lines[..], [line] if line.contains("run_with_lease") && line.contains("negative"),
            "{stdout}"
        );
        assert_eq!(stderr, "");
    }
}
