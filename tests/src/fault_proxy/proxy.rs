//! The handle through which a test controls a proxy and reads its statistics.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use redis_lock_runtime::testing::Server;
use tokio::sync::oneshot;

use super::connection::accept_connections;
use super::interceptor::{Direction, Interceptor, create_interceptor};
use super::state::{NetworkConditions, NetworkStatus, ProxyState};

/// A proxy on its own thread, so that a blocked or paused test runtime does not affect it. It
/// parses the Redis protocol, so it does not support TLS.
pub struct FaultProxy {
    port: u16,
    state: Arc<ProxyState>,
    /// Dropping it stops the proxy's thread.
    _stop_sender: oneshot::Sender<()>,
}

impl FaultProxy {
    pub fn start(server: &Server) -> Self {
        Self::start_for_port(server.port())
    }

    pub(crate) fn start_for_port(server_port: u16) -> Self {
        let listener = bind_unused_port();
        listener.set_nonblocking(true).unwrap();
        let (_stop_sender, stop_receiver) = oneshot::channel();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
            _stop_sender,
        };
        let state = Arc::clone(&proxy.state);
        thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().build().unwrap();
            runtime.spawn(accept_connections(listener, server_port, state));
            let _ = runtime.block_on(stop_receiver);
        });
        proxy
    }

    pub fn get_port(&self) -> u16 {
        self.port
    }

    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Buffers all traffic until [`Self::restore_traffic`]. Connections stay open, and new ones
    /// are accepted.
    pub fn stall_traffic(&self) {
        self.update_network(|network| network.status = NetworkStatus::Stalled);
    }

    /// Closes every connection, and each new one until [`Self::restore_traffic`].
    pub fn close_connections(&self) {
        self.update_network(|network| {
            network.status = NetworkStatus::Down;
            network.generation += 1;
        });
    }

    /// Forwards traffic again, starting with what [`Self::stall_traffic`] buffered.
    pub fn restore_traffic(&self) {
        self.update_network(|network| network.status = NetworkStatus::Up);
    }

    pub fn set_delay(&self, one_way_delay: Duration) {
        self.update_network(|network| network.one_way_delay = one_way_delay);
    }

    /// Sets whether published messages are discarded instead of forwarded to the client.
    pub fn drop_notifications(&self, is_enabled: bool) {
        self.update_network(|network| network.drops_notifications = is_enabled);
    }

    /// Waits `interval` before each published message, so that replies queue behind a burst.
    pub fn set_notification_interval(&self, interval: Duration) {
        self.update_network(|network| network.notification_interval = interval);
    }

    /// Intercepts the next script call that contains `substring`, or the reply to it.
    ///
    /// Run the script once before, or the intercepted call may be one that fails with `NOSCRIPT`.
    pub fn intercept_script_call(&self, direction: Direction, substring: &str) -> Interceptor {
        let (interceptor, rule) = create_interceptor(direction, substring);
        self.state.intercept_rules.lock().unwrap().push(rule);
        interceptor
    }

    /// Counts a pipeline as one round trip, and ignores handshakes, `INFO`, `TIME` and `PING`.
    pub fn get_round_trip_count(&self) -> usize {
        self.state.lock_statistics().round_trip_count
    }

    /// Returns how often clients have sent `command_name`, which must be in upper case.
    pub fn get_command_count(&self, command_name: &str) -> usize {
        let counts = &self.state.lock_statistics().command_counts;
        counts.get(command_name).copied().unwrap_or(0)
    }

    /// Returns how many connections have sent `command_name`, which must be in upper case.
    pub fn count_connections_with_command(&self, command_name: &str) -> usize {
        let counts = &self.state.lock_statistics().connection_counts_by_command;
        counts.get(command_name).copied().unwrap_or(0)
    }

    pub fn get_script_call_count(&self) -> usize {
        self.get_command_count("EVALSHA") + self.get_command_count("EVAL")
    }

    /// Records each script call from now on, and discards any earlier recording.
    pub fn start_recording(&self) {
        self.state.lock_statistics().recorded_script_calls = Some(Vec::new());
    }

    /// Returns the script calls since [`Self::start_recording`] that contain `substring`.
    pub fn get_recorded_calls(&self, substring: &str) -> Vec<String> {
        let calls = self.state.lock_statistics().recorded_script_calls.clone();
        let mut calls = calls.expect("start_recording has been called");
        calls.retain(|call| call.contains(substring));
        calls
    }

    pub fn get_dropped_notification_count(&self) -> usize {
        self.state.lock_statistics().dropped_notification_count
    }

    pub fn get_accepted_connection_count(&self) -> usize {
        self.state.lock_statistics().accepted_connection_count
    }

    pub fn get_open_connection_count(&self) -> usize {
        self.state.lock_statistics().open_connection_count
    }

    fn update_network(&self, update: impl FnOnce(&mut NetworkConditions)) {
        self.state.network.send_modify(update);
    }
}

/// Binds a port that no earlier proxy of this process has used. A client may outlive its proxy,
/// and would treat another server behind the same port as a restart.
fn bind_unused_port() -> TcpListener {
    static USED_PORTS: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        if USED_PORTS.lock().unwrap().insert(port) {
            return listener;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_port_is_used_twice() {
        let ports = (0..1000).map(|_| bind_unused_port().local_addr().unwrap().port());
        assert_eq!(ports.collect::<BTreeSet<_>>().len(), 1000);
    }
}
