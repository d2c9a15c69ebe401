//! [`Client`], the handle to one Redis deployment, with its builder and background services.

mod builder;
mod global;
mod handle;
mod health;
mod services;

pub use builder::ClientBuilder;
pub use handle::Client;
pub use health::Health;
pub(crate) use services::Service;
