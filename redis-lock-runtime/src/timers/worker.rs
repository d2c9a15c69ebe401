//! A timer worker's background task. The worker holds the workers' lock in shared mode, and that
//! one lease covers all the timers that it claims.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet};

use super::options::WorkerOptions;
use super::steps::{AttemptOutcome, AttemptReport, ClaimToken, SWEEP_INTERVAL, StepSender};
use super::store::TimerStore;
use super::timer::Timer;
use crate::backoff::get_retry_delay;
use crate::client::Service;
use crate::clock::get_duration_between;
use crate::error::Error;
use crate::handler::{self, HandlerOutput};
use crate::lock::{Held, OnLost};
use crate::telemetry::{Measurement, print_if_no_subscriber, record_metric};
use crate::transport::SubscriptionEvent;

/// How often a worker polls for new timers while it has no subscription to notify it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Runs a worker until `service` stops. After losing the workers' lock, it acquires it again.
pub(super) async fn run_worker<H, F>(
    store: TimerStore,
    options: WorkerOptions,
    service: Service,
    handler: H,
) where
    H: FnOnce(Timer) -> F + Clone + Send + 'static,
    F: Future<Output: HandlerOutput> + Send + 'static,
{
    let (client, name) = (store.client.clone(), Arc::clone(&store.name));
    let driver = client.get_driver();
    // This empty call returns an error for an in-memory client, which does not support timers.
    let backend_check = driver.run_with_backend(async |_| Ok(())).await;
    if let Err(error) = backend_check.and(store.check_name()) {
        tracing::error!(%error, "timer worker cannot start");
        return print_if_no_subscriber("timer worker cannot start", &error);
    }
    let wake_signal = Arc::<WakeSignal>::default();
    let subscription_signal = Arc::clone(&wake_signal);
    let channel = store.keys.get_due_key().to_owned();
    let _subscription_task = driver.spawn_task(async |backend| {
        backend
            .transport
            .run_subscription(channel, move |event| {
                subscription_signal.handle_event(&event)
            })
            .await
    });

    let lock = client
        .create_internal_lock(&store.keys.workers_lock_key)
        .shared(true)
        .lease(options.lease)
        .label(name.to_string())
        .wait_forever();
    let mut state = WorkerState {
        step_sender: StepSender::new(store.clone()),
        service: service.clone(),
        store,
        options,
        wake_signal,
    };
    while let Some(acquire_result) = service.run_until_stopped(lock.clone().acquire()).await {
        match acquire_result {
            Ok(guard) => {
                state.process_timers(guard.held(), handler.clone()).await;
                // After the release, any worker's sweep recovers the timers that Redis still lists
                // as claimed under this lease.
                let _ = guard.release().await;
            }
            Err(error) => {
                tracing::error!(timers = ?name, %error, "timer worker cannot acquire its lease");
                service
                    .run_until_stopped(driver.sleep(SWEEP_INTERVAL))
                    .await;
            }
        }
    }
}

/// Wakes the worker when its subscription is established or receives a message.
#[derive(Default)]
struct WakeSignal {
    notify: Notify,
    is_subscribed: AtomicBool,
}

impl WakeSignal {
    fn handle_event(&self, event: &SubscriptionEvent<'_>) {
        let is_subscribed = !matches!(event, SubscriptionEvent::Unsubscribed);
        self.is_subscribed.store(is_subscribed, Ordering::Relaxed);
        if is_subscribed {
            self.notify.notify_one();
        }
    }

    /// Returns the maximum time between two steps of an idle worker.
    fn get_max_sleep(&self) -> Duration {
        match self.is_subscribed.load(Ordering::Relaxed) {
            true => SWEEP_INTERVAL,
            false => POLL_INTERVAL,
        }
    }
}

/// Tracks consecutive failed steps.
#[derive(Clone, Copy)]
struct RetryState {
    first_failure_at: Instant,
    failure_count: u32,
}

/// The state that a worker keeps across leases.
struct WorkerState {
    store: TimerStore,
    options: WorkerOptions,
    service: Service,
    step_sender: StepSender,
    wake_signal: Arc<WakeSignal>,
}

