//! Parses a Redis URL into [`Settings`].
//!
//! General-purpose URL parsers do not accept a list of hosts, and their errors can include the
//! password.

use percent_encoding::percent_decode_str;

use super::address::{Address, parse_address, parse_address_list};
use super::settings::Settings;
use super::values::is_hostname_char;
use crate::error::{Error, Result};

const DEFAULT_REDIS_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;
const MISPLACED_SETTING_MESSAGE: &str =
    "settings must start with ?, as in redis://host:6379/0?lease=10s&retry=3";

impl Settings {
    pub fn from_url(url: &str) -> Result<Self> {
        let url = url.trim().trim_matches(['"', '\'']);
        parse_url(url).map_err(|cause| {
            Error::from_invalid_input(format!("invalid Redis URL {:?}: {cause}", redact_url(url)))
        })
    }
}

fn parse_url(url: &str) -> Result<Settings> {
    let (scheme, after_scheme) = match url.split_once("://") {
        Some((scheme, after_scheme)) => (scheme.to_ascii_lowercase(), after_scheme),
        None if url.contains(':') && parse_address(url, 0).is_ok() => ("redis".to_owned(), url),
        None => {
            return Err(Error::from_invalid_input(
                "expected the form redis://host:6379",
            ));
        }
    };
    let (before_query, query) = after_scheme.split_once('?').unwrap_or((after_scheme, ""));
    if query.contains('@') {
        return Err(Error::from_invalid_input(
            "the query string contains @; encode ? in a password as %3F, and @ in a setting as %40",
        ));
    }

    let mut settings = Settings::default();
    let is_socket_path = before_query.starts_with('/');
    let hosts_and_path = match before_query.rsplit_once('@').filter(|_| !is_socket_path) {
        Some((userinfo, _)) if has_password_setting(userinfo) => {
            return Err(Error::from_invalid_input(MISPLACED_SETTING_MESSAGE));
        }
        Some((userinfo, hosts_and_path)) => {
            let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
            settings.set_from_text("username", &decode_component(username)?)?;
            settings.set_from_text("password", &decode_component(password)?)?;
            hosts_and_path
        }
        None => before_query,
    };
    if hosts_and_path.contains(['&', ';', '=']) {
        return Err(Error::from_invalid_input(MISPLACED_SETTING_MESSAGE));
    }
    if hosts_and_path.ends_with("#insecure") || query.ends_with("#insecure") {
        return Err(Error::from_invalid_input(
            "certificates are always verified; remove #insecure, and set tls_ca to the certificate \
             to trust",
        ));
    }

    let scheme = scheme.replace("valkey", "redis").replace('-', "+");
    settings.tls.is_enabled = scheme.starts_with("rediss");
    let (hosts, path) = hosts_and_path
        .split_once('/')
        .unwrap_or((hosts_and_path, ""));
    match scheme.as_str() {
        "redis" | "rediss" | "redis+cluster" | "rediss+cluster" => {
            settings.seeds = parse_address_list(hosts, DEFAULT_REDIS_PORT)?;
            set_database(&mut settings, path)?;
        }
        "redis+sentinel" | "rediss+sentinel" => {
            let (group_name, database) = path.split_once('/').unwrap_or((path, ""));
            if group_name.is_empty() {
                return Err(Error::from_invalid_input(
                    "the path must contain the primary's name, as in \
                     redis+sentinel://host:26379/mymaster",
                ));
            }
            settings.seeds = parse_address_list(hosts, DEFAULT_SENTINEL_PORT)?;
            settings.sentinel_group = Some(decode_component(group_name)?);
            set_database(&mut settings, database)?;
        }
        "unix" | "redis+unix" if hosts_and_path.starts_with('/') => {
            settings.seeds = vec![Address::Unix(decode_component(hosts_and_path)?)];
        }
        "unix" | "redis+unix" => {
            return Err(Error::from_invalid_input(
                "expected the form unix:///run/redis.sock",
            ));
        }
        _ => {
            return Err(Error::from_invalid_input(
                "the scheme must be redis, rediss, valkey, valkeys, redis+sentinel, \
                 rediss+sentinel or unix",
            ));
        }
    }

    apply_query(&mut settings, query)?;
    Ok(settings)
}

/// Applies each `name=value` pair of `query` to `settings`.
fn apply_query(settings: &mut Settings, query: &str) -> Result<()> {
    let mut is_after_password = false;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            Error::from_invalid_input(
                "each setting must have the form name=value; encode & in a value as %26",
            )
        })?;
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let is_password = name.contains("pass");
        // With a wrong separator, as in `prefix=a;password=b`, the password would otherwise become
        // part of the prefix, and so of every key.
        if value.contains('=') && !is_password {
            return Err(Error::from_invalid_input(
                "separate settings with &, and encode = in a value as %3D",
            ));
        }
        match settings.set_from_text(&name, &decode_component(value)?) {
            // `pair` may be the remainder of a password that contains `&`, so the error omits it.
            Err(_) if is_after_password => {
                return Err(Error::from_invalid_input(
                    "a setting after a password is invalid; encode & in a password as %26, or move \
                     the password to the end to see the cause",
                ));
            }
            result => result?,
        }
        is_after_password |= is_password;
    }
    Ok(())
}

/// Sets the database number from `path`. The error never includes `path`, because some Redis
/// clients accept the password in that position.
fn set_database(settings: &mut Settings, path: &str) -> Result<()> {
    match path.trim_matches('/') {
        "" => Ok(()),
        database => settings.set_from_text("db", database).map_err(|_| {
            Error::from_invalid_input("the database number must be a non-negative integer")
        }),
    }
}

/// Returns whether `userinfo`, the text before the last `@`, contains a password setting. That `@`
/// is then part of the password and not a delimiter, as in `host/0&password=a@b`.
fn has_password_setting(userinfo: &str) -> bool {
    let userinfo = userinfo.to_ascii_lowercase();
    ["password=", "&pass=", ";pass="]
        .iter()
        .any(|setting| userinfo.contains(setting))
}

/// Percent-decodes one component of a URL.
fn decode_component(component: &str) -> Result<String> {
    let decoded = percent_decode_str(component)
        .decode_utf8()
        .map_err(|_| Error::from_invalid_input("a percent-encoded sequence is not valid UTF-8"))?;
    Ok(decoded.into_owned())
}

/// Returns the scheme and first host of `url`. They are the only parts that cannot be a password,
/// even if `url` is malformed.
fn redact_url(url: &str) -> String {
    let is_scheme = |text: &str| {
        text.chars()
            .all(|character| character.is_alphanumeric() || "+-".contains(character))
    };
    let (scheme, after_scheme) = match url.split_once("://") {
        Some((scheme, after_scheme)) if is_scheme(scheme) => (format!("{scheme}://"), after_scheme),
        _ => (String::new(), url),
    };
    let (placeholder, after_userinfo) = match after_scheme.rsplit_once('@') {
        Some((userinfo, _)) if userinfo.contains('?') || has_password_setting(userinfo) => {
            ("…", "")
        }
        Some((_, after_userinfo)) => ("***@", after_userinfo),
        None => ("", after_scheme),
    };
    match after_userinfo.split_once(|character| !is_hostname_char(character)) {
        Some((first_host, _)) => format!("{scheme}{placeholder}{first_host}…"),
        None => format!("{scheme}{placeholder}{after_userinfo}"),
    }
}
