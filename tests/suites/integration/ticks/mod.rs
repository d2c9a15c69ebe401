//! Scheduled work on a standalone server: each tick runs once, through `Job` or `once_per`.

mod claim_delay;
mod clock_changes;
mod faults;
mod instances;
mod jobs;
mod once_per;
mod support;
