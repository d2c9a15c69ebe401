//! Checks a history against the guarantees, without using the library or Redis.

use std::collections::HashSet;

use super::history::{History, HoldInterval, LockKind, Timestamp};
use super::workload::{LOCK_KEYS, PERMIT_COUNT};

/// A violated guarantee, with the events that show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    Overlap(String),
    FenceDidNotIncrease(String),
    RepeatedTick(u64),
    LostTimer(String),
    Stalled(String),
}

impl History {
    /// Finds overlapping holders, fences that did not increase, and ticks that ran twice.
    pub fn find_lock_and_tick_violations(&self) -> Vec<Violation> {
        let mut holds: Vec<_> = self.holds.values().collect();
        holds.sort_by_key(|hold| (&hold.key, hold.start));
        let holds_by_key = holds.chunk_by(|previous, next| previous.key == next.key);
        let mut violations: Vec<_> = holds_by_key.flat_map(find_key_violations).collect();
        let mut seen_ticks = HashSet::new();
        let repeated_ticks = self
            .ticks
            .iter()
            .filter(|(tick, _)| !seen_ticks.insert(tick));
        violations.extend(repeated_ticks.map(|(tick, _)| Violation::RepeatedTick(*tick)));
        violations
    }

    /// Returns the ids of the timers that were confirmed before `cutoff` and have not fired,
    /// except those that an injected restart may have erased.
    pub fn list_unfired_timers(&self, cutoff: Timestamp) -> Vec<String> {
        let unfired_timers = self.pending_timers.iter().filter(|(_, request)| {
            let mut losses = self.data_loss_intervals.iter();
            let may_be_erased =
                losses.any(|loss| request.end() >= loss.start() && request.start() <= loss.end());
            *request.end() < cutoff && !may_be_erased
        });
        unfired_timers.map(|(id, _)| id.clone()).collect()
    }

    /// Describes each key, worker, job or timer task that has made no progress after
    /// `start_timestamp`.
    pub fn list_stalled_work(
        &self,
        start_timestamp: Timestamp,
        worker_pids: &[u32],
    ) -> Vec<String> {
        let was_held = |key| {
            self.recent_holds
                .iter()
                .any(|hold| hold.key == key && hold.end > start_timestamp)
        };
        let stalled_keys = LOCK_KEYS.into_iter().filter(|key| !was_held(*key));
        let stalled_pids = worker_pids.iter().filter(|pid| {
            self.find_first_acquisition_time(**pid, start_timestamp)
                .is_none()
        });
        let mut descriptions: Vec<_> = stalled_keys.map(|key| format!("key {key}")).collect();
        descriptions.extend(stalled_pids.map(|pid| format!("worker {pid}")));
        let has_job_run = self
            .ticks
            .last()
            .is_some_and(|(_, ran_at)| *ran_at > start_timestamp);
        descriptions.extend((!has_job_run).then(|| "the job".to_owned()));
        descriptions.extend(
            (self.last_timer_sent_at <= start_timestamp).then(|| "setting timers".to_owned()),
        );
        descriptions
    }

    /// Returns when the worker `pid` first acquired a lock after `start_timestamp`.
    pub fn find_first_acquisition_time(
        &self,
        pid: u32,
        start_timestamp: Timestamp,
    ) -> Option<Timestamp> {
        let holds = self
            .recent_holds
            .iter()
            .filter(|hold| hold.pid == pid && hold.start > start_timestamp);
        holds.map(|hold| hold.start).min()
    }
}

/// `holds` must be of one key, and sorted by `start`.
fn find_key_violations(holds: &[&HoldInterval]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut active_holds: Vec<&HoldInterval> = Vec::new();
    let mut last_exclusive_hold: Option<&HoldInterval> = None;
    for &hold in holds {
        active_holds.retain(|active_hold| active_hold.end > hold.start);
        active_holds.push(hold);
        let max_holder_count = match hold.kind {
            LockKind::Exclusive => 1,
            LockKind::Permit => PERMIT_COUNT as usize,
            LockKind::Reader => usize::MAX,
        };
        let has_mixed_kinds = active_holds
            .iter()
            .any(|active_hold| active_hold.kind != hold.kind);
        if active_holds.len() > max_holder_count || has_mixed_kinds {
            violations.push(Violation::Overlap(format!("{active_holds:?}")));
        }
        if hold.kind == LockKind::Exclusive
            && let Some(previous_hold) = last_exclusive_hold.replace(hold)
            && previous_hold.fence >= hold.fence
        {
            violations.push(Violation::FenceDidNotIncrease(format!(
                "{previous_hold:?}, {hold:?}"
            )));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn parse_history(lines: &[&str]) -> History {
        let mut history = History::default();
        history.read_new_events((lines.join("\n") + "\n").as_bytes());
        history
    }

    /// Returns whether concurrent holders of these `kinds` on one key are reported as an overlap.
    fn is_overlap(kinds: &[&str]) -> bool {
        let format_line = |(index, kind)| format!("hold {index} {kind} key {index} {index} 10");
        let lines: Vec<_> = kinds.iter().enumerate().map(format_line).collect();
        let violations = parse_history(&[&lines.join("\n")]).find_lock_and_tick_violations();
        violations
            .iter()
            .any(|violation| matches!(violation, Violation::Overlap(_)))
    }

    #[test]
    fn only_readers_and_holders_within_permit_count_may_overlap() {
        assert!(is_overlap(&["Exclusive", "Exclusive"]));
        assert!(is_overlap(&["Exclusive", "Reader"]));
        assert!(is_overlap(&["Reader", "Exclusive"]));
        assert!(is_overlap(&["Permit", "Permit", "Permit"]));
        assert!(!is_overlap(&["Permit", "Permit"]));
        assert!(!is_overlap(&["Reader", "Reader", "Reader"]));
    }

    #[test]
    fn repeated_fence_and_repeated_tick_are_violations() {
        let history = parse_history(&["hold 1 Exclusive key 5 1 2", "hold 2 Exclusive key 5 3 4"]);
        let violations = history.find_lock_and_tick_violations();
        assert_matches!(violations[..], [Violation::FenceDidNotIncrease(_)]);
        let history = parse_history(&["tick 7 1", "tick 8 2", "tick 7 3"]);
        assert_eq!(
            history.find_lock_and_tick_violations(),
            [Violation::RepeatedTick(7)]
        );
    }

    #[test]
    fn timer_is_unfired_unless_it_fired_or_was_erased_by_restart() {
        let mut history = parse_history(&["fired a", "set a 1 2", "set b 3 4", "set c 5 6"]);
        history.data_loss_intervals.push(5..=9);
        assert_eq!(history.list_unfired_timers(10), ["b"]);
    }
}
