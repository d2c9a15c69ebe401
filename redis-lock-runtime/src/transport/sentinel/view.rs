//! Parses one sentinel's view of the primary, its replicas and the other sentinels.

use std::collections::HashMap;

use crate::config::Address;

/// The description of one server in a reply to `SENTINEL MASTER`, `REPLICAS` or `SENTINELS`.
pub(super) type Fields = HashMap<String, String>;

pub(super) struct SentinelView {
    /// The sentinel's unique ID, from `SENTINEL MYID`.
    pub id: String,
    pub primary: Address,
    /// The configuration epoch. Each failover increases it.
    pub epoch: u64,
    pub other_sentinels: Vec<Address>,
    /// Whether this sentinel is the leader of a failover in progress. The others do not report it.
    pub is_leading_failover: bool,
    /// The replicas that this sentinel has not marked as down, and that have synchronized before.
    live_replicas: Vec<(Address, ReplicaState)>,
}

/// The replication state that a listed replica last reported to the sentinel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReplicaState {
    /// It replicates the primary of this view.
    ReplicatingPrimary,
    /// It replicates another node, because the sentinels have not reconfigured it yet.
    ReplicatingOtherNode,
    /// It has not reported since the last failover. A failed former primary also has this state.
    Unknown,
    /// It reports that it is a primary. It is either a former primary that has not been demoted
    /// yet, or a replica that a sentinel has just promoted.
    Primary,
}

impl SentinelView {
    pub fn new(
        id: String,
        primary: Address,
        group: &Fields,
        replicas: &[Fields],
        other_sentinels: &[Fields],
    ) -> Self {
        let replica_addresses: Vec<_> = replicas.iter().filter_map(parse_address).collect();
        let parse_replica = |replica| {
            let state = parse_replica_state(replica, &primary, &replica_addresses);
            Some((parse_address(replica)?, state))
        };
        let live_replicas = replicas.iter().filter(|replica| is_replica_live(replica));
        Self {
            id,
            epoch: get_field(group, "config-epoch").parse().unwrap_or(0),
            other_sentinels: other_sentinels.iter().filter_map(parse_address).collect(),
            is_leading_failover: get_field(group, "flags").contains("failover_in_progress"),
            live_replicas: live_replicas.filter_map(parse_replica).collect(),
            primary,
        }
    }

    /// Counts the live replicas whose state satisfies `predicate`.
    ///
    /// It excludes `primary`, which a sentinel still lists as a replica during its promotion.
    pub fn count_replicas(
        &self,
        primary: &Address,
        predicate: impl Fn(ReplicaState) -> bool,
    ) -> u32 {
        self.live_replicas
            .iter()
            .filter(|(address, state)| address != primary && predicate(*state))
            .count() as u32
    }

    /// Counts the replicas that could replace `primary`.
    ///
    /// A second failover can promote a replica that has not yet connected to `primary`, so one that
    /// still replicates another node counts too.
    pub fn count_promotion_candidates(&self, primary: &Address) -> u32 {
        self.count_replicas(primary, |state| match state {
            ReplicaState::ReplicatingPrimary | ReplicaState::ReplicatingOtherNode => true,
            // During a failover this may be the promoted replica. Otherwise it is a former primary.
            ReplicaState::Primary => self.is_leading_failover,
            ReplicaState::Unknown => false,
        })
    }
}

fn is_replica_live(replica: &Fields) -> bool {
    // This field is negative if the replica has never synchronized. Only its sign is useful: it is
    // 0 both while the link is up and in the first second after the link fails.
    let has_never_synced = get_field(replica, "master-link-down-time").starts_with('-');
    !get_field(replica, "flags").contains("s_down") && !has_never_synced
}

fn parse_replica_state(
    replica: &Fields,
    primary: &Address,
    replica_addresses: &[Address],
) -> ReplicaState {
    if get_field(replica, "role-reported") != "slave" {
        return ReplicaState::Primary;
    }
    let upstream_port = get_field(replica, "master-port").parse().unwrap_or(0);
    let upstream = Address::Tcp(get_field(replica, "master-host").to_owned(), upstream_port);
    // A replica may use another host name for the primary than the sentinels do. An upstream that
    // has the primary's port and is not a listed replica is assumed to be the primary.
    let is_primary_alias = matches!(primary, Address::Tcp(_, port) if *port == upstream_port)
        && !replica_addresses.contains(&upstream);
    match upstream_port {
        0 => ReplicaState::Unknown,
        _ if upstream == *primary || is_primary_alias => ReplicaState::ReplicatingPrimary,
        _ => ReplicaState::ReplicatingOtherNode,
    }
}

fn parse_address(fields: &Fields) -> Option<Address> {
    let port = get_field(fields, "port").parse().ok()?;
    Some(Address::Tcp(get_field(fields, "ip").to_owned(), port))
}

fn get_field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}
