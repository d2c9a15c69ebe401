//! A line's one request to Redis, from its first look to its grant.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::deadlines::RequestState;
use super::lease::{Lease, LocalHandoff};
use super::release::PendingRelease;
use super::{AcquireError, Engine, Grant};
use crate::backend::{
    AcquireOptions, Action, GrantReply, Mode, Operation, Outcome, OwnerToken, Reply, WAITER_TTL,
};
use crate::backoff::get_retry_delay;
use crate::transport::{Failure, FailureKind};

const MAX_PERMITS_PER_REQUEST: usize = 256;
/// With less left of a reservation, it is safer to confirm it before entering.
const MIN_RESERVATION: Duration = Duration::from_millis(500);
/// How long a lock may pass among local waiters, and a reservation goes unconfirmed.
const LOCAL_HANDOFF_WINDOW: Duration = Duration::from_millis(3);

pub(super) struct AcquireRequest {
    pub terms: AcquireOptions,
    pub owner: OwnerToken,
    seats: u16,
    looks: u32,
    /// Whether Redis may have it queued or granted.
    in_redis: bool,
    /// Until then, a look that we gave up on may still reach Redis.
    doubt_until: Option<Instant>,
    /// When the last look was sent, if it was queued and needs no replica's word to enter.
    queued_at: Option<Instant>,
    /// An offer that overtook the reply to the look that it answers.
    offer: Option<Handoff>,
}

#[derive(Clone, Copy)]
pub(super) struct Handoff {
    pub look: u32,
    pub fence: u64,
    pub spare: u16,
}

impl Engine {
    pub(super) fn take_op(&mut self, index: usize) -> Option<Operation> {
        let fresh = self.next_serial();
        let line = self.lines.get_mut(index)?;
        let first = line.waiters.front()?;
        if line.flight != RequestState::Due {
            return None;
        }
        let request = &first.ticket.request;
        let claim = line.claim.get_or_insert_with(|| {
            let mode = request.options.mode;
            let most = mode
                .get_permit_count()
                .map_or(MAX_PERMITS_PER_REQUEST, |n| {
                    MAX_PERMITS_PER_REQUEST.min(n as usize)
                });
            let alike = line.waiters.iter().take(most);
            let alike = alike.take_while(|waiter| waiter.ticket.request.options == request.options);
            // A key may have a claim for each of several ticks, and those must not share.
            let shared = self.shared_serial.take_if(|(_, tick)| *tick == line.name.1);
            let (serial, _) = *self
                .shared_serial
                .insert(shared.unwrap_or((fresh, line.name.1)));
            AcquireRequest {
                terms: request.options.clone(),
                owner: OwnerToken { serial, mode },
                seats: alike.count() as u16,
                looks: 0,
                in_redis: false,
                doubt_until: None,
                queued_at: None,
                offer: None,
            }
        });
        let action = Action::Acquire {
            options: claim.terms.clone(),
            permit_count: claim.seats,
            reserves_fences: request.may_pass() && line.waiters.len() > 1,
            joins_queue: line.waiters.iter().any(|waiter| waiter.overdue.is_none()),
            attempt_index: claim.looks,
        };
        claim.looks = claim.looks.wrapping_add(1);
        claim.queued_at = None;
        (line.flight, line.look_again) = (RequestState::Sent, false);
        Some(Operation {
            key: Arc::clone(&line.name.0),
            owner: claim.owner,
            action,
            sent_at: self.now,
            entity_index: index,
        })
    }

    pub(super) fn take_replied(&mut self, op: &Operation, queued: bool, reply: Reply) {
        let index = op.entity_index;
        self.shared_serial
            .take_if(|(serial, _)| *serial == op.owner.serial);
        let line = &mut self.lines[index];
        line.flight = RequestState::Idle;
        let gap = line.gap();
        let Some(claim) = &mut line.claim else {
            return self.settle(index);
        };
        let offer = claim.offer.take();
        let lease = Lease::from(op.sent_at, claim.terms.lease, self.now);
        let reply = match reply {
            Reply::Granted(_) if self.now >= lease.valid_until => {
                claim.in_redis = true;
                Reply::Failed(Failure::from_outage(
                    "it answers more slowly than the lease lasts",
                ))
            }
            reply => reply,
        };
        if !matches!(reply, Reply::Failed(_)) {
            (line.asked, line.trouble) = (None, None);
            claim.in_redis = false;
        }
        match reply {
            Reply::Granted(grant) => self.granted(index, grant, lease),
            Reply::Occupied {
                expires_in: frees_in,
                holder,
                needs_replica_ack: replicated,
            } => {
                claim.in_redis = queued;
                // A look that arrives late could cut a reservation short.
                let sure = claim.doubt_until <= Some(op.sent_at);
                claim.queued_at = (queued && sure && !replicated).then_some(op.sent_at);
                (line.seen_held, line.holder) = (Some((op.sent_at, op.owner.mode)), holder);
                let frees_in = frees_in.map_or(gap, |left| left + Duration::from_millis(1));
                let next_look = (op.sent_at + gap).min(self.now + frees_in.min(gap));
                let again = line.look_again || !queued;
                if !offer.is_some_and(|offer| self.accept(index, offer)) {
                    match self.judge_overdue(index) || again || offer.is_some() {
                        true => self.look(index),
                        false => self.look_at(index, next_look),
                    }
                }
            }
            Reply::TickTaken => self.refuse_alike(index, &AcquireError::TickTaken),
            Reply::PermitMismatch(permits) => {
                self.refuse_alike(index, &AcquireError::PermitMismatch(permits))
            }
            Reply::Failed(failure) => self.failed(index, failure),
            _ => self.failed(
                index,
                Failure::from_unexpected_reply("not an acquisition's"),
            ),
        }
        self.settle(index);
    }

