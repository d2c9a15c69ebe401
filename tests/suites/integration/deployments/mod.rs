//! Sentinel, Cluster, replication, TLS, ACLs and eviction, including failovers and restarts.

mod acl;
mod cluster;
mod eviction;
mod failover;
mod replicas;
mod restart;
mod sentinel;
mod support;
#[cfg(feature = "tls")]
mod tls;
