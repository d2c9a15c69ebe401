//! Replacing and cancelling timers that are running or about to be claimed.

use futures_util::future::join_all;
use redis_lock_runtime::{Cancellation, Timer};
use redis_lock_tests::{CallRecorder, Fixture, ms, run_with_timeout};
use tokio::time::sleep;

use super::support::{
    NO_DELAY, create_instance_timers, get_attempt_numbers, get_payloads, get_timers, set_timer,
    wait_until_drained,
};

#[tokio::test]
async fn handler_can_set_its_own_id_and_runs_never_overlap() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..3 {
        let timers = create_instance_timers(&fixture);
        let (recorder, overlap_checker) = (calls.clone(), fixture.overlap_checker.clone());
        timers.clone().spawn(async move |timer: Timer| {
            let _section = overlap_checker.enter_section("a", 0);
            recorder.record_call(timer.clone());
            let next_payload = [timer.payload(), b"a"].concat();
            if next_payload.len() <= 5 {
                timers.set_after("a", NO_DELAY, next_payload).await.unwrap();
            }
            sleep(ms(100)).await;
            // A failure must neither restore the replaced timer nor delay its replacement.
            match timer.payload() {
                b"aa" => Err("injected error"),
                _ => Ok(()),
            }
        });
    }
    set_timer(&fixture, "a", NO_DELAY).await;
    let calls = wait_until_drained(&fixture, &calls).await;
    assert_eq!(get_payloads(&calls), ["a", "aa", "aaa", "aaaa", "aaaaa"]);
    assert_eq!(get_attempt_numbers(&calls), [1; 5]);
    assert_eq!(fixture.overlap_checker.get_max_concurrency("a"), 1);
}

#[tokio::test]
async fn cancel_of_running_timer_returns_running_and_removes_replacement() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    timers.spawn(calls.create_blocked_handler());
    set_timer(&fixture, "a", NO_DELAY).await;
    calls.wait_for_count(1).await;
    set_timer(&fixture, "a", NO_DELAY).await;
    assert_eq!(timers.cancel("a").await.unwrap(), Cancellation::Running);
    calls.unblock_handlers();
    assert_eq!(wait_until_drained(&fixture, &calls).await.len(), 1);
}

/// Sets timers and calls `operation` with each ID, at about the time that a worker claims the
/// timer. `operation` returns whether it preceded the claim. Returns each ID with that result.
///
/// To hit the race on a machine of any speed, each of 10 concurrent searches adjusts `offset_ms`,
/// the time from the due time to `operation`, until the result has changed 10 times.
async fn race_with_claims(
    fixture: &Fixture,
    operation: impl AsyncFn(&str) -> bool,
) -> Vec<(String, bool)> {
    let run_search = async |search_index: u32| {
        let mut results: Vec<(String, bool)> = Vec::new();
        let (mut offset_ms, mut step_ms, mut reversal_count) = (0_i64, 1, 0);
        while reversal_count < 10 {
            let id = format!("{search_index}.{}", results.len());
            set_timer(fixture, &id, ms((-offset_ms).max(0) as u64)).await;
            sleep(ms(offset_ms.max(0) as u64)).await;
            let preceded_claim = operation(&id).await;
            match results.last() {
                Some((_, previous_result)) if *previous_result != preceded_claim => {
                    step_ms = 1;
                    reversal_count += 1;
                }
                _ => step_ms = (2 * step_ms).min(100),
            }
            offset_ms += if preceded_claim { step_ms } else { -step_ms };
            results.push((id, preceded_claim));
        }
        results
    };
    let searches = join_all((0..10).map(run_search));
    run_with_timeout("the searches to finish", searches)
        .await
        .concat()
}

#[tokio::test]
async fn cancel_racing_with_claim_prevents_run_only_if_it_returns_cancelled() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    for _ in 0..2 {
        create_instance_timers(&fixture).spawn(calls.create_handler());
    }
    let cancel_timer = async |id: &str| timers.cancel(id).await.unwrap() == Cancellation::Cancelled;
    let results = race_with_claims(&fixture, cancel_timer).await;
    let calls = wait_until_drained(&fixture, &calls).await;
    for (id, was_cancelled) in &results {
        let run_count = calls.iter().filter(|call| call.id() == id).count();
        assert_eq!(run_count, usize::from(!was_cancelled), "timer {id}");
    }
}

#[tokio::test]
async fn replacement_racing_with_claim_runs_once_without_overlap() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let timers = get_timers(&fixture);
    for _ in 0..2 {
        let (recorder, overlap_checker) = (calls.clone(), fixture.overlap_checker.clone());
        create_instance_timers(&fixture).spawn(async move |timer: Timer| {
            let _section = overlap_checker.enter_section(timer.id(), 0);
            recorder.record_call(timer.clone());
            sleep(ms(40)).await;
        });
    }
    let replace_timer = async |id: &str| {
        timers.set_after(id, NO_DELAY, "new").await.unwrap();
        !get_payloads(&calls.get_calls()).contains(&id)
    };
    let results = race_with_claims(&fixture, replace_timer).await;
    let calls = wait_until_drained(&fixture, &calls).await;
    for (id, _) in &results {
        let calls_for_id: Vec<_> = calls
            .iter()
            .filter(|call| call.id() == id)
            .cloned()
            .collect();
        let payloads = get_payloads(&calls_for_id);
        assert!(
            payloads == ["new"] || payloads == [id, "new"],
            "timer {id}: {payloads:?}"
        );
        assert_eq!(fixture.overlap_checker.get_max_concurrency(id), 1);
    }
}
