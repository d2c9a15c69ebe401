//! Input normalization that the schedule, time zone and duration parsers share.

use crate::error::Error;

/// This limit is large enough for a cron expression that lists every value of every field.
const MAX_INPUT_BYTES: usize = 1024;

/// Passes `text` to `parse_normalized` in lowercase and with collapsed whitespace. On failure,
/// returns an [`Error`] with `input_kind`, the original `text` and the cause.
pub(crate) fn normalize_and_parse<T>(
    input_kind: &'static str,
    text: &str,
    parse_normalized: fn(&str) -> Result<T, String>,
) -> Result<T, Error> {
    normalize_text(text)
        .and_then(|normalized_text| parse_normalized(&normalized_text))
        .map_err(|cause| Error::new(input_kind, text, cause))
}

fn normalize_text(text: &str) -> Result<String, String> {
    if text.len() > MAX_INPUT_BYTES {
        return Err(format!(
            "the value is {} bytes long, but the limit is {MAX_INPUT_BYTES}",
            text.len()
        ));
    }
    let collapsed_text = collapse_whitespace(text);
    if collapsed_text.is_empty() {
        return Err("the value is empty".into());
    }
    match collapsed_text.chars().find(|c| c.is_control()) {
        Some(control_char) => Err(format!(
            "the value contains the control character {control_char:?}"
        )),
        None => Ok(collapsed_text.to_ascii_lowercase()),
    }
}

/// Trims `text` and replaces each run of whitespace with one space.
pub(crate) fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
