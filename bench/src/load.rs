//! Generates load: tasks that repeat a lock cycle for a fixed duration.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

pub struct LoadResult {
    pub cycle_count: u64,
    pub cycles_per_second: f64,
    pub max_cycle_time: Duration,
}

/// Calls `run_cycle` with the index of its task and of the cycle. Cycles that are running after
/// `duration` count towards `max_cycle_time`, which shows a starved task, but not towards the rate.
pub async fn run_load<C, F>(
    task_count: usize,
    duration: Duration,
    run_cycle: C,
) -> Result<LoadResult>
where
    C: Fn(usize, u64) -> F + Clone + Send + 'static,
    F: Future<Output = Result<()>> + Send,
{
    let deadline = Instant::now() + duration;
    let spawn_task = |task_index| {
        let run_cycle = run_cycle.clone();
        tokio::spawn(async move {
            let (mut task_cycle_count, mut task_max_cycle_time, mut now) =
                (0, Duration::ZERO, Instant::now());
            while now < deadline {
                run_cycle(task_index, task_cycle_count).await?;
                let started_at = std::mem::replace(&mut now, Instant::now());
                task_max_cycle_time = task_max_cycle_time.max(now - started_at);
                task_cycle_count += 1;
            }
            anyhow::Ok((task_cycle_count, task_max_cycle_time))
        })
    };
    let (mut cycle_count, mut timely_cycle_count, mut max_cycle_time) = (0, 0, Duration::ZERO);
    for task_result in try_join_all((0..task_count).map(spawn_task)).await? {
        let (task_cycle_count, task_max_cycle_time) = task_result?;
        cycle_count += task_cycle_count;
        timely_cycle_count += task_cycle_count.saturating_sub(1);
        max_cycle_time = max_cycle_time.max(task_max_cycle_time);
    }
    Ok(LoadResult {
        cycle_count,
        cycles_per_second: timely_cycle_count as f64 / duration.as_secs_f64(),
        max_cycle_time,
    })
}

/// Detects two holders of a key independently of the lock, with one flag for each key.
#[derive(Clone)]
pub struct OverlapChecker(Arc<[AtomicBool]>);

impl OverlapChecker {
    pub fn new(key_count: usize) -> Self {
        Self((0..key_count).map(|_| AtomicBool::new(false)).collect())
    }

    /// Panics on an overlap. If `is_contended`, it yields so that a second holder could run.
    pub async fn run_critical_section(&self, key_index: usize, is_contended: bool) {
        assert!(
            !self.0[key_index].swap(true, Ordering::SeqCst),
            "two holders of key {key_index}"
        );
        if is_contended {
            tokio::task::yield_now().await;
        }
        self.0[key_index].store(false, Ordering::SeqCst);
    }
}
