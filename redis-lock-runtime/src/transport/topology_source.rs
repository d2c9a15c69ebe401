//! Selects the source of a primary's replica report for each kind of deployment.

use super::connection::Connection;
use super::replica_report::ReplicaReport;
use super::slot::Slot;
use crate::config::Address;

/// The source that lists a primary's replicas, in addition to that primary's `INFO`.
#[derive(Clone)]
pub(super) enum TopologySource {
    /// There is no additional source.
    Standalone,
    #[cfg(feature = "sentinel")]
    Sentinel(std::sync::Arc<super::sentinel::SentinelClient>),
    #[cfg(feature = "cluster")]
    Cluster,
}

impl TopologySource {
    /// Queries the replicas of the primary at `address`, to which `connection` is connected.
    #[cfg_attr(
        not(all(feature = "sentinel", feature = "cluster")),
        allow(unused_variables)
    )]
    pub async fn query_replica_report(
        &self,
        address: &Address,
        connection: &Connection,
    ) -> ReplicaReport {
        match self {
            Self::Standalone => ReplicaReport::Standalone,
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinel_client) => sentinel_client.query_replica_report(address).await,
            #[cfg(feature = "cluster")]
            Self::Cluster => super::cluster::query_replica_report(connection).await,
        }
    }

    /// Lists every slot that the node may own.
    pub fn list_possible_slots(&self) -> Vec<Slot> {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster => super::cluster::list_all_slots(),
            _ => vec![Slot::Unsharded],
        }
    }
}
