//! Scheduled jobs, each tick of which runs on one instance.

mod builder;
mod cursor;
mod runner;
mod tick;

pub use builder::{Job, JobBuilder};
pub use tick::Tick;
