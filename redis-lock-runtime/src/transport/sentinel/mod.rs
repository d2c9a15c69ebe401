//! Queries the sentinels for the current primary and its live replicas.
//!
//! The `redis` crate's Sentinel client accepts the first reply from any sentinel, and reports
//! neither a failover in progress nor whether a majority agrees. This module therefore queries all
//! sentinels itself: `view` parses each one's reply, and `aggregate` combines the replies.

mod aggregate;
mod client;
mod view;

pub(super) use client::SentinelClient;
