//! Conversion and validation of the key or key list of a lock.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::limits::{self, RESERVED_PREFIX};

/// Sorted and deduplicated keys. Every call acquires them in this order, which prevents deadlock.
#[derive(Debug, Clone)]
pub struct Keys(SmallVec<Arc<str>, 1>);

/// The types that [`Client::lock`](crate::Client::lock) accepts: a string, or a list of strings.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a lock key",
    label = "expected a string or a list of strings"
)]
pub trait IntoKeys {
    #[doc(hidden)]
    fn into_keys(self) -> Keys;
}

impl Keys {
    fn new<K: AsRef<str>>(keys: impl IntoIterator<Item = K>) -> Self {
        let mut keys: SmallVec<_, _> = keys
            .into_iter()
            .map(|key| Arc::from(key.as_ref()))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }

    pub(super) fn as_slice(&self) -> &[Arc<str>] {
        &self.0
    }

    pub(super) fn validate(&self) -> Result<()> {
        limits::check_range("the number of keys", self.0.len(), limits::KEY_COUNT_RANGE)?;
        self.0.iter().try_for_each(|key| check_key(key))
    }
}

/// Checks that `key` has a valid length and is outside the reserved namespace.
pub(crate) fn check_key(key: &str) -> Result<()> {
    limits::check_name_length("key", key)?;
    match key.starts_with(RESERVED_PREFIX) {
        true => Err(Error::from_invalid_input(format!(
            "the key {key:?} starts with {RESERVED_PREFIX:?}, which is reserved for internal keys"
        ))),
        false => Ok(()),
    }
}

macro_rules! impl_into_keys_for_string {
    ($($string:ty),+) => {$(
        impl IntoKeys for $string {
            fn into_keys(self) -> Keys {
                Keys::new([self])
            }
        }

        impl IntoKeys for &$string {
            fn into_keys(self) -> Keys {
                Keys::new([self])
            }
        }
    )+};
}
impl_into_keys_for_string!(&str, String, Cow<'_, str>, Box<str>, Arc<str>);

macro_rules! impl_into_keys_for_list {
    ($([$($generics:tt)*] $list:ty),+) => {$(
        impl<K: AsRef<str>, $($generics)*> IntoKeys for $list {
            fn into_keys(self) -> Keys {
                Keys::new(self)
            }
        }
    )+};
}
impl_into_keys_for_list!(
    [] Vec<K>,
    [] &Vec<K>,
    [] &[K],
    [const N: usize] [K; N],
    [const N: usize] &[K; N]
);
