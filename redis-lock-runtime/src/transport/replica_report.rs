//! What the sentinels or the cluster report about a primary's replicas.

use super::failure::Failure;

#[derive(Debug)]
#[cfg_attr(not(any(feature = "sentinel", feature = "cluster")), expect(dead_code))]
pub(crate) enum ReplicaReport {
    /// The server is standalone, so only its own `INFO` lists its replicas.
    Standalone,
    /// The node is the primary and no failover is in progress. It has `replica_count` live
    /// replicas, and any others are confirmed down.
    Stable { replica_count: u32 },
    /// A failover may be in progress. `replica_count` replicas could be promoted, and a replica
    /// that an earlier report counted may be missing because it is being promoted.
    Unstable { replica_count: u32 },
    /// The query failed, or the sentinels name another node as the primary.
    Unavailable(Failure),
}
