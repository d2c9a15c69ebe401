//! The result of an operation.

use std::time::Duration;

use crate::error::Holder;
use crate::transport::Failure;

#[derive(Debug, Clone, Copy)]
pub(crate) struct GrantReply {
    pub fence: u64,
    /// How many consecutive fencing tokens after `fence` are reserved for local handoffs.
    pub reserved_fence_count: u16,
    /// How many of the requested permits were granted.
    pub permit_count: u16,
    /// An earlier, unfinished tick to rerun instead of the requested tick, in Unix milliseconds.
    pub rerun_tick: Option<u64>,
}

#[derive(Clone)]
pub(crate) enum Reply {
    Granted(GrantReply),
    /// The lock is held or reserved by another owner, or an earlier waiter has priority.
    Occupied {
        /// The time until the lock or one permit is free if no holder renews it, if known.
        expires_in: Option<Duration>,
        holder: Option<Box<Holder>>,
        /// Whether replicas must acknowledge a grant. If so, a handoff notification is not a grant,
        /// and the waiter must make another attempt.
        needs_replica_ack: bool,
    },
    /// Another request has already claimed the tick.
    TickTaken,
    /// The current holders use this permit count, which differs from the requested one.
    PermitMismatch(u32),
    /// The renewal or release succeeded.
    Succeeded,
    /// The primary released the lock, but a replica did not acknowledge that, so a failover could
    /// restore the lock.
    ReleasedUnreplicated,
    /// The owner token of a renewal or release does not hold the lock.
    NotOwner,
    Failed(Failure),
}
