//! Derives the key of a function that has no `key` option: the function's path, taken from
//! [`std::any::type_name`].
//!
//! The output of `type_name` is not stable, but instances built by different compiler versions must
//! derive the same key. Every part that is known to vary is therefore removed, and a name in an
//! unrecognized format is rejected.

use std::sync::OnceLock;

use crate::error::{Error, Result};

/// The last path segment of the marker type that the attribute declares inside the function.
const MARKER_SUFFIX: &str = "::__RedisLockMarker";

/// Closure segments, raw identifier prefixes and lifetimes. They are removed in this order.
const UNSTABLE_FRAGMENTS: [&str; 6] = ["::{{closure}}", "r#", "'_, ", " + '_", "'_ ", "'_"];

#[derive(Debug)]
pub struct DefaultKey {
    get_marker_name: fn() -> &'static str,
    function_name: &'static str,
    /// Holds `None` if the marker's type name has an unrecognized format.
    cached_key: OnceLock<Option<String>>,
}

impl DefaultKey {
    pub const fn new(get_marker_name: fn() -> &'static str, function_name: &'static str) -> Self {
        Self {
            get_marker_name,
            function_name,
            cached_key: OnceLock::new(),
        }
    }

    pub(super) fn get_or_derive_key(&self) -> Result<&str> {
        let key = self
            .cached_key
            .get_or_init(|| derive_key((self.get_marker_name)(), self.function_name));
        key.as_deref().ok_or_else(|| {
            Error::from_invalid_input(format_args!(
                "cannot derive a default key for `{}` from the type name {:?}; set `key = \"...\"`",
                self.function_name,
                (self.get_marker_name)()
            ))
        })
    }
}

/// Returns the normalized path of the function that contains the marker type `marker_name`, or
/// `None` unless that path has the form `<parent>::<function_name>` and contains no braces.
fn derive_key(marker_name: &str, function_name: &str) -> Option<String> {
    let mut path = marker_name.strip_suffix(MARKER_SUFFIX)?.to_owned();
    for fragment in UNSTABLE_FRAGMENTS {
        path = path.replace(fragment, "");
    }
    let path = remove_placeholder_generics(&erase_generic_parameter_names(&path));
    let parent_path = path.strip_suffix(function_name)?.strip_suffix("::")?;
    (!parent_path.is_empty() && !parent_path.contains(['{', '}'])).then_some(path)
}

/// Converts `Ring<_, N>` to `Ring<_, _>`. An unqualified name that starts with an uppercase letter
/// is a generic parameter.
fn erase_generic_parameter_names(path: &str) -> String {
    const DELIMITERS: [char; 6] = ['<', '>', ',', ';', '[', ']'];
    let segments = path.split_inclusive(DELIMITERS).map(|segment| {
        let name = segment.trim_end_matches(DELIMITERS).trim_start();
        let is_parameter = name.starts_with(char::is_uppercase) && !name.contains([':', ' ']);
        if is_parameter {
            segment.replace(name, "_")
        } else {
            segment.to_owned()
        }
    });
    segments.collect()
}

/// Removes generic argument lists that contain only placeholders, such as `<>`, `<_>` and `<_, _>`,
/// because they do not distinguish one function from another.
fn remove_placeholder_generics(path: &str) -> String {
    let mut segments = path.split('<');
    let mut output = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        match segment
            .trim_start_matches(['_', ',', ' '])
            .strip_prefix('>')
        {
            Some(after_generics) => output.push_str(after_generics),
            None => output.extend(["<", segment]),
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    /// Derives the key of an `async fn run` whose path the compiler prints as `path`.
    fn derive_key_from_path(path: &str) -> Option<String> {
        derive_key(&format!("{path}::{{{{closure}}}}{MARKER_SUFFIX}"), "run")
    }

    #[test]
    fn key_is_identical_for_type_names_with_and_without_lifetimes() {
        for (without_lifetimes, with_lifetimes, expected) in [
            ("a::Job::run", "a::Job<'_>::run", "a::Job::run"),
            (
                "a::Job<_, _>::run",
                "a::Job<'_, '_, _, N>::run",
                "a::Job::run",
            ),
            (
                "a::Job<u8, 3>::run",
                "a::Job<'_, u8, 3>::run",
                "a::Job<u8, 3>::run",
            ),
            (
                "a::Job<a::Eu, _>::run",
                "a::Job<'_, a::Eu, _>::run",
                "a::Job<a::Eu, _>::run",
            ),
            (
                "<&a::Job as a::T>::run",
                "<&'_ a::Job<'_> as a::T<'_>>::run",
                "<&a::Job as a::T>::run",
            ),
        ] {
            for path in [without_lifetimes, with_lifetimes] {
                assert_eq!(derive_key_from_path(path).as_deref(), Some(expected));
            }
        }
    }

    #[test]
    fn derive_key_rejects_unrecognized_type_name() {
        for path in [
            "run",
            "a::walk",
            "a::rerun",
            "a::run::{async_fn#0}",
            "a::{impl#0}::run",
        ] {
            assert_eq!(derive_key_from_path(path), None, "{path}");
        }
    }

    #[test]
    fn unrecognized_type_name_error_suggests_key_option() {
        let default_key = DefaultKey::new(|| "Marker", "run");
        assert_matches!(
            default_key.get_or_derive_key(),
            Err(Error::Invalid { reason }) if reason.contains("key = ")
        );
    }
}
