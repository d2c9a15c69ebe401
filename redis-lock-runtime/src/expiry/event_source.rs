//! The state that a listener's subscriptions and claims share.

use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use super::gap::Gap;
use crate::transport::Node;

pub(super) struct EventSource {
    pub name: String,
    pub pattern: String,
    /// Where listeners of this name publish markers.
    pub channel: String,
    /// This listener's unique word.
    pub id: String,
    pub backlog: Backlog,
    pub marks: AtomicU64,
    /// How many events the last claim found taken.
    pub passed_over: AtomicUsize,
    pub stop: CancellationToken,
}

impl EventSource {
    pub fn unheard(&self, node: &Node, reason: impl ToString) {
        self.backlog.note(Gap::Unheard {
            node: node.address.to_string(),
            reason: reason.to_string(),
        });
    }
}
