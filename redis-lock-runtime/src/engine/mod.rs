//! Everything a process knows of its locks, as a state machine that does no I/O.
//!
//! A call waits in a [`WaitQueue`], which makes one acquire request to Redis for its first
//! waiters. A granted request is a [`HeldLock`], which is renewed. Whatever may have written to Redis
//! ends as a [`PendingRelease`], which is repeated until it is confirmed.

mod acquire;
mod deadlines;
mod lease;
mod release;
#[cfg(test)]
mod simulation;
mod wait_queue;
mod waiter;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

use crate::backend::{AcquireRequestId, Action, Notification, Operation, Outcome, Reply};
use crate::config::Settings;
use deadlines::{DeadlineQueue, EntityId};
use lease::HeldLock;
use release::PendingRelease;
use wait_queue::{WaitQueue, WaitQueueKey};
use waiter::WaiterState;
pub(crate) use waiter::{AcquireError, Grant, LockRequest, ReleaseOutcome, WaiterHandle};

pub(crate) struct Engine {
    lines: Slab<WaitQueue>,
    line_named: HashMap<WaitQueueKey, usize>,
    holds: Slab<HeldLock>,
    releases: Slab<PendingRelease>,
    agenda: DeadlineQueue,
    /// Numbers arrivals and claims.
    serial: u64,
    /// New claims on this tick, or on none, share this serial until one is answered. Only then
    /// can a key be claimed again.
    shared_serial: Option<(u64, Option<u64>)>,
    /// Releases not yet done that no call waits for: each one's key, and since which serial. An
    /// acquisition that overtakes one meets our own lock or tick.
    unheeded: BTreeSet<(Arc<str>, u64)>,
    /// How many releases have failed until there was no point in trying.
    pub abandoned_release_count: u64,
    unavailable_after: Duration,
    patience: Duration,
    /// The time of the event being handled.
    pub now: Instant,
    /// Tasks to wake once the queue is unlocked.
    pub woken: Vec<Waker>,
}

impl Engine {
    pub fn new(settings: &Settings) -> Self {
        Self {
            lines: Slab::new(),
            line_named: HashMap::default(),
            holds: Slab::new(),
            releases: Slab::new(),
            agenda: DeadlineQueue::default(),
            serial: 0,
            shared_serial: None,
            unheeded: BTreeSet::new(),
            abandoned_release_count: 0,
            unavailable_after: settings.unavailable_after,
            patience: settings.get_request_timeout(),
            now: Instant::now(),
            woken: Vec::new(),
        }
    }

    /// Gives up places in line and locks. Each ticket tells when that is done.
    pub fn release(&mut self, tickets: &[Arc<WaiterHandle>], outcome: Outcome) {
        tickets.iter().for_each(|one| self.leave_one(one, outcome));
    }

    /// Likewise, for a call that will not wait to hear.
    pub fn detach(&mut self, tickets: &[Arc<WaiterHandle>], outcome: Outcome) {
        self.release(tickets, outcome);
        for ticket in tickets {
            ticket.with(|phase| {
                if let WaiterState::Releasing(release) = *phase {
                    self.set_unheeded(release, true);
                }
            });
        }
    }

    fn leave_one(&mut self, ticket: &WaiterHandle, outcome: Outcome) {
        let place = ticket.with(|phase| match *phase {
            WaiterState::Waiting { line, arrival } => Some(EntityId::Waiter(line, arrival)),
            WaiterState::Holding { hold, .. } => Some(EntityId::HeldLock(hold)),
            _ => None,
        });
        match place {
            Some(EntityId::Waiter(line, arrival)) => {
                self.refuse(line, arrival, AcquireError::GrantExpired);
                self.settle(line);
            }
            Some(EntityId::HeldLock(hold)) => self.end_hold(hold, outcome),
            _ => {}
        }
    }

    pub fn has_due(&self) -> bool {
        !self.agenda.due.is_empty() || !self.agenda.renewals.is_empty()
    }

    /// Hands over the operations to send. Each must come back through [`Self::handle_reply`].
    pub fn take_due(&mut self, ops: &mut Vec<Operation>) {
        let renewals = std::mem::take(&mut self.agenda.renewals);
        ops.extend(renewals.into_iter().filter_map(|subject| self.op(subject)));
        let mut due = std::mem::take(&mut self.agenda.due);
        ops.extend(due.drain(..).filter_map(|subject| self.op(subject)));
        self.agenda.due = due;
    }

