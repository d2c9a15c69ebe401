//! The tasks that wait for one key, in arrival order, and when each stops waiting.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::acquire::AcquireRequest;
use super::deadlines::{Deadline, EntityId, RequestState};
use super::{AcquireError, Engine, WaiterHandle, WaiterState};
use crate::backend::Mode;
use crate::error::Holder;
use crate::transport::Failure;

/// A place in Redis's queue lapses after a second, so it survives two missed looks.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(300);
/// The first waiter looks a last time at its deadline, unless it has looked this recently.
const FINAL_ATTEMPT_MIN_INTERVAL: Duration = Duration::from_millis(20);
/// How late an answer may be before it says nothing about the present.
const MAX_REPLY_AGE: Duration = Duration::from_millis(100);

/// A key and a tick. Each tick has a line of its own, so that a taken one waits for nobody.
pub(super) type WaitQueueKey = (Arc<str>, Option<u64>);

pub(super) struct Waiter {
    pub ticket: Arc<WaiterHandle>,
    pub arrival: u64,
    arrived: Instant,
    /// Past its deadline: it is `Busy` once the lock is seen held at this instant or later.
    pub overdue: Option<Instant>,
    pub alarm: Deadline,
}

pub(super) struct WaitQueue {
    pub name: WaitQueueKey,
    pub waiters: VecDeque<Waiter>,
    overdue: Vec<u64>,
    pub claim: Option<AcquireRequest>,
    pub flight: RequestState,
    /// Something happened while a look was in flight.
    pub look_again: bool,
    pub next_look: Deadline,
    /// When the oldest look that Redis has not answered fell due.
    pub asked: Option<Instant>,
    /// When it last showed the lock held, and against which mode.
    pub seen_held: Option<(Instant, Mode)>,
    pub holder: Option<Box<Holder>>,
    /// What has gone wrong since it last answered, and how often.
    pub trouble: Option<(Failure, u32)>,
}

impl WaitQueue {
    fn new(name: WaitQueueKey) -> Self {
        Self {
            name,
            waiters: VecDeque::with_capacity(1),
            overdue: Vec::new(),
            claim: None,
            flight: RequestState::Idle,
            look_again: false,
            next_look: Deadline::default(),
            asked: None,
            seen_held: None,
            holder: None,
            trouble: None,
        }
    }

    /// The longest time between looks. Only the first waiter can enter, so it decides.
    pub fn gap(&self) -> Duration {
        let first = self
            .waiters
            .front()
            .map(|first| first.ticket.request.poll_interval);
        first.map_or(MAX_POLL_INTERVAL, |gap| gap.min(MAX_POLL_INTERVAL))
    }

    pub fn position(&self, arrival: u64) -> Option<usize> {
        let found = self.waiters.binary_search_by_key(&arrival, |w| w.arrival);
        found.ok()
    }
}

impl Engine {
    /// Gives a mark for [`Self::has_detached_release`], if a release of ours may be in the ticket's way.
    pub fn enqueue_waiter(&mut self, ticket: &Arc<WaiterHandle>) -> Option<u64> {
        let request = &ticket.request;
        let tick = request
            .options
            .tick
            .as_ref()
            .map(|tick| tick.scheduled_at_ms);
        let named = self.line_named.entry((Arc::clone(&request.key), tick));
        let index =
            *named.or_insert_with_key(|name| self.lines.insert(WaitQueue::new(name.clone())));
        let first = self.lines[index].waiters.front();
        let theirs = first.and_then(|first| first.ticket.request.options.mode.get_permit_count());
        let ours = request.options.mode.get_permit_count();
        if let Some(theirs) = theirs.filter(|theirs| ours.is_some_and(|ours| ours != *theirs)) {
            ticket.set(
                &mut self.woken,
                WaiterState::Refused(AcquireError::PermitMismatch(theirs)),
            );
            return None;
        }
        let arrival = self.next_serial();
        ticket.with(|phase| {
            *phase = WaiterState::Waiting {
                line: index,
                arrival,
            }
        });

        let line = &mut self.lines[index];
        line.waiters.push_back(Waiter {
            ticket: Arc::clone(ticket),
            arrival,
            arrived: self.now,
            overdue: None,
            alarm: Deadline::default(),
        });
        if line.waiters.len() == 1 {
            self.look(index);
        }
        self.judge(index, arrival);
        self.has_detached_release(&request.key, arrival)
            .then_some(arrival)
    }

    /// Asks Redis as soon as can be.
    pub(super) fn look(&mut self, index: usize) {
        let line = &mut self.lines[index];
        line.look_again = line.flight == RequestState::Sent;
        line.asked.get_or_insert(self.now);
        let subject = EntityId::WaitQueue(index);
        self.agenda.clear(subject, &mut line.next_look);
        self.agenda.send(subject, &mut line.flight);
    }

