//! The `run` subcommand, called from a shell script that has a controlling terminal.

use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use pty_process::blocking::{Command, Pty, open};
use redis_lock_tests::{Fixture, block_until};

use crate::support::{CLI_PATH, stop_ignoring_signals};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Runs the script `$1` under the lock, prints the exit code, and then echoes one line of input.
const OUTER_SCRIPT: &str =
    r#"trap : INT; "$0" run job -- sh -c "$1"; echo "status $?"; read line; echo "outer $line""#;

/// A shell that runs [`OUTER_SCRIPT`] on a pseudoterminal. It is killed on drop.
struct TerminalSession {
    pty: Arc<Pty>,
    output: Arc<Mutex<String>>,
    shell: Child,
}

impl TerminalSession {
    fn start(fixture: &Fixture, inner_script: &str) -> Self {
        stop_ignoring_signals();
        let (pty, pts) = open().unwrap();
        let shell = Command::new("/bin/sh")
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("REDIS_LOCK_URL", fixture.get_url())
            .args(["-c", OUTER_SCRIPT, CLI_PATH, inner_script])
            .spawn(pts)
            .unwrap();
        let session = Self {
            pty: Arc::new(pty),
            output: Arc::default(),
            shell,
        };
        let (pty, output) = (Arc::clone(&session.pty), Arc::clone(&session.output));
        std::thread::spawn(move || {
            let mut buffer = [0; 256];
            while let Ok(byte_count @ 1..) = (&*pty).read(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..byte_count]);
                output.lock().unwrap().push_str(&text);
            }
        });
        session
    }

    fn write_input(&self, input: &str) {
        (&*self.pty).write_all(input.as_bytes()).unwrap();
    }

    fn wait_for_output(&self, expected_text: &str) {
        let description = format!("the terminal output to contain {expected_text:?}");
        block_until(&description, || {
            self.output.lock().unwrap().contains(expected_text)
        });
    }

    /// Asserts that the command exits with `expected_code`, and that the outer script can then read
    /// from the terminal.
    fn assert_exit_restores_foreground(&self, expected_code: u8) {
        self.wait_for_output(&format!("status {expected_code}"));
        self.write_input("restored\n");
        self.wait_for_output("outer restored");
    }
}

impl Drop for TerminalSession {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn program_reads_terminal_and_resumes_after_ctrl_z_and_foreground_is_restored() {
    let fixture = Fixture::start();
    let session = TerminalSession::start(&fixture, "read a; echo inner $a; read b; echo inner $b");
    session.write_input("one\n");
    session.wait_for_output("inner one");
    session.write_input(CTRL_Z);
    session.wait_for_output("^Z");
    session.write_input("two\n");
    session.wait_for_output("inner two");
    session.assert_exit_restores_foreground(0);
}

#[test]
fn ctrl_c_terminates_program_before_and_after_it_reads_terminal() {
    let fixture = Fixture::start();
    for (first_command, input) in [("true", ""), ("read line", "\n")] {
        let script = format!("{first_command}; echo ready; exec sleep 100");
        let session = TerminalSession::start(&fixture, &script);
        session.write_input(input);
        session.wait_for_output("ready");
        session.write_input(CTRL_C);
        session.assert_exit_restores_foreground(130);
        assert!(!fixture.is_locked("job"));
    }
}
