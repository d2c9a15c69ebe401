//! Functions that run the command and assert on its output.

use std::process::{Command, Output};
use std::sync::{Arc, Once};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use redis_lock_tests::{Fixture, Process};
use serde_json::Value;

pub const CLI_PATH: &str = env!("CARGO_BIN_EXE_redis-lock");
/// A `--once-per` interval long enough that no test spans two ticks.
pub const LONG_INTERVAL: &str = "3650d";
/// A script that prints its process group ID, and exits after it reads a line from stdin.
pub const BLOCKING_SCRIPT: &str = "echo group $$; read line";

/// Ensures that child processes start with the default action for SIGHUP, SIGINT and SIGQUIT.
///
/// A test process started with a shell's `&` or with `nohup` ignores these signals, and its
/// children would inherit that. This installs handlers that emulate the default action, because
/// `exec` resets a handled signal to its default.
pub fn stop_ignoring_signals() {
    static INSTALL_HANDLERS: Once = Once::new();
    INSTALL_HANDLERS.call_once(|| {
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            let is_enabled = Arc::new(true.into());
            signal_hook::flag::register_conditional_default(signal as i32, is_enabled).unwrap();
        }
    });
}

/// Returns a command for `program` whose environment contains only `PATH`, similar to cron's. It
/// also calls [`stop_ignoring_signals`].
pub fn build_isolated_command(program: &str) -> Command {
    stop_ignoring_signals();
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// Returns the command `redis-lock ARGS`, configured for the fixture's server.
pub fn build_cli_command(fixture: &Fixture, args: &[&str]) -> Command {
    let mut command = build_isolated_command(CLI_PATH);
    command.env("REDIS_LOCK_URL", fixture.get_url()).args(args);
    command
}

/// Returns the command `redis-lock run job OPTIONS -- sh -c SCRIPT`.
pub fn build_script_command(fixture: &Fixture, options: &[&str], script: &str) -> Command {
    let args = [&["run", "job"], options, &["--", "sh", "-c", script]].concat();
    build_cli_command(fixture, &args)
}

/// Runs `command` to completion.
pub fn capture_output(command: &mut Command) -> CommandOutput {
    command.output().unwrap().into()
}

/// Runs `redis-lock ARGS` to completion.
pub fn run_cli(fixture: &Fixture, args: &[&str]) -> CommandOutput {
    capture_output(&mut build_cli_command(fixture, args))
}

/// Runs `redis-lock ARGS --json`, asserts that it succeeds, and parses its stdout.
#[track_caller]
pub fn query_json(fixture: &Fixture, args: &[&str]) -> Value {
    let stdout = run_cli(fixture, &[args, &["--json"]].concat()).assert_success();
    serde_json::from_str(&stdout).unwrap()
}

/// Runs `script` to completion under the lock `job`.
pub fn run_script(fixture: &Fixture, options: &[&str], script: &str) -> CommandOutput {
    capture_output(&mut build_script_command(fixture, options, script))
}

/// Starts `script` under the lock `job`, and waits until it prints `group <ID>`. Returns the
/// `redis-lock` process and the script's process group ID.
pub async fn spawn_script(fixture: &Fixture, options: &[&str], script: &str) -> (Process, Pid) {
    let mut process = Process::spawn(&mut build_script_command(fixture, options, script));
    let group_id = process.wait_for_line("group").await.parse().unwrap();
    (process, Pid::from_raw(group_id))
}

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the exit code is 0 and stderr is empty. Returns stdout.
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!((self.exit_code, &*self.stderr), (Some(0), ""), "{self:?}");
        self.stdout
    }

    /// Asserts that the exit code is `expected_code`, stdout is empty, and stderr contains
    /// `expected_text`. Returns stderr.
    #[track_caller]
    pub fn assert_failure(self, expected_code: i32, expected_text: &str) -> String {
        assert_eq!(
            (self.exit_code, &*self.stdout),
            (Some(expected_code), ""),
            "{self:?}"
        );
        assert!(
            self.stderr.contains(expected_text),
            "stderr does not contain {expected_text:?}: {self:?}"
        );
        self.stderr
    }

    /// Asserts that the exit code is `expected_code`, and that stdout and stderr are empty.
    #[track_caller]
    pub fn assert_silent_exit(self, expected_code: i32) {
        assert_eq!(self.assert_failure(expected_code, ""), "");
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        Self {
            exit_code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

pub fn send_signal(process: &Process, signal: Signal) {
    kill(Pid::from_raw(process.get_pid().try_into().unwrap()), signal).unwrap();
}

pub fn is_group_empty(group_id: Pid) -> bool {
    killpg(group_id, None).is_err()
}

/// Asserts that `text` contains no right-to-left override, and no control character but newline.
#[track_caller]
pub fn assert_no_control_characters(text: &str) {
    let needs_escaping =
        |character: char| (character.is_control() && character != '\n') || character == '\u{202e}';
    assert!(!text.contains(needs_escaping), "{text:?}");
}
