//! The table columns and JSON fields of locks, jobs and timers.

use base64::prelude::{BASE64_STANDARD, Engine};
use redis_lock_runtime::{Holder, JobStatus, LockStatus, Mode, TimerCounts, TimerStatus};
use serde_json::{Value, json};

use crate::format::{format_duration, format_timestamp};
use crate::output::{Row, Verbosity};

/// With [`Verbosity::Brief`], payloads and errors are truncated to this length.
const MAX_BRIEF_BYTES: usize = 48;

impl Row for LockStatus {
    const HEADINGS: &[&str] = &["KEY", "MODE", "SINCE", "LEASE LEFT", "WAITERS", "HOLDERS"];

    fn to_cells(&self, verbosity: Verbosity) -> Vec<Vec<u8>> {
        let mode = match self.mode {
            Some(Mode::Permits(permit_count)) => {
                format!("permits {}/{permit_count}", self.holders.len())
            }
            mode => get_mode_name(mode).into(),
        };
        let holders: Vec<_> = self.holders.iter().map(format_holder).collect();
        let holders = match (verbosity, &holders[..]) {
            (Verbosity::Brief, [first_holder, second_holder, other_holders @ ..])
                if other_holders.len() > 1 =>
            {
                format!(
                    "{first_holder}, {second_holder} and {} more",
                    other_holders.len()
                )
            }
            _ => holders.join(", "),
        };
        vec![
            self.key.clone().into(),
            mode.into(),
            build_optional_cell(
                self.holders
                    .first()
                    .map(|holder| format_timestamp(holder.since)),
            ),
            build_optional_cell(self.lease_left.map(format_duration)),
            self.waiters.to_string().into(),
            holders.into(),
        ]
    }

    fn to_json(&self) -> Value {
        let permit_count = match self.mode {
            Some(Mode::Permits(permit_count)) => Some(permit_count),
            _ => None,
        };
        json!({
            "key": self.key,
            "mode": get_mode_name(self.mode),
            "permits": permit_count,
            "holders": self.holders.iter().map(build_holder_json).collect::<Value>(),
            "lease_left_ms": self.lease_left.map(|duration| duration.as_millis()),
            "waiters": self.waiters,
        })
    }
}

impl Row for JobStatus {
    const HEADINGS: &[&str] = &[
        "NAME",
        "SCHEDULE",
        "ZONE",
        "LAST TICK",
        "OUTCOME",
        "TOOK",
        "RUNNER",
        "NEXT TICK",
    ];

    fn to_cells(&self, _: Verbosity) -> Vec<Vec<u8>> {
        let run = &self.last_run;
        let rerun_suffix = if run.rerun { " (rerun)" } else { "" };
        vec![
            self.name.clone().into(),
            self.schedule.clone().into(),
            self.timezone.clone().into(),
            format_timestamp(run.tick).into(),
            format!("{}{rerun_suffix}", run.outcome.as_str()).into(),
            build_optional_cell(run.duration.map(format_duration)),
            format_holder(&run.runner).into(),
            build_optional_cell(self.next_tick.map(format_timestamp)),
        ]
    }

    fn to_json(&self) -> Value {
        let run = &self.last_run;
        json!({
            "name": self.name,
            "schedule": self.schedule,
            "timezone": self.timezone,
            "next_tick": self.next_tick.map(format_timestamp),
            "last_run": {
                "tick": format_timestamp(run.tick),
                "outcome": run.outcome.as_str(),
                "duration_ms": run.duration.map(|duration| duration.as_millis()),
                "rerun": run.rerun,
                "runner": build_holder_json(&run.runner),
            },
        })
    }
}

impl Row for (String, TimerCounts) {
    const HEADINGS: &[&str] = &["NAME", "PENDING", "RUNNING", "FAILED"];

    fn to_cells(&self, _: Verbosity) -> Vec<Vec<u8>> {
        let (name, counts) = self;
        let counts = [counts.pending, counts.running, counts.failed].map(|count| count.to_string());
        let cells = [name.clone()].into_iter().chain(counts);
        cells.map(Vec::from).collect()
    }

    fn to_json(&self) -> Value {
        let (name, counts) = self;
        json!({
            "name": name,
            "pending": counts.pending,
            "running": counts.running,
            "failed": counts.failed,
        })
    }
}

impl Row for TimerStatus {
    const HEADINGS: &[&str] = &["ID", "STATE", "DUE", "AT", "ATTEMPTS", "PAYLOAD", "ERROR"];
    const IS_ORDERED: bool = true;

    fn to_cells(&self, verbosity: Verbosity) -> Vec<Vec<u8>> {
        let error = self.last_error.as_deref().unwrap_or_default();
        vec![
            self.timer.id().into(),
            self.state.as_str().into(),
            format_timestamp(self.timer.due()).into(),
            format_timestamp(self.at).into(),
            self.timer.attempt().to_string().into(),
            truncate_value(self.timer.payload(), verbosity),
            truncate_value(error.as_bytes(), verbosity),
        ]
    }

    fn to_json(&self) -> Value {
        let payload = self.timer.payload();
        let payload_text = str::from_utf8(payload);
        json!({
            "id": self.timer.id(),
            "state": self.state.as_str(),
            "due": format_timestamp(self.timer.due()),
            "at": format_timestamp(self.at),
            "attempts": self.timer.attempt(),
            "payload": payload_text.ok(),
            "payload_base64": payload_text.is_err().then(|| BASE64_STANDARD.encode(payload)),
            "last_error": self.last_error,
        })
    }
}

fn get_mode_name(mode: Option<Mode>) -> &'static str {
    match mode {
        Some(Mode::Exclusive) => "exclusive",
        Some(Mode::Shared) => "shared",
        Some(Mode::Permits(_)) => "permits",
        _ => "foreign",
    }
}

fn format_holder(holder: &Holder) -> String {
    format!("{}@{}", holder.pid, holder.host)
}

fn build_holder_json(holder: &Holder) -> Value {
    json!({ "host": holder.host, "pid": holder.pid, "since": format_timestamp(holder.since) })
}

fn build_optional_cell(text: Option<String>) -> Vec<u8> {
    text.unwrap_or_default().into()
}

fn truncate_value(bytes: &[u8], verbosity: Verbosity) -> Vec<u8> {
    if verbosity == Verbosity::Full || bytes.len() <= MAX_BRIEF_BYTES {
        return bytes.into();
    }
    // Truncate at a UTF-8 character boundary.
    let end_index = match str::from_utf8(&bytes[..MAX_BRIEF_BYTES]) {
        Err(error) if error.error_len().is_none() => error.valid_up_to(),
        _ => MAX_BRIEF_BYTES,
    };
    [&bytes[..end_index], "…".as_bytes()].concat()
}
