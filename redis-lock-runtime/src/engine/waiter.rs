//! One call's stake in one key: what it asks for, and where it stands.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::backend::{AcquireOptions, Mode, OwnerToken};
use crate::error::Holder;
use crate::mutex::lock_mutex;
use crate::transport::Failure;

#[derive(Clone)]
pub(crate) struct LockRequest {
    pub key: Arc<str>,
    pub options: AcquireOptions,
    /// `None` waits forever, through outages too.
    pub deadline: Option<Instant>,
    /// The longest gap between looks.
    pub poll_interval: Duration,
    pub min_hold: Duration,
    pub max_hold: Option<Duration>,
    /// One key of several, whose hold times count from `Engine::start_hold_timers`.
    pub is_in_key_list: bool,
}

impl LockRequest {
    /// Whether the lock can go to or from this call without Redis knowing.
    pub(super) fn may_pass(&self) -> bool {
        let plain = self.options.mode == Mode::Exclusive && self.options.tick.is_none();
        plain && self.min_hold.is_zero() && self.max_hold.is_none()
    }
}

#[derive(Clone)]
pub(crate) enum AcquireError {
    Busy(Option<Box<Holder>>),
    TickTaken,
    PermitMismatch(u32),
    Failed(Failure),
    /// It was granted, but its task did not come for it.
    GrantExpired,
}

/// What a holder is told when it enters.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grant {
    pub fence: u64,
    pub rerun_tick: Option<u64>,
    pub owner: OwnerToken,
    pub permit_index: u16,
}

#[derive(Clone)]
pub(crate) enum ReleaseOutcome {
    Released,
    /// The key turned out not to be ours, or the lease had run out.
    Lost,
    /// Redis has not confirmed the release, which is still being tried.
    Unconfirmed(Failure),
}

pub(super) enum WaiterState {
    Waiting {
        line: usize,
        arrival: u64,
    },
    Refused(AcquireError),
    Holding {
        hold: usize,
        entry: Grant,
        /// `None` once lost. Whoever first sees it pass clears it, so a loss is never undone.
        valid_until: Option<Instant>,
        collected: bool,
    },
    Leaving,
    /// It waits for this release.
    Releasing(usize),
    Ended(ReleaseOutcome),
}

pub(crate) struct WaiterHandle {
    pub request: LockRequest,
    slot: Mutex<(WaiterState, Option<Waker>)>,
    loss: Notify,
}

impl WaiterHandle {
    pub fn new(request: LockRequest) -> Self {
        Self {
            request,
            slot: Mutex::new((WaiterState::Leaving, None)),
            loss: Notify::new(),
        }
    }

    pub fn poll_grant(&self, cx: &Context<'_>) -> Poll<Result<Grant, AcquireError>> {
        self.poll(cx, |phase| match phase {
            WaiterState::Waiting { .. } => None,
            WaiterState::Holding {
                entry, collected, ..
            } => {
                *collected = true;
                Some(Ok(*entry))
            }
            WaiterState::Refused(refusal) => Some(Err(refusal.clone())),
            WaiterState::Leaving | WaiterState::Releasing(_) | WaiterState::Ended(_) => {
                Some(Err(AcquireError::GrantExpired))
            }
        })
    }

    pub fn poll_release(&self, cx: &Context<'_>) -> Poll<ReleaseOutcome> {
        self.poll(cx, |phase| match phase {
            WaiterState::Ended(ending) => Some(ending.clone()),
            WaiterState::Refused(_) => Some(ReleaseOutcome::Released),
            _ => None,
        })
    }

    /// `None` if the lock is not held, or no longer.
    pub fn get_remaining_lease(&self) -> Option<Duration> {
        self.with(|phase| phase.lease_left(Instant::now()))
    }

    pub async fn wait_for_loss(&self) {
        let loss = self.loss.notified();
        if self.get_remaining_lease().is_some() {
            loss.await;
        }
    }

    fn poll<T>(
        &self,
        cx: &Context<'_>,
        ready: impl FnOnce(&mut WaiterState) -> Option<T>,
    ) -> Poll<T> {
        let (phase, waker) = &mut *lock_mutex(&self.slot);
        if let Some(value) = ready(phase) {
            return Poll::Ready(value);
        }
        match waker {
            Some(waker) => waker.clone_from(cx.waker()),
            None => *waker = Some(cx.waker().clone()),
        }
        Poll::Pending
    }

    pub(super) fn with<T>(&self, look: impl FnOnce(&mut WaiterState) -> T) -> T {
        look(&mut lock_mutex(&self.slot).0)
    }

    /// Makes a change that the owner must hear of. The caller wakes it, once its own lock is free.
    pub(super) fn change(&self, woken: &mut Vec<Waker>, change: impl FnOnce(&mut WaiterState)) {
        let mut slot = lock_mutex(&self.slot);
        let held = matches!(slot.0, WaiterState::Holding { .. });
        change(&mut slot.0);
        woken.extend(slot.1.take());
        drop(slot);
        if held {
            self.loss.notify_waiters();
        }
    }

    pub(super) fn set(&self, woken: &mut Vec<Waker>, new: WaiterState) {
        self.change(woken, |phase| *phase = new);
    }
}

impl WaiterState {
    pub fn lease_left(&mut self, now: Instant) -> Option<Duration> {
        let Self::Holding { valid_until, .. } = self else {
            return None;
        };
        *valid_until = valid_until.filter(|until| now < *until);
        valid_until.map(|until| until - now)
    }

    /// Moves the end of a lease that is not yet lost; `None` loses it.
    pub fn set_valid_until(&mut self, until: Option<Instant>) {
        if let Self::Holding { valid_until, .. } = self {
            *valid_until = valid_until.and(until);
        }
    }
}
