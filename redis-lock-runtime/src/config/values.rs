//! Parsers for the values of settings. Their errors omit any value that could contain a secret.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};

const MAX_PRINTABLE_BYTES: usize = 24;

/// Returns the trimmed `text` if it is a single short word, which is safe to include in an error.
/// Any other text may contain a password, appended to it because a separator is missing.
pub(crate) fn get_printable_text(text: &str) -> Option<&str> {
    Some(text.trim())
        .filter(|text| text.len() <= MAX_PRINTABLE_BYTES && text.chars().all(is_hostname_char))
}

/// Returns whether `character` is allowed in a hostname, and so in a printable word.
pub(super) fn is_hostname_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-._".contains(character)
}

pub(super) fn parse_duration(name: &str, value: &str) -> Result<Duration> {
    redis_lock_schedule::parse_duration(value).map_err(|error| match get_printable_text(value) {
        Some(_) => Error::from_invalid_input(format!("{name}: {error}")),
        None => build_type_error(name, "a duration such as 30s", value),
    })
}

pub(super) fn parse_integer<T: FromStr>(name: &str, value: &str) -> Result<T> {
    let build_error = |_| build_type_error(name, "a non-negative integer", value);
    value.trim().parse().map_err(build_error)
}

pub(super) fn parse_bool(name: &str, value: &str) -> Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(build_type_error(name, "true or false", value)),
    }
}

/// Returns `None` if `value` is empty.
pub(super) fn parse_optional_string(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}

/// The error never includes `path`, because the user may have passed the private key itself as the
/// path.
pub(super) fn read_pem_file(name: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path.trim()).map_err(|error| {
        Error::from_invalid_input(format!(
            "{name} takes the path of a PEM file, not its contents; cannot read the file: {error}"
        ))
    })
}

fn build_type_error(name: &str, expected: &str, value: &str) -> Error {
    Error::from_invalid_input(match get_printable_text(value) {
        Some(value) => format!("{name} is {value:?}, but must be {expected}"),
        None => format!("{name} must be {expected}"),
    })
}
