//! The events that the workers append to one file, with timestamps from one monotonic clock.

use std::collections::{HashMap, HashSet};
use std::fmt::Arguments;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Microseconds on the monotonic clock that all processes of a machine share.
pub(super) type Timestamp = u64;

pub(super) fn get_timestamp() -> Timestamp {
    let time: Duration = clock_gettime(ClockId::Monotonic).try_into().unwrap();
    time.as_micros() as Timestamp
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LockKind {
    Exclusive,
    Reader,
    Permit,
}

/// An interval throughout which a body ran and the library reported `key` as held.
#[derive(Clone, Debug)]
pub(super) struct HoldInterval {
    pub pid: u32,
    pub kind: LockKind,
    pub key: String,
    pub fence: u64,
    pub start: Timestamp,
    pub end: Timestamp,
}

pub(super) struct HistoryWriter(File);

impl HistoryWriter {
    pub fn open(path: &Path) -> Self {
        Self(File::options().append(true).open(path).unwrap())
    }

    /// Called repeatedly with a later `end`, so that the interval of a killed worker is kept.
    pub fn record_hold(&self, hold: &HoldInterval) {
        let HoldInterval {
            pid,
            kind,
            key,
            fence,
            start,
            end,
        } = hold;
        self.append_line(format_args!(
            "hold {pid} {kind:?} {key} {fence} {start} {end}"
        ));
    }

    pub fn record_tick(&self, scheduled_at_ms: i64) {
        self.append_line(format_args!("tick {scheduled_at_ms} {}", get_timestamp()));
    }

    /// Records that Redis has confirmed the timer `id`, whose request was sent at `sent_at`.
    pub fn record_timer_set(&self, id: &str, sent_at: Timestamp) {
        self.append_line(format_args!("set {id} {sent_at} {}", get_timestamp()));
    }

    pub fn record_timer_fired(&self, id: &str) {
        self.append_line(format_args!("fired {id}"));
    }

    pub fn record_error(&self, error: &redis_lock_runtime::Error) {
        self.append_line(format_args!("error {error:?}"));
    }

    fn append_line(&self, line: Arguments<'_>) {
        (&self.0).write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Indexed by process id, key and start.
    pub holds: HashMap<(u32, String, Timestamp), HoldInterval>,
    /// The holds read since this was last cleared, so that a progress check does not scan them all.
    pub recent_holds: Vec<HoldInterval>,
    /// For each run of the job, its tick in Unix milliseconds and when it ran.
    pub ticks: Vec<(u64, Timestamp)>,
    /// For each confirmed timer that has not fired, the interval from its request to its reply.
    pub pending_timers: HashMap<String, RangeInclusive<Timestamp>>,
    pub fired_timer_ids: HashSet<String>,
    /// When the request for the newest confirmed timer was sent.
    pub last_timer_sent_at: Timestamp,
    /// The intervals whose writes an injected restart has erased.
    pub data_loss_intervals: Vec<RangeInclusive<Timestamp>>,
    pub errors: Vec<String>,
    /// The start of a line that is still being written.
    unparsed_text: String,
}

impl History {
    /// Reads the events that have been appended to `file` since the last call.
    pub fn read_new_events(&mut self, mut file: impl Read) {
        file.read_to_string(&mut self.unparsed_text).unwrap();
        let complete_length = self.unparsed_text.rfind('\n').map_or(0, |index| index + 1);
        let lines: String = self.unparsed_text.drain(..complete_length).collect();
        lines.lines().for_each(|line| self.add_event(line));
    }

    fn add_event(&mut self, line: &str) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["hold", pid, kind_name, key, fence, start, end] => {
                let mut kinds =
                    [LockKind::Exclusive, LockKind::Reader, LockKind::Permit].into_iter();
                let hold = HoldInterval {
                    pid: parse_number(pid),
                    kind: kinds.find(|kind| format!("{kind:?}") == kind_name).unwrap(),
                    key: key.to_owned(),
                    fence: parse_number(fence),
                    start: parse_number(start),
                    end: parse_number(end),
                };
                self.recent_holds.push(hold.clone());
                self.holds
                    .insert((hold.pid, key.to_owned(), hold.start), hold);
            }
            ["tick", tick_ms, ran_at] => self
                .ticks
                .push((parse_number(tick_ms), parse_number(ran_at))),
            ["set", id, sent_at, confirmed_at] => {
                self.last_timer_sent_at = self.last_timer_sent_at.max(parse_number(sent_at));
                if !self.fired_timer_ids.contains(id) {
                    let request_interval = parse_number(sent_at)..=parse_number(confirmed_at);
                    self.pending_timers.insert(id.to_owned(), request_interval);
                }
            }
            ["fired", id] => {
                self.pending_timers.remove(id);
                self.fired_timer_ids.insert(id.to_owned());
            }
            ["error", ..] => self.errors.push(line["error ".len()..].to_owned()),
            _ => panic!("malformed line in the history: {line:?}"),
        }
    }
}

fn parse_number<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}
