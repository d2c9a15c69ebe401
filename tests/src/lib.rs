//! The fixture and the helpers of the test suites. They panic on failure, and name the cause.

mod assertions;
mod call_recorder;
mod deployment;
mod fault_proxy;
pub mod faults;
mod fixture;
mod overlap_checker;
mod process;
mod raw_connection;
mod time;
#[cfg(feature = "tls")]
mod tls;
mod wait;

pub use assertions::{assert_busy, assert_invalid, assert_lost, assert_unavailable};
pub use call_recorder::CallRecorder;
pub use deployment::{Deployment, SENTINEL_GROUP, Topology};
pub use fault_proxy::{Direction, FaultProxy, Interceptor};
pub use fixture::Fixture;
pub use overlap_checker::{CriticalSection, OverlapChecker, SectionEntry};
pub use process::{Process, exit_with_parent, pause_process, resume_process};
pub use raw_connection::RawConnection;
pub use time::{from_unix_ms, ms, secs, to_unix_ms};
#[cfg(feature = "tls")]
pub use tls::CertificateAuthority;
pub use wait::{
    TEST_TIMEOUT, block_until, run_with_timeout, wait_for_renewal, wait_for_value, wait_until,
    wait_until_with_timeout,
};

/// The Rust snippets of the README and of every page under `docs/`.
#[cfg(doctest)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
