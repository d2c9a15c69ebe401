//! Starts and controls real Redis deployments.

mod cluster;
mod node;
mod operations;
mod sentinel;
mod servers;
mod topology;

pub use sentinel::SENTINEL_GROUP;
pub use servers::Deployment;
pub use topology::Topology;
