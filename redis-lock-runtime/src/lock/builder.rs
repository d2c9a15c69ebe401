//! [`Lock`], its options and their validation.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::keys::{IntoKeys, Keys};
use super::lease_monitor::OnLost;
use super::tick::TickConfig;
use crate::backend::{Mode, TickOptions};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::limits;
use crate::telemetry::MetricLabel;

/// How long a call waits for a lock that is held.
#[derive(Debug, Clone, Copy)]
enum WaitPolicy {
    /// The timeout is this count multiplied by `retry_interval`.
    RetryCount(u32),
    Timeout(Duration),
    Forever,
}

/// The keys of a lock and the options for acquiring it. [`Client::lock`] creates one.
///
/// Nothing is sent to Redis until [`run`](Self::run) or [`acquire`](Self::acquire). Those methods
/// also validate the options.
#[derive(Debug, Clone)]
#[must_use = "a lock is acquired only by `run` or `acquire`"]
pub struct Lock {
    pub(super) client: Client,
    pub(super) keys: Keys,
    /// Whether the key belongs to this library, which exempts it from key validation.
    is_internal: bool,
    wait_policy: WaitPolicy,
    pub(super) retry_interval: Duration,
    pub(super) lease: Duration,
    pub(super) min_hold: Duration,
    pub(super) max_hold: Option<Duration>,
    pub(super) on_lost: OnLost,
    pub(super) permit_count: u32,
    is_shared: bool,
    pub(super) tick_config: Option<Box<TickConfig>>,
    pub(super) busy_message: Option<Cow<'static, str>>,
    pub(super) metric_label: MetricLabel,
}

impl Client {
    /// Creates a [`Lock`] for one key, or for all the keys of a list.
    ///
    /// ```
    /// # use redis_lock_runtime::{Client, Error};
    /// # async fn pay_order(client: Client) -> Result<(), Error> {
    /// let status = client.lock("order:7").run(async { "paid" }).await?;
    /// # Ok(()) }
    /// ```
    pub fn lock(&self, keys: impl IntoKeys) -> Lock {
        Lock::new(self.clone(), keys.into_keys())
    }

    /// Creates a lock for a key in the reserved namespace.
    pub(crate) fn create_internal_lock(&self, key: &str) -> Lock {
        Lock {
            is_internal: true,
            ..self.lock(key)
        }
    }
}

impl Lock {
    fn new(client: Client, keys: Keys) -> Self {
        let settings = client.get_settings();
        Self {
            keys,
            is_internal: false,
            wait_policy: WaitPolicy::RetryCount(settings.retry),
            retry_interval: settings.retry_interval,
            lease: settings.lease,
            min_hold: Duration::ZERO,
            max_hold: None,
            on_lost: OnLost::Cancel,
            permit_count: 1,
            is_shared: false,
            tick_config: None,
            busy_message: None,
            metric_label: Cow::Borrowed("unlabelled"),
            client,
        }
    }

    /// Limits the wait for the lock to `retry_count` times the
    /// [`retry_interval`](Self::retry_interval). With 0, the call makes a single attempt.
    pub fn retry(mut self, retry_count: u32) -> Self {
        self.wait_policy = WaitPolicy::RetryCount(retry_count);
        self
    }

    /// Sets the maximum interval between attempts to acquire a held lock. A release wakes the
    /// waiter before the interval has elapsed.
    pub fn retry_interval(mut self, interval: Duration) -> Self {
        self.retry_interval = interval;
        self
    }

