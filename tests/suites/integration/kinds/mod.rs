//! Permits, shared locks and key lists.

mod holder_groups;
mod key_lists;
mod permits;
mod random_workload;
mod readers;
mod reentrancy;
mod support;
