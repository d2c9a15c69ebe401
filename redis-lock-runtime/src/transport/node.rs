//! One primary: its connections and its health checks.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::connection::{Connection, MessageCallback};
use super::failure::Failure;
use super::node_info::NodeInfo;
use super::reconnecting_connection::ReconnectingConnection;
use super::safety_policy::{NodeObservation, SafetyPolicy};
use super::server_clock::{ServerClock, parse_time_reply};
use super::server_info::{ServerInfo, query_hello_field, query_server_info};
use super::session::Session;
use super::slot::Slot;
use super::topology_source::TopologySource;
use crate::config::{Address, Settings};
use crate::mutex::lock_mutex;

/// A class of requests with its own connection, so that it never queues behind another class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ConnectionRole {
    /// Acquisitions and releases.
    Locks,
    /// Lease renewals.
    Renewals,
    /// Timers, expiry claims and inspection.
    Calls,
    /// Health checks. They must complete while `WAIT` blocks the other connections on a failed
    /// replica, because only a health check lowers `required_ack_count`.
    HealthCheck,
}

impl ConnectionRole {
    const COUNT: usize = 4;
}

pub(crate) struct Node {
    pub address: Address,
    settings: Arc<Settings>,
    topology_source: TopologySource,
    safety_policy: Arc<dyn SafetyPolicy>,
    /// Indexed by [`ConnectionRole`].
    connections: [ReconnectingConnection; ConnectionRole::COUNT],
    /// The result of the latest successful health check.
    info: Mutex<Option<Arc<NodeInfo>>>,
    /// Serializes updates of `info`, so that an older result never replaces a newer one.
    info_update_lock: tokio::sync::Mutex<()>,
    /// Held while a new connection checks a server with an unknown `run_id`. After a failover all
    /// roles connect concurrently, and the first connection's check is sufficient for the others.
    initial_check_lock: tokio::sync::Mutex<()>,
    /// Cancelled when the node is retired. It closes all current and future connections.
    retirement_token: CancellationToken,
    /// A child of `retirement_token` that closes only the connections opened so far.
    disconnect_token: Mutex<CancellationToken>,
}

impl Node {
    pub(super) fn new(
        address: Address,
        settings: Arc<Settings>,
        topology_source: TopologySource,
        safety_policy: Arc<dyn SafetyPolicy>,
    ) -> Self {
        let retirement_token = CancellationToken::new();
        Self {
            address,
            settings,
            topology_source,
            safety_policy,
            connections: Default::default(),
            info: Mutex::default(),
            info_update_lock: tokio::sync::Mutex::default(),
            initial_check_lock: tokio::sync::Mutex::default(),
            disconnect_token: Mutex::new(retirement_token.child_token()),
            retirement_token,
        }
    }

    /// Closes every connection permanently, because another node has replaced this primary.
    pub(super) fn mark_retired(&self) {
        self.retirement_token.cancel();
    }

    pub fn is_retired(&self) -> bool {
        self.retirement_token.is_cancelled()
    }

    pub(super) fn list_possible_slots(&self) -> Vec<Slot> {
        self.topology_source.list_possible_slots()
    }

    pub fn get_info(&self) -> Option<Arc<NodeInfo>> {
        lock_mutex(&self.info).clone()
    }

    /// Returns a session on the connection for `role`. Opens a new connection if that one is
    /// closed, or was not opened after `opened_after`.
    pub async fn get_session(
        self: &Arc<Self>,
        role: ConnectionRole,
        opened_after: Option<Instant>,
    ) -> Result<Session, Failure> {
        let open_connection = || {
            let node = Arc::clone(self);
            async move { node.open_connection(None).await }
        };
        let connection = self.connections[role as usize]
            .get_or_open_connection(opened_after, open_connection)
            .await?;
        let node_info = self.get_info().ok_or_else(|| {
            Failure::from_outage(format!("{} has not passed a health check", self.address))
        })?;
        Ok(Session::new(
            connection,
            node_info,
            self.settings.get_request_timeout(),
        ))
    }

