//! Benchmarks of the features that have no peer, at a typical size and at ten times that size.

pub mod build;
pub mod command;
pub mod deadlines;
pub mod handoff;
pub mod jobs;
pub mod kinds;
pub mod listing;
pub mod scale;
mod support;
