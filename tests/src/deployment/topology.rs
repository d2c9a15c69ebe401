//! The kinds of deployment that tests run on.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topology {
    Standalone,
    /// A primary with `replicas` replicas, and three sentinels.
    Sentinel {
        replicas: usize,
    },
    /// Three primaries, each with `replicas` replicas.
    Cluster {
        replicas: usize,
    },
}

impl fmt::Display for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match self {
            Self::Standalone => "standalone".to_owned(),
            Self::Sentinel { replicas } => format!("sentinel+{replicas}"),
            Self::Cluster { replicas } => format!("cluster+{replicas}"),
        })
    }
}
