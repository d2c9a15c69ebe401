//! Tests of the `redis-lock` command against a real Redis server.

mod arguments;
mod listing;
mod run;
mod support;
mod terminal;
mod termination;
mod timers;
