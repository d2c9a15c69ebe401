//! The public lock API: options, acquisition, and running a body under a lease.

mod acquire;
mod builder;
mod guard;
mod held;
mod keys;
mod lease_monitor;
mod reentry;
mod run;
mod tick;
mod waiter_set;

pub use builder::Lock;
pub use guard::Guard;
pub use held::{Held, current};
pub use keys::IntoKeys;
pub(crate) use keys::check_key;
pub use lease_monitor::OnLost;
pub(crate) use run::LockedFuture;
