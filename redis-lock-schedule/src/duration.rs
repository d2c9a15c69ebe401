use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::error::Error;
use crate::text::normalize_and_parse;

/// Parses a duration such as `30s`, `500 ms`, `1h30m`, `2 Minutes`, `1d` or `PT30S`.
///
/// A day is 24 hours. Units are case-insensitive, so both `m` and `M` mean minutes.
///
/// # Errors
///
/// Returns an error if `text` is malformed, is a number other than 0 without a unit, is negative,
/// or uses months or years.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    normalize_and_parse("duration", text, parse_normalized_duration)
}

pub(crate) fn parse_normalized_duration(text: &str) -> Result<Duration, String> {
    // Zero is the only number that needs no unit.
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if text.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return Err(format!(
            "the number has no unit; write \"{text}s\" or \"{text}ms\""
        ));
    }
    // Reject colons: jiff would parse "02:30:00" as 2.5 hours, but it may mean a time of day.
    let span = text.parse::<Span>().ok().filter(|_| !text.contains(':')).ok_or(
        "expected numbers with units (ms, s, m, h, d, w), largest unit first, such as \"30s\" or \
         \"1h30m\"",
    )?;
    if span.get_years() != 0 || span.get_months() != 0 {
        return Err("months and years have no fixed length".into());
    }
    let signed_duration = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| "the duration is too long")?;
    Duration::try_from(signed_duration).map_err(|_| "the duration is negative".into())
}
