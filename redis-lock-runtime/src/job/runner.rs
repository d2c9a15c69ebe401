//! A job's background task, which sleeps until a tick is due, claims it and calls the handler.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use redis_lock_schedule::{Schedule, Zone};
use tokio::sync::watch;

use super::cursor::TickCursor;
use super::tick::Tick;
use crate::backend::{Outcome, TickOptions};
use crate::client::{Client, Service};
use crate::clock::{from_unix_millis, get_duration_between, to_unix_millis};
use crate::error::{Error, Result};
use crate::handler::{self, HandlerOutput};
use crate::lock::{Guard, Lock, OnLost};
use crate::telemetry::{Measurement, record_metric};

/// How long Redis keeps a job's tick record after the next tick, if the job does not run again.
const RECORD_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// The maximum sleep between readings of Redis's clock, which may be adjusted during the sleep.
const MAX_SLEEP: Duration = Duration::from_secs(5);
/// The delay after a failure to read Redis's time or to claim a tick.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long after the start of a claim a shutdown still waits for its reply. If a granted tick were
/// released without running, no instance would run it: the others have received `TickTaken`.
const SHUTDOWN_CLAIM_TIMEOUT: Duration = Duration::from_millis(250);

/// A job's configuration, and the task that runs it.
#[derive(Debug, Clone)]
pub(super) struct JobRunner {
    pub client: Client,
    pub name: Arc<str>,
    pub lock: Lock,
    pub initial_schedule: Schedule,
    pub zone: Zone,
    pub rerun_unfinished: bool,
    pub catch_up_window: Duration,
    /// An offset that is added to Redis's time. Only tests set it.
    pub clock_shift_ms: Arc<AtomicI64>,
}

impl JobRunner {
    /// Returns the job's task. This is not an `async fn`, so that `spawned_at` is the time of the
    /// call and not of the first poll.
    pub fn run_until_stopped<H, F>(
        self,
        mut schedule_receiver: watch::Receiver<Schedule>,
        service: Service,
        handler: H,
    ) -> impl Future<Output = ()>
    where
        H: FnOnce(Tick) -> F + Clone,
        F: Future<Output: HandlerOutput>,
    {
        let spawned_at = Instant::now();
        async move {
            let Some(now) = self.get_redis_time(&service).await else {
                return;
            };
            // Backdate the start by up to a second, so that a tick that becomes due while the
            // client connects does not count as missed.
            let started_at = now - spawned_at.elapsed().min(Duration::from_secs(1));
            let mut cursor = TickCursor::new(
                self.initial_schedule.clone(),
                self.zone.clone(),
                self.catch_up_window,
                started_at,
            );
            while let Some((tick, guard)) = self
                .wait_for_claim(&mut cursor, &mut schedule_receiver, &service)
                .await
            {
                self.run_tick(tick, guard, handler.clone()).await;
                if !tick.is_rerun {
                    cursor.last_processed_tick = Some(tick.scheduled_at);
                    cursor.ready_since = self
                        .get_redis_time(&service)
                        .await
                        .unwrap_or(cursor.ready_since);
                }
            }
        }
    }

    /// Returns Redis's time, or `None` if `service` stops before the time is known.
    async fn get_redis_time(&self, service: &Service) -> Option<SystemTime> {
        match self.get_cached_time() {
            None => Box::pin(service.run_until_stopped(self.fetch_time_with_retry())).await,
            cached_time => cached_time,
        }
    }

    fn get_cached_time(&self) -> Option<SystemTime> {
        Some(self.apply_clock_shift(self.client.get_driver().get_cached_redis_time()?))
    }

    async fn fetch_time_with_retry(&self) -> SystemTime {
        loop {
            match self.client.get_driver().get_redis_time().await {
                Ok(now) => return self.apply_clock_shift(now),
                Err(error) => tracing::warn!(job = ?self.name, %error, "job is waiting for Redis"),
            }
            self.client.get_driver().sleep(RETRY_DELAY).await;
        }
    }

    fn apply_clock_shift(&self, time: SystemTime) -> SystemTime {
        let shift_ms = self.clock_shift_ms.load(Ordering::Relaxed);
        let offset = Duration::from_millis(shift_ms.unsigned_abs());
        if shift_ms < 0 {
            time - offset
        } else {
            time + offset
        }
    }

