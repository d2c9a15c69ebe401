//! Several instances that run the same job.

use redis_lock_tests::{CallRecorder, Fixture, Process, ms, wait_until};
use tokio::time::sleep;

use super::support::{assert_ticks_increase, build_job, get_now_ms, get_scheduled_times_ms};
use crate::occurrence_worker::spawn_worker_process;

/// Returns the sorted Unix seconds that `workers` have printed after `line_prefix`.
fn parse_tick_seconds(workers: &[Process], line_prefix: &str) -> Vec<i64> {
    let mut tick_seconds: Vec<_> = workers
        .iter()
        .flat_map(Process::get_lines)
        .filter_map(|line| line.strip_prefix(line_prefix)?.trim().parse().ok())
        .collect();
    tick_seconds.sort_unstable();
    tick_seconds
}

#[tokio::test]
async fn five_staggered_processes_with_skewed_clocks_run_each_tick_once() {
    let fixture = Fixture::start();
    let mut workers = Vec::new();
    // The process whose clock is furthest behind starts first, so that each later process skips
    // ticks that other processes have not run yet.
    for clock_skew_ms in ["-2000", "2000", "0", "-850", "1150"] {
        workers.push(spawn_worker_process(
            &fixture,
            &["run-ticks", clock_skew_ms],
        ));
        if workers.len() == 1 {
            workers[0].wait_for_line("once_per").await;
        }
        sleep(ms(330)).await;
    }
    wait_until("9 job ticks", || {
        parse_tick_seconds(&workers, "job").len() >= 9
    })
    .await;
    for line_prefix in ["job", "once_per"] {
        let tick_seconds = parse_tick_seconds(&workers, line_prefix);
        let expected_count = tick_seconds.len().max(8);
        let consecutive_seconds: Vec<_> = (tick_seconds[0]..).take(expected_count).collect();
        assert_eq!(
            tick_seconds, consecutive_seconds,
            "line_prefix={line_prefix:?}"
        );
    }
}

#[tokio::test]
async fn instances_started_at_different_times_share_one_run_per_interval() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..3 {
        build_job(&fixture.create_client(), "700ms").spawn(calls.create_handler());
        sleep(ms(260)).await;
    }
    let ticks_ms = get_scheduled_times_ms(&calls.wait_for_count(5).await);
    assert_eq!(ticks_ms[0] % 700, 0);
    assert!(
        ticks_ms.windows(2).all(|pair| pair[1] - pair[0] == 700),
        "{ticks_ms:?}"
    );
}

#[tokio::test]
async fn instances_with_different_schedules_run_no_tick_twice() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for schedule in ["* * * * * *", "*/2 * * * * ?", "500ms"] {
        build_job(&fixture.create_client(), schedule).spawn(calls.create_handler());
    }
    assert_ticks_increase(&calls.wait_for_count(9).await);
}

#[tokio::test]
async fn run_longer_than_interval_is_not_overlapped_or_followed_by_stale_ticks() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..3 {
        build_job(&fixture.create_client(), "200ms").spawn(calls.create_blocked_handler());
    }
    calls.wait_for_count(1).await;
    sleep(ms(1500)).await;
    assert_eq!(calls.get_call_count(), 1);
    let run_end_ms = get_now_ms();
    calls.unblock_handlers();
    let ticks = calls.wait_for_count(4).await;
    assert_ticks_increase(&ticks);
    assert!(
        get_scheduled_times_ms(&ticks)[1] > run_end_ms - 400,
        "a stale tick ran: run_end_ms={run_end_ms}, ticks={ticks:?}"
    );
}
