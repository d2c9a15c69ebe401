//! The waiters that one call has registered with the engine, from acquisition to release.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use smallvec::SmallVec;

use super::held::HeldKey;
use super::reentry::ReentryGuard;
use crate::backend::Outcome;
use crate::client::Client;
use crate::engine::{AcquireError, LockRequest, ReleaseOutcome, WaiterHandle};
use crate::transport::Failure;

/// Owns the waiters of one call. Dropping it dequeues those that are still waiting, and releases
/// the keys of the others in the background.
pub(super) struct WaiterSet {
    client: Client,
    /// One handle for each key that the call acquires itself.
    handles: SmallVec<Arc<WaiterHandle>, 1>,
    /// One guard for each key that the call re-enters.
    reentry_guards: Vec<ReentryGuard>,
    /// The outcome to record for the tick's run if the lock is released now.
    pub outcome: Outcome,
}

impl WaiterSet {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            handles: SmallVec::new(),
            reentry_guards: Vec::new(),
            outcome: Outcome::Unstarted,
        }
    }

    /// Enqueues a waiter for `request`, and waits until it is granted the key or fails.
    pub async fn acquire_key(&mut self, request: LockRequest) -> Result<HeldKey, AcquireError> {
        let waiter = Arc::new(WaiterHandle::new(request));
        self.handles.push(Arc::clone(&waiter));
        let (driver, key) = (self.client.get_driver(), &waiter.request.key);
        let mut can_retry_after_release = true;
        loop {
            // This is `Some` if an earlier background release of `key` is still pending.
            let release_marker = driver.update_engine(|engine| engine.enqueue_waiter(&waiter));
            let result = poll_fn(|cx| waiter.poll_grant(cx)).await;
            match (result, release_marker.filter(|_| can_retry_after_release)) {
                // This task was not polled for so long that its grant expired, and the lock may
                // have a new holder. Enqueue the waiter again.
                (Err(AcquireError::GrantExpired), _) => {}
                // The conflict may be with a lock or a tick that this client had started to release
                // before the call began. Wait for that release, and retry once.
                (
                    Err(
                        AcquireError::Busy(_)
                        | AcquireError::TickTaken
                        | AcquireError::PermitMismatch(_),
                    ),
                    Some(marker),
                ) => {
                    can_retry_after_release = false;
                    if !Box::pin(driver.wait_for_detached_releases(Arc::clone(key), marker)).await {
                        return Err(AcquireError::Failed(Failure::from_release_timeout()));
                    }
                }
                (result, _) => {
                    let mode = waiter.request.options.mode;
                    return result.map(|grant| HeldKey::new(waiter, grant, mode));
                }
            }
        }
    }

    /// Re-enters `enclosing_key`, waiting for conflicting sibling calls until `request.deadline`.
    pub async fn reenter_key(
        &mut self,
        enclosing_key: &HeldKey,
        request: &LockRequest,
    ) -> Result<HeldKey, AcquireError> {
        let mode = request.options.mode;
        let timeout = async {
            let driver = self.client.get_driver();
            match request.deadline {
                Some(deadline) => driver.sleep(deadline - Instant::now()).await,
                None => std::future::pending().await,
            }
        };
        let reentry_guard = tokio::select! {
            biased;
            reentry_guard = enclosing_key.acquire_reentry_guard(mode) => reentry_guard,
            () = timeout => return Err(AcquireError::Busy(None)),
        };
        self.reentry_guards.push(reentry_guard);
        let waiter = Arc::clone(&enclosing_key.waiter);
        Ok(HeldKey::new(waiter, enclosing_key.grant, mode))
    }

    /// Starts `min_hold` and `max_hold` for all keys of a list. Returns false if a key was lost.
    pub fn start_hold_timers(&self) -> bool {
        let driver = self.client.get_driver();
        driver.update_engine(|engine| engine.start_hold_timers(&self.handles))
    }

    /// Releases all keys and waits for Redis to confirm.
    ///
    /// Returns `None` if every release succeeded, and otherwise the most severe outcome with its
    /// key. `Lost` is more severe than `Unconfirmed`.
    pub async fn release_all_keys(&mut self) -> Option<(Arc<str>, ReleaseOutcome)> {
        let (mut pending_waiters, mut worst_outcome) = (self.handles.as_slice(), None);
        let poll_releases = |cx: &mut Context<'_>| {
            while let [waiter, remaining_waiters @ ..] = pending_waiters {
                match (ready!(waiter.poll_release(cx)), &worst_outcome) {
                    (ReleaseOutcome::Released, _) | (_, Some((_, ReleaseOutcome::Lost))) => {}
                    (outcome, _) => {
                        worst_outcome = Some((Arc::clone(&waiter.request.key), outcome));
                    }
                }
                pending_waiters = remaining_waiters;
            }
            Poll::Ready(worst_outcome.take())
        };
        let driver = self.client.get_driver();
        driver.update_engine(|engine| engine.release(&self.handles, self.get_final_outcome()));
        let worst_outcome = poll_fn(poll_releases).await;
        self.handles.clear();
        worst_outcome
    }

    /// Returns `self.outcome`, or `Panicked` if the run has started and the thread is unwinding.
    fn get_final_outcome(&self) -> Outcome {
        match self.outcome {
            Outcome::Unstarted => Outcome::Unstarted,
            _ if std::thread::panicking() => Outcome::Panicked,
            outcome => outcome,
        }
    }
}

impl Drop for WaiterSet {
    fn drop(&mut self) {
        if !self.handles.is_empty() {
            self.client
                .get_driver()
                .update_engine(|engine| engine.detach(&self.handles, self.get_final_outcome()));
        }
    }
}
