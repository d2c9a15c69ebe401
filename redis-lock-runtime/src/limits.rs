//! The valid ranges of sizes and durations, and the errors for values outside them.

use std::ops::RangeInclusive;
use std::time::Duration;

pub(crate) use redis_lock_schedule::limits::*;

use crate::error::{Error, Result};

pub(crate) const PAYLOAD_SIZE_RANGE: RangeInclusive<usize> = 0..=1024 * 1024;
pub(crate) const CONCURRENCY_RANGE: RangeInclusive<usize> = 1..=10_000;

/// A value that can be range-checked and formatted for an error message.
pub(crate) trait LimitValue {
    fn format_value(&self) -> String;
}

impl LimitValue for u32 {
    fn format_value(&self) -> String {
        self.to_string()
    }
}

impl LimitValue for usize {
    fn format_value(&self) -> String {
        self.to_string()
    }
}

impl LimitValue for Duration {
    fn format_value(&self) -> String {
        format_duration(*self)
    }
}

/// Returns `value` if it is in `range`. The error refers to the value as `name`.
pub(crate) fn check_range<T: PartialOrd + LimitValue>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(build_range_error(
            name,
            [&value, range.start(), range.end()],
        )),
    }
}

#[cold]
fn build_range_error(name: &str, value_and_bounds: [&dyn LimitValue; 3]) -> Error {
    let [value, min, max] = value_and_bounds.map(LimitValue::format_value);
    Error::from_invalid_input(format!(
        "{name} is {value}, but must be from {min} to {max}"
    ))
}

/// Checks the length of `text`, which is a key, a name or an ID. The error refers to it as
/// `description`.
pub(crate) fn check_name_length(description: &str, text: &str) -> Result<()> {
    match text.len() {
        0 => Err(Error::from_invalid_input(format!(
            "the {description} is empty"
        ))),
        1..=MAX_NAME_BYTES => Ok(()),
        byte_count => {
            let excerpt: String = text.chars().take(40).collect();
            Err(Error::from_invalid_input(format!(
                "the {description} {excerpt:?}… has {byte_count} bytes, but the limit is \
                 {MAX_NAME_BYTES}"
            )))
        }
    }
}
