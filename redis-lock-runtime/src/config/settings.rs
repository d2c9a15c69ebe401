//! The settings of a client, with their defaults and validation.

use std::time::Duration;

use super::address::Address;
use super::features::build_missing_feature_error;
use super::tls::TlsSettings;
use super::values::{
    get_printable_text, parse_bool, parse_duration, parse_integer, parse_optional_string,
    read_pem_file,
};
use crate::error::{Error, Result};
use crate::limits;

const MAX_PREFIX_BYTES: usize = 256;

/// The names of the settings in a URL's query string. The environment variable of a setting is
/// `REDIS_LOCK_` followed by its name in upper case.
pub(crate) const SETTING_NAMES: [&str; 16] = [
    "prefix",
    "lease",
    "retry",
    "retry_interval",
    "unavailable_after",
    "restart_grace",
    "min_replicas",
    "allow_eviction",
    "db",
    "username",
    "password",
    "sentinel_username",
    "sentinel_password",
    "tls_ca",
    "tls_cert",
    "tls_key",
];

/// This type does not implement `Debug`, so that `password` cannot be logged.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
    pub db: u32,
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// The addresses from the URL, from which the topology is discovered.
    pub seeds: Vec<Address>,
    /// The name under which sentinels monitor the primary. If it is set, `seeds` are sentinels.
    pub sentinel_group: Option<String>,
    pub credentials: Credentials,
    pub sentinel_credentials: Credentials,
    pub tls: TlsSettings,
    pub prefix: String,
    pub lease: Duration,
    pub retry: u32,
    pub retry_interval: Duration,
    pub unavailable_after: Duration,
    /// If it is `None`, `lease` is used.
    pub restart_grace: Option<Duration>,
    pub min_replicas: u32,
    pub allow_eviction: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seeds: Vec::new(),
            sentinel_group: None,
            credentials: Credentials::default(),
            sentinel_credentials: Credentials::default(),
            tls: TlsSettings::default(),
            prefix: "lock:".to_owned(),
            lease: Duration::from_secs(30),
            retry: 5,
            retry_interval: Duration::from_millis(200),
            unavailable_after: Duration::from_secs(5),
            restart_grace: None,
            min_replicas: 0,
            allow_eviction: false,
        }
    }
}

impl Settings {
    /// Parses `value` and assigns it to the setting `name`, which is one of [`SETTING_NAMES`] or an
    /// alias.
    pub fn set_from_text(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "prefix" => self.prefix = value.trim().to_owned(),
            "lease" => self.lease = parse_duration(name, value)?,
            "retry" => self.retry = parse_integer(name, value)?,
            "retry_interval" => self.retry_interval = parse_duration(name, value)?,
            "unavailable_after" => self.unavailable_after = parse_duration(name, value)?,
            "restart_grace" => self.restart_grace = Some(parse_duration(name, value)?),
            "min_replicas" => self.min_replicas = parse_integer(name, value)?,
            "allow_eviction" => self.allow_eviction = parse_bool(name, value)?,
            "db" => self.credentials.db = parse_integer(name, value)?,
            "username" | "user" => self.credentials.username = parse_optional_string(value),
            "password" | "pass" => self.credentials.password = parse_optional_string(value),
            "sentinel_username" => {
                self.sentinel_credentials.username = parse_optional_string(value);
            }
            "sentinel_password" => {
                self.sentinel_credentials.password = parse_optional_string(value);
            }
            "tls_ca" => self.tls.ca_pem = Some(read_pem_file(name, value)?),
            "tls_cert" => self.tls.cert_pem = Some(read_pem_file(name, value)?),
            "tls_key" => self.tls.key_pem = Some(read_pem_file(name, value)?),
            // This setting is ignored: it is intended for other Redis clients that share the URL.
            "protocol" => {}
            _ => {
                let name = get_printable_text(name).unwrap_or("…");
                return Err(Error::from_invalid_input(format!(
                    "unknown setting {name:?}; the valid settings are {}",
                    SETTING_NAMES.join(", ")
                )));
            }
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        limits::check_range("lease", self.lease, limits::LEASE_RANGE)?;
        limits::check_range(
            "retry_interval",
            self.retry_interval,
            limits::POSITIVE_DURATION_RANGE,
        )?;
        limits::check_range(
            "unavailable_after",
            self.unavailable_after,
            limits::LEASE_RANGE,
        )?;
        limits::check_range(
            "restart_grace",
            self.get_restart_grace(),
            limits::DURATION_RANGE,
        )?;
        limits::check_range(
            "the length of prefix",
            self.prefix.len(),
            0..=MAX_PREFIX_BYTES,
        )?;
        // An unclosed or empty hash tag would put a lock key and its auxiliary keys in different
        // cluster slots.
        let hash_tag_length = self
            .prefix
            .split_once('{')
            .map(|(_, after_brace)| after_brace.find('}'));
        if let Some(None | Some(0)) = hash_tag_length {
            return Err(Error::from_invalid_input(
                "prefix has an unclosed or empty hash tag; use a form such as \"{app}:lock:\", or \
                 remove the braces",
            ));
        }
        if self.sentinel_group.is_some() && !cfg!(feature = "sentinel") {
            return Err(build_missing_feature_error("a Sentinel URL", "sentinel"));
        }
        self.tls.validate()
    }

    pub fn get_restart_grace(&self) -> Duration {
        self.restart_grace.unwrap_or(self.lease)
    }

    /// Returns the timeout of one request, which leaves time for a second attempt within
    /// `unavailable_after`.
    pub fn get_request_timeout(&self) -> Duration {
        self.unavailable_after * 2 / 5
    }
}
