use std::fmt;

/// The maximum number of input characters that an error message quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// An error from parsing a schedule, time zone or duration. It displays the input and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// `"schedule"`, `"time zone"` or `"duration"`.
    input_kind: &'static str,
    /// The input, truncated to [`MAX_QUOTED_CHARS`].
    input_excerpt: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(input_kind: &'static str, input: &str, cause: String) -> Self {
        let mut input_excerpt: String = input.chars().take(MAX_QUOTED_CHARS).collect();
        if input_excerpt.len() < input.len() {
            input_excerpt.push('…');
        }
        Self {
            input_kind,
            input_excerpt,
            cause,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "invalid {} {:?}: {}",
            self.input_kind, self.input_excerpt, self.cause
        )
    }
}

impl std::error::Error for Error {}
