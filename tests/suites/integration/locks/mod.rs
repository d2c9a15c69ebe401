//! Tests the guarantees of the exclusive lock on a standalone server, with and without faults.

mod batching;
mod cancellation;
mod connections;
mod delayed_messages;
mod foreign_keys;
mod global_client;
mod in_memory;
mod lease_loss;
mod mutual_exclusion;
mod outage;
mod race_conditions;
mod reentrancy;
mod release;
mod renewal;
mod resource_usage;
mod runtimes;
mod settings;
mod support;
mod waiting;
