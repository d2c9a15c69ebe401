//! Selects the tick that an instance should claim, from the current time and its earlier attempts.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis_lock_schedule::{Schedule, Zone};

use crate::clock::get_duration_between;

/// A tick that is overdue by more than this is skipped, unless it is within `catch_up_window`. Such
/// a delay follows a process pause or a Redis outage.
const MAX_LATENESS: Duration = Duration::from_secs(60);

/// The maximum time by which an instance delays its claim if another instance claimed the previous
/// tick. That instance claims without delay, so jobs that are due at the same time start without
/// queueing in Redis behind the claims of all other instances.
const MAX_CLAIM_DELAY: Duration = Duration::from_millis(50);

/// An instance's position in a job's schedule.
pub(super) struct TickCursor {
    schedule: Schedule,
    zone: Zone,
    /// `zone` and `schedule` in the format of the tick record.
    pub zone_and_schedule: Arc<str>,
    catch_up_window: Duration,
    /// The last result of `get_adjacent_ticks`, cached because searching a cron schedule is slow.
    adjacent_ticks: Option<(SystemTime, SystemTime)>,
    /// The time since which this instance has been able to start a run. Ticks up to this time were
    /// missed, and are due only within `catch_up_window`.
    pub ready_since: SystemTime,
    /// The last tick that this instance ran, or skipped because the tick was already claimed or the
    /// lock was held.
    pub last_processed_tick: Option<SystemTime>,
    /// Whether to delay the next claim, because another instance claimed the last attempted tick.
    pub should_delay_claim: bool,
}

impl TickCursor {
    pub fn new(schedule: Schedule, zone: Zone, catch_up_window: Duration, now: SystemTime) -> Self {
        Self {
            zone_and_schedule: format!("{zone} {schedule}").into(),
            schedule,
            zone,
            catch_up_window,
            adjacent_ticks: None,
            ready_since: now,
            last_processed_tick: None,
            should_delay_claim: false,
        }
    }

    /// Restarts the cursor at `now` with `schedule`, keeping `last_processed_tick`.
    pub fn set_schedule(&mut self, schedule: Schedule, now: SystemTime) {
        *self = Self {
            last_processed_tick: self.last_processed_tick,
            ..Self::new(schedule, self.zone.clone(), self.catch_up_window, now)
        };
    }

    /// Returns the tick to claim at `now`, if any. Only the latest tick is considered, so no
    /// backlog accumulates during a long run or an outage.
    pub fn get_due_tick(&mut self, now: SystemTime) -> Option<SystemTime> {
        let (latest_tick, _) = self.get_adjacent_ticks(now)?;
        let lateness = get_duration_between(latest_tick, now);
        let is_on_time = latest_tick > self.ready_since && lateness <= MAX_LATENESS;
        let is_unprocessed = Some(latest_tick) > self.last_processed_tick;
        (is_unprocessed && (is_on_time || lateness < self.catch_up_window)).then_some(latest_tick)
    }

    pub fn get_next_tick(&mut self, now: SystemTime) -> Option<SystemTime> {
        self.get_adjacent_ticks(now).map(|(_, next_tick)| next_tick)
    }

    /// Returns how long to wait after the next tick before claiming it.
    pub fn get_claim_delay(&self) -> Duration {
        self.adjacent_ticks
            .filter(|_| self.should_delay_claim)
            .map_or(Duration::ZERO, |(latest_tick, next_tick)| {
                MAX_CLAIM_DELAY.min(get_duration_between(latest_tick, next_tick) / 10)
            })
    }

    /// Returns the latest tick at or before `now`, and the first tick after `now`.
    fn get_adjacent_ticks(&mut self, now: SystemTime) -> Option<(SystemTime, SystemTime)> {
        let pair_with_next = |tick| Some((tick, self.schedule.next(tick, &self.zone)?));
        let contains_now = |(start, end): &(SystemTime, SystemTime)| (*start..*end).contains(&now);
        self.adjacent_ticks = (self.adjacent_ticks.filter(contains_now))
            .or_else(|| pair_with_next(self.adjacent_ticks?.1).filter(contains_now))
            .or_else(|| pair_with_next(self.schedule.latest(now, &self.zone)?));
        self.adjacent_ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the time `offset_secs` after Unix time 1,800,000,000, which is the start of an hour.
    fn get_time(offset_secs: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + offset_secs)
    }

    /// Creates a cursor that starts one second after the tick at `get_time(0)`.
    fn create_cursor(interval: &str, catch_up_secs: u64) -> TickCursor {
        let schedule = interval.parse().unwrap();
        let catch_up_window = Duration::from_secs(catch_up_secs);
        TickCursor::new(schedule, Zone::default(), catch_up_window, get_time(1))
    }

    #[test]
    fn cached_ticks_match_schedule_across_clock_jumps_and_daylight_saving() {
        let mut rng = fastrand::Rng::with_seed(3);
        let zone: Zone = "America/New_York".parse().unwrap();
        for expression in [
            "30 2 * * *",
            "30 1 * * *",
            "*/20 * * * *",
            "0 */30 1-3 * * ?",
            "7m",
        ] {
            let schedule: Schedule = expression.parse().unwrap();
            let mut cursor =
                TickCursor::new(schedule.clone(), zone.clone(), Duration::ZERO, get_time(0));
            // Start two days before each daylight saving transition of 2026.
            for mut unix_secs in [1_772_755_200, 1_793_318_400] {
                for _ in 0..500 {
                    unix_secs += 60 * rng.u64(0..45);
                    unix_secs -= if rng.u8(..50) == 0 { 7200 } else { 0 };
                    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(unix_secs);
                    let expected = schedule.latest(now, &zone).zip(schedule.next(now, &zone));
                    let actual = cursor.get_adjacent_ticks(now);
                    assert_eq!(actual, expected, "schedule {expression} at {unix_secs}");
                }
            }
        }
    }

    #[test]
    fn tick_before_start_is_due_only_within_catch_up_window() {
        assert_eq!(create_cursor("10s", 0).get_due_tick(get_time(2)), None);
        assert_eq!(
            create_cursor("10s", 5).get_due_tick(get_time(2)),
            Some(get_time(0))
        );
        assert_eq!(create_cursor("10s", 5).get_due_tick(get_time(6)), None);
    }

    #[test]
    fn backward_clock_jump_repeats_no_tick() {
        let mut cursor = create_cursor("10s", 3600);
        cursor.last_processed_tick = Some(get_time(100));
        assert!((0..110).all(|offset_secs| cursor.get_due_tick(get_time(offset_secs)).is_none()));
        assert_eq!(cursor.get_due_tick(get_time(110)), Some(get_time(110)));
    }

    #[test]
    fn forward_clock_jump_selects_latest_tick_within_max_lateness() {
        assert_eq!(
            create_cursor("10s", 0).get_due_tick(get_time(1003)),
            Some(get_time(1000))
        );
        assert_eq!(
            create_cursor("1h", 0).get_due_tick(get_time(3600 + 61)),
            None
        );
    }
}
