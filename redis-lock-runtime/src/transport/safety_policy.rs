//! The interface through which `safety` decides when a node may be used.

use futures_util::future::BoxFuture;

use super::connection::Connection;
use super::failure::Failure;
use super::replica_report::ReplicaReport;
use super::server_info::ServerInfo;
use super::slot::Slot;
use crate::config::Address;

/// Evaluates each health check of a primary. No request is sent to a server with a new `run_id`
/// until this has succeeded.
pub(crate) trait SafetyPolicy: Send + Sync {
    fn evaluate_node<'a>(
        &'a self,
        observation: NodeObservation<'a>,
    ) -> BoxFuture<'a, Result<WriteRequirements, Failure>>;
}

/// The data that one health check read from a primary, and the result of the previous check.
pub(crate) struct NodeObservation<'a> {
    pub address: &'a Address,
    /// The connection that `server_info` was read from.
    pub connection: &'a Connection,
    /// Lists every slot that the node may own.
    pub list_possible_slots: &'a (dyn Fn() -> Vec<Slot> + Sync),
    /// `None` if an ACL forbids `INFO`.
    pub server_info: Option<&'a ServerInfo>,
    pub replica_report: ReplicaReport,
    pub previous_run_id: Option<&'a str>,
    pub previous_ack_count: Option<u32>,
}

/// The conditions under which a write to a primary is safe.
pub(crate) struct WriteRequirements {
    /// How many replicas must acknowledge each write.
    pub required_ack_count: u32,
    /// Why the server must not store any new lock or timer.
    pub misconfiguration: Option<Failure>,
}
