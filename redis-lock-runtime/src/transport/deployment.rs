//! The kinds of Redis deployment.

use std::fmt;

/// The kind of deployment that a client connects to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deployment {
    /// One primary at a fixed address, with or without replicas.
    Standalone,
    /// A primary that is discovered through Redis Sentinel.
    Sentinel,
    /// Redis Cluster.
    Cluster,
    /// A client from `Client::in_memory`, which uses no Redis server.
    InMemory,
}

impl fmt::Display for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standalone => "standalone",
            Self::Sentinel => "Sentinel",
            Self::Cluster => "Cluster",
            Self::InMemory => "in memory",
        })
    }
}
