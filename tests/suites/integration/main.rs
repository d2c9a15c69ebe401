//! The runtime against real Redis servers, and the order of its modules.

mod architecture;
mod contract;
mod deployments;
mod expiry;
mod inspect;
mod kinds;
mod locks;
mod occurrence_worker;
mod test_infrastructure;
mod ticks;
mod timers;