impl WorkerState {
    /// Claims and runs timers until `held` is lost or the service stops. Then waits until all
    /// handlers have ended, and their reports are sent or steps have failed for longer than
    /// `unavailable_after`.
    async fn process_timers<H, F>(&mut self, held: Held, handler: H)
    where
        H: FnOnce(Timer) -> F + Clone + Send + 'static,
        F: Future<Output: HandlerOutput> + Send + 'static,
    {
        let client = self.store.client.clone();
        let driver = client.get_driver();
        let worker_id = driver
            .get_identity()
            .format_member(held.get_grant().owner, held.get_grant().permit_index);
        let mut handler_tasks = JoinSet::new();
        let mut next_step_at = Instant::now();
        let mut retry_state: Option<RetryState> = None;
        loop {
            let service = &self.service;
            let is_draining = || service.is_stopping() || held.is_lost();
            let available_capacity = match is_draining() {
                true => 0,
                false => self.options.concurrency - handler_tasks.len(),
            };
            let has_timed_out = |state: RetryState| {
                state.first_failure_at.elapsed() > client.get_settings().unavailable_after
            };
            let has_reports = self.step_sender.has_pending_reports();
            let needs_step = available_capacity > 0 || has_reports;
            // A worker that sends no steps cannot detect that Redis has recovered, so the failures
            // recorded in `retry_state` would become stale.
            retry_state = retry_state.filter(|_| needs_step);
            if is_draining()
                && handler_tasks.is_empty()
                && (!has_reports || retry_state.is_some_and(has_timed_out))
            {
                return;
            }

            let should_report_now = has_reports && retry_state.is_none();
            if needs_step && (Instant::now() >= next_step_at || should_report_now) {
                let step = self.step_sender.send_step(&worker_id, available_capacity);
                let step_delay = match step.await {
                    Ok(reply) => {
                        retry_state = None;
                        for (token, timer) in reply.claimed_timers {
                            if is_draining() {
                                let outcome = AttemptOutcome::Unstarted;
                                self.step_sender
                                    .enqueue_report(AttemptReport { token, outcome });
                                continue;
                            }
                            handler_tasks.spawn(service.scope_future(run_attempt(
                                self.store.clone(),
                                self.options,
                                held.with_fence(token.fence),
                                token,
                                timer,
                                handler.clone(),
                            )));
                        }
                        let next_due_delay = reply.next_due_delay.unwrap_or(Duration::MAX);
                        next_due_delay.min(self.wake_signal.get_max_sleep())
                    }
                    Err(error) => self.record_step_failure(&mut retry_state, &error),
                };
                next_step_at = Instant::now() + step_delay;
            } else {
                let was_draining = is_draining();
                tokio::select! {
                    Some(result) = handler_tasks.join_next() => {
                        enqueue_task_report(&mut self.step_sender, result);
                    }
                    () = self.wake_signal.notify.notified(), if available_capacity > 0 => {
                        next_step_at = Instant::now();
                    }
                    () = driver.sleep(next_step_at - Instant::now()), if needs_step => {}
                    () = service.wait_for_stop(), if !was_draining => {}
                    () = held.lost(), if !was_draining => {}
                    else => {}
                }
            }
            while let Some(result) = handler_tasks.try_join_next() {
                enqueue_task_report(&mut self.step_sender, result);
            }
        }
    }

    /// Counts a failed step in `retry_state`, and returns the delay before the next step.
    fn record_step_failure(&self, retry_state: &mut Option<RetryState>, error: &Error) -> Duration {
        let state = retry_state.get_or_insert(RetryState {
            first_failure_at: Instant::now(),
            failure_count: 0,
        });
        state.failure_count += 1;
        if state.failure_count == 2 {
            tracing::warn!(
                timers = ?self.store.name, %error,
                "timer worker's request to Redis failed; retrying"
            );
        }
        get_retry_delay(state.failure_count)
    }
}

/// Enqueues the report of a handler task, unless the task panicked or was aborted.
fn enqueue_task_report(step_sender: &mut StepSender, result: Result<AttemptReport, JoinError>) {
    if let Ok(report) = result {
        step_sender.enqueue_report(report);
    }
}

/// Calls `handler` with `timer`, and cancels it if `held` is lost.
async fn run_attempt<F>(
    store: TimerStore,
    options: WorkerOptions,
    held: Held,
    token: ClaimToken,
    timer: Timer,
    handler: impl FnOnce(Timer) -> F,
) -> AttemptReport
where
    F: Future<Output: HandlerOutput>,
{
    let (id, attempt) = (timer.id().to_owned(), timer.attempt());
    if cfg!(feature = "metrics") && attempt == 1 {
        let redis_time = store.client.get_driver().get_redis_time().await;
        let now = redis_time.unwrap_or_else(|_| SystemTime::now());
        record_metric(
            &store.name.to_string().into(),
            Measurement::TimerLateness(get_duration_between(timer.due(), now)),
        );
    }
    let body = pin!(handler::call_handler(handler, timer));
    let outcome = match held.run_body(body, OnLost::Cancel).await {
        Some(Ok(())) => AttemptOutcome::Succeeded,
        None => AttemptOutcome::Retry {
            delay: Duration::ZERO,
            error: "its worker lost its lease".to_owned(),
        },
        Some(Err(error)) if attempt >= options.max_attempts => {
            tracing::error!(
                timers = ?store.name, ?id, attempt, error = ?error.message,
                "timer failed and will not be retried: max_attempts reached"
            );
            AttemptOutcome::Failed {
                error: error.message,
            }
        }
        Some(Err(error)) => {
            tracing::warn!(
                timers = ?store.name, ?id, attempt, error = ?error.message,
                "timer failed"
            );
            AttemptOutcome::Retry {
                delay: options.get_backoff(attempt),
                error: error.message,
            }
        }
    };
    AttemptReport { token, outcome }
}
