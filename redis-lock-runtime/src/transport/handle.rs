//! The entry point of the transport: caches the slot map, runs script calls and retries them.

use std::sync::Arc;
use std::time::SystemTime;

use redis::{FromRedisValue, Value};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::failure::{Failure, FailureKind};
use super::node::ConnectionRole;
use super::safety_policy::SafetyPolicy;
use super::script::ScriptCall;
use super::session::{CallReply, SendAsking, Session};
use super::slot::Slot;
use super::slot_map::SlotMap;
use super::topology::Topology;
use crate::backoff::get_retry_delay;
use crate::config::Settings;

/// Further calls wait for a permit. If they queued on the connection instead, one would reach the
/// request timeout, which closes the connection and fails every request on it.
const MAX_CALLS_IN_FLIGHT: usize = 256;

pub(crate) struct Transport {
    settings: Arc<Settings>,
    topology: Topology,
    /// `None` before the first discovery, `Err` until a discovery succeeds, then the latest map.
    slot_map: watch::Sender<Option<Result<Arc<SlotMap>, Failure>>>,
    health_check_requested: Notify,
    call_permits: Semaphore,
}

impl Transport {
    pub fn new(settings: Arc<Settings>, safety_policy: Arc<dyn SafetyPolicy>) -> Self {
        Self {
            topology: Topology::new(Arc::clone(&settings), safety_policy),
            slot_map: watch::Sender::new(None),
            health_check_requested: Notify::new(),
            call_permits: Semaphore::new(MAX_CALLS_IN_FLIGHT),
            settings,
        }
    }

    pub fn get_cached_slot_map(&self) -> Option<Arc<SlotMap>> {
        self.slot_map.borrow().clone()?.ok()
    }

    /// Returns the cached slot map. If there is none, requests a discovery and returns its result.
    pub async fn get_slot_map(&self) -> Result<Arc<SlotMap>, Failure> {
        let mut receiver = self.slot_map.subscribe();
        if let Some(slot_map) = self.get_cached_slot_map() {
            return Ok(slot_map);
        }
        self.request_health_check();
        let _ = receiver.changed().await;
        let discovery_result = receiver.borrow().clone();
        discovery_result.unwrap_or_else(|| Err(Failure::from_outage("not connected")))
    }

    /// Waits until there is a slot map, without requesting a discovery.
    pub async fn wait_until_connected(&self) {
        let mut receiver = self.slot_map.subscribe();
        let _ = receiver
            .wait_for(|slot_map| matches!(slot_map, Some(Ok(_))))
            .await;
    }

    /// Requests an early health check, because a failure suggests that the topology has changed.
    pub fn request_health_check(&self) {
        self.health_check_requested.notify_one();
    }

    /// Waits until [`Self::request_health_check`] has been called since the previous wait ended.
    pub async fn wait_for_health_check_request(&self) {
        self.health_check_requested.notified().await;
    }

    /// Discovers the topology again. `round_index` selects the node that is queried first.
    ///
    /// A failure is published only while there is no slot map; otherwise the previous map is kept.
    pub async fn refresh_slot_map(&self, round_index: usize) {
        let previous_map = self.get_cached_slot_map();
        let has_previous_map = previous_map.is_some();
        let discovery = self.topology.discover_slot_map(previous_map, round_index);
        match discovery.await {
            Err(failure) if has_previous_map => {
                tracing::debug!(%failure, "topology discovery failed; keeping the cached slot map");
            }
            result => drop(self.slot_map.send_replace(Some(result))),
        }
    }

    /// Estimates Redis's current time. Returns `None` until a primary has passed a health check.
    pub fn get_cached_redis_time(&self) -> Option<SystemTime> {
        let slot_map = self.get_cached_slot_map()?;
        let node_info = slot_map.primaries.iter().find_map(|node| node.get_info())?;
        Some(node_info.clock.get_time())
    }

    /// Runs `calls` in one round trip, then follows at most one cluster redirect for each call.
    pub async fn run_calls(
        &self,
        session: &Session,
        role: ConnectionRole,
        calls: &[ScriptCall],
    ) -> Result<Vec<CallReply>, Failure> {
        let mut replies = session.run_calls(calls, SendAsking::No).await?;
        for (call, reply) in calls.iter().zip(&mut replies) {
            if let Ok(Value::ServerError(error)) = &reply.value
                && let Some(target_reply) = Box::pin(self.follow_redirect(error, role, call)).await
            {
                *reply = target_reply;
            }
        }
        Ok(replies)
    }

