//! Tests the inputs that the parsers accept, and the error messages for those that they reject.

use std::fmt::Debug;
use std::time::{Duration, UNIX_EPOCH};

use redis_lock_schedule::{Error, Schedule, Zone, parse_duration};

/// Asserts that `parse_text` fails for each `(text, expected_cause)` in `cases`, with a message
/// that contains both.
#[track_caller]
fn assert_rejected<T: Debug>(parse_text: fn(&str) -> Result<T, Error>, cases: &[(&str, &str)]) {
    for (text, expected_cause) in cases {
        let message = parse_text(text).expect_err(text).to_string();
        assert!(
            message.contains(expected_cause) && message.contains(&format!("{text:?}")),
            "{message}"
        );
    }
}

#[test]
fn invalid_schedule_error_includes_input_and_cause() {
    assert_rejected(
        str::parse::<Schedule>,
        &[
            (" ", "empty"),
            ("0 0 0 30 2 ?", "never fires"),
            ("0 0 31 4,6 *", "never fires"),
            ("0 0 0 1 * MON#2", "never fires"),
            (
                "0 */90 * * * ?",
                "step 90 is too large for the minute field",
            ),
            ("0 0/25 * * *", "step 25 is too large for the hour field"),
            ("*/0 * * * *", "minute field"),
            ("0 24 * * *", "hour field cannot be \"24\""),
            ("0 0 0 * * 8", "weekday field"),
            ("0 0 * mon *", "month field"),
            ("* * * *", "found 4"),
            ("0 0 12 * * ? 2030", "Quartz"),
            ("@reboot", "@daily"),
            ("30", "no unit"),
            ("02:30:00", "neither a cron expression nor an interval"),
            ("9ms", "minimum interval"),
            ("@every 0s", "minimum interval"),
            ("10.5ms", "multiple of 1ms"),
            ("3651d", "maximum interval"),
            ("1 month", "no fixed length"),
            ("* * * * \u{1b}", "control character"),
        ],
    );
}

#[test]
fn oversized_input_is_rejected_with_truncated_message() {
    let message = "1,"
        .repeat(5000)
        .parse::<Schedule>()
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("limit is 1024") && message.len() < 200,
        "{message}"
    );
}

#[test]
fn schedule_displays_input_with_collapsed_whitespace() {
    for (text, expected_display, is_interval) in [
        (" 0  */5 * * * MON ", "0 */5 * * * MON", false),
        ("*/60 * * * *", "*/60 * * * *", false),
        ("@Every  30S", "@Every 30S", true),
        ("every 2 hours", "every 2 hours", true),
        ("1 h 30 m 5 s", "1 h 30 m 5 s", true),
    ] {
        let schedule: Schedule = text.parse().unwrap();
        assert_eq!(
            (schedule.to_string().as_str(), schedule.is_interval()),
            (expected_display, is_interval)
        );
    }
}

#[test]
fn parse_duration_accepts_common_formats_and_rejects_invalid_input() {
    for (text, expected_ms) in [
        ("30s", 30_000),
        (" 500  ms ", 500),
        ("1h30m", 5_400_000),
        ("2 Minutes", 120_000),
        ("1d", 86_400_000),
        ("1w", 604_800_000),
        ("PT30S", 30_000),
        ("1.5s", 1500),
        ("0s", 0),
        (" 0 ", 0),
    ] {
        assert_eq!(
            parse_duration(text),
            Ok(Duration::from_millis(expected_ms)),
            "{text}"
        );
    }
    assert_rejected(
        parse_duration,
        &[
            ("30", "no unit"),
            ("-5s", "negative"),
            ("1y", "no fixed length"),
            ("soon", "units"),
            ("99999999999999999999s", "units"),
        ],
    );
}

#[test]
fn zone_round_trips_common_formats_and_rejects_invalid_input() {
    assert_eq!(Zone::default().to_string(), "UTC");
    for (text, expected_display) in [
        ("utc", "UTC"),
        ("Z", "UTC"),
        (" asia/SHANGHAI ", "Asia/Shanghai"),
        ("America/New York", "America/New_York"),
        ("+08:00", "+08:00"),
        ("UTC+8", "+08:00"),
        ("gmt -3:30", "-03:30"),
        ("+0545", "+05:45"),
        ("-00:30", "-00:30"),
        ("Etc/GMT+8", "Etc/GMT+8"),
    ] {
        assert_eq!(text.parse::<Zone>().unwrap().to_string(), expected_display);
        assert_eq!(
            expected_display.parse::<Zone>().unwrap().to_string(),
            expected_display
        );
    }
    assert_rejected(
        str::parse::<Zone>,
        &[
            ("Asia/Shangai", "unknown zone name"),
            ("Etc/Unknown", "unknown zone name"),
            ("CST", "unknown zone name"),
            ("+25", "offset"),
            ("UTC+8:60", "offset"),
            ("++8", "offset"),
            ("+é", "offset"),
        ],
    );
}

#[test]
fn positive_offset_is_ahead_of_utc() {
    let schedule: Schedule = "@daily".parse().unwrap();
    let next_tick = schedule.next(UNIX_EPOCH, &"UTC+8".parse().unwrap());
    assert_eq!(next_tick, Some(UNIX_EPOCH + Duration::from_secs(16 * 3600)));
}

#[test]
fn random_cron_expression_is_rejected_or_has_next_tick() {
    let tokens = [
        "*", "?", "0", "1", "7", "31", "65535", "L", "W", "#", "/", "-", ",", "+", "fri", "é", "ß",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    let mut accepted_count = 0;
    for _ in 0..3000 {
        let mut fields = vec!["*".to_owned(); rng.usize(5..=6)];
        let field_index = rng.usize(..fields.len());
        fields[field_index] = (0..rng.u8(1..5))
            .map(|_| rng.choice(tokens).unwrap())
            .collect();
        if let Ok(schedule) = fields.join(" ").parse::<Schedule>() {
            assert!(
                schedule.next(UNIX_EPOCH, &Zone::default()).is_some(),
                "{schedule}"
            );
            accepted_count += 1;
        }
    }
    assert!(
        accepted_count > 100,
        "only {accepted_count} expressions were valid"
    );
}
