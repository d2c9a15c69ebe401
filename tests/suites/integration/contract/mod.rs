//! Behaviour that is the same on every deployment. Each case runs on a standalone server, under
//! Sentinel and in a cluster. The cases share those servers, and each has its own key prefix.

mod expiry;
mod inspection;
mod lock_kinds;
mod locks;
mod support;
mod ticks;
mod timers;
