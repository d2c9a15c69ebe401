use std::fmt;
use std::str::FromStr;

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use crate::error::Error;
use crate::text::normalize_and_parse;

/// The time zone in which a cron expression is evaluated: an IANA name or a fixed offset. The
/// default is UTC.
///
/// The time zone database is compiled in, so all instances of one build use the same rules,
/// regardless of the zone files on their hosts.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl Zone {
    pub(crate) fn as_time_zone(&self) -> &TimeZone {
        &self.0
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        normalize_and_parse("time zone", text, parse_time_zone).map(Self)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.0.iana_name() {
            return f.pad(name);
        }
        let offset_minutes = self
            .0
            .to_fixed_offset()
            .map_or(0, |offset| offset.seconds() / 60);
        let sign = if offset_minutes < 0 { '-' } else { '+' };
        f.pad(&format!(
            "{sign}{:02}:{:02}",
            offset_minutes.abs() / 60,
            offset_minutes.abs() % 60
        ))
    }
}

fn parse_time_zone(text: &str) -> Result<TimeZone, String> {
    let without_spaces = text.replace(' ', "");
    let without_prefix = ["utc", "gmt"]
        .iter()
        .find_map(|prefix| without_spaces.strip_prefix(prefix))
        .unwrap_or(&without_spaces);
    match without_prefix.split_at_checked(1) {
        Some(("+", digits)) => parse_fixed_offset(1, digits),
        Some(("-", digits)) => parse_fixed_offset(-1, digits),
        _ if without_spaces == "z" => Ok(TimeZone::UTC),
        _ => find_iana_zone(&text.replace(" /", "/").replace("/ ", "/").replace(' ', "_")),
    }
}

/// Parses `digits` in a form such as `8`, `05:30` or `0530`. `sign` is 1 or -1.
fn parse_fixed_offset(sign: i32, digits: &str) -> Result<TimeZone, String> {
    let (hours, minutes) = digits
        .split_once(':')
        .or_else(|| {
            let minutes_index = digits.len().checked_sub(2).filter(|index| *index > 0)?;
            digits.split_at_checked(minutes_index)
        })
        .unwrap_or((digits, "0"));
    let parse_component = |text: &str, max| {
        text.parse::<u8>()
            .ok()
            .filter(|value| *value <= max && !text.starts_with('+'))
            .map(i32::from)
    };
    parse_component(hours, 18)
        .zip(parse_component(minutes, 59))
        .and_then(|(hours, minutes)| Offset::from_seconds(sign * (hours * 60 + minutes) * 60).ok())
        .map(TimeZone::fixed)
        .ok_or_else(|| {
            "expected an offset with hours 0-18 and minutes 0-59, such as \"+05:30\" or \"UTC+8\""
                .into()
        })
}

fn find_iana_zone(name: &str) -> Result<TimeZone, String> {
    let zone = TimeZoneDatabase::bundled()
        .get(name)
        .ok()
        .filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| {
        "unknown zone name; expected an IANA name such as \"Asia/Shanghai\", or an offset such as \
         \"+08:00\""
            .into()
    })
}
