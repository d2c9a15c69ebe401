//! Refuses a server that may evict a held lock.

use crate::transport::{Failure, FailureKind, ServerInfo};

/// Returns the error for a server whose memory policy can evict keys, or `None` if it cannot.
pub(super) fn find_eviction_risk(server_info: &ServerInfo) -> Option<Failure> {
    let policy = server_info.get_active_maxmemory_policy()?;
    (policy != "noeviction").then(|| {
        let message = format!(
            "Redis may evict held locks, because maxmemory is set and maxmemory-policy is {policy}: \
             set maxmemory-policy to noeviction, or accept the risk with allow_eviction=true"
        );
        Failure::new(FailureKind::Misconfigured, message)
    })
}
