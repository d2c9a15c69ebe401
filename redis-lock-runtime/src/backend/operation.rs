//! The operations that the engine sends to Redis.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mode::Mode;
use super::outcome::Outcome;
use crate::transport::ConnectionRole;

/// How long after a waiter's last attempt Redis keeps its queue entry, or a lock reserved for it.
/// `lua/queue.lua` defines the same value.
pub(crate) const WAITER_TTL: Duration = Duration::from_secs(1);

/// The options that must be equal for several waiters to share one acquire request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AcquireOptions {
    pub mode: Mode,
    pub lease: Duration,
    pub tick: Option<Arc<TickOptions>>,
}

/// The tick that an acquisition claims together with the lock. Times are Unix milliseconds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TickOptions {
    /// The tick to claim, or 0 to claim only a rerun.
    pub scheduled_at_ms: u64,
    /// The preceding tick if an instance with a slower clock may still claim it, or else 0.
    pub previous_tick_ms: u64,
    /// The earliest time at which the tick record may expire.
    pub keep_until_ms: u64,
    /// Whether to rerun an unfinished run before claiming a new tick.
    pub rerun_unfinished: bool,
    /// `<zone> <schedule>`.
    pub zone_and_schedule: Arc<str>,
}

/// Together with the client ID, identifies the owner of an acquire request or a lock in Redis.
///
/// Requests for different keys often have equal tokens, which a batch then encodes only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct OwnerToken {
    pub serial: u64,
    pub mode: Mode,
}

pub(crate) struct Operation {
    /// The lock's key, without the prefix.
    pub key: Arc<str>,
    pub owner: OwnerToken,
    pub action: Action,
    /// Never later than the execution in Redis, so a lease measured from here never ends too late.
    pub sent_at: Instant,
    /// The engine's index of the wait queue, lease or release that receives the reply.
    pub entity_index: usize,
}

impl Operation {
    pub(super) fn is_acquire(&self) -> bool {
        matches!(self.action, Action::Acquire { .. })
    }

    pub(super) fn is_renewal(&self) -> bool {
        matches!(self.action, Action::Renew { .. })
    }
}

#[derive(PartialEq)]
pub(crate) enum Action {
    Acquire {
        options: AcquireOptions,
        /// How many permits or readers to acquire. It is 1 for an exclusive lock.
        permit_count: u16,
        /// Whether to reserve additional fencing tokens for local handoffs.
        reserves_fences: bool,
        /// Whether to enter or stay in the wait queue in Redis if the lock is occupied.
        joins_queue: bool,
        /// How many attempts of the same acquire request preceded this one.
        attempt_index: u32,
    },
    Renew {
        permit_index: u16,
        lease: Duration,
        /// Requires a connection opened after this instant. It is set when an earlier renewal is
        /// overdue, because that renewal's connection may be unresponsive.
        opened_after: Option<Instant>,
    },
    Release {
        permit_indexes: RangeInclusive<u16>,
        /// How long the lock must stay occupied after the release, to satisfy `min_hold`.
        min_hold_remaining: Duration,
        /// The outcome of a tick's run, and its duration in milliseconds.
        tick_result: Option<(Outcome, u64)>,
    },
}

impl Action {
    pub fn get_connection_role(&self) -> ConnectionRole {
        match self {
            Self::Renew { .. } => ConnectionRole::Renewals,
            _ => ConnectionRole::Locks,
        }
    }
}
