//! Runs each example to completion, and checks that its output shows the documented behaviour.

use std::collections::HashSet;
use std::process::Command;

macro_rules! run_example {
    ($name:literal) => {
        capture_stdout(env!(concat!("CARGO_BIN_EXE_", $name)))
    };
}

/// Runs `program`, asserts that it succeeds, and returns its stdout. It also prints stdout and
/// stderr, so that the test harness shows them on failure.
fn capture_stdout(program: &str) -> String {
    let output = Command::new(program).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    println!("{stdout}{stderr}");
    assert!(output.status.success());
    stdout
}

/// Returns the trimmed text after `pattern` in each line of `output` that contains `pattern`.
fn find_suffixes<'a>(output: &'a str, pattern: &str) -> Vec<&'a str> {
    let matches = output.lines().filter_map(|line| line.split_once(pattern));
    matches.map(|(_, suffix)| suffix.trim()).collect()
}

fn sort_values(mut values: Vec<&str>) -> Vec<&str> {
    values.sort_unstable();
    values
}

/// Asserts that `values` has at least `min_count` elements and no duplicates.
#[track_caller]
fn assert_distinct(values: &[&str], min_count: usize) {
    assert!(values.len() >= min_count, "{values:?}");
    assert_eq!(values.iter().collect::<HashSet<_>>().len(), values.len());
}

#[test]
fn demo_is_mutually_exclusive_recovers_from_kill_and_runs_each_tick_once() {
    let output = run_example!("demo");
    let (before_shutdown, _) = output.split_once("shutting down").unwrap();
    let (mut current_holder, mut killed_instance, mut all_holders) = (None, None, HashSet::new());
    for line in before_shutdown.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[1..] {
            [name, "acquires", ..] => {
                assert_eq!(current_holder.replace(name), None, "{line}");
                assert_ne!(Some(name), killed_instance);
                all_holders.insert(name);
            }
            [name, "releases", ..] => assert_eq!(current_holder.take(), Some(name), "{line}"),
            ["--", name, "is", "killed"] => {
                assert_eq!(current_holder.take(), Some(name));
                killed_instance = Some(name);
            }
            _ => {}
        }
    }
    assert_eq!(all_holders.len(), 3);
    let (_, after_kill) = before_shutdown.split_once("is killed").unwrap();
    assert!(find_suffixes(after_kill, "acquires the lock").len() >= 5);
    assert_distinct(&find_suffixes(&output, "runs the job for"), 3);
}

#[test]
fn order_endpoint_returns_409_and_charges_once_after_client_disconnects() {
    let output = run_example!("order_endpoint");
    assert_eq!(find_suffixes(&output, "charging the card"), ["for order 7"]);
    let mut client_events = find_suffixes(&output, "client:");
    client_events.dedup();
    let busy_response = "409 This order is being paid, try again";
    assert_eq!(client_events[1..], [busy_response, "200 Already paid"]);
}

#[test]
fn leader_terms_strictly_increase() {
    let output = run_example!("leader");
    let terms = find_suffixes(&output, "is elected for term").into_iter();
    let terms: Vec<u64> = terms.map(|term| term.parse().unwrap()).collect();
    assert!(terms.len() >= 3 && terms.is_sorted_by(|term, next_term| term < next_term));
    assert!(output.contains("is killed") && output.contains("has lost the lock"));
}

#[test]
fn close_orders_closes_each_unpaid_order_once() {
    let output = run_example!("close_orders");
    assert_eq!(find_suffixes(&output, "closes order"), ["1", "2", "3", "4"]);
    assert_distinct(&find_suffixes(&output, "runs the tick"), 3);
    assert!(output.contains("last run recorded in Redis"));
}

#[test]
fn pull_approvals_applies_valid_schedule_and_rejects_invalid_schedule() {
    let output = run_example!("pull_approvals");
    let find_ticks = |text| find_suffixes(text, "approvals for");
    let is_odd_second = |tick: &&str| tick.ends_with(['1', '3', '5', '7', '9']);
    let (before_change, after_change) = output.split_once("an operator sets").unwrap();
    assert!(!find_ticks(before_change).iter().any(is_odd_second));
    assert!(find_ticks(after_change).iter().any(is_odd_second));
    assert_distinct(&find_ticks(&output), 7);
    assert_eq!(find_suffixes(&output, "reschedules the job").len(), 3);
    let (_, after_rejection) = output.rsplit_once("rejects the new schedule").unwrap();
    assert!(after_rejection.contains("pulls approvals"));
}

#[test]
fn cron_scheduler_sends_each_digest_from_one_instance() {
    let output = run_example!("cron_scheduler");
    let send_times = find_suffixes(&output, "sends the digest at");
    assert_distinct(&send_times, 3);
    assert!(find_suffixes(&output, "the tick is already claimed").len() >= send_times.len());
}

#[test]
fn notify_timers_notifies_each_customer_once_and_retries_failure() {
    let output = run_example!("notify_timers");
    let expected = (1..=4).map(|customer_number| format!("{customer_number}: your table is ready"));
    let notifications = sort_values(find_suffixes(&output, "notifies customer:"));
    assert_eq!(notifications, expected.collect::<Vec<_>>());
    let failures = find_suffixes(&output, "fails to notify customer:3");
    assert_eq!(failures.len(), 1);
    assert!(output.contains("cancelling the last timer returns Cancelled"));
}

#[test]
fn notify_expiry_notifies_each_customer_once_per_deadline() {
    let output = run_example!("notify_expiry");
    let notifications = sort_values(find_suffixes(&output, "notifies customer:"));
    assert_eq!(notifications, ["1", "1", "2", "3", "4"]);
    assert!(!output.contains("missed"));
}