    fn op(&mut self, subject: EntityId) -> Option<Operation> {
        match subject {
            EntityId::WaitQueue(line) => self.take_op(line),
            EntityId::HeldLock(hold) => self.renew_op(hold),
            EntityId::Release(release) => self.release_op(release),
            EntityId::Waiter(..) => None,
        }
    }

    pub fn handle_reply(&mut self, op: &Operation, reply: Reply) {
        match op.action {
            Action::Acquire {
                joins_queue: queue, ..
            } => self.take_replied(op, queue, reply),
            Action::Renew { .. } => self.renew_replied(op, reply),
            Action::Release { .. } => self.release_replied(op.entity_index, reply),
        }
    }

    pub fn handle_notification(&mut self, signal: &Notification<'_>) {
        match *signal {
            Notification::Handoff {
                request_id: claim,
                attempt_index: look,
                fence,
                reserved_fence_count: spare,
            } => {
                if let Some(line) = self.line_with(claim) {
                    self.offered(line, acquire::Handoff { look, fence, spare });
                }
            }
            Notification::Retry(claim) => {
                if let Some(line) = self.line_with(claim) {
                    self.look(line);
                }
            }
            Notification::Verify { key } => self.verify_held_locks(Some(key)),
        }
    }

    fn line_with(&self, claim: AcquireRequestId<'_>) -> Option<usize> {
        let line = *self.line_named.get(&(claim.key.into(), claim.tick))?;
        (self.lines[line].claim.as_ref()?.owner.serial == claim.serial).then_some(line)
    }

    /// For when notifications may have been missed.
    pub fn retry_all_acquires(&mut self) {
        let claiming = self.lines.iter().filter(|(_, line)| line.claim.is_some());
        let lines: Vec<_> = claiming.map(|(index, _)| index).collect();
        lines.into_iter().for_each(|line| self.look(line));
    }

    pub fn get_next_deadline(&self) -> Option<Instant> {
        self.agenda.next_alarm()
    }

    pub fn handle_deadlines(&mut self) {
        for subject in self.agenda.take_unfiled(self.now) {
            let alarm = match subject {
                EntityId::WaitQueue(line) => {
                    self.lines.get_mut(line).map(|line| &mut line.next_look)
                }
                EntityId::Waiter(line, arrival) => self.lines.get_mut(line).and_then(|line| {
                    let position = line.position(arrival)?;
                    Some(&mut line.waiters[position].alarm)
                }),
                EntityId::HeldLock(hold) => self.holds.get_mut(hold).map(|hold| &mut hold.alarm),
                EntityId::Release(release) => self.releases.get_mut(release).map(|r| &mut r.alarm),
            };
            if let Some(alarm) = alarm {
                self.agenda.file(subject, alarm);
            }
        }
        while let Some(subject) = self.agenda.pop_alarm(self.now) {
            match subject {
                EntityId::WaitQueue(line) => self.look(line),
                EntityId::Waiter(line, arrival) => {
                    self.judge(line, arrival);
                    self.settle(line);
                }
                EntityId::HeldLock(hold) => self.tend_hold(hold),
                EntityId::Release(release) => self.tend_release(release),
            }
        }
    }

    /// A mark for [`Self::is_flushed`].
    pub fn get_serial(&self) -> u64 {
        self.serial
    }

    /// Whether all that was claimed up to a mark, and has been given up, is gone from Redis.
    pub fn is_flushed(&self, mark: u64) -> bool {
        let abandoned = self
            .lines
            .iter()
            .filter(|(_, line)| line.waiters.is_empty());
        let claims = abandoned.filter_map(|(_, line)| Some(line.claim.as_ref()?.owner));
        let releases = self.releases.iter().map(|(_, release)| release.owner);
        releases.chain(claims).all(|owner| owner.serial > mark)
    }

    /// Whether a release of `key` that no call has waited for since a mark is still not done.
    pub fn has_detached_release(&self, key: &Arc<str>, mark: u64) -> bool {
        let since = |serial| (Arc::clone(key), serial);
        !self.unheeded.is_empty() && self.unheeded.range(since(0)..=since(mark)).next().is_some()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
