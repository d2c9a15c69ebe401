//! Decides when a primary is safe to write to, and keeps that decision current.

mod eviction;
mod health_check;
mod policy;
mod replica_acks;
mod restart_grace;

pub(crate) use health_check::run_health_checks;
pub(crate) use policy::NodeSafetyPolicy;
