//! A lock that a task of ours holds: its renewal, its loss and its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::deadlines::{Deadline, EntityId, RequestState};
use super::release::PendingRelease;
use super::{AcquireError, Engine, Grant, ReleaseOutcome, WaiterHandle, WaiterState};
use crate::backend::{Action, Operation, Outcome, Reply, WAITER_TTL};
use crate::backoff::get_retry_delay;

/// How long a holder has to stop once `max_hold` is up, before the lock is released over its head.
const MAX_HOLD_GRACE: Duration = Duration::from_millis(100);
const MIN_RESEND_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub valid_until: Instant,
    pub renew_at: Instant,
}

impl Lease {
    /// The lease from a write that was `sent` then. Its last tenth is the holder's time to stop.
    pub fn from(sent: Instant, length: Duration, now: Instant) -> Self {
        Self {
            valid_until: sent + (length - length / 10),
            renew_at: (sent + length / 3).max(now),
        }
    }
}

/// The bounds on passing a lock among local waiters, so that other processes get their turn.
#[derive(Clone, Copy)]
pub(super) struct LocalHandoff {
    pub until: Instant,
    /// Later arrivals queue in Redis like anybody.
    pub waiting_since: u64,
    pub last_fence: u64,
}

pub(super) struct HeldLock {
    ticket: Arc<WaiterHandle>,
    entry: Grant,
    entered: Instant,
    lease: Lease,
    begun: bool,
    lost: bool,
    passing: Option<LocalHandoff>,
    /// Earlier holders of this turn. They return once Redis has shown that the lock was still ours.
    passed_on: SmallVec<Arc<WaiterHandle>, 1>,
    /// When the first of those left.
    passed_at: Instant,
    doubt_until: Option<Instant>,
    /// When a renewal is next sent, a connection from before this instant is avoided.
    suspect_before: Option<Instant>,
    failures: u32,
    flight: RequestState,
    pub alarm: Deadline,
}

impl HeldLock {
    fn ends(&self) -> Option<Instant> {
        let max_hold = self.ticket.request.max_hold.filter(|_| self.begun);
        max_hold.map(|max_hold| self.entered + max_hold)
    }

    fn valid_until(&self) -> Instant {
        let lease = self.lease.valid_until;
        self.ends().map_or(lease, |ends| ends.min(lease))
    }
}

impl Engine {
    pub(super) fn begin_hold(
        &mut self,
        ticket: Arc<WaiterHandle>,
        entry: Grant,
        lease: Lease,
        passing: Option<LocalHandoff>,
        doubt_until: Option<Instant>,
    ) {
        let index = self.holds.insert(HeldLock {
            begun: !ticket.request.is_in_key_list,
            ticket,
            entry,
            entered: self.now,
            lease,
            lost: false,
            passing,
            passed_on: SmallVec::new(),
            passed_at: self.now,
            doubt_until,
            suspect_before: None,
            failures: 0,
            flight: RequestState::Idle,
            alarm: Deadline::default(),
        });
        self.admit(index);
    }

    /// Starts the hold times of a list's keys, now that all are held. False if one has been lost.
    pub fn start_hold_timers(&mut self, tickets: &[Arc<WaiterHandle>]) -> bool {
        tickets.iter().all(|ticket| {
            let held = ticket.with(|phase| match (phase.lease_left(self.now), phase) {
                (Some(_), WaiterState::Holding { hold, .. }) => Some(*hold),
                _ => None,
            });
            held.inspect(|&index| {
                let hold = &mut self.holds[index];
                (hold.entered, hold.begun) = (self.now, true);
                ticket.with(|phase| phase.set_valid_until(Some(hold.valid_until())));
                self.arm_hold(index);
            })
            .is_some()
        })
    }

    fn admit(&mut self, index: usize) {
        let hold = &self.holds[index];
        let holding = WaiterState::Holding {
            hold: index,
            entry: hold.entry,
            valid_until: Some(hold.valid_until()),
            collected: false,
        };
        hold.ticket.set(&mut self.woken, holding);
        self.arm_hold(index);
    }

