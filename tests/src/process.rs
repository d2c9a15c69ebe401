//! Child processes that a test can read, kill, pause and resume.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::time::ms;
use crate::wait::{TEST_TIMEOUT, wait_until_with_timeout};

/// A child process whose stdout is collected line by line. It is killed on drop.
pub struct Process {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    reader_thread: JoinHandle<()>,
    /// The index of the first line that `wait_for_line` has not examined.
    next_line_index: usize,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let result = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = result.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let shared_lines = Arc::clone(&lines);
        let reader_thread = thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                shared_lines.lock().unwrap().push(line);
            }
        });
        Self {
            child,
            lines,
            reader_thread,
            next_line_index: 0,
        }
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns every line that the child has printed so far.
    pub fn get_lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    /// Waits for the next line that starts with `prefix`, and returns the rest of that line.
    pub async fn wait_for_line(&mut self, prefix: &str) -> String {
        self.wait_for_line_with_timeout(TEST_TIMEOUT, prefix).await
    }

    pub async fn wait_for_line_with_timeout(&mut self, timeout: Duration, prefix: &str) -> String {
        let started_at = Instant::now();
        loop {
            let is_last_attempt =
                self.reader_thread.is_finished() || started_at.elapsed() > timeout;
            if let Some(remainder) = self.consume_lines_through(prefix) {
                return remainder;
            }
            assert!(
                !is_last_attempt,
                "no line starts with {prefix:?} in {:#?}",
                self.get_lines()
            );
            tokio::time::sleep(ms(2)).await;
        }
    }

    fn consume_lines_through(&mut self, prefix: &str) -> Option<String> {
        let lines = self.lines.lock().unwrap();
        lines[self.next_line_index..].iter().find_map(|line| {
            self.next_line_index += 1;
            Some(line.strip_prefix(prefix)?.trim().to_owned())
        })
    }

    /// Writes `line` to the child's stdin.
    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").expect("the child's stdin is open");
    }

    /// Waits until the child has exited and all its output has been read.
    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until_with_timeout(3 * TEST_TIMEOUT, "the child to exit", || {
            self.reader_thread.is_finished() && self.child.try_wait().unwrap().is_some()
        })
        .await;
        self.child.wait().unwrap()
    }

    /// Sends SIGKILL and reaps the child.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGSTOP, and returns once all threads of the child have stopped.
    pub fn pause(&self) {
        pause_process(self.get_pid());
        let wait_options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), wait_options)
            .expect("the process is a child of this one");
    }

    pub fn resume(&self) {
        resume_process(self.get_pid());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Sends SIGSTOP to a process that the test started, such as a `Server`.
pub fn pause_process(pid: u32) {
    send_signal(pid, Signal::STOP);
}

pub fn resume_process(pid: u32) {
    send_signal(pid, Signal::CONT);
}

fn send_signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid.try_into().unwrap()).unwrap();
    kill_process(pid, signal).expect("the process is alive");
}

/// Exits this process when its stdin closes, which happens when the parent test ends. The
/// caller must not read stdin itself.
pub fn exit_with_parent() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
}
