//! Estimates Redis's time from a `TIME` reply and the local monotonic clock.

use std::time::{Duration, Instant, SystemTime};

/// A lower bound on the server's time, apart from clock drift.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ServerClock {
    /// The estimated server time at `measured_at`.
    server_time: SystemTime,
    measured_at: Instant,
}

impl ServerClock {
    /// Builds a clock from a `TIME` reply that has just arrived, for a request sent at `sent_at`.
    pub fn from_sample(
        previous_clock: Option<Self>,
        reported_time: SystemTime,
        sent_at: Instant,
    ) -> Self {
        let measured_at = Instant::now();
        // The server's time is ahead of `reported_time` by at most the round-trip time. A previous
        // estimate within that range is the tighter lower bound, which matters after a slow reply.
        let possible_times = reported_time..=reported_time + (measured_at - sent_at);
        let server_time = previous_clock
            .map(|clock| clock.get_time_at(measured_at))
            .filter(|estimate| possible_times.contains(estimate))
            .unwrap_or(reported_time);
        Self {
            server_time,
            measured_at,
        }
    }

    pub fn get_time(&self) -> SystemTime {
        self.get_time_at(Instant::now())
    }

    fn get_time_at(&self, instant: Instant) -> SystemTime {
        self.server_time + instant.saturating_duration_since(self.measured_at)
    }
}

pub(super) fn parse_time_reply((seconds, microseconds): (u32, u32)) -> SystemTime {
    SystemTime::UNIX_EPOCH
        + Duration::from_secs(seconds.into())
        + Duration::from_micros(microseconds.into())
}