    /// Limits the wait for the lock to `timeout`. This replaces [`retry`](Self::retry).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wait_policy = WaitPolicy::Timeout(timeout);
        self
    }

    /// Waits for the lock without a timeout, even during a Redis outage.
    ///
    /// With [`once_per`](Self::once_per), the wait still ends at the next tick. The call then
    /// returns [`Error::Busy`], or [`Error::Unavailable`] during an outage.
    pub fn wait_forever(mut self) -> Self {
        self.wait_policy = WaitPolicy::Forever;
        self
    }

    /// Sets the lease duration, which is how long a crashed holder blocks other callers. The lease
    /// is renewed automatically while the lock is held.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Keeps the key locked until at least `min_hold` after acquisition. The call returns without
    /// waiting for that time to elapse.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.min_hold = min_hold;
        self
    }

    /// Releases the lock no later than `max_hold` after acquisition. For a body that is still
    /// running at that time, the lock is [lost](Error::Lost).
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.max_hold = Some(max_hold);
        self
    }

    /// Sets what [`run`](Self::run) does with the body if the lease is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Replaces the `Display` text of [`Error::Busy`] with `message`.
    pub fn error_msg(mut self, message: impl Into<Cow<'static, str>>) -> Self {
        self.busy_message = Some(message.into());
        self
    }

    /// Claims the current tick of `schedule` together with the lock, so that only one call runs per
    /// tick. `schedule` is a cron expression or an interval.
    pub fn once_per(mut self, schedule: impl AsRef<str>) -> Self {
        self.tick_config.get_or_insert_default().schedule = Some(schedule.as_ref().to_owned());
        self
    }

    /// Sets the time zone of the cron expression passed to [`once_per`](Self::once_per). The
    /// default is UTC.
    pub fn timezone(mut self, timezone: impl AsRef<str>) -> Self {
        self.tick_config.get_or_insert_default().timezone = Some(timezone.as_ref().to_owned());
        self
    }

    /// Allows up to `permit_count` concurrent holders. All callers must specify the same count.
    pub fn permits(mut self, permit_count: u32) -> Self {
        self.permit_count = permit_count;
        self
    }

    /// Sets whether the lock is acquired in shared mode, as a reader. Readers run concurrently with
    /// each other, and exclude every other kind of holder.
    pub fn shared(mut self, is_shared: bool) -> Self {
        self.is_shared = is_shared;
        self
    }

    /// Sets the label of this lock's metrics. Pass the key's template, such as `order:{id}`, and
    /// not the key itself.
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.metric_label = label.into();
        self
    }

    /// Claims `tick`, which a job has already computed, together with the lock.
    pub(crate) fn with_tick(mut self, tick: TickOptions) -> Self {
        self.tick_config.get_or_insert_default().precomputed_tick = Some(Arc::new(tick));
        self
    }

    /// Validates the keys and options, and returns the lock mode that the options select.
    pub(crate) fn validate(&self) -> Result<Mode> {
        if !self.is_internal {
            self.keys.validate()?;
        }
        limits::check_range("lease", self.lease, limits::LEASE_RANGE)?;
        limits::check_range(
            "retry_interval",
            self.retry_interval,
            limits::POSITIVE_DURATION_RANGE,
        )?;
        limits::check_range("min_hold", self.min_hold, limits::DURATION_RANGE)?;
        limits::check_range("permits", self.permit_count, limits::PERMITS_RANGE)?;
        if let Some(max_hold) = self.max_hold {
            let lower_bound = self.min_hold.max(*limits::POSITIVE_DURATION_RANGE.start());
            limits::check_range("max_hold", max_hold, lower_bound..=limits::MAX_DURATION)?;
        }
        let mode = match (self.is_shared, self.permit_count) {
            (false, permit_count) => Mode::from_permit_count(permit_count),
            (true, 1) => Mode::Shared,
            (true, permit_count) => {
                return Err(Error::from_invalid_input(format!(
                    "shared = true cannot be combined with permits = {permit_count}"
                )));
            }
        };
        let is_key_list = self.keys.as_slice().len() > 1;
        if self.tick_config.is_some() && (mode != Mode::Exclusive || is_key_list) {
            return Err(Error::from_invalid_input(
                "once_per requires one exclusive key; it cannot be combined with a key list, \
                 permits or shared",
            ));
        }
        Ok(mode)
    }

    /// Returns the maximum time to wait for the lock, or `None` if the wait is unbounded.
    pub(super) fn get_wait_timeout(&self) -> Option<Duration> {
        match self.wait_policy {
            WaitPolicy::RetryCount(retry_count) => {
                Some(self.retry_interval.saturating_mul(retry_count))
            }
            WaitPolicy::Timeout(timeout) => Some(timeout),
            WaitPolicy::Forever => None,
        }
        .map(|timeout| timeout.min(limits::MAX_DURATION))
    }
}
