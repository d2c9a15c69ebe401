//! Starts a Redis Cluster, and queries its slot assignment.

use redis::{Value, from_redis_value_ref};
use redis_lock_runtime::testing::Server;

use super::node::{start_node, wait_for_replicas};
use crate::raw_connection::RawConnection;
use crate::wait::block_until;

const PRIMARY_COUNT: usize = 3;
const SLOT_COUNT: usize = 16_384;

/// A replica may be promoted however long it has been disconnected, and one failed shard does not
/// stop the others.
const CLUSTER_CONFIG: &str = "cluster-enabled yes\n\
                              cluster-node-timeout 1500\n\
                              cluster-replica-validity-factor 0\n\
                              cluster-allow-replica-migration no\n\
                              cluster-require-full-coverage no\n";

pub(super) fn start_cluster_node(config: &str) -> Server {
    start_node(&format!("{CLUSTER_CONFIG}{config}"))
}

/// Returns the primaries, followed by `replica_count` replicas of each.
pub(super) fn start_cluster(replica_count: usize, config: &str) -> Vec<Server> {
    let node_count = PRIMARY_COUNT * (1 + replica_count);
    let nodes: Vec<_> = (0..node_count)
        .map(|_| start_cluster_node(config))
        .collect();
    let connections: Vec<_> = nodes.iter().map(RawConnection::from_server).collect();
    for (index, redis) in connections.iter().enumerate() {
        redis.run_command(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
    }
    for (index, redis) in connections[..PRIMARY_COUNT].iter().enumerate() {
        let slots = index * SLOT_COUNT / PRIMARY_COUNT..(index + 1) * SLOT_COUNT / PRIMARY_COUNT;
        let command = redis::cmd("CLUSTER")
            .arg("ADDSLOTS")
            .arg(Vec::from_iter(slots))
            .take();
        redis.send_command::<()>(&command).unwrap();
    }
    connect_nodes(&nodes);

    for (index, redis) in connections.iter().enumerate().skip(PRIMARY_COUNT) {
        let primary_id = get_node_id(&connections[index % PRIMARY_COUNT]);
        redis.run_command(&["CLUSTER", "REPLICATE", &primary_id]);
    }
    for primary in &nodes[..PRIMARY_COUNT] {
        wait_for_replicas(primary, replica_count);
    }
    wait_until_healthy(&nodes, replica_count);
    nodes
}

/// Waits until every node reports the same primaries, each with `replica_count` replicas.
pub(super) fn wait_until_healthy(nodes: &[Server], replica_count: usize) {
    let connections: Vec<_> = nodes.iter().map(RawConnection::from_server).collect();
    let list_primaries = |redis: &RawConnection| -> Vec<Value> {
        let ranges = list_slot_ranges(redis);
        ranges.iter().map(|range| range[2].clone()).collect()
    };
    for redis in &connections {
        block_until("a node to report the primary of every slot", || {
            is_cluster_ok(redis)
                && !redis
                    .run_query::<String>(&["CLUSTER", "NODES"])
                    .contains("fail")
                && list_slot_ranges(redis)
                    .iter()
                    .all(|range| range.len() == 3 + replica_count)
                && redis.get_reply_field(&["CLUSTER", "INFO"], "cluster_slots_ok")
                    == Some(SLOT_COUNT.to_string())
                && list_primaries(redis) == list_primaries(&connections[0])
        });
    }
}

pub(super) fn is_cluster_ok(redis: &RawConnection) -> bool {
    let state = redis.get_reply_field(&["CLUSTER", "INFO"], "cluster_state");
    state.as_deref() == Some("ok")
}

/// Sends `CLUSTER MEET` for every pair of running nodes, which is faster than gossip.
pub(super) fn connect_nodes(nodes: &[Server]) {
    let nodes: Vec<_> = nodes.iter().filter(|node| node.is_running()).collect();
    let connections: Vec<_> = nodes
        .iter()
        .copied()
        .map(RawConnection::from_server)
        .collect();
    for (index, redis) in connections.iter().enumerate() {
        for peer in &nodes[..index] {
            redis.run_command(&["CLUSTER", "MEET", "127.0.0.1", &peer.port().to_string()]);
        }
    }
    let node_ids: Vec<_> = connections.iter().map(get_node_id).collect();
    for redis in &connections {
        block_until("a node to complete its handshakes", || {
            let node_table: String = redis.run_query(&["CLUSTER", "NODES"]);
            node_ids.iter().all(|id| node_table.contains(id)) && !node_table.contains("handshake")
        });
    }
}

pub(super) fn get_node_id(redis: &RawConnection) -> String {
    redis.run_query(&["CLUSTER", "MYID"])
}

/// Returns the port of the primary that serves `redis_key`, according to `node`.
pub(super) fn get_primary_port(node: &Server, redis_key: &str) -> u16 {
    let redis = RawConnection::from_server(node);
    let slot: u16 = redis.run_query(&["CLUSTER", "KEYSLOT", redis_key]);
    let to_number = |value: &Value| from_redis_value_ref::<u16>(value).unwrap();
    let range = list_slot_ranges(&redis)
        .into_iter()
        .find(|range| (to_number(&range[0])..=to_number(&range[1])).contains(&slot))
        .unwrap_or_else(|| panic!("no primary serves slot {slot}"));
    to_number(&range[2].as_sequence().unwrap()[1])
}

/// Each range holds its first slot, its last slot, its primary, and then its replicas.
fn list_slot_ranges(redis: &RawConnection) -> Vec<Vec<Value>> {
    redis.run_query(&["CLUSTER", "SLOTS"])
}
