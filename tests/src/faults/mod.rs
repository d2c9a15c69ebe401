//! The fault harness: worker processes generate load, one fault is injected at a time, and the
//! recorded history is checked.

mod checker;
mod fault;
mod harness;
mod history;
mod workload;

pub use checker::Violation;
pub use fault::{Fault, generate_schedule};
pub use harness::{EventCounts, FaultHarness};
pub use workload::{LEASE, run_workload};

use crate::deployment::Topology;

/// The topologies that `scripts/faults` runs on.
pub const TOPOLOGIES: [Topology; 4] = [
    Topology::Standalone,
    Topology::Sentinel { replicas: 1 },
    Topology::Sentinel { replicas: 2 },
    Topology::Cluster { replicas: 1 },
];
