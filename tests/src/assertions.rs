//! Assertions on the variant of an error. Each returns the error's text for further checks.

use std::fmt::Debug;

use redis_lock_runtime::{Error, Result};

#[track_caller]
pub fn assert_busy(result: Result<impl Debug>) -> String {
    assert_error(result, "Busy", |error| matches!(error, Error::Busy { .. }))
}

#[track_caller]
pub fn assert_invalid(result: Result<impl Debug>) -> String {
    assert_error(result, "Invalid", |error| {
        matches!(error, Error::Invalid { .. })
    })
}

#[track_caller]
pub fn assert_lost(result: Result<impl Debug>) -> String {
    assert_error(result, "Lost", |error| matches!(error, Error::Lost { .. }))
}

#[track_caller]
pub fn assert_unavailable(result: Result<impl Debug>) -> String {
    assert_error(result, "Unavailable", |error| {
        matches!(error, Error::Unavailable { .. })
    })
}

#[track_caller]
fn assert_error(
    result: Result<impl Debug>,
    expected_variant: &str,
    is_expected: fn(&Error) -> bool,
) -> String {
    match result {
        Err(error) if is_expected(&error) => error.to_string(),
        other => panic!("expected Error::{expected_variant}, got {other:?}"),
    }
}
