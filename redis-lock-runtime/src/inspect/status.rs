//! The status types that inspection returns for locks and jobs.

use std::time::{Duration, SystemTime};

use redis_lock_schedule::Schedule;

use crate::backend::{Mode, Outcome, parse_holder, parse_lock_value, parse_member};
use crate::clock::from_unix_millis;
use crate::error::Holder;

/// The reply of `inspect.lua` for a lock: its value, its TTL in milliseconds, its unexpired members
/// and the length of its wait queue.
pub(super) type LockRow = (Vec<u8>, i64, Vec<String>, u32);
/// The reply of `inspect.lua` for a job: Redis's time, then the last run's tick, runner, outcome,
/// duration, rerun flag, schedule and time zone. Times and the duration are in milliseconds.
pub(super) type JobRow = (u64, u64, String, String, Option<u64>, bool, String, String);

/// The status of a held lock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// The lock's key, without the prefix.
    pub key: String,
    /// The mode in which the lock is held, or `None` if the key was written by a Redis client other
    /// than this library.
    pub mode: Option<Mode>,
    /// The current holders. For readers and permit holders, [`Holder::since`] is the time at which
    /// the first holder of the group acquired the lock.
    pub holders: Vec<Holder>,
    /// The time until the key expires unless it is renewed, or `None` if another Redis client wrote
    /// the key without a TTL.
    pub lease_left: Option<Duration>,
    /// The number of processes in the lock's wait queue.
    pub waiters: u32,
}

impl LockStatus {
    pub(super) fn from_row(key: String, (value, ttl_ms, members, waiter_count): LockRow) -> Self {
        let (mode, first_holder) = parse_lock_value(&String::from_utf8_lossy(&value)).unzip();
        let holders = match first_holder {
            Some(first_holder) if mode != Some(Mode::Exclusive) && !members.is_empty() => members
                .iter()
                .filter_map(|member| parse_member(member, first_holder.since))
                .collect(),
            first_holder => first_holder.into_iter().collect(),
        };
        Self {
            key,
            mode,
            holders,
            lease_left: u64::try_from(ttl_ms).ok().map(Duration::from_millis),
            waiters: waiter_count,
        }
    }
}

/// The status of a job or a `once_per` key that has run at least once.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's name, which is also the key of its lock.
    pub name: String,
    /// The schedule of the instance that started the last run.
    pub schedule: String,
    /// The time zone with which that instance evaluated the schedule.
    pub timezone: String,
    /// The most recent run, which may still be in progress.
    pub last_run: Run,
    /// The next tick of [`schedule`](Self::schedule) according to Redis's clock.
    pub next_tick: Option<SystemTime>,
}

/// One run of a tick.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The time for which the run was scheduled.
    pub tick: SystemTime,
    /// The process that ran the tick. [`Holder::since`] is the start time of the run.
    pub runner: Holder,
    /// How the run ended, or [`Outcome::Running`] if it is in progress.
    pub outcome: Outcome,
    /// The duration of the run, or `None` if it is in progress or the runner did not record its
    /// end, as after a crash.
    pub duration: Option<Duration>,
    /// Whether this run repeated a tick whose earlier run was interrupted.
    pub rerun: bool,
}

impl JobStatus {
    /// Returns `None` if the runner or the outcome in `row` cannot be parsed.
    pub(super) fn from_row(name: String, row: JobRow) -> Option<Self> {
        let (now_ms, tick_ms, runner, outcome, duration_ms, is_rerun, schedule, timezone) = row;
        let schedule_and_zone = schedule.parse::<Schedule>().ok().zip(timezone.parse().ok());
        Some(Self {
            name,
            next_tick: schedule_and_zone
                .and_then(|(schedule, zone)| schedule.next(from_unix_millis(now_ms), &zone)),
            schedule,
            timezone,
            last_run: Run {
                tick: from_unix_millis(tick_ms),
                runner: parse_holder(&runner)?,
                outcome: Outcome::parse(&outcome)?,
                duration: duration_ms.map(Duration::from_millis),
                rerun: is_rerun,
            },
        })
    }
}
