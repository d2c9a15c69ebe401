//! Parses cron expressions and computes their ticks, using the `croner` crate.

use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, CronError};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};

struct Field {
    name: &'static str,
    /// The number of distinct values in the field, which is also the maximum step.
    value_count: u32,
    /// A description of the valid values, for error messages.
    valid_values: &'static str,
}

#[rustfmt::skip]
const FIELDS: [Field; 6] = [
    Field { name: "second", value_count: 60, valid_values: "0-59" },
    Field { name: "minute", value_count: 60, valid_values: "0-59" },
    Field { name: "hour", value_count: 24, valid_values: "0-23" },
    Field { name: "day-of-month", value_count: 31, valid_values: "1-31, L, LW and forms like 15W" },
    Field { name: "month", value_count: 12, valid_values: "1-12 and JAN-DEC" },
    Field { name: "weekday", value_count: 7, valid_values: "0-7, SUN-SAT and forms like FRI#2 or 5L" },
];

/// Month and weekday names that croner accepts only as three-letter abbreviations.
const MONTH_AND_WEEKDAY_NAMES: &str = "january february march april june july august september october \
    november december monday tuesday wednesday thursday friday saturday sunday";

/// The start of the search that checks whether an expression ever fires. croner searches up to the
/// year 5000, and the years from 4960 include every combination of leap year and starting weekday.
const OCCURRENCE_SEARCH_START: civil::DateTime = civil::date(4960, 1, 1).at(0, 0, 0, 0);

/// A cron expression with crontab's five fields or Spring's six fields.
pub(crate) struct CronExpression(Cron);

impl CronExpression {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let expression = normalize_expression(text);
        let values: Vec<&str> = expression.split(' ').collect();
        let fields = get_fields(values.len())?;
        for (field, value) in fields.iter().zip(&values) {
            field.check_steps(value)?;
        }
        let parse_with_rule = |rule| {
            parse_field_values(&values, rule)
                .map_err(|error| describe_parse_error(fields, &values, &error))
        };
        // An expression that matches all 24 hours keeps its period across a daylight saving time
        // transition. Any other expression specifies times of day, and each of those fires once.
        let mut cron = parse_with_rule(FixedTimeRule::All)?;
        if cron.pattern.hours.values().len() == 24 {
            cron = parse_with_rule(FixedTimeRule::SingleValue)?;
        }
        match cron.find_next_occurrence(&OCCURRENCE_SEARCH_START, true) {
            Ok(_) => Ok(Self(cron)),
            Err(_) => Err(
                "the expression never fires, because no date matches its day and month fields"
                    .into(),
            ),
        }
    }

    /// Returns the latest tick at or before `time`.
    pub(crate) fn find_latest_tick(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let tick = self
            .0
            .find_previous_occurrence(&floor_to_second(time, zone)?, true);
        Some(tick.ok()?.timestamp())
    }

    /// Returns the first tick strictly after `time`.
    pub(crate) fn find_next_tick(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let tick = self
            .0
            .find_next_occurrence(&floor_to_second(time, zone)?, false);
        Some(tick.ok()?.timestamp())
    }
}

impl Field {
    /// Rejects a step in `value` that exceeds `value_count`. croner would accept `*/90` in the
    /// minute field and fire every hour instead of every 90 minutes.
    fn check_steps(&self, value: &str) -> Result<(), String> {
        let mut steps = value
            .split(',')
            .filter_map(|list_item| list_item.split_once('/')?.1.parse().ok());
        match steps.find(|step: &u32| *step > self.value_count) {
            Some(step) => Err(format!(
                "step {step} is too large for the {} field, which wraps after {} values; for a \
                 fixed period, use an interval such as \"90m\"",
                self.name, self.value_count
            )),
            None => Ok(()),
        }
    }
}

fn get_fields(field_count: usize) -> Result<&'static [Field], String> {
    match field_count {
        5 => Ok(&FIELDS[1..]),
        6 => Ok(&FIELDS),
        7 => Err(
            "Quartz's 7-field format is not supported; remove the year field, and note that \
             weekday 1 is Monday, unlike in Quartz"
                .into(),
        ),
        _ => Err(format!(
            "expected 5 cron fields (minute hour day month weekday), or 6 with seconds first, but \
             found {field_count}"
        )),
    }
}

/// Removes the spaces around `,` and `-`, and abbreviates month and weekday names.
fn normalize_expression(text: &str) -> String {
    let mut expression = text.to_owned();
    for (pattern, replacement) in [(" ,", ","), (", ", ","), (" -", "-"), ("- ", "-")] {
        expression = expression.replace(pattern, replacement);
    }
    MONTH_AND_WEEKDAY_NAMES
        .split(' ')
        .fold(expression, |expression, name| {
            expression.replace(name, &name[..3])
        })
}

fn parse_field_values(values: &[&str], rule: FixedTimeRule) -> Result<Cron, CronError> {
    CronParser::builder()
        .sloppy_ranges(true)
        // Spring requires both day-of-month and weekday to match, and crontab requires either.
        .dom_and_dow(values.len() == FIELDS.len())
        .fixed_time_rule(rule)
        .build()
        .parse(&values.join(" "))
}

/// Returns a message that names the invalid field, which croner's `error` does not.
fn describe_parse_error(fields: &[Field], values: &[&str], error: &CronError) -> String {
    let Some(index) = find_invalid_field(values) else {
        return error.to_string();
    };
    let Field {
        name, valid_values, ..
    } = fields[index];
    format!(
        "the {name} field cannot be {:?}; it accepts {valid_values}, with lists, ascending ranges \
         and steps of at least 1",
        values[index]
    )
}

/// Returns the index of the first value that fails to parse when every other field is `*`.
fn find_invalid_field(values: &[&str]) -> Option<usize> {
    (0..values.len()).find(|&index| {
        let mut isolated_values = vec!["*"; values.len()];
        isolated_values[index] = values[index];
        parse_field_values(&isolated_values, FixedTimeRule::All).is_err()
    })
}

fn floor_to_second(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    let unix_seconds = time.as_second() - i64::from(time.subsec_nanosecond() < 0);
    Some(ZonedDateTime::new(
        Timestamp::from_second(unix_seconds).ok()?,
        zone.clone(),
    ))
}