    #[cfg(not(feature = "cluster"))]
    async fn follow_redirect(
        &self,
        _: &redis::ServerError,
        _: ConnectionRole,
        _: &ScriptCall,
    ) -> Option<CallReply> {
        None
    }

    /// Sends `call` to the node that a `MOVED` or `ASK` error names.
    ///
    /// Returns `None` if `error` is not a redirect or that node is unreachable.
    #[cfg(feature = "cluster")]
    async fn follow_redirect(
        &self,
        error: &redis::ServerError,
        role: ConnectionRole,
        call: &ScriptCall,
    ) -> Option<CallReply> {
        use super::cluster::resolve_address;
        use super::session::ReplicaAck;
        use super::topology_source::TopologySource;

        let send_asking = match error.code() {
            "ASK" => SendAsking::Yes,
            "MOVED" => SendAsking::No,
            _ => return None,
        };
        self.request_health_check();
        // The details are `<slot> <host>:<port>`.
        let (host, port) = error.details()?.split(' ').nth(1)?.rsplit_once(':')?;
        let slot_map = self.get_cached_slot_map()?;
        let address = resolve_address(host, port.parse().ok()?, &slot_map.primaries[0].address);
        let node = self
            .topology
            .get_or_create_node(address, TopologySource::Cluster);
        let session = node.get_session(role, None).await.ok()?;
        let calls = std::slice::from_ref(call);
        match session.run_calls(calls, send_asking).await {
            Ok(mut replies) => replies.pop(),
            Err(failure) => Some(CallReply {
                value: Err(failure),
                replica_ack: ReplicaAck::NotNeeded,
            }),
        }
    }

    /// Runs one script on the primary that serves `key`, without retrying.
    pub async fn call_script<T: FromRedisValue>(
        &self,
        key: &[u8],
        build_call: impl FnOnce(&Session, Slot) -> Result<ScriptCall, Failure>,
    ) -> Result<T, Failure> {
        let attempt = async {
            let role = ConnectionRole::Calls;
            let slot_map = self.get_slot_map().await?;
            let slot = slot_map.get_slot(|| key);
            let session = slot_map.get_primary(slot).get_session(role, None).await?;
            let calls = [build_call(&session, slot)?];
            let reply = self.run_calls(&session, role, &calls).await?.pop();
            reply
                .ok_or_else(|| Failure::from_unexpected_reply("0 values for 1 script call"))?
                .decode_acknowledged()
                .inspect_err(|failure| session.close_if_demoted(failure))
        };
        attempt.await.inspect_err(|_| self.request_health_check())
    }

    /// Runs an idempotent script on the primary that serves `key`, and retries during an outage.
    pub async fn call_with_retry<T: FromRedisValue>(
        &self,
        key: &[u8],
        build_call: impl Fn(&Session, Slot) -> Result<ScriptCall, Failure>,
    ) -> Result<T, Failure> {
        let send_request = async || {
            let _permit = self.call_permits.acquire().await;
            self.call_script(key, &build_call).await
        };
        self.retry_request(send_request).await
    }

    /// Retries an idempotent request after each [`FailureKind::Outage`], for at most
    /// `unavailable_after`. Returns any other failure immediately.
    pub async fn retry_request<T, F>(&self, send_request: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let unavailable_after = self.settings.unavailable_after;
        let deadline = Instant::now() + unavailable_after;
        let mut last_failure = None;
        for failure_count in 0.. {
            let attempt = async {
                if failure_count > 1 {
                    sleep(get_retry_delay(failure_count)).await;
                }
                send_request().await
            };
            match timeout_at(deadline, attempt).await {
                Ok(Err(failure)) if failure.kind == FailureKind::Outage => {
                    last_failure = Some(failure);
                }
                Ok(result) => return result,
                Err(_) => break,
            }
            self.request_health_check();
        }
        Err(last_failure.unwrap_or_else(|| {
            Failure::from_outage(format!(
                "no reply within unavailable_after={unavailable_after:?}"
            ))
        }))
    }
}
