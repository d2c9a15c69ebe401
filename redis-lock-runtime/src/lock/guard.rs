//! [`Guard`], which owns a held lock and releases it explicitly or on drop.

use std::fmt;
use std::time::{Duration, Instant};

use super::held::Held;
use super::waiter_set::WaiterSet;
use crate::backend::Outcome;
use crate::engine::ReleaseOutcome;
use crate::error::{Error, Result};
use crate::telemetry::{Measurement, MetricLabel, record_metric};

/// Owns a held lock. Dropping the guard releases the lock without waiting for Redis.
///
/// Unlike [`Lock::run`](crate::Lock::run), a guard cannot cancel your code when the lease is lost.
/// Await [`lost`](Self::lost) to detect the loss.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    pub(super) waiters: WaiterSet,
    pub(super) held: Held,
    pub(super) metric_label: MetricLabel,
    pub(super) acquired_at: Instant,
}

impl Guard {
    /// Returns the key, without the client's prefix. See [`Held::key`].
    pub fn key(&self) -> &str {
        self.held.key()
    }

    /// Returns the fencing token. See [`Held::fence`].
    pub fn fence(&self) -> u64 {
        self.held.fence()
    }

    /// Returns the fencing token of one key of a list. See [`Held::fence_of`].
    pub fn fence_of(&self, key: &str) -> Option<u64> {
        self.held.fence_of(key)
    }

    /// Returns whether the lock has been lost. See [`Held::is_lost`].
    pub fn is_lost(&self) -> bool {
        self.held.is_lost()
    }

    /// Waits until the lock is lost. See [`Held::lost`].
    pub async fn lost(&self) {
        self.held.lost().await;
    }

    /// Returns the remaining lease time. See [`Held::lease_left`].
    pub fn lease_left(&self) -> Duration {
        self.held.lease_left()
    }

    /// Returns a handle through which other tasks can observe the lock.
    pub fn held(&self) -> Held {
        self.held.clone()
    }

    /// Sets the outcome that is recorded for a `once_per` tick when this guard is released or
    /// dropped. The default is [`Outcome::Succeeded`].
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.waiters.outcome = outcome;
    }

    /// Releases the lock and waits for Redis to confirm the release.
    ///
    /// # Errors
    /// - [`Error::Lost`] if the lock was lost before the release.
    /// - [`Error::Unavailable`] if Redis does not reply in time. The release continues in the
    ///   background.
    ///
    /// # Cancellation
    /// If the future is dropped, the release continues in the background.
    pub async fn release(mut self) -> Result<()> {
        self.release_keys(true).await
    }

    /// Releases the keys and reports a loss. `completed` is the field of [`Error::Lost`].
    pub(super) async fn release_keys(&mut self, completed: bool) -> Result<()> {
        let lost_key = self.held.find_lost_key().map(str::to_owned);
        let key = match (lost_key, self.waiters.release_all_keys().await) {
            (Some(key), _) => key,
            (None, Some((key, ReleaseOutcome::Lost))) => key.to_string(),
            (None, Some((_, ReleaseOutcome::Unconfirmed(failure)))) => {
                return Err(Error::from_unavailable(failure));
            }
            (None, _) => return Ok(()),
        };
        tracing::warn!(?key, completed, "lock lost");
        record_metric(&self.metric_label, Measurement::Lost);
        Err(Error::Lost { key, completed })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if cfg!(feature = "metrics") {
            let hold_time = self.acquired_at.elapsed();
            record_metric(&self.metric_label, Measurement::HoldTime(hold_time));
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.held).finish()
    }
}
