//! A channel subscription that resubscribes after a disconnection or a failover.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::failure::{Failure, FailureKind};
use super::handle::Transport;
use crate::backoff::get_retry_delay;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Limits the delay after a failure other than an outage, such as a missing channel permission.
const MAX_RESUBSCRIBE_DELAY: Duration = Duration::from_secs(30);

pub(crate) enum SubscriptionEvent<'a> {
    /// The subscription is active. Messages published before this event may have been missed.
    Subscribed,
    Message(&'a [u8]),
    /// The subscription ended, or an attempt to subscribe failed.
    Unsubscribed,
}

impl Transport {
    /// Stays subscribed to `channel`, and passes each message and state change to `on_event`.
    pub async fn run_subscription<F>(&self, channel: String, on_event: F) -> !
    where
        F: Fn(SubscriptionEvent<'_>) + Send + Sync + 'static,
    {
        let on_event = Arc::new(on_event);
        let mut failure_count = 0;
        loop {
            let Err(failure) = self
                .subscribe_until_failure(&channel, &on_event, &mut failure_count)
                .await;
            tracing::debug!(%failure, "subscription failed; falling back to polling");
            on_event(SubscriptionEvent::Unsubscribed);
            failure_count += 1;
            sleep(match failure.kind {
                FailureKind::Outage => get_retry_delay(failure_count) * 2,
                _ => MAX_RESUBSCRIBE_DELAY.min(Duration::from_secs(failure_count.into())),
            })
            .await;
        }
    }

    /// Subscribes on a new connection, resets `failure_count`, and runs until the connection fails.
    async fn subscribe_until_failure<F>(
        &self,
        channel: &str,
        on_event: &Arc<F>,
        failure_count: &mut u32,
    ) -> Result<!, Failure>
    where
        F: Fn(SubscriptionEvent<'_>) + Send + Sync + 'static,
    {
        // A cluster forwards each message to every node, so each failure selects the next primary.
        let slot_map = self.get_slot_map().await?;
        let node = &slot_map.primaries[*failure_count as usize % slot_map.primaries.len()];
        let forward_event = Arc::clone(on_event);
        let on_message =
            move |_: &[u8], payload: &[u8]| forward_event(SubscriptionEvent::Message(payload));
        let connection = node.open_connection(Some(Box::new(on_message))).await?;
        connection.subscribe(channel).await?;
        *failure_count = 0;
        on_event(SubscriptionEvent::Subscribed);
        loop {
            // `PING` detects an unresponsive server, and fails immediately on a closed connection.
            let _ = tokio::time::timeout(PING_INTERVAL, connection.wait_until_closed()).await;
            connection.send_command(&redis::cmd("PING")).await?;
        }
    }
}
