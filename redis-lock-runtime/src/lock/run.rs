//! Runs a complete call: acquires the lock, polls the body, drops the body and releases the lock.
//!
//! Code that is generic over the body's type is monomorphized for every annotated function. To
//! limit compile time, only the small [`LockedFuture`] is generic, and the state machine is in the
//! non-generic [`CallState`].

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::builder::Lock;
use super::guard::Guard;
use super::held::current;
use super::lease_monitor::{LeaseMonitor, OnLost};
use crate::backend::Outcome;
use crate::error::{Error, Result};

impl Lock {
    /// Acquires the lock, runs `body`, releases the lock and returns the output of `body`, as the
    /// [`redis_lock`](macro@crate::redis_lock) attribute does.
    ///
    /// # Errors
    /// The errors of [`acquire`](Self::acquire), and [`Error::Lost`] if the lock is lost. With
    /// [`OnLost::Continue`], a loss is an error only if it occurs before `body` starts.
    ///
    /// # Cancellation
    /// Dropping the future while it waits for the lock removes the call from the wait queue, and
    /// releases the lock if it has just been granted. Dropping the future later drops `body` first,
    /// and then releases the lock without waiting for Redis.
    pub async fn run<F: IntoFuture>(self, body: F) -> Result<F::Output> {
        let body = pin!(Some(body.into_future()));
        LockedFuture::new(Ok(self), body, |_| Outcome::Succeeded).await
    }
}

impl Guard {
    /// Runs `body` under this guard's lock, and then releases the lock.
    pub(crate) fn run_body<F: Future>(
        self,
        body: Pin<&mut Option<F>>,
        on_lost: OnLost,
        get_outcome: fn(&F::Output) -> Outcome,
    ) -> LockedFuture<'_, F> {
        LockedFuture::from_state(CallState::from_guard(self, on_lost), body, get_outcome)
    }
}

/// A future that runs a body under a lock.
pub(crate) struct LockedFuture<'a, F: Future> {
    /// The body stays pinned in the caller's frame, so that no wrapping future stores a copy of it.
    body: Pin<&'a mut Option<F>>,
    /// The body's output, stored until the release completes.
    output: Option<F::Output>,
    get_outcome: fn(&F::Output) -> Outcome,
    state: CallState,
}

impl<'a, F: Future> LockedFuture<'a, F> {
    /// `get_outcome` maps the output of `body` to the outcome that is recorded for a tick's run.
    pub fn new(
        lock: Result<Lock>,
        body: Pin<&'a mut Option<F>>,
        get_outcome: fn(&F::Output) -> Outcome,
    ) -> Self {
        Self::from_state(CallState::from_lock(lock), body, get_outcome)
    }

    fn from_state(
        state: CallState,
        body: Pin<&'a mut Option<F>>,
        get_outcome: fn(&F::Output) -> Outcome,
    ) -> Self {
        Self {
            body,
            output: None,
            get_outcome,
            state,
        }
    }
}

impl<F: Future> Unpin for LockedFuture<'_, F> {}

impl<F: Future> Future for LockedFuture<'_, F> {
    type Output = Result<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut poll_or_drop_body =
            |cx: Option<&mut Context<'_>>| match (cx, this.body.as_mut().as_pin_mut()) {
                (Some(cx), Some(body)) => {
                    let output = this.output.insert(ready!(body.poll(cx)));
                    Poll::Ready((this.get_outcome)(output))
                }
                _ => {
                    this.body.set(None);
                    Poll::Pending
                }
            };
        match ready!(this.state.poll(cx, &mut poll_or_drop_body)) {
            Ok(()) => match this.output.take() {
                Some(output) => Poll::Ready(Ok(output)),
                None => Poll::Pending,
            },
            Err(error) => Poll::Ready(Err(error)),
        }
    }
}

impl<F: Future> Drop for LockedFuture<'_, F> {
    /// Drops the body before `state` releases the lock, including on cancellation or panic.
    fn drop(&mut self) {
        self.body.set(None);
    }
}

/// A type-erased body. Calling it with a context polls the body, and with `None` drops the body.
type ErasedBody<'a> = dyn FnMut(Option<&mut Context<'_>>) -> Poll<Outcome> + 'a;

enum CallState {
    /// The future resolves to the next state.
    Acquiring(BoxFuture<'static, Result<Self>>),
    Running(Guard, LeaseMonitor, OnLost),
    /// The future resolves to `Ok` only if the body has produced its output.
    Releasing(BoxFuture<'static, Result<()>>),
    Done,
}

impl CallState {
    fn from_lock(lock: Result<Lock>) -> Self {
        Self::Acquiring(Box::pin(async move {
            let lock = lock.as_ref().map_err(Error::clone)?;
            let guard = lock.acquire_keys(current()).await?;
            Ok(Self::from_guard(guard, lock.on_lost))
        }))
    }

    /// The body never starts if the lock is already lost, regardless of `on_lost`.
    fn from_guard(mut guard: Guard, on_lost: OnLost) -> Self {
        if guard.is_lost() {
            guard.set_outcome(Outcome::Unstarted);
            return Self::Releasing(release_lock(guard, None, on_lost).boxed());
        }
        guard.set_outcome(Outcome::Unfinished);
        let monitor = LeaseMonitor::new(guard.held(), on_lost);
        Self::Running(guard, monitor, on_lost)
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        poll_or_drop_body: &mut ErasedBody<'_>,
    ) -> Poll<Result<()>> {
        if let Self::Acquiring(acquire_future) = self {
            *self = ready!(acquire_future.poll_unpin(cx))?;
        }
        if let Self::Running(_, monitor, _) = self {
            let outcome = ready!(monitor.poll(cx, |cx| poll_or_drop_body(Some(cx))));
            // Drop the body before the release starts.
            let _ = poll_or_drop_body(None);
            if let Self::Running(guard, _, on_lost) = std::mem::replace(self, Self::Done) {
                *self = Self::Releasing(release_lock(guard, outcome, on_lost).boxed());
            }
        }
        let Self::Releasing(release_future) = self else {
            return Poll::Pending;
        };
        let result = ready!(release_future.poll_unpin(cx));
        *self = Self::Done;
        Poll::Ready(result)
    }
}

/// Releases the lock and returns the call's result. `outcome` is `None` if the body did not
/// complete.
async fn release_lock(mut guard: Guard, outcome: Option<Outcome>, on_lost: OnLost) -> Result<()> {
    if let Some(outcome) = outcome {
        guard.set_outcome(outcome);
    }
    match guard.release_keys(outcome.is_some()).await {
        Err(error @ Error::Lost { .. }) if on_lost == OnLost::Cancel => Err(error),
        _ if outcome.is_none() => Err(Error::Lost {
            key: guard.key().to_owned(),
            completed: false,
        }),
        Err(error @ Error::Unavailable { .. }) => {
            tracing::warn!(
                key = ?guard.key(),
                %error,
                "release not confirmed; retrying in the background"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}
