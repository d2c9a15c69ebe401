//! `#[redis_lock]` on every shape of function, and what each of its options does.

mod bodies;
mod default_keys;
mod diagnostics;
mod hygiene;
mod keys;
mod lifecycle;
mod logging;
mod options;
mod other_macros;
mod return_table;
mod signatures;
mod support;
