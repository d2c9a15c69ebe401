//! Formats values for display. Data from Redis is escaped, so that it cannot inject terminal
//! control sequences.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};

/// Returns whether `character` is a control character, a Unicode line or paragraph separator, or a
/// bidirectional formatting character.
fn needs_escaping(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the control characters in `message`. Backslashes are not escaped, because those in the
/// message's quoted values are escaped already.
pub fn escape_message(message: &str) -> String {
    let mut escaped = String::with_capacity(message.len());
    for character in message.chars() {
        match needs_escaping(character) {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Escapes control characters, backslashes and invalid UTF-8, so that distinct values produce
/// distinct strings.
pub fn escape_value(value: impl AsRef<[u8]>) -> String {
    let mut escaped = String::new();
    for chunk in value.as_ref().utf8_chunks() {
        escaped += &escape_message(&chunk.valid().replace('\\', r"\\"));
        escaped.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    escaped
}

/// Serializes `value` with all control characters escaped. `serde_json` escapes only those below
/// U+0020.
pub fn format_json(value: &serde_json::Value) -> String {
    let mut escaped = String::new();
    for character in value.to_string().chars() {
        match needs_escaping(character) {
            true => drop(write!(escaped, "\\u{:04x}", u32::from(character))),
            false => escaped.push(character),
        }
    }
    escaped
}

pub fn format_timestamp(time: SystemTime) -> String {
    Timestamp::try_from(time).map_or_else(|_| "far future".into(), |time| format!("{time:.3}"))
}

pub fn format_duration(duration: Duration) -> String {
    let signed_duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{signed_duration:#}")
}
