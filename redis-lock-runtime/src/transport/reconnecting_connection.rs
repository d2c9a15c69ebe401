//! Caches a connection, and reopens it on demand.

use std::sync::Mutex;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::connection::Connection;
use super::failure::Failure;
use crate::mutex::lock_mutex;

type ConnectFuture = Shared<BoxFuture<'static, Result<Connection, Failure>>>;

/// Callers that find the connection closed share one attempt to open the next.
#[derive(Default)]
pub(super) struct ReconnectingConnection {
    /// When the latest connection attempt started, and its future, which also caches the result.
    latest_attempt: Mutex<Option<(Instant, ConnectFuture)>>,
}

impl ReconnectingConnection {
    /// Returns the cached connection if it is open, joins an attempt in progress, or else calls
    /// `open_connection`.
    ///
    /// An attempt that did not start after `opened_after` is replaced. Its connection is not
    /// closed, so that the requests in flight on it can still complete.
    pub async fn get_or_open_connection<F>(
        &self,
        opened_after: Option<Instant>,
        open_connection: impl FnOnce() -> F,
    ) -> Result<Connection, Failure>
    where
        F: Future<Output = Result<Connection, Failure>> + Send + 'static,
    {
        let connect_future = {
            let mut latest_attempt = lock_mutex(&self.latest_attempt);
            let reusable_attempt = latest_attempt
                .as_ref()
                .filter(|(started_at, _)| Some(*started_at) > opened_after);
            match reusable_attempt.map(|(_, future)| (future, future.peek())) {
                Some((_, Some(Ok(connection)))) if !connection.is_closed() => {
                    return Ok(connection.clone());
                }
                Some((pending_future, None)) => pending_future.clone(),
                _ => {
                    let future = spawn_attempt(open_connection());
                    *latest_attempt = Some((Instant::now(), future.clone()));
                    future
                }
            }
        };
        // The caller's request has not been sent, so its outcome is known.
        connect_future
            .await
            .map_err(|failure| failure.with_outcome_unknown(false))
    }
}

fn spawn_attempt(
    attempt: impl Future<Output = Result<Connection, Failure>> + Send + 'static,
) -> ConnectFuture {
    // The runtime must own `attempt`, because it holds an `Arc` of its node. If it were stored
    // unfinished in that node's `latest_attempt`, the reference cycle would leak the node.
    let connect_future = tokio::spawn(attempt)
        .map(|join_result| {
            join_result.unwrap_or_else(|_| Err(Failure::from_outage("the client has stopped")))
        })
        .boxed()
        .shared();
    // `peek` returns a result only after a clone has been polled to completion. This task does so
    // even if every caller is cancelled.
    tokio::spawn(connect_future.clone());
    connect_future
}
