//! Calls user-supplied handlers, and catches their errors and panics.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::backend::Outcome;

/// The types that a handler can return: `()`, or a `Result` whose error implements `Display`.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "return `()`, or a `Result` whose error implements `Display`"
)]
pub trait HandlerOutput {
    /// Returns the error message if this value is an error, and `None` otherwise.
    fn into_error(self) -> Option<String>;
}

impl HandlerOutput for () {
    fn into_error(self) -> Option<String> {
        None
    }
}

impl<T, E: Display> HandlerOutput for Result<T, E> {
    fn into_error(self) -> Option<String> {
        self.err().map(|error| error.to_string())
    }
}

/// An error that a handler returned, or a panic that it raised.
pub(crate) struct HandlerError {
    pub outcome: Outcome,
    pub message: String,
}

pub(crate) async fn call_handler<T, F>(
    handler: impl FnOnce(T) -> F,
    input: T,
) -> Result<(), HandlerError>
where
    F: Future<Output: HandlerOutput>,
{
    let handler_future = AssertUnwindSafe(async { handler(input).await.into_error() });
    let (outcome, message) = match handler_future.catch_unwind().await {
        Ok(None) => return Ok(()),
        Ok(Some(error_message)) => (Outcome::Failed, error_message),
        Err(payload) => {
            let panic_message = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or_else(|| payload.downcast_ref().copied())
                .unwrap_or("…");
            (Outcome::Panicked, format!("panicked: {panic_message}"))
        }
    };
    Err(HandlerError { outcome, message })
}
