//! Acquires the keys of a lock in sorted order, under a single deadline.

use std::sync::Arc;
use std::time::Instant;

use super::builder::Lock;
use super::guard::Guard;
use super::held::{Held, HeldKeys};
use super::waiter_set::WaiterSet;
use crate::backend::{AcquireOptions, Outcome};
use crate::clock::from_unix_millis;
use crate::engine::{AcquireError, LockRequest};
use crate::error::{Error, Result};
use crate::telemetry::{Measurement, record_metric};

impl Lock {
    /// Acquires the lock and returns a guard that holds it.
    ///
    /// Guards are not re-entrant: this call does not re-enter a lock that an enclosing body holds,
    /// and other calls do not re-enter the guard's lock.
    ///
    /// # Errors
    /// - [`Error::Busy`] if the wait times out while another caller holds the lock.
    /// - [`Error::Unavailable`] if Redis is unreachable or cannot grant the lock safely.
    /// - [`Error::Invalid`] if a key, an option or the configuration is invalid.
    /// - [`Error::Lost`] if one key of a list is lost during the wait for another, and no time
    ///   remains to acquire the list again.
    /// - [`Error::TickTaken`], [`Error::ClockSkew`] or [`Error::OffSchedule`] if the tick of
    ///   [`once_per`](Self::once_per) cannot be claimed.
    ///
    /// # Cancellation
    /// Dropping the future removes the call from the wait queue, and releases the lock if it has
    /// just been granted.
    pub async fn acquire(self) -> Result<Guard> {
        let mut guard = self.acquire_keys(None).await?;
        guard.set_outcome(Outcome::Succeeded);
        Ok(guard)
    }

    /// Re-enters the keys that `enclosing_lock` or its ancestors hold, and acquires the other keys.
    pub(super) async fn acquire_keys(&self, enclosing_lock: Option<Held>) -> Result<Guard> {
        let (mode, started_at) = (self.validate()?, Instant::now());
        let client_id = self.client.get_client_id();
        let keys = self.keys.as_slice();
        let find_enclosing_key = |key: &str| enclosing_lock.as_ref()?.find_in_scope(client_id, key);
        for enclosing_key in keys.iter().filter_map(|key| find_enclosing_key(key)) {
            enclosing_key.check_reentry(mode, self.tick_config.is_some())?;
        }
        let first_key = &keys[0];
        let tick = match &self.tick_config {
            Some(tick_config) if find_enclosing_key(first_key).is_none() => {
                Some(Box::pin(tick_config.resolve_tick(&self.client, first_key)).await?)
            }
            _ => None,
        };
        let wait_deadline = self.get_wait_timeout().map(|timeout| started_at + timeout);
        let next_tick_at = tick.as_ref().and_then(|tick| tick.next_tick_at);
        let deadline = wait_deadline.into_iter().chain(next_tick_at).min();
        let options = AcquireOptions {
            mode,
            lease: self.lease,
            tick: tick.as_ref().map(|tick| Arc::clone(&tick.options)),
        };

        let is_key_list = keys.len() > 1;
        let build_request = |key: &Arc<str>| LockRequest {
            key: Arc::clone(key),
            options: options.clone(),
            deadline,
            poll_interval: self.retry_interval,
            min_hold: self.min_hold,
            max_hold: self.max_hold,
            is_in_key_list: is_key_list,
        };
        let (waiters, held_keys) = loop {
            let (mut waiters, mut held_keys) =
                (WaiterSet::new(self.client.clone()), HeldKeys::new());
            for key in keys {
                let result = match find_enclosing_key(key) {
                    Some(enclosing_key) => {
                        Box::pin(waiters.reenter_key(enclosing_key, &build_request(key))).await
                    }
                    None => waiters.acquire_key(build_request(key)).await,
                };
                match result {
                    Ok(held_key) => held_keys.push(held_key),
                    Err(acquire_error) => {
                        let error = self.report_error(acquire_error, key, &options, started_at);
                        // During an outage, waiting for Redis to confirm the releases would double
                        // the call's duration. Dropping `waiters` releases in the background.
                        if !matches!(error, Error::Unavailable { .. }) {
                            Box::pin(waiters.release_all_keys()).await;
                        }
                        return Err(error);
                    }
                }
            }
            // An earlier key of a list may have been lost during the wait for a later one. In that
            // case `start_hold_timers` returns false, and the whole list is acquired again.
            if !is_key_list || waiters.start_hold_timers() {
                break (waiters, held_keys);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Error::Lost {
                    key: first_key.to_string(),
                    completed: false,
                });
            }
        };

        // Only metrics use `acquired_at`, and reading the clock is a significant part of a call's
        // cost.
        let acquired_at = if cfg!(feature = "metrics") {
            Instant::now()
        } else {
            started_at
        };
        let label = &self.metric_label;
        record_metric(label, Measurement::WaitTime(acquired_at - started_at));
        if let Some(due_at) = tick.and_then(|tick| tick.due_at) {
            record_metric(label, Measurement::TickLateness(acquired_at - due_at));
        }
        let held = Held::new(held_keys, client_id, enclosing_lock.clone());
        tracing::debug!(
            key = ?held.key(),
            fence = held.fence(),
            waited = ?started_at.elapsed(),
            "lock acquired"
        );
        Ok(Guard {
            waiters,
            held,
            metric_label: label.clone(),
            acquired_at,
        })
    }

    /// Converts `acquire_error` to the public error, and records contention in the log and metrics.
    fn report_error(
        &self,
        acquire_error: AcquireError,
        key: &str,
        options: &AcquireOptions,
        started_at: Instant,
    ) -> Error {
        let key = key.to_owned();
        match acquire_error {
            AcquireError::Busy(holder) => {
                let (waited, holder) = (started_at.elapsed(), holder.map(|holder| *holder));
                tracing::debug!(?key, ?waited, ?holder, "lock busy");
                record_metric(&self.metric_label, Measurement::Busy);
                let message = self.busy_message.as_deref().map(str::to_owned);
                Error::Busy {
                    key,
                    waited,
                    message,
                    holder,
                }
            }
            AcquireError::TickTaken => {
                tracing::debug!(?key, "tick already taken");
                let scheduled_at_ms = options.tick.as_ref().map_or(0, |tick| tick.scheduled_at_ms);
                let tick = from_unix_millis(scheduled_at_ms);
                Error::TickTaken { key, tick }
            }
            AcquireError::PermitMismatch(existing_permit_count) => {
                Error::from_invalid_input(format!(
                    "lock {key:?} is in use with permits = {existing_permit_count}, but this call \
                     specifies permits = {}",
                    self.permit_count
                ))
            }
            AcquireError::Failed(failure) => failure.into(),
            AcquireError::GrantExpired => {
                Error::from_unavailable("the grant expired before the calling task received it")
            }
        }
    }
}
