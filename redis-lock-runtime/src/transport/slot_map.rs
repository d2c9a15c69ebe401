//! Maps each key to the primary that serves it.

use std::sync::Arc;

use super::deployment::Deployment;
use super::node::Node;
use super::slot::Slot;
#[cfg(feature = "cluster")]
use crate::config::Address;

/// The result of one topology discovery.
pub(crate) struct SlotMap {
    pub deployment: Deployment,
    /// Never empty.
    pub primaries: Vec<Arc<Node>>,
    /// In a cluster, the last slot number and the primary of each slot range, in ascending order.
    #[cfg(feature = "cluster")]
    pub(super) range_ends: Vec<(u16, Arc<Node>)>,
    /// In a cluster, all primaries and replicas. The next discovery can query any of them.
    #[cfg(feature = "cluster")]
    pub(super) member_addresses: Vec<Address>,
}

impl SlotMap {
    pub(super) fn from_single_primary(deployment: Deployment, primary: Arc<Node>) -> Self {
        Self {
            deployment,
            primaries: vec![primary],
            #[cfg(feature = "cluster")]
            range_ends: Vec::new(),
            #[cfg(feature = "cluster")]
            member_addresses: Vec::new(),
        }
    }

    /// Returns the slot of the key that `get_key` returns. `get_key` is called only in a cluster.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub fn get_slot<K: AsRef<[u8]>>(&self, get_key: impl FnOnce() -> K) -> Slot {
        match self.deployment {
            #[cfg(feature = "cluster")]
            Deployment::Cluster => super::cluster::get_key_slot(get_key().as_ref()),
            _ => Slot::Unsharded,
        }
    }

    /// Returns an arbitrary slot that `node` serves.
    pub fn find_slot_on_node(&self, node: &Arc<Node>) -> Option<Slot> {
        let mut slots = node.list_possible_slots().into_iter();
        slots.find(|slot| Arc::ptr_eq(self.get_primary(*slot), node))
    }

    /// Returns the primary that serves `slot`. For an unassigned slot it returns an arbitrary
    /// primary, which replies with an error or a redirect.
    pub fn get_primary(&self, slot: Slot) -> &Arc<Node> {
        match slot {
            Slot::Unsharded => &self.primaries[0],
            #[cfg(feature = "cluster")]
            Slot::Cluster { number, .. } => {
                let range_index = self
                    .range_ends
                    .partition_point(|(last_slot, _)| *last_slot < number);
                self.range_ends
                    .get(range_index)
                    .map_or(&self.primaries[0], |(_, primary)| primary)
            }
        }
    }
}
