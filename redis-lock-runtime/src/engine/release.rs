//! Removing our trace from Redis, for as long as there may be one.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::deadlines::{Deadline, EntityId, RequestState};
use super::{Engine, ReleaseOutcome, WaiterHandle, WaiterState};
use crate::backend::{Action, Operation, Outcome, OwnerToken, Reply, WAITER_TTL};
use crate::backoff::get_retry_delay;
use crate::transport::{Failure, FailureKind};

/// A tick's record outlives the lease, so giving back one that never ran is worth this much longer.
const TICK_RELEASE_RETRY_PERIOD: Duration = Duration::from_secs(3600);

pub(super) struct PendingRelease {
    key: Arc<str>,
    pub owner: OwnerToken,
    seats: RangeInclusive<u16>,
    pub linger_until: Instant,
    pub run: Option<(Outcome, u64)>,
    /// The calls that wait to hear of it.
    pub tickets: SmallVec<Arc<WaiterHandle>, 1>,
    unheeded_since: Option<u64>,
    /// Until then, a key that is not ours means that the lock was lost.
    pub valid_until: Instant,
    /// Until then, an acquisition that we gave up on may undo this, so it is repeated after.
    doubt_until: Option<Instant>,
    /// By then, whatever it would remove has expired.
    pointless_at: Instant,
    /// When it was last sent, or is next to be.
    send_at: Instant,
    /// Whether an earlier try may have worked.
    resent: bool,
    trouble: Option<(Failure, u32)>,
    /// When those calls stop waiting.
    pub answer_by: Instant,
    flight: RequestState,
    pub alarm: Deadline,
}

impl PendingRelease {
    pub fn new(
        key: Arc<str>,
        owner: OwnerToken,
        seats: RangeInclusive<u16>,
        doubt_until: Option<Instant>,
        now: Instant,
    ) -> Self {
        Self {
            key,
            owner,
            seats,
            linger_until: now,
            run: None,
            tickets: SmallVec::new(),
            unheeded_since: None,
            valid_until: now,
            doubt_until,
            pointless_at: now,
            send_at: now,
            resent: false,
            trouble: None,
            answer_by: now,
            flight: RequestState::Idle,
            alarm: Deadline::default(),
        }
    }

    fn gives_back_tick(&self) -> bool {
        matches!(self.run, Some((Outcome::Unstarted, _)))
    }
}

impl Engine {
    pub(super) fn begin_release(&mut self, mut release: PendingRelease, lease: Duration) {
        release.pointless_at = self.now + self.patience + lease.max(WAITER_TTL);
        let index = self.releases.insert(release);
        let tickets = &self.releases[index].tickets;
        for ticket in tickets {
            ticket.with(|phase| *phase = WaiterState::Releasing(index));
        }
        self.set_unheeded(index, tickets.is_empty());
        self.tend_release(index);
    }

    pub(super) fn set_unheeded(&mut self, index: usize, unheeded: bool) {
        if unheeded {
            let serial = self.next_serial();
            let release = &mut self.releases[index];
            let since = *release.unheeded_since.get_or_insert(serial);
            self.unheeded.insert((Arc::clone(&release.key), since));
        } else if let Some(since) = self.releases[index].unheeded_since.take() {
            let key = Arc::clone(&self.releases[index].key);
            self.unheeded.remove(&(key, since));
        }
    }

    pub(super) fn tend_release(&mut self, index: usize) {
        let release = &mut self.releases[index];
        if self.now >= release.answer_by && !release.tickets.is_empty() {
            let trouble = release.trouble.clone().map(|(failure, _)| failure);
            let failure = trouble.unwrap_or_else(Failure::from_release_timeout);
            self.tell(index, &ReleaseOutcome::Unconfirmed(failure));
            self.set_unheeded(index, true);
        }
        let (subject, release) = (EntityId::Release(index), &mut self.releases[index]);
        if self.now >= release.send_at {
            self.agenda.send(subject, &mut release.flight);
        }
        let resend = (release.flight == RequestState::Idle).then_some(release.send_at);
        let answer = (!release.tickets.is_empty()).then_some(release.answer_by);
        let at = resend.into_iter().chain(answer).min();
        self.agenda.set(subject, &mut release.alarm, at, self.now);
    }

