//! What the scripts do to one key, in simulated time: leases, the queue and hand-over.

use std::time::{Duration, Instant};

use crate::backend::{
    AcquireRequestId, Action, GrantReply, Mode, Notification, Operation, OwnerToken, Reply,
    WAITER_TTL,
};

pub const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const RESERVED_FENCE_COUNT: u16 = 3;

/// A process and one of its claims.
pub type Token = (usize, OwnerToken);

struct Permit {
    token: Token,
    number: u16,
    expires: Instant,
}

struct QueueEntry {
    token: Token,
    look: u32,
    lapses: Instant,
}

#[derive(Default)]
pub struct Key {
    name: &'static str,
    seats: Vec<Permit>,
    queue: Vec<QueueEntry>,
    fence: u64,
    /// The fence of the last holder that entered.
    pub entered: u64,
    /// Messages for processes, not yet sent.
    pub published: Vec<(usize, Notification<'static>)>,
}

impl Key {
    pub fn named(name: &'static str) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    pub fn run(&mut self, process: usize, op: &Operation, now: Instant) -> Reply {
        self.seats.retain(|seat| seat.expires > now);
        self.queue.retain(|place| place.lapses > now);
        let token = (process, op.owner);
        match &op.action {
            Action::Acquire {
                options: terms,
                permit_count: seats,
                reserves_fences: passes,
                joins_queue: queue,
                attempt_index: look,
            } => {
                let expires = now + terms.lease;
                let seated = (0..*seats).take_while(|number| self.seat(token, *number, expires));
                let seats = seated.count() as u16;
                let place = (seats == 0 && *queue).then_some(QueueEntry {
                    token,
                    look: *look,
                    lapses: now + WAITER_TTL,
                });
                self.set_place(token, place);
                self.hand_over();
                match seats {
                    0 => self.occupied(now),
                    _ => Reply::Granted(self.grant(seats, *passes)),
                }
            }
            Action::Renew {
                permit_index: seat,
                lease,
                ..
            } => match self.find(token, *seat) {
                Some(index) => {
                    self.seats[index].expires = now + *lease;
                    Reply::Succeeded
                }
                None => Reply::NotOwner,
            },
            Action::Release {
                permit_indexes: seats,
                ..
            } => {
                let owned = seats.clone().any(|seat| self.find(token, seat).is_some());
                self.seats
                    .retain(|seat| seat.token != token || !seats.contains(&seat.number));
                self.set_place(token, None);
                self.hand_over();
                if owned {
                    Reply::Succeeded
                } else {
                    Reply::NotOwner
                }
            }
        }
    }

    /// How long a seat has left.
    pub fn time_left(&self, token: Token, number: u16, now: Instant) -> Duration {
        let index = self.find(token, number);
        index.map_or(Duration::ZERO, |index| self.seats[index].expires - now)
    }

    pub fn is_free(&self, now: Instant) -> bool {
        self.seats.iter().all(|seat| seat.expires <= now)
    }

    fn find(&self, token: Token, number: u16) -> Option<usize> {
        let is_it = |seat: &Permit| (seat.token, seat.number) == (token, number);
        self.seats.iter().position(is_it)
    }

    fn seat(&mut self, token: Token, number: u16, expires: Instant) -> bool {
        let seat = Permit {
            token,
            number,
            expires,
        };
        let modes = self.seats.iter().map(|seat| seat.token.1.mode);
        let enters = self.is_next(token) && compatible(modes.chain([token.1.mode]));
        match self.find(token, number) {
            Some(index) => self.seats[index] = seat,
            None if enters => self.seats.push(seat),
            None => return false,
        }
        true
    }

    fn is_next(&self, token: Token) -> bool {
        let reads = |token: Token| token.1.mode == Mode::Shared;
        let mut ahead = self.queue.iter().take_while(|place| place.token != token);
        ahead.all(|place| reads(token) && reads(place.token))
    }

    fn set_place(&mut self, token: Token, place: Option<QueueEntry>) {
        match self.queue.iter().position(|place| place.token == token) {
            Some(index) => drop(self.queue.splice(index..=index, place)),
            None => self.queue.extend(place),
        }
    }

    fn hand_over(&mut self) {
        let Some(first) = self.queue.first().filter(|_| self.seats.is_empty()) else {
            return;
        };
        let (token, look, lapses) = (first.token, first.look, first.lapses);
        let (process, OwnerToken { serial, mode }) = token;
        let (tick, key) = (None, self.name);
        let claim = AcquireRequestId { serial, tick, key };
        if mode != Mode::Exclusive {
            return self.published.push((process, Notification::Retry(claim)));
        }
        self.seat(token, 0, lapses);
        self.set_place(token, None);
        let GrantReply {
            fence,
            reserved_fence_count: spare,
            ..
        } = self.grant(1, true);
        let offer = Notification::Handoff {
            request_id: claim,
            attempt_index: look,
            fence,
            reserved_fence_count: spare,
        };
        self.published.push((process, offer));
    }

    fn grant(&mut self, seats: u16, passes: bool) -> GrantReply {
        let (fence, spare) = (
            self.fence + 1,
            if passes { RESERVED_FENCE_COUNT } else { 0 },
        );
        self.fence = fence + u64::from(spare);
        GrantReply {
            fence,
            reserved_fence_count: spare,
            permit_count: seats,
            rerun_tick: None,
        }
    }

    fn occupied(&self, now: Instant) -> Reply {
        Reply::Occupied {
            expires_in: self.seats.iter().map(|seat| seat.expires - now).min(),
            holder: None,
            needs_replica_ack: false,
        }
    }
}

/// Whether holders with these modes may have one key together.
pub fn compatible(modes: impl Iterator<Item = Mode>) -> bool {
    let modes: Vec<_> = modes.collect();
    let has_room = |mode: &Mode| {
        mode.get_permit_count()
            .is_none_or(|n| modes.len() <= n as usize)
    };
    modes.iter().all(|mode| *mode == modes[0] && has_room(mode))
}
