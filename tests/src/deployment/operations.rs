//! Failovers, restarts and slot migrations, and restoring a deployment afterwards.

use std::thread::sleep;

use super::node::wait_for_replicas;
use super::sentinel::SENTINEL_GROUP;
use super::servers::Deployment;
use super::topology::Topology;
use super::{cluster, sentinel};
use crate::process::{pause_process, resume_process};
use crate::raw_connection::RawConnection;
use crate::time::ms;
use crate::wait::block_until;

impl Deployment {
    /// Shortens the sentinels' polling periods, so that they detect a recovery in under ten
    /// seconds.
    pub fn shorten_sentinel_periods(&self) {
        let command = "SENTINEL DEBUG INFO-PERIOD 500 PUBLISH-PERIOD 500 TILT-PERIOD 1000";
        let command: Vec<_> = command.split(' ').collect();
        for sentinel in &self.sentinels {
            // Redis 6.2 lacks this command, which only makes tests slower.
            let _ = RawConnection::from_server(sentinel).try_run_query::<()>(&command);
        }
    }

    /// Requests a failover of a healthy primary. Returns the new primary's port once announced.
    pub fn fail_over(&self, primary_port: u16) -> u16 {
        let replica_ports = self.list_replica_ports(primary_port);
        match self.sentinels.first() {
            Some(sentinel) => block_until("a sentinel to accept the failover", || {
                let command = ["SENTINEL", "FAILOVER", SENTINEL_GROUP];
                RawConnection::from_server(sentinel)
                    .try_run_query::<()>(&command)
                    .is_ok()
            }),
            None => self
                .connect_to_node(replica_ports[0])
                .run_command(&["CLUSTER", "FAILOVER"]),
        }
        self.wait_for_promotion(&replica_ports)
    }

    /// Kills a primary after it has accepted writes that no replica received. Returns the new
    /// primary's port.
    pub fn kill_primary_with_unreplicated_writes(&mut self, primary_port: u16) -> u16 {
        let replica_ports = self.list_replica_ports(primary_port);
        let replica_pids: Vec<_> = replica_ports
            .iter()
            .map(|port| self.get_node(*port).pid())
            .collect();
        replica_pids.iter().copied().for_each(pause_process);
        // Otherwise the replicas would read the writes from their socket buffers when they resume.
        self.connect_to_node(primary_port)
            .run_command(&["CLIENT", "KILL", "TYPE", "replica"]);
        sleep(ms(400));
        self.get_server_mut(primary_port).stop();
        replica_pids.into_iter().for_each(resume_process);
        self.wait_for_promotion(&replica_ports)
    }

    /// Waits until one of `replica_ports` is announced as the new primary, and returns that port.
    pub fn wait_for_promotion(&self, replica_ports: &[u16]) -> u16 {
        let running_sentinels = self
            .sentinels
            .iter()
            .filter(|sentinel| sentinel.is_running());
        let sentinels: Vec<_> = running_sentinels.map(RawConnection::from_server).collect();
        let replicas: Vec<_> = replica_ports
            .iter()
            .map(|port| (*port, self.connect_to_node(*port)))
            .collect();
        let is_promoted = |(port, redis): &&(u16, RawConnection)| match sentinels.is_empty() {
            true => redis.get_info_field("role").as_deref() == Some("master"),
            false => sentinels
                .iter()
                .any(|sentinel| sentinel::get_primary_port(sentinel) == *port),
        };
        let mut promoted_port = None;
        block_until("a replica to be promoted", || {
            sleep(ms(20));
            promoted_port = replicas.iter().find(is_promoted).map(|(port, _)| *port);
            promoted_port.is_some()
        });
        promoted_port.unwrap()
    }

    /// Restarts the node on `port` without its data.
    pub fn restart_without_data(&mut self, port: u16) {
        let _ = std::fs::remove_file(self.get_node(port).dir().join("dump.rdb"));
        self.get_server_mut(port).restart();
    }

    /// Moves the slot of `redis_key` to the primary on `target_port`, slowly enough that requests
    /// arrive in each stage. `on_keys_moved` runs after the keys move and before the slot does.
    pub fn migrate_slot(&self, redis_key: &str, target_port: u16, on_keys_moved: impl FnOnce()) {
        let source = RawConnection::from_server(self.find_primary(redis_key));
        let target = self.connect_to_node(target_port);
        let slot = source
            .run_query::<u16>(&["CLUSTER", "KEYSLOT", redis_key])
            .to_string();
        let [source_id, target_id] = [&source, &target].map(cluster::get_node_id);
        target.run_command(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]);
        source.run_command(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]);
        loop {
            sleep(ms(150));
            let keys: Vec<String> = source.run_query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1"]);
            let Some(key) = keys.first() else { break };
            let port = target_port.to_string();
            source.run_command(&["MIGRATE", "127.0.0.1", &port, key, "0", "5000"]);
        }
        on_keys_moved();
        for redis in [&target, &source] {
            redis.run_command(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
        }
        for node in &self.nodes {
            block_until("a node to report the slot's new primary", || {
                cluster::get_primary_port(node, redis_key) == target_port
            });
        }
    }

    /// Restarts every stopped server, and waits until the deployment is healthy.
    pub fn restore_all_servers(&mut self) {
        for sentinel in &mut self.sentinels {
            if !sentinel.is_running() {
                sentinel.restart();
            }
        }
        self.shorten_sentinel_periods();
        let has_sentinels = !self.sentinels.is_empty();
        let primary_port =
            has_sentinels.then(|| sentinel::wait_for_agreed_primary(&self.sentinels));
        for node in &mut self.nodes {
            if !node.is_running() {
                node.restart();
            }
            // The sentinels would send the same command, some seconds later.
            if let Some(primary_port) = primary_port.filter(|port| *port != node.port()) {
                let command = ["REPLICAOF", "127.0.0.1", &primary_port.to_string()];
                RawConnection::from_server(node).run_command(&command);
            }
        }
        let replica_count = match self.get_topology() {
            Topology::Standalone => 0,
            Topology::Sentinel { replicas } => {
                sentinel::wait_until_healthy(&self.sentinels, replicas);
                replicas
            }
            Topology::Cluster { replicas } => {
                cluster::wait_until_healthy(&self.nodes, replicas);
                replicas
            }
        };
        for primary in self.list_primaries() {
            wait_for_replicas(primary, replica_count);
        }
    }
}
