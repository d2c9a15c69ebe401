//! Forwards the traffic of one connection under the proxy's network conditions.

use std::collections::HashSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until};

use super::frame;
use super::interceptor::{Direction, InterceptRule};
use super::state::{NetworkConditions, NetworkStatus, ProxyState};

/// Commands that a client sends periodically or on connecting, independently of its callers.
const BACKGROUND_COMMANDS: [&str; 6] = ["INFO", "TIME", "PING", "HELLO", "CLIENT", "SUBSCRIBE"];

pub(super) async fn accept_connections(
    listener: std::net::TcpListener,
    server_port: u16,
    state: Arc<ProxyState>,
) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((client, _)) = listener.accept().await {
        let connection = ProxiedConnection {
            state: Arc::clone(&state),
            is_awaiting_reply: AtomicBool::new(false),
            next_reply_rule: Mutex::default(),
            sent_command_names: Mutex::default(),
        };
        tokio::spawn(connection.run_until_closed(client, server_port));
    }
}

struct ProxiedConnection {
    state: Arc<ProxyState>,
    is_awaiting_reply: AtomicBool,
    /// A rule that has matched a request and intercepts the next reply.
    next_reply_rule: Mutex<Option<InterceptRule>>,
    sent_command_names: Mutex<HashSet<String>>,
}

/// The complete frames of one read from a socket.
struct FrameBatch {
    bytes: Vec<u8>,
    deliver_at: Instant,
    intercept_rule: Option<InterceptRule>,
}

impl ProxiedConnection {
    async fn run_until_closed(self, client: TcpStream, server_port: u16) {
        self.state.lock_statistics().accepted_connection_count += 1;
        self.state.lock_statistics().open_connection_count += 1;
        let mut network = self.state.network.subscribe();
        let initial_generation = network.borrow().generation;
        let must_close = |network: &NetworkConditions| {
            network.status == NetworkStatus::Down || network.generation != initial_generation
        };
        tokio::select! {
            biased;
            _ = network.wait_for(must_close) => {}
            _ = self.forward_traffic(client, server_port) => {}
        }
        self.state.lock_statistics().open_connection_count -= 1;
    }

    async fn forward_traffic(&self, mut client: TcpStream, server_port: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (client_reader, client_writer) = client.split();
        let (server_reader, server_writer) = server.split();
        let (request_sender, request_receiver) = unbounded_channel();
        let (reply_sender, reply_receiver) = unbounded_channel();
        tokio::try_join!(
            self.read_batches(Direction::Request, client_reader, request_sender),
            self.write_batches(request_receiver, server_writer),
            self.read_batches(Direction::Reply, server_reader, reply_sender),
            self.write_batches(reply_receiver, client_writer),
        )?;
        Ok(())
    }

    async fn read_batches(
        &self,
        direction: Direction,
        mut reader: ReadHalf<'_>,
        batch_sender: UnboundedSender<FrameBatch>,
    ) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(64 * 1024);
        // A connection reset is not an error here: the batches before it must still be delivered.
        while let Ok(1..) = reader.read_buf(&mut buffer).await {
            let mut batch = FrameBatch {
                bytes: Vec::new(),
                deliver_at: Instant::now() + self.state.network.borrow().one_way_delay,
                intercept_rule: None,
            };
            let mut unparsed_bytes = &buffer[..];
            while let Some(length) = frame::get_length(unparsed_bytes) {
                let frame = unparsed_bytes.split_off(..length).unwrap();
                match direction {
                    Direction::Request => self.add_request(frame, &mut batch),
                    Direction::Reply => self.add_reply(frame, &mut batch),
                }
            }
            buffer.drain(..buffer.len() - unparsed_bytes.len());
            let _ = batch_sender.send(batch);
        }
        Ok(())
    }

    fn add_request(&self, frame: &[u8], batch: &mut FrameBatch) {
        batch.bytes.extend(frame);
        self.count_request(frame);
        let mut rules = self.state.intercept_rules.lock().unwrap();
        let is_match = |rule: &InterceptRule| {
            frame::is_script_call(frame) && frame::contains_substring(frame, &rule.substring)
        };
        if let Some(index) = rules.iter().position(is_match) {
            let rule = rules.remove(index);
            match rule.direction {
                Direction::Request => batch.intercept_rule = Some(rule),
                Direction::Reply => *self.next_reply_rule.lock().unwrap() = Some(rule),
            }
        }
    }

    fn count_request(&self, frame: &[u8]) {
        let name = frame::get_name(frame);
        let mut statistics = self.state.lock_statistics();
        if !BACKGROUND_COMMANDS.contains(&&*name)
            && !self.is_awaiting_reply.swap(true, Ordering::Relaxed)
        {
            statistics.round_trip_count += 1;
        }
        if self.sent_command_names.lock().unwrap().insert(name.clone()) {
            let connection_counts = &mut statistics.connection_counts_by_command;
            *connection_counts.entry(name.clone()).or_default() += 1;
        }
        *statistics.command_counts.entry(name).or_default() += 1;
        if let Some(calls) = &mut statistics.recorded_script_calls
            && frame::is_script_call(frame)
        {
            calls.push(String::from_utf8_lossy(frame).into_owned());
        }
    }

    fn add_reply(&self, frame: &[u8], batch: &mut FrameBatch) {
        if !frame::is_notification(frame) {
            self.is_awaiting_reply.store(false, Ordering::Relaxed);
            if let Some(rule) = self.next_reply_rule.lock().unwrap().take() {
                batch.intercept_rule = Some(rule);
            }
        } else if self.state.network.borrow().drops_notifications {
            self.state.lock_statistics().dropped_notification_count += 1;
            return;
        }
        batch.bytes.extend(frame);
    }

    async fn write_batches(
        &self,
        mut batch_receiver: UnboundedReceiver<FrameBatch>,
        mut writer: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(batch) = batch_receiver.recv().await {
            if let Some(rule) = batch.intercept_rule
                && !rule.wait_for_decision(&batch.bytes).await
            {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            if batch.deliver_at > Instant::now() {
                sleep_until(batch.deliver_at).await;
            }
            self.wait_until_network_is_up().await;
            // When one peer disconnects, the other direction continues.
            if self.write_frames(&batch.bytes, &mut writer).await.is_err() {
                return Ok(());
            }
        }
        self.wait_until_network_is_up().await;
        let _ = writer.shutdown().await;
        Ok(())
    }

    async fn write_frames(&self, mut frames: &[u8], writer: &mut WriteHalf<'_>) -> io::Result<()> {
        let interval = self.state.network.borrow().notification_interval;
        while let Some(length) = frame::get_length(frames).filter(|_| !interval.is_zero()) {
            let frame = frames.split_off(..length).unwrap();
            if frame::is_notification(frame) {
                sleep(interval).await;
            }
            writer.write_all(frame).await?;
        }
        writer.write_all(frames).await
    }

    async fn wait_until_network_is_up(&self) {
        let mut network = self.state.network.subscribe();
        let _ = network
            .wait_for(|network| network.status == NetworkStatus::Up)
            .await;
    }
}
