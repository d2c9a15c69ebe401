//! The fixture that every test with a real Redis starts from.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, ClientBuilder, Guard};

use crate::deployment::{Deployment, Topology};
use crate::fault_proxy::FaultProxy;
use crate::overlap_checker::OverlapChecker;
use crate::raw_connection::RawConnection;

/// The library's default, so that a client built from the URL alone uses the same keys.
const DEFAULT_PREFIX: &str = "lock:";

/// A value that is created on first use, so a test initializes only the fields that it uses.
type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// A Redis deployment, with a client, a raw connection, a fault proxy and an overlap checker.
pub struct Fixture {
    /// A client with default settings. [`Self::create_client`] returns independent clients.
    pub client: Lazy<Client>,
    /// A connection to the first node that bypasses the library.
    pub redis: RawConnection,
    /// A proxy in front of the first node.
    pub proxy: Lazy<FaultProxy>,
    pub overlap_checker: Lazy<OverlapChecker>,
    pub deployment: Arc<Deployment>,
    prefix: String,
}

impl Fixture {
    /// Starts a standalone server for this test alone.
    pub fn start() -> Self {
        Self::start_with_topology(Topology::Standalone)
    }

    /// Starts the servers of `topology` for this test alone.
    pub fn start_with_topology(topology: Topology) -> Self {
        Self::from_deployment(Deployment::start(topology))
    }

    /// Takes ownership of a standalone server that the test has configured.
    pub fn from_server(server: Server) -> Self {
        Self::from_deployment(Deployment::from_server(server))
    }

    /// Takes ownership of a deployment that the test has configured.
    pub fn from_deployment(deployment: Deployment) -> Self {
        Self::new(Arc::new(deployment), DEFAULT_PREFIX.to_owned())
    }

    /// Uses the servers of `topology` that the tests of this process share. `test_name` becomes
    /// part of the key prefix. The test must not inject faults or change the configuration.
    pub fn from_shared_deployment(topology: Topology, test_name: &str) -> Self {
        type SharedDeployment = Arc<OnceLock<Arc<Deployment>>>;
        static DEPLOYMENTS: LazyLock<Mutex<HashMap<Topology, SharedDeployment>>> =
            LazyLock::new(Mutex::default);

        // Started outside the mutex, so that different topologies start concurrently.
        let shared_deployment =
            Arc::clone(DEPLOYMENTS.lock().unwrap().entry(topology).or_default());
        let deployment = shared_deployment.get_or_init(|| Arc::new(Deployment::start(topology)));
        Self::new(
            Arc::clone(deployment),
            format!("{test_name}:{DEFAULT_PREFIX}"),
        )
    }

    fn new(deployment: Arc<Deployment>, prefix: String) -> Self {
        let first_node = &deployment.get_nodes()[0];
        let port = first_node.port();
        let builder = deployment.create_builder().prefix(&prefix);
        Self {
            client: Lazy::new(Box::new(move || builder.build().unwrap())),
            redis: RawConnection::from_server(first_node),
            proxy: Lazy::new(Box::new(move || FaultProxy::start_for_port(port))),
            overlap_checker: Lazy::new(Box::new(OverlapChecker::create_log)),
            deployment,
            prefix,
        }
    }

    /// Returns the URL that an application would be given. It does not include the key prefix.
    pub fn get_url(&self) -> String {
        self.deployment.get_url()
    }

    /// Returns the first node, which is the only one of a standalone deployment.
    pub fn get_server(&self) -> &Server {
        &self.deployment.get_nodes()[0]
    }

    /// Returns the first node, to stop or restart it.
    pub fn get_server_mut(&mut self) -> &mut Server {
        let port = self.get_server().port();
        self.get_deployment_mut().get_server_mut(port)
    }

    /// Returns the deployment, to stop, restart or add servers. Panics if it is shared.
    pub fn get_deployment_mut(&mut self) -> &mut Deployment {
        Arc::get_mut(&mut self.deployment).expect("a shared deployment must not be changed")
    }

    pub fn create_builder(&self) -> ClientBuilder {
        self.deployment.create_builder().prefix(&self.prefix)
    }

    /// Returns a builder whose client connects through [`Self::proxy`].
    pub fn create_proxied_builder(&self) -> ClientBuilder {
        Client::builder(self.proxy.get_url()).prefix(&self.prefix)
    }

    /// Clients share nothing but Redis, so each one acts as another instance of a service.
    pub fn create_client(&self) -> Client {
        self.create_builder().build().unwrap()
    }

    pub fn create_clients<const COUNT: usize>(&self) -> [Client; COUNT] {
        std::array::from_fn(|_| self.create_client())
    }

    /// Returns the Redis key of the lock `key`.
    pub fn get_redis_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Connects to the primary that currently serves `redis_key`, which includes any prefix.
    pub fn connect_to_primary(&self, redis_key: &str) -> RawConnection {
        RawConnection::from_server(self.deployment.find_primary(redis_key))
    }

    /// Returns whether the lock `key` exists in Redis.
    pub fn is_locked(&self, key: &str) -> bool {
        let redis_key = self.get_redis_key(key);
        match self.deployment.get_topology() {
            Topology::Standalone => self.redis.has_key(&redis_key),
            _ => self.connect_to_primary(&redis_key).has_key(&redis_key),
        }
    }

    /// Acquires the lock `key` through a new client.
    pub async fn hold_lock(&self, key: &str) -> Guard {
        self.create_client().lock(key).acquire().await.unwrap()
    }
}

/// Defines one test per case and topology, named `<case>::<topology>`. Each case is an
/// `async fn(Fixture)` in the calling module.
///
/// With `servers: shared` the cases use [`Fixture::from_shared_deployment`], and with `servers:
/// private` they use [`Fixture::start_with_topology`]. Without `topologies`, they run on a
/// standalone server, and under Sentinel and Cluster with one replica per primary.
///
/// ```
/// use redis_lock_tests::{Fixture, Topology, test_on_topologies};
///
/// test_on_topologies! {
///     servers: private,
///     topologies: { standalone: Topology::Standalone, cluster: Topology::Cluster { replicas: 0 } },
///     cases: [held_lock_exists_in_redis],
/// }
///
/// async fn held_lock_exists_in_redis(fixture: Fixture) {
///     let _guard = fixture.hold_lock("job").await;
///     assert!(fixture.is_locked("job"));
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! test_on_topologies {
    (servers: $servers:ident, topologies: $topologies:tt, cases: [$($case:ident),+ $(,)?] $(,)?) => {
        $($crate::test_on_topologies!(@case $case, $servers, $topologies);)+
    };
    (servers: $servers:ident, cases: $cases:tt $(,)?) => {
        $crate::test_on_topologies! {
            servers: $servers,
            topologies: {
                standalone: $crate::Topology::Standalone,
                sentinel: $crate::Topology::Sentinel { replicas: 1 },
                cluster: $crate::Topology::Cluster { replicas: 1 },
            },
            cases: $cases,
        }
    };
    (@case $case:ident, $servers:ident, { $($name:ident: $topology:expr),+ $(,)? }) => {
        mod $case {
            use super::*;
            $(
                #[tokio::test]
                async fn $name() {
                    $case($crate::test_on_topologies!(@fixture $servers, $topology)).await;
                }
            )+
        }
    };
    (@fixture shared, $topology:expr) => {
        $crate::Fixture::from_shared_deployment($topology, module_path!())
    };
    (@fixture private, $topology:expr) => {
        $crate::Fixture::start_with_topology($topology)
    };
}
