//! Compares the attribute with two other crates and a hand-written lock.

mod chart;
mod comparison;
mod implementations;

pub use comparison::run_suite;
