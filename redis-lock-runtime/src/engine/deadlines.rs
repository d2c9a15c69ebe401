//! What is to be sent now, and what is to be looked at later.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// An index into one of the queue's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EntityId {
    WaitQueue(usize),
    /// A line, and the number of an arrival in it.
    Waiter(usize, u64),
    HeldLock(usize),
    Release(usize),
}

/// Where a subject's one operation is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum RequestState {
    #[default]
    Idle,
    Due,
    Sent,
}

/// A subject's one entry among the alarms.
#[derive(Default)]
pub(super) struct Deadline {
    at: Option<Instant>,
    filed: bool,
}

impl Deadline {
    pub fn at(&self) -> Option<Instant> {
        self.at
    }
}

/// Most alarms are cancelled within a round trip, so one further off than this is filed only then.
const INDEXING_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct DeadlineQueue {
    /// May name subjects that have gone since, so each says itself whether it is due.
    pub due: Vec<EntityId>,
    /// Likewise, for holds.
    pub renewals: Vec<EntityId>,
    alarms: BTreeSet<(Instant, EntityId)>,
    /// Likewise.
    unfiled: Vec<EntityId>,
    file_at: Option<Instant>,
}

impl DeadlineQueue {
    pub fn send(&mut self, subject: EntityId, flight: &mut RequestState) {
        if *flight == RequestState::Idle {
            *flight = RequestState::Due;
            match subject {
                EntityId::HeldLock(_) => self.renewals.push(subject),
                _ => self.due.push(subject),
            }
        }
    }

    pub fn set(
        &mut self,
        subject: EntityId,
        alarm: &mut Deadline,
        at: Option<Instant>,
        now: Instant,
    ) {
        self.clear(subject, alarm);
        alarm.at = at;
        let Some(at) = at else { return };
        match at > *self.file_at.get_or_insert_with(|| now + INDEXING_DELAY) {
            true => self.unfiled.push(subject),
            false => self.file(subject, alarm),
        }
    }

    pub fn clear(&mut self, subject: EntityId, alarm: &mut Deadline) {
        let Deadline { at, filed } = std::mem::take(alarm);
        if let Some(at) = at.filter(|_| filed) {
            self.alarms.remove(&(at, subject));
        }
    }

    /// The subjects to [`file`](Self::file), if it is time.
    pub fn take_unfiled(&mut self, now: Instant) -> Vec<EntityId> {
        match self.file_at.take_if(|at| *at <= now) {
            Some(_) => std::mem::take(&mut self.unfiled),
            None => Vec::new(),
        }
    }

    pub fn file(&mut self, subject: EntityId, alarm: &mut Deadline) {
        if let Some(at) = alarm.at.filter(|_| !alarm.filed) {
            alarm.filed = true;
            self.alarms.insert((at, subject));
        }
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        let first = self.alarms.first().map(|(at, _)| *at);
        first.into_iter().chain(self.file_at).min()
    }

    pub fn pop_alarm(&mut self, now: Instant) -> Option<EntityId> {
        self.alarms.first().filter(|(at, _)| *at <= now)?;
        self.alarms.pop_first().map(|(_, subject)| subject)
    }
}
