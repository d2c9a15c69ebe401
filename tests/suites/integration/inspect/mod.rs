//! Status queries, listings and forced release. Cases that need no fault proxy run on a standalone
//! server and in a cluster.

mod force_release;
mod jobs_and_timers;
mod locks;
mod support;
