//! The load of one worker process: locks of every kind, a job and timers, until it is killed.

use std::path::Path;
use std::process;
use std::sync::Arc;
use std::time::Duration;

use redis_lock_runtime::{Client, Lock, Result, current};
use tokio::time::sleep;

use super::history::{HistoryWriter, HoldInterval, LockKind, get_timestamp};
use crate::time::{ms, secs, to_unix_ms};

/// The workers' lease, and therefore also their `restart_grace`.
pub const LEASE: Duration = secs(2);
pub(super) const PERMIT_COUNT: u32 = 2;
pub(super) const LOCK_KEYS: [&str; 6] = ["short", "other", "long", "document", "pool", "account"];
pub(super) const JOB_NAME: &str = "job";
pub(super) const TIMERS_NAME: &str = "load";

/// How often a running body records that it still holds its lock.
const HEARTBEAT_INTERVAL: Duration = ms(100);

/// A task that acquires the same lock in a loop.
struct LockWorkload {
    keys: &'static [&'static str],
    kind: LockKind,
    hold_ms: u64,
    mean_idle_ms: u64,
}

const LOCK_WORKLOADS: [LockWorkload; 8] = [
    LockWorkload::new(&["short"], LockKind::Exclusive, 30, 150),
    // A second task on the same key causes local handoffs.
    LockWorkload::new(&["short"], LockKind::Exclusive, 0, 400),
    LockWorkload::new(&["other"], LockKind::Exclusive, 100, 200),
    LockWorkload::new(&["long"], LockKind::Exclusive, 2500, 100),
    LockWorkload::new(&["document"], LockKind::Reader, 150, 250),
    LockWorkload::new(&["document"], LockKind::Exclusive, 30, 900),
    LockWorkload::new(&["pool"], LockKind::Permit, 300, 100),
    LockWorkload::new(&["other", "account"], LockKind::Exclusive, 30, 500),
];

/// Runs the load against the Redis at `url`, and appends its events to `history_path`.
pub async fn run_workload(url: &str, history_path: &Path) -> Result<()> {
    let client = Client::builder(url).lease(LEASE).build()?;
    let history = Arc::new(HistoryWriter::open(history_path));
    for workload in &LOCK_WORKLOADS {
        tokio::spawn(workload.run_forever(client.clone(), Arc::clone(&history)));
    }
    let job_history = Arc::clone(&history);
    let job = client.job(JOB_NAME, "500ms")?;
    job.spawn(async move |tick| job_history.record_tick(to_unix_ms(tick.scheduled_at())));
    let (timers, timer_history) = (client.timers(TIMERS_NAME), Arc::clone(&history));
    timers.spawn(async move |timer| timer_history.record_timer_fired(timer.id()));
    loop {
        let sent_at = get_timestamp();
        let id = format!("{}-{sent_at}", process::id());
        match timers.set_after(&id, ms(500), "").await {
            Ok(()) => history.record_timer_set(&id, sent_at),
            Err(error) => history.record_error(&error),
        }
        sleep_with_jitter(300).await;
    }
}

impl LockWorkload {
    const fn new(
        keys: &'static [&'static str],
        kind: LockKind,
        hold_ms: u64,
        mean_idle_ms: u64,
    ) -> Self {
        Self {
            keys,
            kind,
            hold_ms,
            mean_idle_ms,
        }
    }

    async fn run_forever(&self, client: Client, history: Arc<HistoryWriter>) {
        loop {
            match self.create_lock(&client).run(self.run_body(&history)).await {
                Err(error) if !error.is_busy() => history.record_error(&error),
                _ => {}
            }
            sleep_with_jitter(self.mean_idle_ms).await;
        }
    }

    fn create_lock(&self, client: &Client) -> Lock {
        let lock = client.lock(self.keys).timeout(secs(6));
        match self.kind {
            LockKind::Exclusive => lock,
            LockKind::Reader => lock.shared(true),
            LockKind::Permit => lock.permits(PERMIT_COUNT),
        }
    }

    async fn run_body(&self, history: &HistoryWriter) {
        let (held, start) = (current().unwrap(), get_timestamp());
        let mut remaining_time = ms(self.hold_ms);
        loop {
            // Read `end` before `is_lost`, so that the lock was held at `end` even if the process
            // is paused between the two.
            let end = get_timestamp();
            if held.is_lost() {
                return;
            }
            for &key in self.keys {
                history.record_hold(&HoldInterval {
                    pid: process::id(),
                    kind: self.kind,
                    key: key.to_owned(),
                    fence: held.fence_of(key).unwrap(),
                    start,
                    end,
                });
            }
            if remaining_time.is_zero() {
                return;
            }
            sleep(remaining_time.min(HEARTBEAT_INTERVAL)).await;
            remaining_time = remaining_time.saturating_sub(HEARTBEAT_INTERVAL);
        }
    }
}

async fn sleep_with_jitter(mean_ms: u64) {
    sleep(ms(fastrand::u64(mean_ms / 2..mean_ms * 3 / 2))).await;
}
