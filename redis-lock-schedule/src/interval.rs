use std::time::Duration;

use jiff::Timestamp;

const MIN_PERIOD: Duration = Duration::from_millis(10);
const MAX_PERIOD: Duration = Duration::from_secs(3650 * 24 * 3600);
const NANOS_PER_MILLI: u32 = 1_000_000;

/// A schedule with a tick at every multiple of a period since the Unix epoch.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    period_ns: i128,
}

impl Interval {
    pub(crate) fn new(period: Duration) -> Result<Self, String> {
        if period < MIN_PERIOD {
            Err("the minimum interval is 10ms".into())
        } else if period > MAX_PERIOD {
            Err("the maximum interval is 3650d".into())
        } else if !period.subsec_nanos().is_multiple_of(NANOS_PER_MILLI) {
            Err("the interval must be a multiple of 1ms".into())
        } else {
            Ok(Self {
                period_ns: period.as_nanos().cast_signed(),
            })
        }
    }

    /// Returns the latest tick at or before `time`.
    pub(crate) fn find_latest_tick(&self, time: Timestamp) -> Option<Timestamp> {
        self.compute_tick(time, 0)
    }

    /// Returns the first tick strictly after `time`.
    pub(crate) fn find_next_tick(&self, time: Timestamp) -> Option<Timestamp> {
        self.compute_tick(time, 1)
    }

    /// Returns the tick that is `tick_offset` periods after the latest tick at or before `time`.
    fn compute_tick(&self, time: Timestamp, tick_offset: i128) -> Option<Timestamp> {
        let tick_index = time.as_nanosecond().div_euclid(self.period_ns) + tick_offset;
        Timestamp::from_nanosecond(tick_index * self.period_ns).ok()
    }
}
