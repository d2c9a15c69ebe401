//! Maps keys to hash slots, and queries a cluster for the nodes that serve each slot.
//!
//! The `redis` crate's cluster client does not expose its connections, but `WAIT` and restart
//! detection apply to a single connection. This crate therefore uses only its slot hashing, and
//! routes requests itself.

use core::fmt::NumBuffer;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::Value;
use redis::cluster_routing::Slot as HashSlot;

use super::connection::{Connection, decode_value};
use super::failure::Failure;
use super::replica_report::ReplicaReport;
use super::slot::Slot;
use crate::config::Address;

const SLOT_COUNT: u16 = 16384;

/// Every slot with its hash tag, computed by hashing 0, 1, 2 and so on until each slot has a tag.
static SLOT_TABLE: LazyLock<HashMap<HashSlot, Slot>> = LazyLock::new(|| {
    let mut untagged_slots: HashMap<_, _> = (0..SLOT_COUNT)
        .filter_map(|number| Some((HashSlot::new(number)?, number)))
        .collect();
    let mut slots = HashMap::with_capacity(untagged_slots.len());
    let mut hash_tag: u32 = 0;
    while !untagged_slots.is_empty() {
        let hash_slot = HashSlot::for_key(hash_tag.format_into(&mut NumBuffer::new()));
        if let Some(number) = untagged_slots.remove(&hash_slot) {
            slots.insert(hash_slot, Slot::Cluster { number, hash_tag });
        }
        hash_tag += 1;
    }
    slots
});

pub(super) fn get_key_slot(key: &[u8]) -> Slot {
    SLOT_TABLE[&HashSlot::for_key(key)]
}

pub(super) fn list_all_slots() -> Vec<Slot> {
    SLOT_TABLE.values().copied().collect()
}

/// One row of `CLUSTER SLOTS`: a contiguous range of slots and the nodes that serve it.
pub(super) struct SlotRange {
    pub slots: RangeInclusive<u16>,
    pub primary: ClusterMember,
    /// Excludes the replicas that a majority of the primaries has marked as failed.
    pub replicas: Vec<ClusterMember>,
}

pub(super) struct ClusterMember {
    host: Option<String>,
    port: u16,
    node_id: String,
}

impl ClusterMember {
    pub fn get_address(&self, queried_address: &Address) -> Address {
        let host = self.host.as_deref().unwrap_or("");
        resolve_address(host, self.port, queried_address)
    }
}

/// Builds an address from a cluster reply. If the node's host is unknown, `host` is `""` or `"?"`
/// and is replaced by the host of `queried_address`.
pub(super) fn resolve_address(host: &str, port: u16, queried_address: &Address) -> Address {
    match (host, queried_address) {
        ("" | "?", Address::Tcp(queried_host, _)) => Address::Tcp(queried_host.clone(), port),
        (host, _) => Address::Tcp(host.to_owned(), port),
    }
}

pub(super) async fn query_slot_ranges(connection: &Connection) -> Result<Vec<SlotRange>, Failure> {
    let rows: Vec<Vec<Value>> = connection
        .run_query(redis::cmd("CLUSTER").arg("SLOTS"))
        .await?;
    rows.into_iter().map(parse_slot_range).collect()
}

fn parse_slot_range(row: Vec<Value>) -> Result<SlotRange, Failure> {
    let mut values = row.into_iter();
    let mut take_value = || values.next().unwrap_or_default();
    Ok(SlotRange {
        slots: decode_value(take_value())?..=decode_value(take_value())?,
        primary: parse_member(take_value())?,
        replicas: values.map(parse_member).collect::<Result<_, _>>()?,
    })
}

fn parse_member(value: Value) -> Result<ClusterMember, Failure> {
    let mut fields: Vec<Value> = decode_value(value)?;
    fields.truncate(3);
    let (host, port, node_id) = decode_value(Value::Array(fields))?;
    Ok(ClusterMember {
        host,
        port,
        node_id,
    })
}

/// Queries a primary for its replicas over `connection`.
///
/// The primary's own `CLUSTER SLOTS` reply is sufficient. It processes a promotion and unassigns
/// its slots atomically, so no reply both assigns it slots and omits the promoted replica.
pub(super) async fn query_replica_report(connection: &Connection) -> ReplicaReport {
    let query = async {
        let node_id: String = connection
            .run_query(redis::cmd("CLUSTER").arg("MYID"))
            .await?;
        let ranges = query_slot_ranges(connection).await?;
        let served_range = ranges.iter().find(|range| range.primary.node_id == node_id);
        Ok(served_range.map(|range| range.replicas.len() as u32))
    };
    match query.await {
        Ok(Some(replica_count)) => ReplicaReport::Stable { replica_count },
        Ok(None) => ReplicaReport::Unstable { replica_count: 0 },
        Err(failure) => ReplicaReport::Unavailable(failure),
    }
}
