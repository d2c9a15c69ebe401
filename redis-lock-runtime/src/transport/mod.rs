//! Routes requests to the Redis primary that serves their key, and reports whether its replicas
//! acknowledged each write. This module contains no lock logic.
//!
//! A request passes through these types, all on the driver's runtime:
//!
//! 1. [`Transport`] holds the current [`SlotMap`], which maps a key's [`Slot`] to a [`Node`].
//! 2. The [`Node`] holds one [`Connection`] for each [`ConnectionRole`], and the `NodeInfo` from
//!    its last health check.
//! 3. A [`Session`] combines a connection with that `NodeInfo`. It sends each [`ScriptCall`], and
//!    then `WAIT` if the primary has replicas.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod deployment;
mod failure;
mod handle;
mod node;
mod node_info;
mod reconnecting_connection;
mod replica_report;
mod safety_policy;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server_clock;
mod server_info;
mod session;
mod slot;
mod slot_map;
mod subscription;
mod topology;
mod topology_source;

pub(crate) use connection::{Connection, decode_value};
pub use deployment::Deployment;
pub(crate) use failure::{Failure, FailureKind};
pub(crate) use handle::Transport;
pub(crate) use node::{ConnectionRole, Node};
pub(crate) use replica_report::ReplicaReport;
pub(crate) use safety_policy::{NodeObservation, SafetyPolicy, WriteRequirements};
pub(crate) use script::{Script, ScriptCall, lua};
pub(crate) use server_info::ServerInfo;
pub(crate) use session::{ReplicaAck, Session};
pub(crate) use slot::Slot;
pub(crate) use slot_map::SlotMap;
pub(crate) use subscription::SubscriptionEvent;
pub(crate) use topology::NODE_QUERY_TIMEOUT;
