//! Applies the restart, replica and eviction rules to the result of a health check.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::eviction::find_eviction_risk;
use super::replica_acks::get_required_ack_count;
use super::restart_grace::{get_remaining_grace, write_grace_keys};
use crate::config::Settings;
use crate::transport::{Failure, NodeObservation, SafetyPolicy, Slot, WriteRequirements};

pub(crate) struct NodeSafetyPolicy {
    settings: Arc<Settings>,
    /// Names a slot's grace key. The key layout belongs to `backend`, which is above this module.
    get_grace_key: Box<dyn Fn(Slot) -> String + Send + Sync>,
}

impl NodeSafetyPolicy {
    pub fn new(
        settings: Arc<Settings>,
        get_grace_key: impl Fn(Slot) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            settings,
            get_grace_key: Box::new(get_grace_key),
        }
    }

    async fn start_grace_if_restarted(&self, node: &NodeObservation<'_>) -> Result<(), Failure> {
        let restart_grace = self.settings.get_restart_grace();
        if let Some(server_info) = node.server_info
            && let Some(previous_run_id) = node.previous_run_id
            && let Some(grace) = get_remaining_grace(server_info, previous_run_id, restart_grace)
        {
            let slots = (node.list_possible_slots)();
            write_grace_keys(node.connection, &slots, &self.get_grace_key, grace).await?;
            tracing::warn!(node = %node.address, ?grace, "Redis has restarted; acquisitions pause");
        }
        Ok(())
    }
}

impl SafetyPolicy for NodeSafetyPolicy {
    fn evaluate_node<'a>(
        &'a self,
        node: NodeObservation<'a>,
    ) -> BoxFuture<'a, Result<WriteRequirements, Failure>> {
        async move {
            self.start_grace_if_restarted(&node).await?;
            let ack_count = get_required_ack_count(
                node.replica_report,
                node.server_info,
                node.previous_ack_count,
            )?;
            let eviction_risk = node.server_info.and_then(find_eviction_risk);
            Ok(WriteRequirements {
                required_ack_count: ack_count.max(self.settings.min_replicas),
                misconfiguration: eviction_risk.filter(|_| !self.settings.allow_eviction),
            })
        }
        .boxed()
    }
}
