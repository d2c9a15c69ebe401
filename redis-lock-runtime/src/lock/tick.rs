//! Determines which tick a `once_per` call claims.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use redis_lock_schedule::{Schedule, Zone};

use crate::backend::TickOptions;
use crate::client::Client;
use crate::clock::{get_duration_between, to_unix_millis};
use crate::error::{Error, Result};

/// Schedulers can fire early, so a call this long before a tick claims that tick. The tolerance is
/// reduced to a quarter of the interval between ticks if that is shorter.
const EARLY_CALL_TOLERANCE: Duration = Duration::from_secs(1);
/// The maximum difference between the local clock and the Redis clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);
/// The maximum delay between a cron tick and the call that claims it. It is longer than any
/// scheduler's latency, and shorter than the offset between any two time zones.
const MAX_LATENESS: Duration = Duration::from_secs(300);

/// The options that select the tick that a call claims together with its lock.
#[derive(Debug, Clone, Default)]
pub(super) struct TickConfig {
    pub schedule: Option<String>,
    pub timezone: Option<String>,
    /// Set by jobs, which compute their own ticks. It overrides `schedule` and `timezone`.
    pub precomputed_tick: Option<Arc<TickOptions>>,
}

/// The tick that a call claims. Both instants are `None` for a precomputed tick.
pub(super) struct ResolvedTick {
    pub options: Arc<TickOptions>,
    /// When the next tick supersedes this one.
    pub next_tick_at: Option<Instant>,
    /// When this tick became due, if that is recent enough for the monotonic clock to represent.
    pub due_at: Option<Instant>,
}

impl TickConfig {
    /// Returns the tick for a call that is made now. `key` is used only in errors.
    pub async fn resolve_tick(&self, client: &Client, key: &str) -> Result<ResolvedTick> {
        if let Some(options) = self.precomputed_tick.clone() {
            return Ok(ResolvedTick {
                options,
                next_tick_at: None,
                due_at: None,
            });
        }
        let (call_time, call_instant) = (client.read_wall_clock(), Instant::now());
        let schedule: Schedule = self
            .schedule
            .as_deref()
            .ok_or_else(|| Error::from_invalid_input("timezone requires once_per"))?
            .parse()
            .map_err(Error::from_invalid_input)?;
        let zone = self
            .timezone
            .as_deref()
            .map(str::parse::<Zone>)
            .transpose()
            .map_err(Error::from_invalid_input)?
            .unwrap_or_default();

        let is_in_memory = client.get_driver().is_in_memory();
        let redis_time = client.get_driver().get_redis_time().await?;
        let local_time = call_time + call_instant.elapsed();
        let key = key.to_owned();
        let clock_skew = get_duration_between(local_time, redis_time)
            .max(get_duration_between(redis_time, local_time));
        if clock_skew > MAX_CLOCK_SKEW && !is_in_memory {
            return Err(Error::ClockSkew {
                key,
                local: local_time,
                redis: redis_time,
            });
        }

        let (tick, next_tick) = find_current_and_next_tick(&schedule, &zone, call_time)
            .ok_or_else(|| {
                Error::from_invalid_input(format!(
                    "the schedule \"{schedule}\" has no tick for the current time"
                ))
            })?;
        let lateness = get_duration_between(tick, call_time);
        // The in-memory client is exempt, because unit tests run at any time of day.
        if lateness > MAX_LATENESS && !schedule.is_interval() && !is_in_memory {
            return Err(Error::OffSchedule {
                key,
                tick,
                late: lateness,
            });
        }
        let previous_tick = schedule.latest(tick - Duration::from_millis(1), &zone);
        let options = TickOptions {
            scheduled_at_ms: to_unix_millis(tick),
            previous_tick_ms: previous_tick.map_or(0, to_unix_millis),
            keep_until_ms: to_unix_millis(next_tick + 2 * MAX_CLOCK_SKEW),
            rerun_unfinished: false,
            zone_and_schedule: format!("{zone} {schedule}").into(),
        };
        Ok(ResolvedTick {
            options: Arc::new(options),
            next_tick_at: call_instant.checked_add(get_duration_between(call_time, next_tick)),
            due_at: call_instant.checked_sub(lateness),
        })
    }
}

/// Returns the tick that a call at `call_time` claims, and the tick after it.
fn find_current_and_next_tick(
    schedule: &Schedule,
    zone: &Zone,
    call_time: SystemTime,
) -> Option<(SystemTime, SystemTime)> {
    let latest_tick = schedule.latest(call_time, zone)?;
    let next_tick = schedule.next(call_time, zone)?;
    let tolerance = EARLY_CALL_TOLERANCE.min(get_duration_between(latest_tick, next_tick) / 4);
    match get_duration_between(call_time, next_tick) <= tolerance {
        true => Some((next_tick, schedule.next(next_tick, zone)?)),
        false => Some((latest_tick, next_tick)),
    }
}
