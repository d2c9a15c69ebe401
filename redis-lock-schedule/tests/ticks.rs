//! Tests the tick times that schedules produce.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use redis_lock_schedule::{Schedule, Zone};

const ONE_NANOSECOND: Duration = Duration::from_nanos(1);

fn parse_time(text: &str) -> SystemTime {
    text.parse::<Timestamp>().unwrap().try_into().unwrap()
}

/// Asserts that `expected_ticks` are the first ticks after `start`, using both `next` and `latest`.
#[track_caller]
fn assert_ticks(schedule: &str, zone: &str, start: &str, expected_ticks: &[&str]) {
    let (schedule, zone): (Schedule, Zone) = (schedule.parse().unwrap(), zone.parse().unwrap());
    let mut previous_time = parse_time(start);
    for tick_text in expected_ticks {
        let tick = parse_time(tick_text);
        assert_eq!(
            schedule.next(previous_time, &zone),
            Some(tick),
            "{schedule}: {tick_text}"
        );
        assert_eq!(
            schedule.latest(tick, &zone),
            Some(tick),
            "{schedule}: {tick_text}"
        );
        assert!(
            schedule.latest(tick - ONE_NANOSECOND, &zone).unwrap() <= previous_time,
            "{schedule}: {tick_text}"
        );
        previous_time = tick;
    }
}

/// Asserts that the first ticks of `schedule` in 2026 are at midnight UTC on `expected_days` of
/// January. January 1, 2026 is a Thursday.
#[track_caller]
fn assert_january_days(schedule: &str, expected_days: &[u8]) {
    let ticks: Vec<_> = expected_days
        .iter()
        .map(|day| format!("2026-01-{day:02}T00:00Z"))
        .collect();
    let ticks: Vec<_> = ticks.iter().map(String::as_str).collect();
    assert_ticks(schedule, "UTC", "2025-12-31T12:00Z", &ticks);
}

#[test]
fn weekday_one_is_monday_and_sunday_is_zero_or_seven() {
    for time_fields in ["0 0", "0 0 0"] {
        assert_january_days(
            &format!("{time_fields} * * 1-5"),
            &[1, 2, 5, 6, 7, 8, 9, 12],
        );
        assert_january_days(&format!("{time_fields} * * 0"), &[4, 11]);
        assert_january_days(&format!("{time_fields} * * 7"), &[4, 11]);
        assert_january_days(&format!("{time_fields} * * mon"), &[5, 12]);
        assert_january_days(&format!("{time_fields} * * SAT-SUN"), &[3, 4, 10]);
    }
}

#[test]
fn five_fields_match_either_day_field_and_six_fields_match_both() {
    assert_january_days("0 0 1-7 * FRI", &[1, 2, 3, 4, 5, 6, 7, 9, 16]);
    assert_january_days("0 0 0 8-14 * FRI", &[9]);
}

#[test]
fn day_fields_support_last_nearest_and_nth_day() {
    assert_january_days("0 0 0 L 1 ?", &[31]);
    assert_january_days("0 0 0 LW 1 ?", &[30]);
    assert_january_days("0 0 0 4W * ?", &[5]);
    assert_january_days("0 0 0 ? * FRI#2", &[9]);
    assert_january_days("0 0 0 ? * 1L", &[26]);
}

#[test]
fn step_accepts_numeric_start_value() {
    let ticks = [
        "2026-01-02T17:30+08",
        "2026-01-05T09:00+08",
        "2026-01-05T09:30+08",
    ];
    assert_ticks(
        "0 0/30 9-17 * * MON-FRI",
        "Asia/Shanghai",
        "2026-01-02T17:00+08",
        &ticks,
    );
}

#[test]
fn aliases_produce_expected_ticks() {
    for (alias, expected_tick) in [
        ("@hourly", "2026-01-01T13:00Z"),
        ("@Daily", "2026-01-02T00:00Z"),
        ("@midnight", "2026-01-02T00:00Z"),
        (" @WEEKLY ", "2026-01-04T00:00Z"),
        ("@monthly", "2026-02-01T00:00Z"),
        ("@yearly", "2027-01-01T00:00Z"),
        ("@annually", "2027-01-01T00:00Z"),
    ] {
        assert_ticks(alias, "UTC", "2026-01-01T12:00Z", &[expected_tick]);
    }
}

#[test]
fn parser_normalizes_case_whitespace_and_full_names() {
    assert_january_days(
        "\t0  0 0 ?\u{a0}January   Monday - tuesday , FRI\n",
        &[2, 5, 6, 9],
    );
}

#[test]
fn next_finds_leap_day_on_specific_weekday() {
    assert_ticks(
        "0 0 0 29 2 MON",
        "UTC",
        "2026-01-01T00:00Z",
        &["2044-02-29T00:00Z"],
    );
}

#[test]
fn intervals_align_to_unix_epoch_in_every_zone() {
    for zone in ["UTC", "Asia/Kolkata", "America/New_York"] {
        assert_ticks(
            "1d",
            zone,
            "2026-03-07T05:00Z",
            &["2026-03-08T00:00Z", "2026-03-09T00:00Z"],
        );
        assert_ticks(
            "@every 7m",
            zone,
            "1969-12-31T23:59Z",
            &["1970-01-01T00:00Z", "1970-01-01T00:07Z"],
        );
        assert_ticks(
            "10ms",
            zone,
            "2026-01-01T00:00:00.0153Z",
            &["2026-01-01T00:00:00.02Z"],
        );
    }
}

