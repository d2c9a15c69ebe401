//! A simulated caller: what it asks for, and how it behaves once answered.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{ms, pick};
use crate::backend::{AcquireOptions, Mode};
use crate::engine::{AcquireError, Grant, LockRequest, ReleaseOutcome, WaiterHandle};

pub struct Call {
    pub process: usize,
    pub ticket: Arc<WaiterHandle>,
    pub stage: CallState,
    /// Its task does not run before this.
    pub stalled_until: Instant,
}

#[derive(Debug, Clone, Copy)]
pub enum CallState {
    Unborn,
    Waiting { since: Instant },
    Inside(Grant),
    Leaving { since: Instant },
    Over,
}

impl Call {
    pub fn random(
        rng: &mut Rng,
        process: usize,
        key: &str,
        modes: &[Mode],
        arrives: Instant,
    ) -> Self {
        let wait = pick(rng, &[None, Some(0), Some(30), Some(1000), Some(8000)]);
        let request = LockRequest {
            key: key.into(),
            options: AcquireOptions {
                mode: pick(rng, modes),
                lease: ms(pick(rng, &[100, 100, 2000, 2000, 2000])),
                tick: None,
            },
            deadline: wait.map(|wait| arrives + ms(wait)),
            poll_interval: ms(pick(rng, &[50, 200, 1000])),
            min_hold: Duration::ZERO,
            max_hold: (rng.u8(..10) == 0).then_some(ms(200)),
            is_in_key_list: false,
        };
        Self {
            process,
            ticket: Arc::new(WaiterHandle::new(request)),
            stage: CallState::Unborn,
            stalled_until: arrives,
        }
    }

    pub fn key(&self) -> &str {
        &self.ticket.request.key
    }

    pub fn mode(&self) -> Mode {
        self.ticket.request.options.mode
    }

    /// Its entry and the rest of its lease, while it believes that it holds the lock.
    pub fn holding(&self, now: Instant) -> Option<(Grant, Duration)> {
        let CallState::Inside(entry) = self.stage else {
            return None;
        };
        Some((entry, self.ticket.with(|phase| phase.lease_left(now))?))
    }

    pub fn poll_entry(&self) -> Poll<Result<Grant, AcquireError>> {
        self.ticket.poll_grant(&Context::from_waker(Waker::noop()))
    }

    pub fn poll_ending(&self) -> Poll<ReleaseOutcome> {
        self.ticket
            .poll_release(&Context::from_waker(Waker::noop()))
    }
}
