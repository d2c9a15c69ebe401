//! A temporary Redis server process for tests and examples.
//!
//! Tests that do not require Redis can use [`Client::in_memory`](crate::Client::in_memory).

mod port;
mod process;
mod server;

pub use server::Server;
