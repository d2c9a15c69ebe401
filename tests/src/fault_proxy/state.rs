//! The state that a proxy's handle shares with its connections.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;

use super::interceptor::InterceptRule;

#[derive(Default)]
pub(super) struct ProxyState {
    pub network: watch::Sender<NetworkConditions>,
    pub intercept_rules: Mutex<Vec<InterceptRule>>,
    statistics: Mutex<TrafficStatistics>,
}

impl ProxyState {
    pub fn lock_statistics(&self) -> MutexGuard<'_, TrafficStatistics> {
        self.statistics.lock().unwrap()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct NetworkConditions {
    pub status: NetworkStatus,
    pub one_way_delay: Duration,
    pub drops_notifications: bool,
    /// The delay before each published message. The delays of consecutive messages add up.
    pub notification_interval: Duration,
    /// Incremented to close every connection that was accepted under an earlier value.
    pub generation: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum NetworkStatus {
    #[default]
    Up,
    /// Connections stay open, and their traffic is buffered.
    Stalled,
    /// Each connection is closed when it is accepted.
    Down,
}

#[derive(Default)]
pub(super) struct TrafficStatistics {
    pub accepted_connection_count: usize,
    pub open_connection_count: usize,
    pub round_trip_count: usize,
    pub dropped_notification_count: usize,
    pub command_counts: HashMap<String, usize>,
    /// For each command name, how many connections have sent it.
    pub connection_counts_by_command: HashMap<String, usize>,
    /// `None` until recording starts.
    pub recorded_script_calls: Option<Vec<String>>,
}
