//! Builds and runs one call of an annotated function. The first error from an invalid option is
//! stored, and returned when the call runs.

use std::borrow::Cow;
use std::pin::Pin;
use std::time::Duration;

use super::default_key::DefaultKey;
use super::keys::AsKeys;
use crate::backend::Outcome;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::lock::{Lock, LockedFuture, OnLost};

/// Creates a [`CallBuilder`]. It holds the call's client, or the error from getting that client.
#[derive(Debug)]
pub struct CallFactory(Result<Client>);

impl CallFactory {
    pub fn from_global_client() -> Self {
        Self(Client::global())
    }

    pub fn from_client(client: &Client) -> Self {
        Self(Ok(client.clone()))
    }

    pub fn create_call<K: AsKeys + ?Sized>(self, keys: &K, label: &'static str) -> CallBuilder {
        CallBuilder(self.0.map(|client| keys.create_lock(&client).label(label)))
    }

    pub fn create_call_with_default_key(self, default_key: &'static DefaultKey) -> CallBuilder {
        match default_key.get_or_derive_key() {
            Ok(key) => self.create_call(key, key),
            Err(error) => CallBuilder(Err(error)),
        }
    }
}

/// Configures the call's lock. Each setter must have the name of its attribute option, because the
/// macro emits the option's name token as the method name.
#[derive(Debug)]
pub struct CallBuilder(Result<Lock>);

impl CallBuilder {
    pub fn retry(self, retry_count: i128) -> Self {
        self.set_integer("retry", retry_count, Lock::retry)
    }

    pub fn wait_ms(self, duration_ms: i128) -> Self {
        self.set_duration("wait_ms", duration_ms, Lock::retry_interval)
    }

    pub fn lease_ms(self, duration_ms: i128) -> Self {
        self.set_duration("lease_ms", duration_ms, Lock::lease)
    }

    pub fn min_hold_ms(self, duration_ms: i128) -> Self {
        self.set_duration("min_hold_ms", duration_ms, Lock::min_hold)
    }

    pub fn max_hold_ms(self, duration_ms: i128) -> Self {
        self.set_duration("max_hold_ms", duration_ms, Lock::max_hold)
    }

    pub fn permits(self, permit_count: i128) -> Self {
        self.set_integer("permits", permit_count, Lock::permits)
    }

    pub fn once_per(self, schedule: &str) -> Self {
        Self(self.0.map(|lock| lock.once_per(schedule)))
    }

    pub fn timezone(self, zone: &str) -> Self {
        Self(self.0.map(|lock| lock.timezone(zone)))
    }

    pub fn error_msg(self, message: Cow<'static, str>) -> Self {
        Self(self.0.map(|lock| lock.error_msg(message)))
    }

    pub fn on_lost(self, on_lost: OnLost) -> Self {
        Self(self.0.map(|lock| lock.on_lost(on_lost)))
    }

    pub fn shared(self, is_shared: bool) -> Self {
        Self(self.0.map(|lock| lock.shared(is_shared)))
    }

    /// Runs `body` under the lock. `body` stays pinned in the caller, so that the futures that wrap
    /// it do not each reserve space for a copy.
    pub fn run_body<F: Future>(
        self,
        body: Pin<&mut Option<F>>,
        get_outcome: fn(&F::Output) -> Outcome,
    ) -> impl Future<Output = Result<F::Output>> {
        LockedFuture::new(self.0, body, get_outcome)
    }

    fn set_duration(
        self,
        option_name: &str,
        duration_ms: i128,
        set_option: fn(Lock, Duration) -> Lock,
    ) -> Self {
        self.set_integer(option_name, duration_ms, |lock, duration_ms| {
            set_option(lock, Duration::from_millis(duration_ms))
        })
    }

    /// Passes `value` to `set_option`, or stores an error if `value` is out of range for `N`.
    fn set_integer<N: TryFrom<i128>>(
        self,
        option_name: &str,
        value: i128,
        set_option: impl FnOnce(Lock, N) -> Lock,
    ) -> Self {
        Self(self.0.and_then(|lock| match N::try_from(value) {
            Ok(converted_value) => Ok(set_option(lock, converted_value)),
            Err(_) => {
                let reason = if value < 0 { "negative" } else { "too large" };
                Err(Error::from_invalid_input(format_args!(
                    "`{option_name}` is {value}, which is {reason}"
                )))
            }
        }))
    }
}
