//! A loopback proxy in front of one Redis server, which counts traffic and injects network faults.

mod connection;
mod frame;
mod interceptor;
mod proxy;
mod state;

pub use interceptor::{Direction, Interceptor};
pub use proxy::FaultProxy;
