//! The unit of routing: a cluster hash slot, or the whole keyspace of a single server.

/// A set of keys that one script call may access together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Slot {
    /// All keys of a server that is not in a cluster.
    Unsharded,
    #[cfg(feature = "cluster")]
    Cluster {
        number: u16,
        /// The smallest integer that hashes to this slot. Auxiliary keys use it as their hash tag.
        hash_tag: u32,
    },
}