    pub(super) fn offered(&mut self, index: usize, offer: Handoff) {
        let line = &mut self.lines[index];
        match &mut line.claim {
            Some(claim) if line.flight == RequestState::Sent => claim.offer = Some(offer),
            _ => match self.accept(index, offer) {
                true => self.settle(index),
                false => self.look(index),
            },
        }
    }

    /// Enters on a reservation without another round trip, where that is safe.
    fn accept(&mut self, index: usize, offer: Handoff) -> bool {
        let Some(claim) = &self.lines[index].claim else {
            return false;
        };
        let plain = claim.terms.mode == Mode::Exclusive && claim.terms.tick.is_none();
        let current = offer.look == claim.looks.wrapping_sub(1);
        let Some(queued_at) = claim.queued_at.filter(|_| plain && current) else {
            return false;
        };
        let reserved = Lease::from(queued_at, WAITER_TTL, self.now);
        if reserved.valid_until < self.now + MIN_RESERVATION {
            return false;
        }
        // Our first renewal may cut the reservation down to a shorter lease.
        let renewed = Lease::from(self.now, claim.terms.lease, self.now);
        let lease = Lease {
            valid_until: reserved.valid_until.min(renewed.valid_until),
            renew_at: self.now + LOCAL_HANDOFF_WINDOW,
        };
        let grant = GrantReply {
            fence: offer.fence,
            reserved_fence_count: offer.spare,
            permit_count: 1,
            rerun_tick: None,
        };
        self.granted(index, grant, lease);
        true
    }

    fn granted(&mut self, index: usize, grant: GrantReply, lease: Lease) {
        let Some(claim) = self.lines[index].claim.take() else {
            return;
        };
        let turn = LocalHandoff {
            until: self.now + LOCAL_HANDOFF_WINDOW,
            waiting_since: self.serial,
            last_fence: grant.fence + u64::from(grant.reserved_fence_count),
        };
        let mut seat = 0;
        let mut passes = false;
        while seat < grant.permit_count.min(claim.seats) {
            let line = &self.lines[index];
            let first = line.waiters.front().map(|waiter| &waiter.ticket.request);
            let Some(first) = first.filter(|first| first.options == claim.terms) else {
                break;
            };
            passes = first.may_pass() && grant.reserved_fence_count > 0 && line.waiters.len() > 1;
            let entry = Grant {
                fence: grant.fence,
                rerun_tick: grant.rerun_tick,
                owner: claim.owner,
                permit_index: seat,
            };
            if let Some(ticket) = self.remove_waiter(index, 0) {
                let passing = passes.then_some(turn);
                self.begin_hold(ticket, entry, lease, passing, claim.doubt_until);
            }
            seat += 1;
        }
        if seat < grant.permit_count || (seat < claim.seats && claim.doubt_until.is_some()) {
            self.give_back(index, &claim, seat..=claim.seats - 1);
        }

        // Of other kinds, the next look may find room, or the tick taken.
        if seat > 0 && claim.terms.mode == Mode::Exclusive && claim.terms.tick.is_none() {
            let line = &mut self.lines[index];
            (line.seen_held, line.holder) = (Some((self.now, Mode::Exclusive)), None);
            self.judge_overdue(index);
        }
        if !self.lines[index].waiters.is_empty() {
            self.look_at(index, if passes { turn.until } else { self.now });
        }
    }

    fn failed(&mut self, index: usize, failure: Failure) {
        let line = &mut self.lines[index];
        if let Some(claim) = line.claim.as_mut().filter(|_| failure.outcome_unknown) {
            claim.in_redis = true;
            claim.doubt_until = Some(self.now + self.patience);
        }
        let failures = line.trouble.as_ref().map_or(0, |(_, count)| *count) + 1;
        if failures == 2 {
            tracing::warn!(key = ?line.name.0, %failure, "cannot acquire for now");
        }
        line.trouble = Some((failure.clone(), failures));
        if failure.kind != FailureKind::Outage {
            let stays = |forever: bool| forever && failure.kind == FailureKind::Refused;
            let leaving = line.waiters.iter();
            let leaving = leaving.filter(|w| !stays(w.ticket.request.deadline.is_none()));
            for arrival in leaving.map(|w| w.arrival).collect::<Vec<_>>() {
                self.refuse(index, arrival, AcquireError::Failed(failure.clone()));
            }
        }
        self.look_at(index, self.now + get_retry_delay(failures));
    }

    /// Gives the answer to a claim to the waiters at the front that it was made for.
    fn refuse_alike(&mut self, index: usize, refusal: &AcquireError) {
        loop {
            let line = &self.lines[index];
            let terms = line.claim.as_ref().map(|claim| &claim.terms);
            match line.waiters.front() {
                Some(first) if Some(&first.ticket.request.options) == terms => {
                    self.refuse(index, first.arrival, refusal.clone());
                }
                _ => return,
            }
        }
    }

    pub(super) fn withdraw(&mut self, index: usize, claim: AcquireRequest) {
        if claim.in_redis || claim.doubt_until > Some(self.now) {
            self.give_back(index, &claim, 0..=claim.seats - 1);
        }
    }

    fn give_back(&mut self, index: usize, claim: &AcquireRequest, seats: RangeInclusive<u16>) {
        let key = Arc::clone(&self.lines[index].name.0);
        let mut release = PendingRelease::new(key, claim.owner, seats, claim.doubt_until, self.now);
        let has_tick = claim.terms.tick.is_some();
        release.run = has_tick.then_some((Outcome::Unstarted, 0));
        self.begin_release(release, claim.terms.lease);
    }
}
