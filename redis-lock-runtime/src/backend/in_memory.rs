//! Replaces Redis for `Client::in_memory`. It grants every lock and tick whose key is available in
//! this client.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mode::Mode;
use super::operation::{Action, Operation, OwnerToken};
use super::reply::{GrantReply, Reply};

/// The owner token and permit index of each holder of one lock.
type Holders = HashSet<(OwnerToken, u16)>;

#[derive(Default)]
pub(crate) struct InMemoryBackend {
    holders_by_key: HashMap<Arc<str>, Holders>,
    last_fence: u64,
}

impl InMemoryBackend {
    pub fn execute_operation(&mut self, operation: &Operation) -> Reply {
        let key = &operation.key;
        let holders = self.holders_by_key.entry(Arc::clone(key)).or_default();
        let reply = match &operation.action {
            Action::Acquire { permit_count, .. } => {
                self.last_fence += 1;
                acquire_permits(holders, operation.owner, *permit_count, self.last_fence)
            }
            Action::Renew { .. } => Reply::Succeeded,
            Action::Release { permit_indexes, .. } => {
                for permit_index in permit_indexes.clone() {
                    holders.remove(&(operation.owner, permit_index));
                }
                Reply::Succeeded
            }
        };
        if holders.is_empty() {
            self.holders_by_key.remove(key);
        }
        reply
    }
}

fn acquire_permits(
    holders: &mut Holders,
    owner: OwnerToken,
    requested_count: u16,
    fence: u64,
) -> Reply {
    let any_holder = holders.iter().next();
    let held_mode = any_holder.map_or(owner.mode, |(holder, _)| holder.mode);
    let available_count = match (owner.mode.get_permit_count(), held_mode.get_permit_count()) {
        (Some(requested_limit), Some(held_limit)) if requested_limit != held_limit => {
            return Reply::PermitMismatch(held_limit);
        }
        (Some(limit), Some(_)) => limit as usize - holders.len(),
        _ if (owner.mode, held_mode) == (Mode::Shared, Mode::Shared) => usize::MAX,
        _ => 0,
    };
    let granted_count = available_count.min(requested_count.into()) as u16;
    holders.extend((0..granted_count).map(|permit_index| (owner, permit_index)));
    match granted_count {
        0 => Reply::Occupied {
            expires_in: None,
            holder: None,
            needs_replica_ack: false,
        },
        permit_count => Reply::Granted(GrantReply {
            fence,
            reserved_fence_count: 0,
            permit_count,
            rerun_tick: None,
        }),
    }
}
