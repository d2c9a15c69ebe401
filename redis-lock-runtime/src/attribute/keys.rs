//! The types that the `key` option accepts. Unlike `Client::lock`, the attribute only borrows the
//! value.

use std::borrow::Cow;
use std::fmt::Arguments;
use std::io::{Cursor, Write};
use std::rc::Rc;
use std::sync::Arc;

use crate::client::Client;
use crate::lock::Lock;

/// The size of the stack buffer that a template is formatted into. A longer key is formatted on the
/// heap.
const STACK_BUFFER_BYTES: usize = 256;

#[diagnostic::on_unimplemented(
    message = "`key` must be a string or a list of strings, not `{Self}`",
    label = "expected a string or a list of strings",
    note = "a template accepts any value that implements `Display`: `key = \"order:{{id}}\"`"
)]
pub trait AsKeys {
    fn create_lock(&self, client: &Client) -> Lock;
}

#[diagnostic::do_not_recommend]
impl AsKeys for str {
    fn create_lock(&self, client: &Client) -> Lock {
        client.lock(self)
    }
}

#[diagnostic::do_not_recommend]
impl<S: AsRef<str>> AsKeys for [S] {
    fn create_lock(&self, client: &Client) -> Lock {
        client.lock(self)
    }
}

#[diagnostic::do_not_recommend]
impl AsKeys for Arguments<'_> {
    fn create_lock(&self, client: &Client) -> Lock {
        if let Some(key) = self.as_str() {
            return client.lock(key);
        }
        let mut buffer = [0; STACK_BUFFER_BYTES];
        let mut cursor = Cursor::new(&mut buffer[..]);
        let write_result = cursor.write_fmt(*self).map(|()| cursor.position() as usize);
        match write_result
            .ok()
            .and_then(|byte_count| str::from_utf8(&buffer[..byte_count]).ok())
        {
            Some(key) => client.lock(key),
            None => client.lock(render_template(self)),
        }
    }
}

macro_rules! impl_as_keys_via_deref {
    ($([$($generics:tt)*] $key_type:ty,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> AsKeys for $key_type {
            fn create_lock(&self, client: &Client) -> Lock {
                (**self).create_lock(client)
            }
        }
    )*};
}

impl_as_keys_via_deref! {
    [] String,
    [S: AsRef<str>] Vec<S>,
    [K: AsKeys + ?Sized] &K,
    [K: AsKeys + ?Sized] &mut K,
    [K: AsKeys + ?Sized] Box<K>,
    [K: AsKeys + ?Sized] Rc<K>,
    [K: AsKeys + ?Sized] Arc<K>,
    [K: AsKeys + ToOwned + ?Sized] Cow<'_, K>,
}

#[diagnostic::do_not_recommend]
impl<S: AsRef<str>, const N: usize> AsKeys for [S; N] {
    fn create_lock(&self, client: &Client) -> Lock {
        self.as_slice().create_lock(client)
    }
}

/// Formats a key template into a `String`.
pub fn render_template(template: &Arguments<'_>) -> String {
    std::fmt::format(*template)
}
