//! Starts a data node, in any topology.

use redis_lock_runtime::testing::Server;

use crate::raw_connection::RawConnection;
use crate::wait::block_until;

/// A replica synchronises without a delay, and its primary pings it every second.
const REPLICATION_CONFIG: &str = "repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n";

pub(super) fn start_node(config: &str) -> Server {
    Server::with_config(&format!("{REPLICATION_CONFIG}{config}"), [""; 0])
}

/// Waits until `replica_count` replicas of `primary` are online and have acknowledged a write.
pub(super) fn wait_for_replicas(primary: &Server, replica_count: usize) {
    let redis = RawConnection::from_server(primary);
    block_until("the replicas to be in sync", || {
        let synced_replicas = (0..replica_count)
            .filter_map(|index| redis.get_info_field(&format!("slave{index}")))
            .filter(|line| line.contains("state=online") && !line.contains("offset=0,"));
        synced_replicas.count() == replica_count
    });
}
