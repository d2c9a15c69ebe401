//! Starts a primary with replicas and sentinels, and queries the sentinels.

use std::collections::HashMap;

use redis_lock_runtime::testing::Server;

use super::node::{start_node, wait_for_replicas};
use crate::raw_connection::RawConnection;
use crate::wait::block_until;

/// The name under which the sentinels monitor the primary.
pub const SENTINEL_GROUP: &str = "locks";

const SENTINEL_COUNT: usize = 3;

/// A sentinel's description of one server.
type ServerFields = HashMap<String, String>;

/// Returns the data nodes, with the primary first, and the sentinels.
pub(super) fn start_group(
    replica_count: usize,
    node_config: &str,
    sentinel_config: &str,
) -> (Vec<Server>, Vec<Server>) {
    let mut nodes = vec![start_node(node_config)];
    let primary_port = nodes[0].port();
    let replica_config = format!("replicaof 127.0.0.1 {primary_port}\n{node_config}");
    nodes.extend((0..replica_count).map(|_| start_node(&replica_config)));
    // A sentinel discovers new replicas only every ten seconds, so start the sentinels after them.
    wait_for_replicas(&nodes[0], replica_count);

    let config = format!(
        "sentinel monitor {SENTINEL_GROUP} 127.0.0.1 {primary_port} 2\n\
         sentinel down-after-milliseconds {SENTINEL_GROUP} 1000\n\
         sentinel failover-timeout {SENTINEL_GROUP} 3000\n\
         sentinel parallel-syncs {SENTINEL_GROUP} 8\n\
         {sentinel_config}"
    );
    let sentinels: Vec<_> = (0..SENTINEL_COUNT)
        .map(|_| Server::with_config(&config, ["--sentinel"]))
        .collect();
    wait_until_healthy(&sentinels, replica_count);
    (nodes, sentinels)
}

/// Waits until every sentinel reports `replica_count` connected replicas and all other sentinels.
pub(super) fn wait_until_healthy(sentinels: &[Server], replica_count: usize) {
    for sentinel in sentinels.iter().map(RawConnection::from_server) {
        block_until("a sentinel to discover the replicas and its peers", || {
            let primary_port = get_primary_port(&sentinel).to_string();
            let is_connected = |replica: &ServerFields| {
                replica["master-port"] == primary_port && replica["master-link-status"] == "ok"
            };
            let replicas = list_healthy_servers(&sentinel, "REPLICAS", "slave");
            replicas.filter(is_connected).count() == replica_count
                && list_healthy_servers(&sentinel, "SENTINELS", "sentinel").count()
                    == SENTINEL_COUNT - 1
        });
    }
}

/// Returns the servers of `SENTINEL <subcommand>` that have replied and have no flag except `role`.
fn list_healthy_servers(
    sentinel: &RawConnection,
    subcommand: &str,
    role: &str,
) -> impl Iterator<Item = ServerFields> {
    let servers: Vec<ServerFields> = sentinel.run_query(&["SENTINEL", subcommand, SENTINEL_GROUP]);
    servers.into_iter().filter(move |server| {
        let reported_role = server.get("role-reported");
        server["flags"] == role
            && !server["runid"].is_empty()
            && reported_role.is_none_or(|reported_role| reported_role == role)
    })
}

/// Waits until all sentinels report the same primary and no failover, and returns its port.
pub(super) fn wait_for_agreed_primary(sentinels: &[Server]) -> u16 {
    let connections: Vec<_> = sentinels.iter().map(RawConnection::from_server).collect();
    let mut primary_port = 0;
    block_until("the sentinels to agree on the primary", || {
        primary_port = get_primary_port(&connections[0]);
        connections.iter().all(|sentinel| {
            let primary: ServerFields = sentinel.run_query(&["SENTINEL", "MASTER", SENTINEL_GROUP]);
            primary["flags"] == "master" && primary["port"] == primary_port.to_string()
        })
    });
    primary_port
}

pub(super) fn get_primary_port(sentinel: &RawConnection) -> u16 {
    let (_host, port): (String, u16) =
        sentinel.run_query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SENTINEL_GROUP]);
    port
}
