//! The kinds of fault, and a seeded order for them.

use fastrand::Rng;

use crate::deployment::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ScriptFlush,
    ClientKill,
    OutOfMemory,
    KillWorker,
    /// Pauses a worker for longer than its lease.
    PauseWorker,
    /// Pauses a primary too briefly to cause a failover.
    PausePrimaryBriefly,
    RestartWithoutData,
    RestartFromSnapshot,
    /// Requests a failover while the old primary is running.
    Failover,
    /// Kills a primary that has writes which its replicas lack.
    KillPrimary,
    /// Pauses a primary until after a failover. When it resumes, it still acts as a primary.
    PausePrimaryUntilFailover,
    KillReplica,
    KillSentinel,
    MigrateSlot,
}

impl Fault {
    /// Returns the faults that apply to `topology`.
    pub fn list_for_topology(topology: Topology) -> Vec<Self> {
        use Fault::*;
        let mut faults = vec![
            ScriptFlush,
            ClientKill,
            OutOfMemory,
            KillWorker,
            PauseWorker,
            PausePrimaryBriefly,
            RestartWithoutData,
            RestartFromSnapshot,
        ];
        let replication_faults = [
            Failover,
            KillPrimary,
            PausePrimaryUntilFailover,
            KillReplica,
        ];
        match topology {
            Topology::Standalone => {}
            Topology::Sentinel { .. } => {
                faults.extend(replication_faults.into_iter().chain([KillSentinel]))
            }
            Topology::Cluster { .. } => {
                faults.extend(replication_faults.into_iter().chain([MigrateSlot]))
            }
        }
        faults
    }

    /// Returns whether clients must count the replicas of a primary again after this fault.
    pub(super) fn changes_replicas(self) -> bool {
        use Fault::*;
        matches!(
            self,
            RestartWithoutData
                | RestartFromSnapshot
                | Failover
                | KillPrimary
                | PausePrimaryUntilFailover
                | KillReplica
        )
    }
}

/// Returns an endless sequence of rounds. Each has every fault for `topology` in a random order.
pub fn generate_schedule(topology: Topology, seed: u64) -> impl Iterator<Item = Fault> {
    let mut rng = Rng::with_seed(seed);
    let generate_round = move || {
        let mut faults = Fault::list_for_topology(topology);
        rng.shuffle(&mut faults);
        faults
    };
    std::iter::repeat_with(generate_round).flatten()
}
