//! Durable timers on a standalone server.

mod faults;
mod handler_failures;
mod lost_messages;
mod management;
mod races;
mod stored_format;
mod support;
mod workers;
