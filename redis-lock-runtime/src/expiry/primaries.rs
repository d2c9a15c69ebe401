//! Subscribes to every primary's expiry events, on the driver's thread.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::event_source::EventSource;
use super::subscription::Subscription;
use crate::backend::Backend;
use crate::backoff::get_retry_delay;
use crate::transport::{Failure, Node};

const MARKER_INTERVAL: Duration = Duration::from_secs(1);
const MARKERS_PER_FLAG_CHECK: u32 = 5;
const TOPOLOGY_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) type NodeSubscriptions = Vec<(Arc<Node>, Subscription)>;

impl EventSource {
    pub async fn attach_all(
        self: &Arc<Self>,
        backend: &Backend,
    ) -> Result<NodeSubscriptions, Failure> {
        let map = backend.transport.get_slot_map().await?;
        let attach = async |node: &Arc<Node>| {
            Ok((
                Arc::clone(node),
                Subscription::open(self, backend, node).await?,
            ))
        };
        try_join_all(map.primaries.iter().map(attach)).await
    }

    /// Follows the primaries until stopped, and then reads what they have already sent.
    pub async fn follow(self: Arc<Self>, backend: Arc<Backend>, attached: NodeSubscriptions) {
        let mut watched: Vec<_> = attached.iter().map(|(node, _)| Arc::clone(node)).collect();
        let watch = |(node, line)| self.watch(&backend, node, line);
        let attached = attached.into_iter().map(|(node, open)| (node, Some(open)));
        let mut watching: FuturesUnordered<_> = attached.map(watch).collect();
        while !self.stop.is_cancelled() {
            watched.retain(|node| !node.is_retired());
            for node in backend
                .transport
                .get_cached_slot_map()
                .iter()
                .flat_map(|map| &map.primaries)
            {
                if !node.is_retired() && !watched.iter().any(|known| Arc::ptr_eq(known, node)) {
                    self.unheard(node, "it has just become a primary");
                    watched.push(Arc::clone(node));
                    watching.push(watch((Arc::clone(node), None)));
                }
            }
            tokio::select! {
                Some(()) = watching.next() => {}
                _ = timeout(TOPOLOGY_POLL_INTERVAL, self.stop.cancelled()) => {}
            }
        }
        watching.count().await;
    }

    async fn watch(
        self: &Arc<Self>,
        backend: &Backend,
        node: Arc<Node>,
        mut open: Option<Subscription>,
    ) {
        let (mut failures, mut deaf_since) = (0, Instant::now());
        loop {
            if let Some(line) = open.take() {
                let Err(failure) = self.keep_marking(&line).await else {
                    return;
                };
                self.unheard(&node, failure);
                (failures, deaf_since) = (0, Instant::now());
            }
            if node.is_retired() || self.stop.is_cancelled() {
                return;
            }
            match Subscription::open(self, backend, &node).await {
                Ok(line) => {
                    let gap = deaf_since.elapsed();
                    tracing::info!(listener = ?self.name, node = %node.address, ?gap, "listening again");
                    open = Some(line);
                }
                Err(failure) => {
                    failures += 1;
                    if failures % 100 == 2 {
                        tracing::warn!(listener = ?self.name, %failure, "cannot listen for now");
                    }
                    backend.transport.request_health_check();
                    sleep(get_retry_delay(failures)).await;
                }
            }
        }
    }

    /// Returns once stopped, having read all that was sent before.
    async fn keep_marking(&self, line: &Subscription) -> Result<(), Failure> {
        for marks in (1..=MARKERS_PER_FLAG_CHECK).cycle() {
            let stopped = pin!(self.stop.cancelled());
            let closed = pin!(line.connection.wait_until_closed());
            let _ = timeout(
                MARKER_INTERVAL,
                futures_util::future::select(stopped, closed),
            )
            .await;
            let stopping = self.stop.is_cancelled();
            line.mark().await?;
            if stopping {
                break;
            }
            if marks == MARKERS_PER_FLAG_CHECK {
                line.check_flags().await?;
            }
        }
        Ok(())
    }
}
