use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;

use crate::cron::CronExpression;
use crate::duration::parse_normalized_duration;
use crate::error::Error;
use crate::interval::Interval;
use crate::text::{collapse_whitespace, normalize_and_parse};
use crate::zone::Zone;

/// A recurring schedule: a cron expression, an alias such as `@daily`, or an interval such as
/// `30s`.
///
/// It is cheap to clone, and its `Display` output parses to the same schedule.
#[derive(Clone)]
pub struct Schedule {
    text: Arc<str>,
    kind: ScheduleKind,
}

#[derive(Clone)]
enum ScheduleKind {
    Cron(Arc<CronExpression>),
    Interval(Interval),
}

impl Schedule {
    /// Returns whether this schedule is an interval. Intervals are aligned to the Unix epoch and
    /// ignore the time zone.
    pub fn is_interval(&self) -> bool {
        matches!(self.kind, ScheduleKind::Interval(_))
    }

    /// Returns the latest tick at or before `time`, or `None` if `time` is outside the supported
    /// range, which spans thousands of years.
    pub fn latest(&self, time: SystemTime, zone: &Zone) -> Option<SystemTime> {
        let time = Timestamp::try_from(time).ok()?;
        let tick = match &self.kind {
            ScheduleKind::Cron(cron) => cron.find_latest_tick(time, zone.as_time_zone()),
            ScheduleKind::Interval(interval) => interval.find_latest_tick(time),
        };
        tick?.try_into().ok()
    }

    /// Returns the first tick strictly after `time`, or `None` if `time` is outside the supported
    /// range, which spans thousands of years.
    pub fn next(&self, time: SystemTime, zone: &Zone) -> Option<SystemTime> {
        let time = Timestamp::try_from(time).ok()?;
        let tick = match &self.kind {
            ScheduleKind::Cron(cron) => cron.find_next_tick(time, zone.as_time_zone()),
            ScheduleKind::Interval(interval) => interval.find_next_tick(time),
        };
        tick?.try_into().ok()
    }
}

impl ScheduleKind {
    fn parse(text: &str) -> Result<Self, String> {
        if let Some(period) = text
            .strip_prefix('@')
            .unwrap_or(text)
            .strip_prefix("every ")
        {
            return Interval::new(parse_normalized_duration(period)?).map(Self::Interval);
        }
        let expression = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.starts_with('@') => {
                return Err(
                    "unknown alias; expected @yearly, @annually, @monthly, @weekly, @daily, \
                     @midnight, @hourly, or @every with an interval"
                        .into(),
                );
            }
            _ => match parse_normalized_duration(text) {
                Ok(period) => return Interval::new(period).map(Self::Interval),
                Err(_) if text.contains(['*', '?']) || text.split(' ').count() > 2 => text,
                Err(cause) => {
                    return Err(format!(
                        "the value is neither a cron expression nor an interval: {cause}"
                    ));
                }
            },
        };
        CronExpression::parse(expression).map(|cron| Self::Cron(Arc::new(cron)))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let kind = normalize_and_parse("schedule", text, ScheduleKind::parse)?;
        Ok(Self {
            text: collapse_whitespace(text).into(),
            kind,
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.text).finish()
    }
}
