//! The error for a configuration that requires a disabled Cargo feature.

use crate::error::Error;

/// `subject` describes the part of the configuration that requires `feature`.
pub(crate) fn build_missing_feature_error(subject: &str, feature: &str) -> Error {
    Error::from_invalid_input(format!(
        "{subject} requires the `{feature}` feature of redis-lock-runtime"
    ))
}
