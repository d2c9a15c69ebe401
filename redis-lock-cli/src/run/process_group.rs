//! The process group of the program and its descendants.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::terminal::Terminal;

#[derive(Clone, Copy, PartialEq)]
pub enum ExitStatus {
    Exited(u8),
    Signalled(Signal),
}

impl ExitStatus {
    /// Returns the exit code that a shell reports for this status.
    pub fn to_exit_code(self) -> u8 {
        match self {
            Self::Exited(exit_code) => exit_code,
            Self::Signalled(signal) => 128 + signal as u8,
        }
    }
}

pub struct ProcessGroup {
    /// The process group ID, which is also the program's process ID.
    pub id: Pid,
    /// The program's exit status, or `None` until it has exited.
    pub exit_status: Option<ExitStatus>,
    terminal: Terminal,
}

impl ProcessGroup {
    /// Spawns `command` as the leader of a new process group, with `variables` added to its
    /// environment.
    ///
    /// It uses `posix_spawnp`, because a child of `std::process::Command` would inherit this
    /// process's blocked signals.
    pub fn spawn(command: &[OsString], variables: [(&str, String); 3]) -> io::Result<Self> {
        // Reap orphaned descendants in this process. Without an init process, they would remain
        // zombies, and the group would never become empty.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);

        let arguments = command
            .iter()
            .map(|argument| CString::new(argument.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let environment: BTreeMap<_, _> = std::env::vars_os().chain(variables).collect();
        let environment = environment
            .iter()
            .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
            .collect::<Result<Vec<_>, _>>()?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_pgroup(Pid::from_raw(0))?;
        attributes.set_sigmask(&SigSet::empty())?;
        // The Rust runtime ignores SIGPIPE, and the program would inherit that disposition.
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;
        let file_actions = PosixSpawnFileActions::init()?;
        let spawn_process = |argv: &[CString]| {
            posix_spawnp(&argv[0], &file_actions, &attributes, argv, &environment)
        };
        let id = match spawn_process(&arguments) {
            // A script without a shebang line works in a crontab, because the shell interprets
            // such a file itself. Use the same fallback.
            Err(Errno::ENOEXEC) => {
                let shell_arguments = [c"/bin/sh", c"-c", cr#"exec "$0" "$@""#].map(CString::from);
                spawn_process(&[&shell_arguments[..], &arguments].concat())?
            }
            result => result?,
        };
        Ok(Self {
            id,
            exit_status: None,
            terminal: Terminal::default(),
        })
    }

    pub fn send_signal(&self, signal: Signal) {
        let _ = killpg(self.id, signal);
    }

    /// Sends `signal` and then SIGCONT, so that stopped processes also handle `signal`.
    pub fn send_signal_and_resume(&self, signal: Signal) {
        self.send_signal(signal);
        self.send_signal(Signal::SIGCONT);
    }

    /// Handles all pending status changes of child processes without blocking, and moves the group
    /// to the foreground if it is waiting for the terminal.
    pub fn reap_children(&mut self) {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::StillAlive) | Err(_) => break,
                Ok(status) if status.pid() == Some(self.id) => self.handle_wait_status(status),
                Ok(_) => {}
            }
        }
        // `waitpid` returns no status if the program was killed by a real-time signal, which nix
        // cannot represent, or if SIGCHLD is ignored.
        if self.exit_status.is_none() && kill(self.id, None) == Err(Errno::ESRCH) {
            self.exit_status = Some(ExitStatus::Exited(u8::MAX));
        }
        if self.terminal.transfer_foreground_if_requested(self.id) {
            self.send_signal(Signal::SIGCONT);
        }
    }

    fn handle_wait_status(&mut self, status: WaitStatus) {
        match status {
            WaitStatus::Exited(_, exit_code) => {
                self.exit_status = Some(ExitStatus::Exited(exit_code as u8));
            }
            WaitStatus::Signaled(_, signal, _) => {
                self.exit_status = Some(ExitStatus::Signalled(signal));
            }
            WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU) => {
                self.terminal.request_foreground();
            }
            // A program suspended by Ctrl-Z would hold the lock indefinitely, and leave the
            // terminal unresponsive.
            WaitStatus::Stopped(_, signal)
                if signal == Signal::SIGTSTP || self.terminal.is_foreground_transferred() =>
            {
                self.send_signal(Signal::SIGCONT);
            }
            _ => {}
        }
    }

    /// Returns whether the program and every other process in the group have exited.
    pub fn is_empty(&self) -> bool {
        self.exit_status.is_some() && killpg(self.id, None) == Err(Errno::ESRCH)
    }
}
