//! The loop that keeps the slot map and each primary's `NodeInfo` current.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::transport::{NODE_QUERY_TIMEOUT, Node, Transport};

/// The time between checks while no request fails.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Limits the rate of the checks that failed requests trigger.
const MIN_HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Sends nothing until the first request, because a client connects on first use.
pub(crate) async fn run_health_checks(transport: &Transport) -> ! {
    let mut round_index = 0_usize;
    loop {
        let is_connected = transport.get_cached_slot_map().is_some();
        let request_future = transport.wait_for_health_check_request();
        match is_connected {
            true => drop(timeout(HEALTH_CHECK_INTERVAL, request_future).await),
            false => request_future.await,
        }
        round_index = round_index.wrapping_add(1);
        transport.refresh_slot_map(round_index).await;
        // In the first round each node is checked when its first connection opens.
        if is_connected && let Some(slot_map) = transport.get_cached_slot_map() {
            check_primaries(&slot_map.primaries).await;
        }
        sleep(MIN_HEALTH_CHECK_INTERVAL).await;
    }
}

async fn check_primaries(primaries: &[Arc<Node>]) {
    // Spawned, so that the check of a slow node still completes after `NODE_QUERY_TIMEOUT`.
    let spawn_check = |node: Arc<Node>| tokio::spawn(async move { node.check_health().await });
    let checks: FuturesUnordered<_> = primaries.iter().cloned().map(spawn_check).collect();
    let _ = timeout(NODE_QUERY_TIMEOUT, checks.count()).await;
}
