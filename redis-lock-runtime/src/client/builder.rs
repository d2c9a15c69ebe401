//! Builds a [`Client`] from a URL, environment variables and method calls.

use std::env::{self, VarError};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::handle::{Client, WallClock};
use crate::config::{SETTING_NAMES, Settings};
use crate::error::{Error, Result};

/// Configures a [`Client`]. Each method overrides the URL setting of the same name.
#[must_use]
pub struct ClientBuilder {
    /// The error from an invalid URL is stored until `build` or `env_settings` returns it.
    settings: Result<Settings>,
    wall_clock: WallClock,
}

impl Client {
    /// Creates a builder from a URL such as `redis://127.0.0.1:6379`.
    ///
    /// The builder reads no `REDIS_LOCK_*` environment variable unless you call
    /// [`ClientBuilder::env_settings`].
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(Settings::from_url(url.as_ref()))
    }

    /// Creates a client that does not use Redis, for unit tests. Its locks provide mutual exclusion
    /// among the tasks that use this client, and it grants every tick.
    ///
    /// # Panics
    /// If the operating system cannot start a thread.
    #[cfg(feature = "testing")]
    pub fn in_memory() -> Self {
        let builder = ClientBuilder::new(Ok(Settings::default()));
        builder.build().expect("the default settings are valid")
    }
}

impl ClientBuilder {
    fn new(settings: Result<Settings>) -> Self {
        Self {
            settings,
            wall_clock: Arc::new(SystemTime::now),
        }
    }

    /// Creates a builder from the URL in `REDIS_LOCK_URL`, or in `REDIS_URL` if that is not set.
    ///
    /// Environment variables such as `REDIS_LOCK_PREFIX` and `REDIS_LOCK_LEASE` override the
    /// settings in the URL.
    ///
    /// # Errors
    /// [`Error::Invalid`] if neither variable is set, or if the URL or a setting cannot be parsed.
    pub fn from_env() -> Result<Self> {
        let url = match read_env_variable("REDIS_LOCK_URL")? {
            None => read_env_variable("REDIS_URL")?,
            url => url,
        };
        let url = url.ok_or_else(|| {
            Error::from_invalid_input(
                "no Redis is configured: set REDIS_LOCK_URL or REDIS_URL, or call Client::install",
            )
        })?;
        Self::new(Settings::from_url(&url)).env_settings()
    }

    /// Applies the `REDIS_LOCK_*` environment variables, except `REDIS_LOCK_URL`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the builder's URL or the value of a variable cannot be parsed.
    pub fn env_settings(self) -> Result<Self> {
        let mut settings = self.settings?;
        for setting_name in SETTING_NAMES {
            let variable_name = format!("REDIS_LOCK_{}", setting_name.to_ascii_uppercase());
            if let Some(value) = read_env_variable(&variable_name)? {
                let add_variable_name =
                    |error| Error::from_invalid_input(format!("{variable_name}: {error}"));
                settings
                    .set_from_text(setting_name, &value)
                    .map_err(add_variable_name)?;
            }
        }
        let settings = Ok(settings);
        Ok(Self { settings, ..self })
    }

    /// Sets the prefix of every Redis key and channel. The default is `lock:`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.prefix = prefix.into())
    }

    /// Sets the lease duration, which is how long a crashed holder blocks other callers. The
    /// default is 30 s, and [`Lock::lease`](crate::Lock::lease) overrides it for one lock.
    pub fn lease(self, lease: Duration) -> Self {
        self.update_settings(|settings| settings.lease = lease)
    }

    /// Sets [`Lock::retry`](crate::Lock::retry) for locks that do not set it. The default is 5.
    pub fn retry(self, retry_count: u32) -> Self {
        self.update_settings(|settings| settings.retry = retry_count)
    }

    /// Sets [`Lock::retry_interval`](crate::Lock::retry_interval) for locks that do not set it. The
    /// default is 200 ms.
    pub fn retry_interval(self, interval: Duration) -> Self {
        self.update_settings(|settings| settings.retry_interval = interval)
    }

    /// Sets how long a call retries during a Redis outage before it returns
    /// [`Error::Unavailable`]. The default is 5 s.
    pub fn unavailable_after(self, timeout: Duration) -> Self {
        self.update_settings(|settings| settings.unavailable_after = timeout)
    }

    /// Sets how long no lock can be acquired after Redis restarts. The default is the client's
    /// [`lease`](Self::lease).
    ///
    /// Set it to the longest lease in use: a holder whose key was lost in the restart can keep
    /// running for that long.
    pub fn restart_grace(self, grace_period: Duration) -> Self {
        self.update_settings(|settings| settings.restart_grace = Some(grace_period))
    }

    /// Sets the minimum number of Redis replicas that must acknowledge a write, even if fewer
    /// replicas are online.
    pub fn min_replicas(self, replica_count: u32) -> Self {
        self.update_settings(|settings| settings.min_replicas = replica_count)
    }

    /// Sets whether to accept a server that evicts keys at its memory limit. Such a server can
    /// delete a held lock.
    pub fn allow_eviction(self, is_allowed: bool) -> Self {
        self.update_settings(|settings| settings.allow_eviction = is_allowed)
    }

    /// Sets the credentials for sentinels. The credentials in the URL apply to the primary.
    pub fn sentinel_credentials(self, username: Option<&str>, password: &str) -> Self {
        self.update_settings(|settings| {
            settings.sentinel_credentials.username = username.map(str::to_owned);
            settings.sentinel_credentials.password = Some(password.to_owned());
        })
    }

    /// Trusts the PEM certificates in `pem` instead of the system's root certificates.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.update_settings(|settings| settings.tls.ca_pem = Some(pem.into()))
    }

    /// Authenticates to the server with the certificate chain in `cert_pem` and the private key in
    /// `key_pem`.
    pub fn tls_identity(self, cert_pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.update_settings(|settings| {
            settings.tls.cert_pem = Some(cert_pem.into());
            settings.tls.key_pem = Some(key_pem.into());
        })
    }

    /// Replaces the local wall clock, which `once_per` uses to select its tick.
    #[cfg(feature = "testing")]
    pub fn wall_clock(self, read_clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        let wall_clock = Arc::new(read_clock);
        Self { wall_clock, ..self }
    }

    /// Validates the settings and creates the client, without connecting to Redis.
    ///
    /// # Errors
    /// - [`Error::Invalid`] if the URL or a setting is invalid, or requires a disabled feature.
    /// - [`Error::Unavailable`] if the system cannot start a thread or generate a random id.
    pub fn build(self) -> Result<Client> {
        Client::new(self.settings?, self.wall_clock)
    }

    fn update_settings(mut self, apply_update: impl FnOnce(&mut Settings)) -> Self {
        if let Ok(settings) = &mut self.settings {
            apply_update(settings);
        }
        self
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

/// Returns `None` if the variable is unset or blank. Deployment files often use an empty value to
/// mean unset.
fn read_env_variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::from_invalid_input(format!(
            "{name} is not valid UTF-8"
        ))),
    }
}
