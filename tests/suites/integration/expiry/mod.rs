//! Key-expiry listeners on a standalone server.

mod event_distribution;
mod faults;
mod key_matching;
mod notification_flags;
mod support;