    /// Opens a connection.
    ///
    /// The server may have restarted since the last health check and lost its locks. If its
    /// `run_id` is unknown, a health check therefore completes before any request is sent on the
    /// connection.
    pub async fn open_connection(
        &self,
        on_message: Option<MessageCallback>,
    ) -> Result<Connection, Failure> {
        let close_token = lock_mutex(&self.disconnect_token).child_token();
        let open_future = Connection::open(
            &self.settings,
            &self.address,
            &self.settings.credentials,
            close_token,
            on_message,
        );
        let open_result = self.retirement_token.run_until_cancelled(open_future).await;
        let connection = open_result.ok_or_else(|| {
            Failure::from_outage(format!("{} is no longer a primary", self.address))
        })??;
        let run_id = self
            .query_primary_info(&connection)
            .await?
            .and_then(|server_info| server_info.get_run_id());
        let is_run_id_known = || self.get_info().is_some_and(|info| info.run_id == run_id);
        if !is_run_id_known() {
            let _guard = self.initial_check_lock.lock().await;
            if !is_run_id_known() {
                self.refresh_info(&connection).await?;
            }
        }
        Ok(connection)
    }

    /// Runs a health check, and returns the updated [`NodeInfo`].
    pub async fn check_health(self: &Arc<Self>) -> Result<Arc<NodeInfo>, Failure> {
        let session = self.get_session(ConnectionRole::HealthCheck, None).await?;
        self.refresh_info(&session.connection).await
    }

    /// Returns `INFO`, or `None` if an ACL forbids it. Fails if the server is a replica.
    async fn query_primary_info(
        &self,
        connection: &Connection,
    ) -> Result<Option<ServerInfo>, Failure> {
        let server_info = query_server_info(connection).await?;
        let is_replica = match &server_info {
            Some(server_info) => server_info.is_replica(),
            None => query_hello_field(connection, "role").await? == "replica",
        };
        if is_replica {
            // Reconnect, because the address may already resolve to the new primary.
            self.close_connections();
            let message = format!("{} is a replica, not a primary", self.address);
            return Err(Failure::from_outage(message));
        }
        Ok(server_info)
    }

    /// Closes the current connections, but allows new ones.
    fn close_connections(&self) {
        let next_token = self.retirement_token.child_token();
        std::mem::replace(&mut *lock_mutex(&self.disconnect_token), next_token).cancel();
    }

    /// Queries the server and the topology source, applies the safety policy and stores the result.
    async fn refresh_info(&self, connection: &Connection) -> Result<Arc<NodeInfo>, Failure> {
        let started_at = Instant::now();
        let reported_time = parse_time_reply(connection.run_query(&redis::cmd("TIME")).await?);
        let previous_clock = self.get_info().map(|info| info.clock);
        let clock = ServerClock::from_sample(previous_clock, reported_time, started_at);
        // `INFO` must be read before the replica report. A promoted replica disappears from `INFO`
        // like a failed one, and only a report taken afterwards is certain to show that failover.
        let server_info = self.query_primary_info(connection).await?;
        let replica_report = self
            .topology_source
            .query_replica_report(&self.address, connection)
            .await;

        let _guard = self.info_update_lock.lock().await;
        let previous_info = self.get_info();
        if let Some(info) = &previous_info
            && info.check_started_at > started_at
        {
            // A check that started later has already stored its result.
            return Ok(Arc::clone(info));
        }
        let previous_info = previous_info.as_deref();
        let observation = NodeObservation {
            address: &self.address,
            connection,
            list_possible_slots: &|| self.list_possible_slots(),
            server_info: server_info.as_ref(),
            replica_report,
            previous_run_id: previous_info.and_then(|info| info.run_id.as_deref()),
            previous_ack_count: previous_info.map(|info| info.required_ack_count),
        };
        let requirements = self.safety_policy.evaluate_node(observation).await?;
        let node_info = Arc::new(NodeInfo {
            clock,
            required_ack_count: requirements.required_ack_count,
            run_id: server_info.as_ref().and_then(ServerInfo::get_run_id),
            misconfiguration: requirements.misconfiguration,
            check_started_at: started_at,
        });
        *lock_mutex(&self.info) = Some(Arc::clone(&node_info));
        Ok(node_info)
    }
}
