//! Discovers the kind of deployment and its primaries, starting from the addresses in the URL.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::deployment::Deployment;
use super::failure::{Failure, FailureKind};
#[cfg(feature = "cluster")]
use super::node::ConnectionRole;
use super::node::Node;
use super::safety_policy::SafetyPolicy;
#[cfg(feature = "sentinel")]
use super::sentinel::SentinelClient;
use super::server_info::{query_hello_field, query_server_info};
use super::slot_map::SlotMap;
use super::topology_source::TopologySource;
use crate::config::{Address, Settings};
use crate::mutex::lock_mutex;

/// How long a health check waits for one node before it continues without that node.
pub(crate) const NODE_QUERY_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Topology {
    settings: Arc<Settings>,
    safety_policy: Arc<dyn SafetyPolicy>,
    /// Successive slot maps share these nodes, so connections and health check results persist.
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    #[cfg(feature = "sentinel")]
    sentinel_client: Option<Arc<SentinelClient>>,
}

impl Topology {
    pub fn new(settings: Arc<Settings>, safety_policy: Arc<dyn SafetyPolicy>) -> Self {
        Self {
            #[cfg(feature = "sentinel")]
            sentinel_client: settings
                .sentinel_group
                .clone()
                .map(|group_name| Arc::new(SentinelClient::new(Arc::clone(&settings), group_name))),
            nodes: Mutex::default(),
            safety_policy,
            settings,
        }
    }

    pub fn get_or_create_node(
        &self,
        address: Address,
        topology_source: TopologySource,
    ) -> Arc<Node> {
        let create_node = |address: &Address| {
            Arc::new(Node::new(
                address.clone(),
                Arc::clone(&self.settings),
                topology_source,
                Arc::clone(&self.safety_policy),
            ))
        };
        let mut nodes = lock_mutex(&self.nodes);
        Arc::clone(nodes.entry(address).or_insert_with_key(create_node))
    }