    pub(super) fn look_at(&mut self, index: usize, at: Instant) {
        if at <= self.now {
            return self.look(index);
        }
        let alarm = &mut self.lines[index].next_look;
        self.agenda
            .set(EntityId::WaitQueue(index), alarm, Some(at), self.now);
    }

    /// Ends a wait that is over, or sets the alarm for when it may be.
    ///
    /// `Busy` takes a recent answer from Redis, so that an outage is never mistaken for a holder.
    pub(super) fn judge(&mut self, index: usize, arrival: u64) {
        let line = &mut self.lines[index];
        let Some(position) = line.position(arrival) else {
            return;
        };
        let (gap, first_mode) = (line.gap(), line.waiters[0].ticket.request.options.mode);
        let waiter = &mut line.waiters[position];
        let Some(deadline) = waiter.ticket.request.deadline else {
            return;
        };
        let newly_overdue = waiter.overdue.is_none() && self.now >= deadline;
        if newly_overdue {
            let slack = match position {
                0 => FINAL_ATTEMPT_MIN_INTERVAL,
                _ => gap + MAX_REPLY_AGE,
            };
            waiter.overdue = self.now.checked_sub(slack).max(Some(waiter.arrived));
        }
        // With no writer ahead, a reader is not kept out by what kept a writer out.
        let mode = waiter.ticket.request.options.mode;
        let applies = |(_, against): &(Instant, Mode)| [mode, first_mode].contains(against);
        let seen_held = line.seen_held.filter(applies).map(|(at, _)| at);
        if waiter.overdue.is_some() && seen_held >= waiter.overdue && line.trouble.is_none() {
            let busy = AcquireError::Busy(line.holder.clone());
            return self.refuse(index, arrival, busy);
        }

        let silent_since = line.asked.map_or(self.now, |t| t.max(waiter.arrived));
        let gives_up = silent_since + self.unavailable_after;
        if self.now >= gives_up {
            let silence =
                || Failure::from_outage(format!("no answer in {:?}", self.unavailable_after));
            let failure = line.trouble.clone().map_or_else(silence, |(why, _)| why);
            return self.refuse(index, arrival, AcquireError::Failed(failure));
        }
        let alarm = match waiter.overdue {
            Some(_) => gives_up,
            None => gives_up.min(deadline),
        };
        let subject = EntityId::Waiter(index, arrival);
        self.agenda
            .set(subject, &mut waiter.alarm, Some(alarm), self.now);
        if newly_overdue {
            line.overdue.push(arrival);
            if line.trouble.is_none() {
                self.look(index);
            }
        }
    }

    /// Judges the overdue waiters by a new answer. Returns whether some need a newer one still.
    pub(super) fn judge_overdue(&mut self, index: usize) -> bool {
        let mut overdue = std::mem::take(&mut self.lines[index].overdue);
        overdue.retain(|arrival| {
            self.judge(index, *arrival);
            self.lines[index].position(*arrival).is_some()
        });
        self.lines[index].overdue = overdue;
        !self.lines[index].overdue.is_empty()
    }

    pub(super) fn remove_waiter(
        &mut self,
        index: usize,
        position: usize,
    ) -> Option<Arc<WaiterHandle>> {
        let mut waiter = self.lines[index].waiters.remove(position)?;
        let subject = EntityId::Waiter(index, waiter.arrival);
        self.agenda.clear(subject, &mut waiter.alarm);
        Some(waiter.ticket)
    }

    pub(super) fn refuse(&mut self, index: usize, arrival: u64, refusal: AcquireError) {
        let position = self.lines[index].position(arrival);
        if let Some(ticket) = position.and_then(|at| self.remove_waiter(index, at)) {
            ticket.set(&mut self.woken, WaiterState::Refused(refusal));
        }
    }

    /// After waiters have left: drops a claim that no longer suits the first, and an empty line.
    pub(super) fn settle(&mut self, index: usize) {
        let line = &mut self.lines[index];
        if line.flight == RequestState::Sent {
            return;
        }
        let wanted = line.waiters.front().map(|w| &w.ticket.request.options);
        let unwanted = line.claim.take_if(|claim| Some(&claim.terms) != wanted);
        let unattended = unwanted.is_some() || line.next_look.at().is_none();
        if let Some(claim) = unwanted {
            self.withdraw(index, claim);
        }
        if self.lines[index].waiters.is_empty() {
            let mut line = self.lines.remove(index);
            let subject = EntityId::WaitQueue(index);
            self.agenda.clear(subject, &mut line.next_look);
            self.line_named.remove(&line.name);
        } else if unattended {
            self.look(index);
        } else {
            let line = &self.lines[index];
            let latest = self.now + line.gap();
            if line.next_look.at() > Some(latest) {
                self.look_at(index, latest);
            }
        }
    }
}