#[test]
fn time_of_day_in_dst_gap_fires_once_at_end_of_gap() {
    let assert_new_york_ticks = |expression, ticks| {
        assert_ticks(expression, "America/New_York", "2026-03-08T00:00-05", ticks)
    };
    assert_new_york_ticks(
        "30 2 * * *",
        &["2026-03-08T03:00-04", "2026-03-09T02:30-04"],
    );
    assert_new_york_ticks(
        "30 2,14 * * *",
        &["2026-03-08T03:00-04", "2026-03-08T14:30-04"],
    );
    assert_new_york_ticks(
        "0 1-4 * * *",
        &[
            "2026-03-08T01:00-05",
            "2026-03-08T03:00-04",
            "2026-03-08T04:00-04",
        ],
    );
    assert_new_york_ticks(
        "0 0/20 2 * * ?",
        &["2026-03-08T03:00-04", "2026-03-09T02:00-04"],
    );
}

#[test]
fn time_of_day_in_dst_overlap_fires_only_at_first_occurrence() {
    let assert_new_york_ticks = |expression, ticks| {
        assert_ticks(expression, "America/New_York", "2026-11-01T00:45-04", ticks)
    };
    assert_new_york_ticks(
        "30 1 * * *",
        &["2026-11-01T01:30-04", "2026-11-02T01:30-05"],
    );
    assert_new_york_ticks(
        "30 1,13 * * *",
        &["2026-11-01T01:30-04", "2026-11-01T13:30-05"],
    );
    assert_new_york_ticks(
        "0 1-3 * * *",
        &["2026-11-01T01:00-04", "2026-11-01T02:00-05"],
    );
}

#[test]
fn hourly_expression_keeps_period_across_dst_transitions() {
    let assert_new_york_ticks =
        |start, ticks| assert_ticks("30 * * * *", "America/New_York", start, ticks);
    assert_new_york_ticks(
        "2026-11-01T01:00-04",
        &[
            "2026-11-01T01:30-04",
            "2026-11-01T01:30-05",
            "2026-11-01T02:30-05",
        ],
    );
    assert_new_york_ticks(
        "2026-03-08T01:00-05",
        &["2026-03-08T01:30-05", "2026-03-08T03:30-04"],
    );
}

#[test]
fn latest_and_next_are_consistent_around_zone_transitions() {
    let schedule_texts = [
        "* * * * * *",
        "*/15 * * * *",
        "30 * * * *",
        "30 2 * * *",
        "0 0 * * *",
        "30 23 * * *",
        "15,45 0-3,23 * * *",
        "0 */2 * * *",
        "*/20 */10 1,2 * * *",
        "0 2 * * SUN",
        "30 23 * * SAT",
        "90m",
    ];
    let zone_names = [
        "America/New_York",
        "Europe/Berlin",
        "Australia/Lord_Howe",
        "America/Santiago",
        "America/Havana",
        "America/Nuuk",
        "Antarctica/Troll",
        "Pacific/Apia",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    for zone_name in zone_names {
        let zone: Zone = zone_name.parse().unwrap();
        let time_zone = jiff::tz::TimeZoneDatabase::bundled()
            .get(zone_name)
            .unwrap();
        let transitions = ["2011-06-01T00:00Z", "2026-01-01T00:00Z"]
            .into_iter()
            .flat_map(|start| time_zone.following(start.parse().unwrap()).take(2));
        for transition in transitions {
            let start = SystemTime::try_from(transition.timestamp()).unwrap()
                - Duration::from_secs(3 * 3600);
            for schedule_text in schedule_texts {
                let schedule: Schedule = schedule_text.parse().unwrap();
                for _ in 0..8 {
                    let now = start + Duration::from_millis(rng.u64(..6 * 3_600_000));
                    let context = format!(
                        "{schedule_text} in {zone_name} at {:?}",
                        Timestamp::try_from(now)
                    );
                    let latest_tick = schedule.latest(now, &zone).expect(&context);
                    let next_tick = schedule.next(now, &zone).expect(&context);
                    assert!(latest_tick <= now && now < next_tick, "{context}");
                    assert_eq!(
                        schedule.next(latest_tick, &zone),
                        Some(next_tick),
                        "{context}"
                    );
                    assert_eq!(
                        schedule.latest(next_tick - ONE_NANOSECOND, &zone),
                        Some(latest_tick),
                        "{context}"
                    );
                    assert_eq!(
                        schedule.latest(next_tick, &zone),
                        Some(next_tick),
                        "{context}"
                    );
                }
            }
        }
    }
}

#[test]
fn extreme_times_return_correctly_ordered_tick_or_none() {
    let zone: Zone = "Pacific/Kiritimati".parse().unwrap();
    let extreme_times = [
        Timestamp::MIN.try_into().unwrap(),
        Timestamp::MAX.try_into().unwrap(),
        UNIX_EPOCH + Duration::from_secs(1 << 50),
        UNIX_EPOCH - ONE_NANOSECOND,
    ];
    for schedule_text in ["* * * * * *", "@yearly", "3650d"] {
        let schedule: Schedule = schedule_text.parse().unwrap();
        for time in extreme_times {
            assert!(schedule.latest(time, &zone).is_none_or(|tick| tick <= time));
            assert!(schedule.next(time, &zone).is_none_or(|tick| tick > time));
        }
    }
}