    /// Returns the current slot map, and retires each primary of `previous_map` that is not in it.
    ///
    /// `round_index` selects the cluster node that is queried first.
    pub async fn discover_slot_map(
        &self,
        previous_map: Option<Arc<SlotMap>>,
        round_index: usize,
    ) -> Result<Arc<SlotMap>, Failure> {
        let slot_map = match previous_map.as_ref() {
            Some(map) if map.deployment == Deployment::Standalone => return Ok(Arc::clone(map)),
            map => {
                self.query_slot_map(map.map(Arc::as_ref), round_index)
                    .await?
            }
        };
        // This iterates over `previous_map` and not `self.nodes`. A cluster node that is importing
        // its first slot is in neither map, but receives redirects and must keep its connections.
        for node in previous_map.iter().flat_map(|map| &map.primaries) {
            let mut primaries = slot_map.primaries.iter();
            if !primaries.any(|primary| Arc::ptr_eq(node, primary)) {
                tracing::info!(node = %node.address, "node is no longer a primary");
                node.mark_retired();
                // If this server is promoted again, it has been a replica in between and has the
                // current data. It then gets a new `Node`, without the old `run_id` or replica
                // count.
                lock_mutex(&self.nodes).remove(&node.address);
            }
        }
        Ok(Arc::new(slot_map))
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    async fn query_slot_map(
        &self,
        previous_map: Option<&SlotMap>,
        round_index: usize,
    ) -> Result<SlotMap, Failure> {
        #[cfg(feature = "sentinel")]
        if let Some(sentinel_client) = &self.sentinel_client {
            let topology_source = TopologySource::Sentinel(Arc::clone(sentinel_client));
            let address = sentinel_client.query_primary_address().await?;
            let primary = self.get_or_create_node(address, topology_source);
            return Ok(SlotMap::from_single_primary(Deployment::Sentinel, primary));
        }
        #[cfg(feature = "cluster")]
        if let Some(previous_map) = previous_map {
            // Query a primary that is in use first. Another member is more likely to have a stale
            // view of the cluster, which would retire a live primary.
            let node = &previous_map.primaries[round_index % previous_map.primaries.len()];
            let query = async {
                let session = node.get_session(ConnectionRole::HealthCheck, None).await?;
                self.query_cluster_map(&session.connection).await
            };
            if let Ok(Ok(slot_map)) = tokio::time::timeout(NODE_QUERY_TIMEOUT, query).await {
                return Ok(slot_map);
            }
            let member_addresses = previous_map.member_addresses.iter();
            let addresses = member_addresses.chain(&self.settings.seeds).collect();
            return self.probe_addresses(addresses).await;
        }
        self.probe_addresses(self.settings.seeds.iter().collect())
            .await
    }

    /// Probes `addresses` concurrently. Returns the first slot map, or else the last failure.
    async fn probe_addresses(&self, addresses: Vec<&Address>) -> Result<SlotMap, Failure> {
        let mut probes: FuturesUnordered<_> = addresses
            .into_iter()
            .map(|address| self.probe_address(address))
            .collect();
        let mut last_failure = Failure::from_outage("no Redis address is configured");
        while let Some(result) = probes.next().await {
            match result {
                Ok(slot_map) => return Ok(slot_map),
                Err(failure) => last_failure = failure,
            }
        }
        Err(last_failure)
    }

    /// Detects the kind of server at `address` on a temporary connection, and builds its slot map.
    async fn probe_address(&self, address: &Address) -> Result<SlotMap, Failure> {
        let (settings, close_token) = (&self.settings, CancellationToken::new());
        let connection =
            Connection::open(settings, address, &settings.credentials, close_token, None).await?;
        let is_cluster = match query_server_info(&connection).await? {
            Some(server_info) if server_info.is_sentinel() => {
                let message = format!(
                    "{address} is a sentinel: write the URL as redis+sentinel://host:port/name"
                );
                return Err(Failure::new(FailureKind::Misconfigured, message));
            }
            Some(server_info) => server_info.is_cluster(),
            None => query_hello_field(&connection, "mode").await? == "cluster",
        };
        if is_cluster {
            return self.query_cluster_map(&connection).await;
        }
        // A standalone server must be the only known address, in the URL and in earlier slot maps.
        let has_other_node = || {
            let nodes = lock_mutex(&self.nodes);
            nodes.keys().any(|node_address| node_address != address)
        };
        if settings.seeds.len() > 1 || has_other_node() {
            let message = format!(
                "{address} is not a cluster node, and only a cluster takes several addresses"
            );
            return Err(Failure::new(FailureKind::Misconfigured, message));
        }
        let node = self.get_or_create_node(address.clone(), TopologySource::Standalone);
        Ok(SlotMap::from_single_primary(Deployment::Standalone, node))
    }

    #[cfg(not(feature = "cluster"))]
    async fn query_cluster_map(&self, _: &Connection) -> Result<SlotMap, Failure> {
        let error = crate::config::build_missing_feature_error("Redis Cluster", "cluster");
        Err(Failure::new(FailureKind::Misconfigured, error))
    }

    #[cfg(feature = "cluster")]
    async fn query_cluster_map(&self, connection: &Connection) -> Result<SlotMap, Failure> {
        let queried_address = connection.get_address();
        let mut ranges = super::cluster::query_slot_ranges(connection).await?;
        ranges.sort_by_key(|range| *range.slots.end());
        let mut primaries = Vec::new();
        let mut range_ends = Vec::new();
        let mut member_addresses = Vec::new();
        for range in ranges {
            let address = range.primary.get_address(queried_address);
            let node = self.get_or_create_node(address.clone(), TopologySource::Cluster);
            if !member_addresses.contains(&address) {
                primaries.push(Arc::clone(&node));
                member_addresses.push(address);
                for replica in &range.replicas {
                    member_addresses.push(replica.get_address(queried_address));
                }
            }
            range_ends.push((*range.slots.end(), node));
        }
        if primaries.is_empty() {
            return Err(Failure::from_outage(format!(
                "CLUSTER SLOTS on {queried_address} lists no assigned slots"
            )));
        }
        Ok(SlotMap {
            deployment: Deployment::Cluster,
            primaries,
            range_ends,
            member_addresses,
        })
    }
}
