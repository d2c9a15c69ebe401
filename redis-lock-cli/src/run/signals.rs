//! Receives signals through a channel.
//!
//! The signals are blocked instead of handled. Installing a handler would change their disposition,
//! but a signal that the parent process ignores, as `nohup` does, must stay ignored in the program.

use std::io;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use tokio::sync::mpsc;

/// The received signals whose default action terminates a process.
const FATAL_SIGNALS: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub struct SignalReceiver(mpsc::Receiver<Signal>);

impl SignalReceiver {
    /// Blocks the signals, and spawns a thread that forwards them to the returned receiver. It must
    /// be called while the process is single-threaded, so that every thread inherits the mask.
    pub fn block_signals() -> io::Result<Self> {
        let signal_set: SigSet = FATAL_SIGNALS
            .into_iter()
            .chain([SIGCHLD, SIGWINCH, SIGTSTP])
            .collect();
        // Unless it is blocked, SIGTTOU stops this process when it calls `tcsetpgrp` to return to
        // the foreground.
        (signal_set | SIGTTOU).thread_block()?;
        let (sender, receiver) = mpsc::channel(16);
        std::thread::Builder::new().spawn(move || {
            while let Ok(signal) = signal_set.wait()
                && sender.blocking_send(signal).is_ok()
            {}
        })?;
        Ok(Self(receiver))
    }

    pub async fn receive_signal(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// Returns the next signal in [`FATAL_SIGNALS`], and discards the other signals before it.
    pub async fn receive_fatal_signal(&mut self) -> Signal {
        loop {
            let signal = self.receive_signal().await;
            if FATAL_SIGNALS.contains(&signal) {
                return signal;
            }
        }
    }
}

/// Raises `signal` while it is temporarily unblocked, so that its inherited disposition applies.
pub fn raise_signal(signal: Signal) {
    let signal_set = SigSet::from(signal);
    let _ = signal_set.thread_unblock();
    let _ = raise(signal);
    let _ = signal_set.thread_block();
}
