//! Converts errors to an exit code and a message on stderr.

use std::io::{self, Write};
use std::process::ExitCode;

use redis_lock_runtime::Error;

use crate::format::escape_message;

/// The discriminants are the exit codes. Those from 64 to 78 are in the range of `sysexits.h`,
/// which few programs use, so they rarely collide with an exit code that `run` propagates.
#[derive(Clone, Copy)]
pub enum FailureKind {
    /// The lock, job or timer does not exist.
    NotFound = 1,
    Invalid = 64,
    Unavailable = 69,
    Io = 74,
    Busy = 75,
    TickTaken = 76,
    Lost = 77,
    Clock = 78,
    ProgramNotExecutable = 126,
    ProgramNotFound = 127,
}

/// An early exit of the command.
pub struct Failure {
    exit_code: u8,
    message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self {
            exit_code: kind as u8,
            message: format_message(message.as_ref()),
        }
    }

    /// Returns a failure that prints no message.
    pub fn from_exit_code(exit_code: u8) -> Self {
        let message = String::new();
        Self { exit_code, message }
    }

    /// Prints the message, and returns the exit code.
    pub fn report_error(self) -> ExitCode {
        print_error(self.message);
        self.exit_code.into()
    }
}

pub fn print_warning(message: &str) {
    print_error(format_message(message));
}

fn format_message(message: &str) -> String {
    format!("redis-lock: {}\n", escape_message(message))
}

/// Writes `message` to stderr, and redacts every URL argument that may contain a password. An error
/// about a URL passed as the wrong argument would otherwise quote it in full.
fn print_error(mut message: String) {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let Some((_, after_scheme)) = argument.split_once("://") else {
            continue;
        };
        if after_scheme.contains('@') || after_scheme.to_ascii_lowercase().contains("pass") {
            let quoted_text = format!("{after_scheme:?}");
            let debug_escaped = &quoted_text[1..quoted_text.len() - 1];
            for secret in [after_scheme, debug_escaped] {
                message = message.replace(secret, "***");
            }
        }
    }
    let _ = io::stderr().write_all(message.as_bytes());
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        // clap returns the output of `--help` and `--version` as an error.
        if !error.use_stderr() {
            let _ = error.print();
            return Self::from_exit_code(0);
        }
        Self {
            exit_code: FailureKind::Invalid as u8,
            message: error.to_string(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            // All instances but one get this error at every tick, and cron emails any output.
            Error::TickTaken { .. } => return Self::from_exit_code(FailureKind::TickTaken as u8),
            Error::Busy {
                holder: Some(holder),
                ..
            } => {
                let (pid, host) = (holder.pid, &holder.host);
                return Self::new(FailureKind::Busy, format!("{error}: held by {pid}@{host}"));
            }
            Error::Busy { .. } => FailureKind::Busy,
            Error::Lost { .. } => FailureKind::Lost,
            Error::Invalid { .. } => FailureKind::Invalid,
            Error::ClockSkew { .. } | Error::OffSchedule { .. } => FailureKind::Clock,
            _ => FailureKind::Unavailable,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // A reader such as `head` closes the pipe when it needs no more output.
            io::ErrorKind::BrokenPipe => Self::from_exit_code(0),
            _ => Self::new(FailureKind::Io, error.to_string()),
        }
    }
}
