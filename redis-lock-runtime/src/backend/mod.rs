//! The lock operations (acquire, renew and release), and their execution as Lua scripts in Redis.

mod decoder;
mod encoder;
mod execute;
mod handle;
mod holder;
mod identity;
mod in_memory;
mod key_layout;
mod mode;
mod notification;
mod operation;
mod outcome;
mod reply;

pub(crate) use execute::{RoutedOperations, execute_operations};
pub(crate) use handle::Backend;
pub(crate) use holder::{parse_holder, parse_lock_value, parse_member};
pub(crate) use identity::ClientIdentity;
pub(crate) use in_memory::InMemoryBackend;
pub(crate) use key_layout::{AuxiliaryKey, KeyLayout};
pub use mode::Mode;
pub(crate) use notification::{AcquireRequestId, Notification};
pub(crate) use operation::{
    AcquireOptions, Action, Operation, OwnerToken, TickOptions, WAITER_TTL,
};
pub use outcome::Outcome;
pub(crate) use reply::{GrantReply, Reply};