    pub(super) fn release_op(&mut self, index: usize) -> Option<Operation> {
        let release = self.releases.get_mut(index);
        let release = release.filter(|release| release.flight == RequestState::Due)?;
        (release.flight, release.send_at) = (RequestState::Sent, self.now);
        Some(Operation {
            key: Arc::clone(&release.key),
            owner: release.owner,
            action: Action::Release {
                permit_indexes: release.seats.clone(),
                min_hold_remaining: release.linger_until.saturating_duration_since(self.now),
                tick_result: release.run,
            },
            sent_at: self.now,
            entity_index: index,
        })
    }

    pub(super) fn release_replied(&mut self, index: usize, reply: Reply) {
        let release = &mut self.releases[index];
        release.flight = RequestState::Idle;
        let failures = release.trouble.as_ref().map_or(0, |(_, count)| *count) + 1;
        let retry_at = Some(self.now + get_retry_delay(failures));
        let repeat_at = release.doubt_until.filter(|at| *at > release.send_at);
        let (ending, again) = match reply {
            Reply::Failed(failure) => {
                release.resent |= failure.outcome_unknown;
                release.trouble = Some((failure, failures));
                (None, retry_at)
            }
            Reply::ReleasedUnreplicated => {
                release.trouble = Some((Failure::from_outage("not replicated"), failures));
                (Some(ReleaseOutcome::Released), retry_at)
            }
            Reply::NotOwner if !release.resent && self.now < release.valid_until => {
                (Some(ReleaseOutcome::Lost), repeat_at)
            }
            _ => (Some(ReleaseOutcome::Released), repeat_at),
        };
        // A claim that was held up may yet take the tick, and a job that meets it would skip it.
        let unsure = release.gives_back_tick() && repeat_at.is_some();
        let answered = ending.is_some();
        if let Some(ending) = ending {
            self.tell(index, &ending);
            self.set_unheeded(index, unsure);
        }
        if let Some(at) = again.filter(|at| *at < self.last_try(index)) {
            self.releases[index].send_at = at;
            return self.tend_release(index);
        }
        if let Some((failure, _)) = self.releases[index].trouble.take() {
            self.tell(index, &ReleaseOutcome::Unconfirmed(failure));
            self.abandoned_release_count += u64::from(!answered);
        }
        self.set_unheeded(index, false);
        let (subject, mut release) = (EntityId::Release(index), self.releases.remove(index));
        self.agenda.clear(subject, &mut release.alarm);
    }

    /// Only a key's oldest release outlasts its lease, so that an outage does not pile them up.
    fn last_try(&self, index: usize) -> Instant {
        let release = &self.releases[index];
        let in_outage = |(failure, _): &(Failure, _)| failure.kind == FailureKind::Outage;
        let is_oldest = |since: u64| !self.has_detached_release(&release.key, since - 1);
        let lasts = release.gives_back_tick()
            && release.trouble.as_ref().is_some_and(in_outage)
            && release.unheeded_since.is_some_and(is_oldest);
        match lasts {
            true => release.pointless_at + TICK_RELEASE_RETRY_PERIOD,
            false => release.pointless_at,
        }
    }

    fn tell(&mut self, index: usize, ending: &ReleaseOutcome) {
        for ticket in self.releases[index].tickets.drain(..) {
            ticket.set(&mut self.woken, WaiterState::Ended(ending.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Mode;
    use crate::config::Settings;

    /// Gives a tick back every second while every request fails. Returns the queue at the end.
    fn fail_for(seconds: u64, kind: FailureKind) -> Engine {
        let mut queue = Engine::new(&Settings::default());
        for serial in 0..seconds {
            let (mode, now) = (Mode::Exclusive, queue.now);
            let mut release =
                PendingRelease::new("job".into(), OwnerToken { serial, mode }, 0..=0, None, now);
            release.run = Some((Outcome::Unstarted, 0));
            queue.begin_release(release, Duration::from_secs(1));
            let mut ops = Vec::new();
            queue.take_due(&mut ops);
            for op in ops {
                queue.handle_reply(&op, Reply::Failed(Failure::new(kind, "simulated")));
            }
            queue.now += Duration::from_secs(1);
            queue.handle_deadlines();
        }
        queue
    }

    #[test]
    fn only_the_first_tick_of_an_outage_is_given_back_for_long() {
        for (kind, seconds, keeps_first) in [
            (FailureKind::Outage, 3500, true),
            (FailureKind::Outage, 3700, false),
            (FailureKind::Denied, 60, false),
        ] {
            let queue = fail_for(seconds, kind);
            let has_first = queue.releases.iter().any(|(_, r)| r.owner.serial == 0);
            assert_eq!(has_first, keeps_first, "{kind:?} for {seconds} s");
            assert!(queue.releases.len() <= 5, "{}", queue.releases.len());
        }
    }
}