    /// Waits until this instance has claimed a tick. Returns `None` if `service` stops first.
    async fn wait_for_claim(
        &self,
        cursor: &mut TickCursor,
        schedule_receiver: &mut watch::Receiver<Schedule>,
        service: &Service,
    ) -> Option<(Tick, Guard)> {
        let driver = self.client.get_driver();
        // The last run may need a rerun until a `TickTaken` reply shows that it does not.
        let mut may_need_rerun = self.rerun_unfinished && !driver.is_in_memory();
        loop {
            let now = self.get_redis_time(service).await?;
            // Redis's clock may have been set back to before `ready_since`.
            cursor.ready_since = cursor.ready_since.min(now);
            if cursor.should_delay_claim && cursor.get_due_tick(now).is_some() {
                // The instance that ran the previous tick may have stopped, so attempt the delayed
                // claim before handling a shutdown or a new schedule.
                cursor.should_delay_claim = false;
            } else if service.is_stopping() {
                return None;
            } else if let schedule = schedule_receiver.borrow_and_update()
                && schedule.has_changed()
            {
                cursor.set_schedule(schedule.clone(), now);
            }
            let next_tick = cursor.get_next_tick(now).unwrap_or(now + MAX_SLEEP);
            let due_tick = cursor.get_due_tick(now);
            let claim_future = async {
                match due_tick.is_some() || may_need_rerun {
                    true => self.claim_tick(cursor, due_tick, next_tick).await,
                    false => std::future::pending().await,
                }
            };
            let sleep_duration = match due_tick {
                Some(_) => get_duration_between(now, next_tick),
                None => {
                    get_duration_between(now, next_tick + cursor.get_claim_delay()).min(MAX_SLEEP)
                }
            };
            let claim_started_at = due_tick.map(|_| Instant::now());
            let shutdown_future = async {
                service.wait_for_stop().await;
                if let Some(started_at) = claim_started_at {
                    driver
                        .sleep(SHUTDOWN_CLAIM_TIMEOUT.saturating_sub(started_at.elapsed()))
                        .await;
                }
            };
            let claim_result = tokio::select! {
                biased;
                claim_result = claim_future => claim_result,
                () = shutdown_future => continue,
                // A claim that is still pending at `next_tick` is cancelled, to claim that tick.
                () = driver.sleep(sleep_duration) => {
                    if due_tick.is_some() {
                        tracing::info!(
                            job = ?self.name,
                            "tick skipped: not claimed before the next tick was due"
                        );
                    }
                    continue;
                }
                Ok(()) = schedule_receiver.changed(), if due_tick.is_none() => {
                    schedule_receiver.mark_changed();
                    continue;
                }
            };
            match claim_result {
                Ok(tick_and_guard) => return Some(tick_and_guard),
                Err(error) if error.is_busy() => {
                    tracing::debug!(
                        job = ?self.name, %error,
                        "tick not claimed: the tick is taken or the lock is held"
                    );
                    let is_tick_taken = matches!(error, Error::TickTaken { .. });
                    may_need_rerun = self.rerun_unfinished && !is_tick_taken;
                    cursor.should_delay_claim =
                        is_tick_taken && due_tick.is_some() && !service.is_stopping();
                    cursor.last_processed_tick = cursor.last_processed_tick.max(due_tick);
                }
                Err(error) => {
                    tracing::warn!(job = ?self.name, %error, "cannot claim a tick");
                    let now = self.get_redis_time(service).await?;
                    let retry_delay = RETRY_DELAY.min(get_duration_between(now, next_tick));
                    service.run_until_stopped(driver.sleep(retry_delay)).await?;
                }
            }
        }
    }

    /// Acquires the job's lock and claims `due_tick`, or the last run's tick if that needs a rerun.
    /// If `due_tick` is `None`, it only waits for the last run to end and claims a needed rerun.
    async fn claim_tick(
        &self,
        cursor: &TickCursor,
        due_tick: Option<SystemTime>,
        next_tick: SystemTime,
    ) -> Result<(Tick, Guard)> {
        let tick_options = TickOptions {
            scheduled_at_ms: due_tick.map_or(0, to_unix_millis),
            previous_tick_ms: 0,
            keep_until_ms: to_unix_millis(next_tick + RECORD_RETENTION.max(self.catch_up_window)),
            rerun_unfinished: self.rerun_unfinished,
            zone_and_schedule: Arc::clone(&cursor.zone_and_schedule),
        };
        // Wait for the lock, because the previous run may be about to release it.
        let acquire_timeout = due_tick.map_or(MAX_SLEEP, |due_tick| {
            (get_duration_between(due_tick, next_tick) / 4).min(Duration::from_secs(1))
        });
        let mut guard = self
            .lock
            .clone()
            .with_tick(tick_options)
            .timeout(acquire_timeout)
            .acquire()
            .await?;
        guard.set_outcome(Outcome::Unstarted);
        let rerun_tick = guard.held().get_grant().rerun_tick.map(from_unix_millis);
        let tick = Tick {
            scheduled_at: rerun_tick.or(due_tick).unwrap_or(next_tick),
            is_rerun: rerun_tick.is_some(),
        };
        Ok((tick, guard))
    }

    /// Calls `handler` while `guard` holds the lock, then releases it and records the outcome.
    async fn run_tick<F>(&self, tick: Tick, guard: Guard, handler: impl FnOnce(Tick) -> F)
    where
        F: Future<Output: HandlerOutput>,
    {
        if cfg!(feature = "metrics")
            && let Some(now) = self.get_cached_time()
        {
            let lateness = get_duration_between(tick.scheduled_at, now);
            record_metric(
                &self.name.to_string().into(),
                Measurement::TickLateness(lateness),
            );
        }
        let body = async {
            let Err(error) = handler::call_handler(handler, tick).await else {
                return Outcome::Succeeded;
            };
            tracing::error!(job = ?self.name, error = ?error.message, "job failed");
            error.outcome
        };
        // The error is ignored because a lost lock is already logged, and recorded in Redis.
        let _ = guard
            .run_body(pin!(Some(body)), OnLost::Cancel, |outcome| *outcome)
            .await;
    }
}
