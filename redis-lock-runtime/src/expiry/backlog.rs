//! Events that a listener has heard and not yet claimed, and the names that it gives them.
//!
//! An expiry event has no id. But a node's subscribers all hear one order, so listeners publish
//! markers into it, and name an event by the last marker, its key, and its count since that marker.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::gap::Gap;
use crate::glob;
use crate::limits::RESERVED_PREFIX;
use crate::mutex::lock_mutex;
use crate::transport::Node;

const MAX_BACKLOG_BYTES: usize = 64 * 1024 * 1024;
/// Roughly what an event costs besides its key.
const EVENT_BYTES: usize = 64;

pub(super) struct Marker {
    /// `<Redis time in ms>.<unique word>`.
    pub text: String,
    pub at: u64,
    pub node: Arc<Node>,
    run_id: Option<String>,
}

impl Marker {
    /// After a failover or a restart, claims may be forgotten and the same key may expire again.
    pub fn is_current(&self) -> bool {
        !self.node.is_retired()
            && self
                .node
                .get_info()
                .is_some_and(|f| f.run_id == self.run_id)
    }
}

pub(super) struct Event {
    pub marker: Arc<Marker>,
    pub nth: u32,
    pub key: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<BacklogState>,
    pub changed: Notify,
}

#[derive(Default)]
struct BacklogState {
    events: VecDeque<Event>,
    bytes: usize,
    dropped: u64,
    gaps: Vec<Gap>,
}

impl Backlog {
    fn push(&self, event: Event) {
        let mut state = lock_mutex(&self.state);
        match state.bytes + EVENT_BYTES + event.key.len() {
            bytes if bytes > MAX_BACKLOG_BYTES => state.dropped += 1,
            bytes => {
                state.bytes = bytes;
                state.events.push_back(event);
            }
        }
        self.changed.notify_one();
    }

    pub fn pop_if(&self, wanted: impl FnOnce(&Event) -> bool) -> Option<Event> {
        let mut state = lock_mutex(&self.state);
        state.events.front().filter(|event| wanted(event))?;
        let event = state.events.pop_front()?;
        state.bytes -= EVENT_BYTES + event.key.len();
        Some(event)
    }

    pub fn put_back(&self, events: Vec<Event>) {
        let mut state = lock_mutex(&self.state);
        for event in events.into_iter().rev() {
            state.bytes += EVENT_BYTES + event.key.len();
            state.events.push_front(event);
        }
    }

    pub fn is_empty(&self) -> bool {
        lock_mutex(&self.state).events.is_empty()
    }

    pub fn note_dropped(&self, events: usize) {
        lock_mutex(&self.state).dropped += events as u64;
    }

    pub fn note(&self, gap: Gap) {
        lock_mutex(&self.state).gaps.push(gap);
        self.changed.notify_one();
    }

    pub fn take_gaps(&self) -> Vec<Gap> {
        let mut state = lock_mutex(&self.state);
        let events = std::mem::take(&mut state.dropped);
        state
            .gaps
            .extend((events > 0).then_some(Gap::Dropped { events }));
        std::mem::take(&mut state.gaps)
    }
}

/// Names the events of one connection.
pub(super) struct EventIdGenerator {
    node: Arc<Node>,
    marker: Option<Arc<Marker>>,
    counts: HashMap<Vec<u8>, u32>,
}

impl EventIdGenerator {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            marker: None,
            counts: HashMap::new(),
        }
    }

    pub fn mark(&mut self, text: &[u8]) {
        let text = String::from_utf8_lossy(text).into_owned();
        let Some(at) = text.split('.').next().and_then(|at| at.parse().ok()) else {
            return;
        };
        self.counts = HashMap::new();
        self.marker = Some(Arc::new(Marker {
            text,
            at,
            node: Arc::clone(&self.node),
            run_id: self.node.get_info().and_then(|facts| facts.run_id.clone()),
        }));
    }

    /// Before the first marker an event has no name. It is left to those who were listening already.
    pub fn hear(&mut self, key: &[u8], backlog: &Backlog) {
        if let Some(marker) = self.marker.clone() {
            let nth = self.counts.entry(key.to_vec()).or_default();
            *nth += 1;
            let (nth, key) = (*nth, key.to_vec());
            backlog.push(Event { marker, nth, key });
        }
    }
}

/// Whether a key is the application's own and matches. Other prefixes' claims expire too.
pub(super) fn is_wanted(key: &[u8], pattern: &str, prefix: &str) -> bool {
    let is_ours = !prefix.is_empty() && key.starts_with(prefix.as_bytes());
    let is_reserved = || String::from_utf8_lossy(key).contains(RESERVED_PREFIX);
    glob::matches_pattern(pattern.as_bytes(), key) && !is_ours && !is_reserved()
}
