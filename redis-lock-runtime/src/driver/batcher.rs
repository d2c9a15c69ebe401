//! Operations on their way to each primary. Those that pile up behind a batch form the next one.

use std::collections::VecDeque;
use std::sync::Arc;

use super::shared::DriverShared;
use crate::backend::{Action, Operation, Reply, RoutedOperations, execute_operations};
use crate::transport::{ConnectionRole, Failure, Node, Slot, SlotMap};

/// Small enough that Redis runs one batch while we fill or unpack another.
const MAX_BATCH_SIZE: usize = 256;
const MAX_BATCHES_IN_FLIGHT: usize = 4;

/// A primary, or none before we know the topology.
#[derive(Clone)]
struct Destination(Option<Arc<Node>>, ConnectionRole);

impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr) && self.1 == other.1
    }
}

struct DestinationQueue {
    to: Destination,
    waiting: VecDeque<(Slot, Operation)>,
    in_flight: usize,
}

pub(super) struct Batch {
    to: Destination,
    routed: RoutedOperations,
}

pub(super) enum BatchResult {
    Answered(Vec<Reply>),
    Failed(Failure),
    /// It has only waited for the topology.
    Unsent,
}

#[derive(Default)]
pub(super) struct Batcher(Vec<DestinationQueue>);

impl Batcher {
    pub fn post(&mut self, shared: &DriverShared, map: Option<&SlotMap>, op: Operation) {
        let layout = &shared.backend.layout;
        let slot = map.map_or(Slot::Unsharded, |map| {
            map.get_slot(|| layout.get_lock_key(&op.key))
        });
        let (node, lane) = (
            map.map(|map| map.get_primary(slot)),
            op.action.get_connection_role(),
        );
        let is_it = |DestinationQueue { to, .. }: &DestinationQueue| {
            to.0.as_ref().map(Arc::as_ptr) == node.map(Arc::as_ptr) && to.1 == lane
        };
        let index = self.0.iter().position(is_it).unwrap_or_else(|| {
            self.0.push(DestinationQueue {
                to: Destination(node.cloned(), lane),
                waiting: VecDeque::new(),
                in_flight: 0,
            });
            self.0.len() - 1
        });
        self.0[index].waiting.push_back((slot, op));
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        // A renewal never waits, least of all behind one that is stuck.
        let has_room = |o: &DestinationQueue| {
            o.to.1 == ConnectionRole::Renewals || o.in_flight < MAX_BATCHES_IN_FLIGHT
        };
        let mut outboxes = self.0.iter_mut();
        let outbox = outboxes.find(|outbox| !outbox.waiting.is_empty() && has_room(outbox))?;
        outbox.in_flight += 1;
        let count = outbox.waiting.len().min(MAX_BATCH_SIZE);
        Some(Batch {
            to: outbox.to.clone(),
            routed: outbox.waiting.drain(..count).collect(),
        })
    }

    /// Takes a batch back, and sorts its operations into the answered and those to post again.
    pub fn land(
        &mut self,
        (batch, fate): (Batch, BatchResult),
        answered: &mut Vec<(Operation, Reply)>,
        unsent: &mut Vec<Operation>,
    ) {
        let Some(outbox) = self.0.iter_mut().find(|outbox| outbox.to == batch.to) else {
            return;
        };
        outbox.in_flight -= 1;
        let behind =
            |outbox: &mut DestinationQueue| std::mem::take(&mut outbox.waiting).into_iter();
        let operations = batch.routed.operations.into_iter();
        match fate {
            BatchResult::Answered(replies) => answered.extend(operations.zip(replies)),
            BatchResult::Unsent => {
                unsent.extend(operations);
                unsent.extend(behind(outbox).map(|(_, op)| op));
            }
            BatchResult::Failed(failure) => {
                // Fail the queued operations now: each batch would otherwise wait for its timeout.
                let spared = Reply::Failed(failure.clone().with_outcome_unknown(false));
                answered.extend(operations.map(|op| (op, Reply::Failed(failure.clone()))));
                answered.extend(behind(outbox).map(|(_, op)| (op, spared.clone())));
            }
        }
        self.0.retain(|outbox| {
            let in_use = outbox.in_flight > 0 || !outbox.waiting.is_empty();
            in_use || outbox.to.0.as_ref().is_some_and(|node| !node.is_retired())
        });
    }
}

impl Batch {
    pub async fn send(self, shared: &DriverShared) -> (Self, BatchResult) {
        let fate = self.fate(shared).await.unwrap_or_else(BatchResult::Failed);
        let failed =
            |reply: &Reply| matches!(reply, Reply::Failed(_) | Reply::ReleasedUnreplicated);
        match &fate {
            BatchResult::Unsent => {}
            BatchResult::Answered(replies) if !replies.iter().any(failed) => {}
            _ => shared.backend.transport.request_health_check(),
        }
        (self, fate)
    }

    async fn fate(&self, shared: &DriverShared) -> Result<BatchResult, Failure> {
        let Destination(Some(node), lane) = &self.to else {
            return shared
                .backend
                .transport
                .get_slot_map()
                .await
                .map(|_| BatchResult::Unsent);
        };
        let opened_after = self
            .routed
            .operations
            .iter()
            .filter_map(|op| match op.action {
                Action::Renew { opened_after, .. } => opened_after,
                _ => None,
            });
        let session = node.get_session(*lane, opened_after.max()).await?;
        let replies =
            execute_operations(&shared.backend, &shared.identity, &session, &self.routed).await?;
        Ok(BatchResult::Answered(replies))
    }
}