    fn arm_hold(&mut self, index: usize) {
        let hold = &mut self.holds[index];
        let lapses = Some(hold.entered + WAITER_TTL).filter(|at| *at > self.now);
        let next = match hold.lost {
            true => hold.ends().map(|ends| ends + MAX_HOLD_GRACE),
            false => Some(hold.valid_until().min(hold.lease.renew_at)),
        };
        let at = next.into_iter().chain(lapses).min();
        self.agenda
            .set(EntityId::HeldLock(index), &mut hold.alarm, at, self.now);
    }

    pub(super) fn tend_hold(&mut self, index: usize) {
        let now = self.now;
        let hold = &mut self.holds[index];
        // Checked and changed in one step, because the task may be collecting it right now.
        let lapsed = hold.ticket.with(|phase| {
            let uncollected = matches!(
                phase,
                WaiterState::Holding {
                    collected: false,
                    ..
                }
            );
            let lapsed = uncollected && now >= hold.entered + WAITER_TTL;
            if lapsed {
                *phase = WaiterState::Refused(AcquireError::GrantExpired);
            }
            lapsed
        });
        if lapsed {
            return self.release_hold(index, Outcome::Unstarted);
        }
        if hold.ends().is_some_and(|ends| now >= ends + MAX_HOLD_GRACE) {
            hold.ticket
                .set(&mut self.woken, WaiterState::Ended(ReleaseOutcome::Lost));
            return self.release_hold(index, Outcome::Unfinished);
        }
        if now >= hold.valid_until() {
            return self.lose(index);
        }
        if !hold.lost && now >= hold.lease.renew_at {
            // If no answer has come by then, another goes out beside this one.
            let resend = ((hold.lease.valid_until - now) / 4).max(MIN_RESEND_INTERVAL);
            hold.lease.renew_at = now + resend.min(self.patience);
            self.agenda
                .send(EntityId::HeldLock(index), &mut hold.flight);
        }
        self.arm_hold(index);
    }

    /// Renews the holds of one key, or of all, to learn whether they are still ours.
    pub fn verify_held_locks(&mut self, key: Option<&str>) {
        for (index, hold) in &mut self.holds {
            if key.is_none_or(|key| *hold.ticket.request.key == *key) {
                self.agenda
                    .send(EntityId::HeldLock(index), &mut hold.flight);
            }
        }
    }

    pub(super) fn renew_op(&mut self, index: usize) -> Option<Operation> {
        let hold = self.holds.get_mut(index)?;
        if std::mem::take(&mut hold.flight) != RequestState::Due || hold.lost {
            return None;
        }
        // An answer speaks only for those who had left before the question.
        hold.passing = None;
        let halfway = self.now + hold.lease.renew_at.saturating_duration_since(self.now) / 2;
        let request = &hold.ticket.request;
        Some(Operation {
            key: Arc::clone(&request.key),
            owner: hold.entry.owner,
            action: Action::Renew {
                permit_index: hold.entry.permit_index,
                lease: request.options.lease,
                opened_after: hold
                    .suspect_before
                    .replace(halfway)
                    .map(|t| t.min(self.now)),
            },
            sent_at: self.now,
            entity_index: index,
        })
    }

    pub(super) fn renew_replied(&mut self, op: &Operation, reply: Reply) {
        let (index, now) = (op.entity_index, self.now);
        let Action::Renew {
            permit_index: seat,
            lease,
            ..
        } = op.action
        else {
            return;
        };
        // The hold may have ended since, and another taken its index. Keys can share an owner.
        let is_same = |hold: &&mut HeldLock| {
            let (key, entry) = (&hold.ticket.request.key, hold.entry);
            (key, entry.owner, entry.permit_index) == (&op.key, op.owner, seat)
        };
        let Some(hold) = self.holds.get_mut(index).filter(is_same) else {
            return;
        };
        if hold.lost || now >= hold.valid_until() {
            return self.lose(index);
        }
        hold.suspect_before = None;
        let ending = match reply {
            Reply::Succeeded => {
                let renewed = Lease::from(op.sent_at, lease, now);
                if renewed.valid_until >= hold.lease.valid_until {
                    hold.lease = renewed;
                }
                hold.failures = 0;
                let valid_until = Some(hold.valid_until());
                let held = hold.ticket.with(|phase| {
                    phase.set_valid_until(valid_until);
                    phase.lease_left(now).is_some()
                });
                if !held {
                    return self.lose(index);
                }
                ReleaseOutcome::Released
            }
            Reply::Failed(failure) => {
                hold.failures += 1;
                if hold.failures == 2 {
                    tracing::warn!(key = ?op.key, %failure, "cannot renew for now");
                }
                hold.lease.renew_at = hold
                    .lease
                    .renew_at
                    .min(now + get_retry_delay(hold.failures));
                ReleaseOutcome::Unconfirmed(failure)
            }
            _ => return self.lose(index),
        };
        for ticket in hold.passed_on.drain(..) {
            ticket.set(&mut self.woken, WaiterState::Ended(ending.clone()));
        }
        self.arm_hold(index);
    }

