//! Polls a body while its lease is valid, and applies the [`OnLost`] policy when it is not.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Span;

use super::held::{CURRENT_LOCK, Held};

/// What happens to a running body when its lease is lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnLost {
    /// The body is dropped at its next await point, and the call returns
    /// [`Error::Lost`](crate::Error::Lost).
    #[default]
    Cancel,
    /// The body runs to completion, and the call returns its output. The loss is logged.
    Continue,
}

/// Polls a body inside the lock's tracing span, with `held` as the current lock.
pub(super) struct LeaseMonitor {
    held: Held,
    on_lost: OnLost,
    span: Span,
    /// Resolves when the body must be cancelled. It is allocated only once the body has returned
    /// `Pending`.
    cancellation: Option<BoxFuture<'static, ()>>,
}

impl LeaseMonitor {
    pub fn new(held: Held, on_lost: OnLost) -> Self {
        Self {
            span: tracing::info_span!("redis_lock", key = ?held.key(), fence = held.fence()),
            held,
            on_lost,
            cancellation: None,
        }
    }

    /// Returns the output of `poll_body`, or `None` if the loss of the lease cancels the body.
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll_body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        // `is_lost` reads the local clock. After a process pause, the driver thread may not have
        // run yet to signal the loss.
        if self.on_lost == OnLost::Cancel && self.held.is_lost() {
            return Poll::Ready(None);
        }
        let _span_guard = self.span.enter();
        if let Poll::Ready(output) = CURRENT_LOCK.sync_scope(self.held.clone(), || poll_body(cx)) {
            return Poll::Ready(Some(output));
        }
        let cancellation = self
            .cancellation
            .get_or_insert_with(|| wait_for_cancellation(self.held.clone(), self.on_lost).boxed());
        cancellation.poll_unpin(cx).map(|()| None)
    }
}

/// Resolves when the lock is lost. With [`OnLost::Continue`], it logs the loss and never resolves.
async fn wait_for_cancellation(held: Held, on_lost: OnLost) {
    held.lost().await;
    if on_lost == OnLost::Continue {
        tracing::warn!("lock lost; the body keeps running because on_lost is \"continue\"");
        std::future::pending().await
    }
}

impl Held {
    /// Runs `body` with this lock as the current lock. Returns `None` if the loss of the lease
    /// cancels `body`.
    pub(crate) async fn run_body<F: Future>(
        &self,
        mut body: Pin<&mut F>,
        on_lost: OnLost,
    ) -> Option<F::Output> {
        let mut monitor = LeaseMonitor::new(self.clone(), on_lost);
        poll_fn(|cx| monitor.poll(cx, |cx| body.as_mut().poll(cx))).await
    }
}
