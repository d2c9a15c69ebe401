//! [`Client::ping`], which verifies that the deployment supports locks.

use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::handle::Client;
use crate::backend::{AuxiliaryKey, Backend};
use crate::error::Result;
use crate::transport::{Deployment, Failure, FailureKind, Script};

/// Writes no key, but requires permission to run scripts on keys with the client's prefix.
static PROBE_SCRIPT: Script = Script::new(include_str!("probe.lua"));

/// The result of [`Client::ping`]: the deployment type, and which safety checks are active.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The type of deployment that the URL refers to.
    pub deployment: Deployment,
    /// The number of Redis replicas that must acknowledge each grant. In a cluster, this is the
    /// minimum over all primaries.
    pub replicas: u32,
    /// Whether the client detects a restart of Redis. This requires permission to run `INFO`, and a
    /// nonzero `restart_grace`.
    pub restart_detection: bool,
    /// Whether the client has verified that Redis does not evict locks. This requires permission to
    /// run `INFO`, and that `allow_eviction` is not set.
    pub eviction_check: bool,
    /// Whether a release wakes waiters immediately. This requires Pub/Sub channel permissions.
    pub notifications: bool,
}

impl Client {
    /// Connects to Redis and checks the deployment. Call it at startup to detect configuration
    /// errors early.
    ///
    /// # Errors
    /// - [`Error::Invalid`](crate::Error::Invalid) if the client or Redis is misconfigured.
    /// - [`Error::Unavailable`](crate::Error::Unavailable) if Redis is unreachable, rejects the
    ///   credentials or denies a required command, or if its certificate cannot be verified.
    pub async fn ping(&self) -> Result<Health> {
        if self.get_driver().is_in_memory() {
            return Ok(Health {
                deployment: Deployment::InMemory,
                replicas: 0,
                restart_detection: false,
                eviction_check: false,
                notifications: false,
            });
        }
        let channel = self.get_driver().get_identity().get_channel();
        let check_with_retry = async move |backend: Arc<Backend>| {
            backend
                .transport
                .retry_request(|| check_deployment(&backend, &channel))
                .await
        };
        self.get_driver().run_with_backend(check_with_retry).await
    }
}

/// Runs a health check on every primary, and tests the permissions for scripts and for `channel`.
async fn check_deployment(backend: &Backend, channel: &str) -> Result<Health, Failure> {
    let slot_map = backend.transport.get_slot_map().await?;
    let primaries = &slot_map.primaries;
    let node_infos = try_join_all(primaries.iter().map(|node| node.check_health())).await?;
    if let Some(misconfiguration) = node_infos
        .iter()
        .find_map(|node_info| node_info.misconfiguration.clone())
    {
        return Err(misconfiguration);
    }
    let can_publish: bool = backend
        .transport
        .call_script(backend.layout.get_lock_key("").as_bytes(), |_, slot| {
            let fence_key = backend.layout.get_auxiliary_key(slot, AuxiliaryKey::Fence);
            Ok(PROBE_SCRIPT
                .build_call(1)
                .add_arg(fence_key)
                .add_arg(channel))
        })
        .await?;
    let subscriber = primaries[0].open_connection(None).await?;
    let can_subscribe = match subscriber.subscribe(channel).await {
        Err(failure) if failure.kind == FailureKind::Outage => return Err(failure),
        result => result.is_ok(),
    };
    let can_read_info = node_infos
        .iter()
        .all(|node_info| node_info.run_id.is_some());
    Ok(Health {
        deployment: slot_map.deployment,
        replicas: node_infos
            .iter()
            .map(|node_info| node_info.required_ack_count)
            .min()
            .unwrap_or(0),
        restart_detection: can_read_info && !backend.settings.get_restart_grace().is_zero(),
        eviction_check: can_read_info && !backend.settings.allow_eviction,
        notifications: can_publish && can_subscribe,
    })
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_flag = |is_enabled| if is_enabled { "on" } else { "off" };
        write!(
            f,
            "{}; acknowledging replicas: {}; restart detection {}; eviction check {}; \
             notifications {}",
            self.deployment,
            self.replicas,
            format_flag(self.restart_detection),
            format_flag(self.eviction_check),
            format_flag(self.notifications),
        )
    }
}
