//! Converts a lock error to the annotated function's return value, and the body's value to an
//! [`Outcome`]. Traits select the conversions, so they do not depend on how a type is spelled.

use std::ops::Deref;

use crate::backend::Outcome;
use crate::error::Error;
use crate::telemetry::print_if_no_subscriber;

/// A return type that is valid with `throw = true`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot report that the lock was not acquired",
    label = "expected `Result<T, E>` with `E: From<redis_lock_runtime::Error>`",
    note = "to skip the call when the lock is busy, write `throw = false` and return `()`, `Option<T>`, `Result<(), E>` or `Result<Option<T>, E>`",
    note = "for any other type, write `or_else = |error| ...`"
)]
pub trait FromLockError {
    fn from_lock_error(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> FromLockError for Result<T, E> {
    fn from_lock_error(error: Error) -> Self {
        Err(error.into())
    }
}

/// A return type that is valid with `throw = false`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot report that the call was skipped, which `throw = false` requires",
    label = "expected `()`, `Option<T>`, `Result<(), E>` or `Result<Option<T>, E>`",
    note = "`E` must implement `From<redis_lock_runtime::Error>`",
    note = "remove `throw = false` to return any such `Result<T, E>`, or replace it with `or_else = |error| ...` for any other type"
)]
pub trait FromSkippedCall {
    fn from_skipped_call(error: Error, function_path: &str) -> Self;
}

/// A type with a value that indicates that the body did not run.
pub trait SkippedValue {
    const SKIPPED: Self;
}

impl SkippedValue for () {
    const SKIPPED: Self = ();
}

impl<T> SkippedValue for Option<T> {
    const SKIPPED: Self = None;
}

#[diagnostic::do_not_recommend]
impl<T: SkippedValue> FromSkippedCall for T {
    fn from_skipped_call(error: Error, function_path: &str) -> Self {
        log_error_unless_busy(&error, function_path);
        T::SKIPPED
    }
}

#[diagnostic::do_not_recommend]
impl<T: SkippedValue, E: From<Error>> FromSkippedCall for Result<T, E> {
    fn from_skipped_call(error: Error, _function_path: &str) -> Self {
        if error.is_busy() {
            Ok(T::SKIPPED)
        } else {
            Err(error.into())
        }
    }
}

/// Logs an `error` that the return type cannot pass to the caller. A busy lock is not logged.
fn log_error_unless_busy(error: &Error, function_path: &str) {
    if error.is_busy() {
        return;
    }
    tracing::error!(function = function_path, %error, "lock failed");
    print_if_no_subscriber(function_path, error);
}

pub fn throw_error<R: FromLockError>(error: Error) -> R {
    R::from_lock_error(error)
}

pub fn skip_call<R: FromSkippedCall>(error: Error, function_path: &str) -> R {
    R::from_skipped_call(error, function_path)
}

/// Returns `fallback` unchanged. The bound on `F` lets the compiler infer the parameter and return
/// types of an `or_else` closure.
pub fn constrain_fallback<R, F: FnOnce(Error) -> R>(fallback: F) -> F {
    fallback
}

/// Returns `None`. Generated code returns the `Some` value in a branch that never executes, so that
/// the compiler infers `R` as the body's output type.
pub fn hint_output_type<R>() -> Option<R> {
    None
}

pub fn get_success_outcome<R>(_value: &R) -> Outcome {
    Outcome::Succeeded
}

/// Classifies the body's value by autoderef specialization. `OutcomeProbe(&value).get_outcome()`
/// resolves to the inherent method if `value` is a `Result`, and through `Deref` to
/// `NonResultProbe::get_outcome` for every other type.
#[derive(Debug)]
pub struct OutcomeProbe<'a, R>(pub &'a R);

impl<T, E> OutcomeProbe<'_, Result<T, E>> {
    pub fn get_outcome(&self) -> Outcome {
        match self.0 {
            Ok(_) => Outcome::Succeeded,
            Err(_) => Outcome::Failed,
        }
    }
}

impl<R> Deref for OutcomeProbe<'_, R> {
    type Target = NonResultProbe;

    fn deref(&self) -> &NonResultProbe {
        &NonResultProbe
    }
}

#[derive(Debug)]
pub struct NonResultProbe;

impl NonResultProbe {
    pub fn get_outcome(&self) -> Outcome {
        Outcome::Succeeded
    }
}