    /// Stops renewing. The key is released only once the holder has stopped, in case it is still ours.
    fn lose(&mut self, index: usize) {
        let hold = &mut self.holds[index];
        hold.lost = true;
        let lose = |phase: &mut WaiterState| phase.set_valid_until(None);
        hold.ticket.change(&mut self.woken, lose);
        for ticket in hold.passed_on.drain(..) {
            ticket.set(&mut self.woken, WaiterState::Ended(ReleaseOutcome::Lost));
        }
        self.arm_hold(index);
    }

    pub(super) fn end_hold(&mut self, index: usize, outcome: Outcome) {
        let hold = &mut self.holds[index];
        // Past its lease, the holder has nothing to learn from Redis, which may be out of reach.
        if self.now >= hold.lease.valid_until {
            hold.ticket
                .set(&mut self.woken, WaiterState::Ended(ReleaseOutcome::Lost));
            return self.release_hold(index, outcome);
        }
        hold.ticket.set(&mut self.woken, WaiterState::Leaving);
        if hold.passed_on.is_empty() {
            hold.passed_at = self.now;
        }
        hold.passed_on.push(Arc::clone(&hold.ticket));
        if !self.pass(index) {
            self.release_hold(index, outcome);
        }
    }

    /// Lets the next local waiter in under the same lease, if the turn allows.
    fn pass(&mut self, index: usize) -> bool {
        let hold = &self.holds[index];
        let open =
            |turn: &LocalHandoff| self.now < turn.until && hold.entry.fence < turn.last_fence;
        let Some(turn) = hold.passing.filter(open).filter(|_| !hold.lost) else {
            return false;
        };
        let request = &hold.ticket.request;
        let Some(&line) = self.line_named.get(&(Arc::clone(&request.key), None)) else {
            return false;
        };
        let fits = self.lines[line].waiters.front().is_some_and(|next| {
            let alike =
                next.ticket.request.may_pass() && next.ticket.request.options == request.options;
            alike && next.arrival <= turn.waiting_since
        });
        let Some(next) = fits.then(|| self.remove_waiter(line, 0)).flatten() else {
            return false;
        };
        self.settle(line);
        let hold = &mut self.holds[index];
        (hold.ticket, hold.entered) = (next, self.now);
        hold.entry.fence += 1;
        hold.lease.renew_at = hold.lease.renew_at.min(turn.until);
        self.admit(index);
        true
    }

    fn release_hold(&mut self, index: usize, outcome: Outcome) {
        let mut hold = self.holds.remove(index);
        self.agenda
            .clear(EntityId::HeldLock(index), &mut hold.alarm);
        let (request, entry) = (&hold.ticket.request, hold.entry);
        let (key, seats) = (
            Arc::clone(&request.key),
            entry.permit_index..=entry.permit_index,
        );
        let mut release = PendingRelease::new(key, entry.owner, seats, hold.doubt_until, self.now);
        if outcome != Outcome::Unstarted {
            release.linger_until = hold.entered + request.min_hold;
        }
        let has_tick = request.options.tick.is_some();
        release.run = has_tick.then(|| (outcome, (self.now - hold.entered).as_millis() as u64));
        release.valid_until = hold.lease.valid_until;
        release.tickets = hold.passed_on;
        release.answer_by = hold.passed_at + self.unavailable_after;
        self.begin_release(release, request.options.lease);

        // The next look travels in the same batch as the release, right behind it.
        let tick = request
            .options
            .tick
            .as_ref()
            .map(|tick| tick.scheduled_at_ms);
        if let Some(&line) = self.line_named.get(&(Arc::clone(&request.key), tick)) {
            self.look(line);
        }
    }
}
