//! Summaries of samples, and Redis's own statistics.

use std::fmt;

use redis_lock_tests::RawConnection;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get_quantile(&self, quantile: f64) -> f64 {
        let mut sorted_samples = self.0.clone();
        sorted_samples.sort_by(f64::total_cmp);
        let rank = (sorted_samples.len().saturating_sub(1) as f64 * quantile).round() as usize;
        sorted_samples.get(rank).copied().unwrap_or(f64::NAN)
    }

    pub fn get_median(&self) -> f64 {
        self.get_quantile(0.5)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        Self(samples.into_iter().collect())
    }
}

/// Prints the median, and half the range as a percentage of the median.
impl fmt::Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = (self.get_quantile(1.0) - self.get_quantile(0.0)) / 2.0 / self.get_median();
        write!(
            formatter,
            "{} ±{:.0}%",
            format_number(self.get_median()),
            spread * 100.0
        )
    }
}

/// Formats `value` with three significant digits.
pub fn format_number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..1000.0 => format!("{value:.0}"),
        _ => {
            let unit = 10_f64.powi(value.log10() as i32 - 2);
            let rounded = ((value / unit).round() * unit) as u64;
            format!("{},{:03}", rounded / 1000, rounded % 1000)
        }
    }
}

pub fn print_table_header(columns: &[&str]) {
    println!(
        "| {} |\n{}|",
        columns.join(" | "),
        "|---".repeat(columns.len())
    );
}

pub fn get_cpu_seconds(redis: &RawConnection) -> f64 {
    ["used_cpu_sys", "used_cpu_user"]
        .map(|field| get_info_number(redis, field))
        .iter()
        .sum()
}

pub fn get_info_number(redis: &RawConnection, field: &str) -> f64 {
    let value = redis
        .get_info_field(field)
        .and_then(|text| text.parse().ok());
    value.unwrap_or_else(|| panic!("INFO has no numeric field {field}"))
}

pub fn get_script_call_count(redis: &RawConnection) -> u64 {
    get_command_count(redis, "evalsha")
}

pub fn get_command_count(redis: &RawConnection, command: &str) -> u64 {
    let statistics =
        redis.get_reply_field(&["INFO", "commandstats"], &format!("cmdstat_{command}"));
    let call_count = statistics.and_then(|statistics| {
        statistics
            .strip_prefix("calls=")?
            .split(',')
            .next()?
            .parse()
            .ok()
    });
    call_count.unwrap_or(0)
}
