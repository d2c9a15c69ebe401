//! Inspection of the locks, jobs and timers of all instances, and forced release.

mod inspector;
mod scan;
mod status;

pub use inspector::Inspector;
pub use status::{JobStatus, LockStatus, Run};
