//! The result of a primary's health check.

use std::time::Instant;

use super::failure::Failure;
use super::server_clock::ServerClock;

#[derive(Clone)]
pub(crate) struct NodeInfo {
    pub clock: ServerClock,
    /// How many replicas must acknowledge a write before it is reported as successful.
    pub required_ack_count: u32,
    /// Changes when the server restarts. `None` if an ACL forbids `INFO`.
    pub run_id: Option<String>,
    /// Why the server must not store any new lock or timer.
    pub misconfiguration: Option<Failure>,
    /// When the health check started. It orders the results of concurrent checks.
    pub(super) check_started_at: Instant,
}
