//! The servers of a deployment, and look-ups of their current roles.

use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, ClientBuilder};

use super::node::start_node;
use super::sentinel::SENTINEL_GROUP;
use super::topology::Topology;
use super::{cluster, sentinel};
use crate::raw_connection::RawConnection;
use crate::wait::block_until;

/// The servers of one topology. They stop on drop.
pub struct Deployment {
    topology: Topology,
    pub(super) nodes: Vec<Server>,
    pub(super) sentinels: Vec<Server>,
}

impl Deployment {
    /// Returns once replicas are in sync and every node and sentinel has discovered all the others.
    pub fn start(topology: Topology) -> Self {
        Self::start_with_config(topology, "")
    }

    /// Like [`start`](Self::start), with `config` added to the configuration of each data node.
    pub fn start_with_config(topology: Topology, config: &str) -> Self {
        Self::start_with_configs(topology, config, "")
    }

    /// Like [`Self::start_with_config`], with `sentinel_config` added for each sentinel.
    pub fn start_with_configs(topology: Topology, config: &str, sentinel_config: &str) -> Self {
        let (nodes, sentinels) = match topology {
            Topology::Standalone => (vec![start_node(config)], Vec::new()),
            Topology::Sentinel { replicas } => {
                sentinel::start_group(replicas, config, sentinel_config)
            }
            Topology::Cluster { replicas } => {
                (cluster::start_cluster(replicas, config), Vec::new())
            }
        };
        Self {
            topology,
            nodes,
            sentinels,
        }
    }

    pub(crate) fn from_server(server: Server) -> Self {
        Self {
            topology: Topology::Standalone,
            nodes: vec![server],
            sentinels: Vec::new(),
        }
    }

    pub fn get_topology(&self) -> Topology {
        self.topology
    }

    /// Returns the URL that an application would use: all sentinels, or all nodes as seeds.
    pub fn get_url(&self) -> String {
        let join_hosts = |servers: &[Server]| {
            let hosts = servers
                .iter()
                .map(|server| format!("127.0.0.1:{}", server.port()));
            hosts.collect::<Vec<_>>().join(",")
        };
        match self.topology {
            Topology::Sentinel { .. } => {
                format!(
                    "redis+sentinel://{}/{SENTINEL_GROUP}",
                    join_hosts(&self.sentinels)
                )
            }
            _ => format!("redis://{}", join_hosts(&self.nodes)),
        }
    }

    pub fn create_builder(&self) -> ClientBuilder {
        Client::builder(self.get_url())
    }

    pub fn create_client(&self) -> Client {
        self.create_builder().build().unwrap()
    }

    /// Returns the data nodes. Those that started as primaries come first.
    pub fn get_nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// Returns the node or sentinel on `port`, to stop or restart it.
    pub fn get_server_mut(&mut self, port: u16) -> &mut Server {
        let mut servers = self.nodes.iter_mut().chain(&mut self.sentinels);
        let server = servers.find(|server| server.port() == port);
        server.unwrap_or_else(|| panic!("no server of this deployment has port {port}"))
    }

    pub fn get_sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    pub fn get_node(&self, port: u16) -> &Server {
        let node = self.nodes.iter().find(|node| node.port() == port);
        node.unwrap_or_else(|| panic!("no node of this deployment has port {port}"))
    }

    pub fn connect_to_node(&self, port: u16) -> RawConnection {
        RawConnection::from_server(self.get_node(port))
    }

    /// Runs `command` on every data node.
    pub fn run_on_all_nodes(&self, command: &[&str]) {
        for node in &self.nodes {
            RawConnection::from_server(node).run_command(command);
        }
    }

    /// Returns the running nodes that report the role of primary. No node may be paused.
    pub fn list_primaries(&self) -> Vec<&Server> {
        self.filter_nodes_by_info("role", "master")
    }

    /// Returns the running nodes that replicate `primary`. No node may be paused.
    pub fn list_replicas(&self, primary: &Server) -> Vec<&Server> {
        self.filter_nodes_by_info("master_port", &primary.port().to_string())
    }

    /// Like [`Self::list_replicas`], with ports in place of servers.
    pub fn list_replica_ports(&self, primary_port: u16) -> Vec<u16> {
        let replicas = self.list_replicas(self.get_node(primary_port));
        replicas.into_iter().map(Server::port).collect()
    }

    /// Returns the primary that serves `redis_key`, according to the sentinels or the cluster.
    pub fn find_primary(&self, redis_key: &str) -> &Server {
        let port = match self.topology {
            Topology::Standalone => self.nodes[0].port(),
            Topology::Sentinel { .. } => {
                let sentinel = find_running_server(&self.sentinels);
                sentinel::get_primary_port(&RawConnection::from_server(sentinel))
            }
            Topology::Cluster { .. } => {
                cluster::get_primary_port(find_running_server(&self.nodes), redis_key)
            }
        };
        self.get_node(port)
    }

    /// Starts one more cluster primary, without slots, and waits until every node has discovered
    /// it.
    pub fn add_cluster_node(&mut self) -> &Server {
        self.nodes.push(cluster::start_cluster_node(""));
        cluster::connect_nodes(&self.nodes);
        let new_node = &self.nodes[self.nodes.len() - 1];
        let redis = RawConnection::from_server(new_node);
        block_until("the new node to accept commands", || {
            cluster::is_cluster_ok(&redis)
        });
        new_node
    }

    fn filter_nodes_by_info(&self, field_name: &str, expected_value: &str) -> Vec<&Server> {
        let has_expected_value = |node: &&Server| {
            let value = RawConnection::from_server(node).get_info_field(field_name);
            value.as_deref() == Some(expected_value)
        };
        let running_nodes = self.nodes.iter().filter(|node| node.is_running());
        running_nodes.filter(has_expected_value).collect()
    }
}

fn find_running_server(servers: &[Server]) -> &Server {
    let server = servers.iter().find(|server| server.is_running());
    server.expect("at least one server is running")
}
