//! A worker's requests to Redis. Each request is a numbered *step*, which reports finished attempts
//! and claims due timers in one round trip.
//!
//! Some steps are also *sweeps*, which reschedule the claimed timers that no handler is running.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::store::TimerStore;
use super::timer::{Timer, TimerRow};
use crate::backend::AuxiliaryKey;
use crate::clock::to_millis;
use crate::error::Result;
use crate::transport::{Script, lua};

static WORK_SCRIPT: Script = lua!(
    "../backend/lua/common.lua",
    "lua/record.lua",
    "lua/work.lua"
);

/// How often a worker checks for the timers of crashed workers.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum number of claims, and also of reports, in one step.
const MAX_BATCH_SIZE: usize = 512;
/// The length to which a stored error message is truncated.
const MAX_ERROR_CHARS: usize = 500;

pub(super) enum AttemptOutcome {
    Succeeded,
    Retry {
        delay: Duration,
        error: String,
    },
    /// The final attempt failed, so the timer is kept as failed.
    Failed {
        error: String,
    },
    /// The worker began to stop or lost its lease during the claim, and did not call the handler.
    Unstarted,
}

/// Identifies one claim of a timer. Redis ignores a report whose claim is not the current one.
pub(super) struct ClaimToken {
    timer_id: Arc<str>,
    /// The timer's value in the `running` hash: `<step number> <worker id>`.
    claim: Arc<str>,
    /// The fencing token, which is higher than that of any earlier claim of `timer_id`.
    pub fence: u64,
}

/// The outcome of the attempt that `token` identifies.
pub(super) struct AttemptReport {
    pub token: ClaimToken,
    pub outcome: AttemptOutcome,
}

pub(super) struct StepReply {
    pub claimed_timers: Vec<(ClaimToken, Timer)>,
    /// The time until the next timer is due. `None` if none is pending, or if one is due but the
    /// worker's lease is invalid or the restart grace is active.
    pub next_due_delay: Option<Duration>,
}

/// Consecutive steps that returned an error, but may have claimed timers in Redis.
struct FailedSteps {
    numbers: RangeInclusive<u64>,
    /// Until this time, one of the requests can still reach Redis and claim timers.
    outcome_unknown_until: Instant,
}

/// Sends a worker's steps, and keeps the state that carries over from one step to the next.
pub(super) struct StepSender {
    store: TimerStore,
    /// The reports that Redis has not confirmed, oldest first.
    pending_reports: Vec<AttemptReport>,
    last_step_number: u64,
    failed_steps: Vec<FailedSteps>,
    last_sweep_at: Option<Instant>,
    /// The timer ids of the [`ClaimToken`]s that still exist. If Redis has lost writes, it may list
    /// other timers as claimed by this worker, and a sweep reschedules those.
    in_flight_ids: Vec<Weak<str>>,
}

impl StepSender {
    pub fn new(store: TimerStore) -> Self {
        Self {
            store,
            pending_reports: Vec::new(),
            last_step_number: 0,
            failed_steps: Vec::new(),
            last_sweep_at: None,
            in_flight_ids: Vec::new(),
        }
    }

    pub fn enqueue_report(&mut self, report: AttemptReport) {
        self.pending_reports.push(report);
    }

    pub fn has_pending_reports(&self) -> bool {
        !self.pending_reports.is_empty()
    }

    /// Sends pending reports, and claims up to `max_claim_count` due timers for `worker_id`.
    pub async fn send_step(
        &mut self,
        worker_id: &str,
        max_claim_count: usize,
    ) -> Result<StepReply> {
        self.last_step_number += 1;
        let (step_number, sent_at) = (self.last_step_number, Instant::now());
        let is_sweep = !self.failed_steps.is_empty()
            || self
                .last_sweep_at
                .is_none_or(|swept_at| sent_at >= swept_at + SWEEP_INTERVAL);
        let failed_step_ranges: String = self
            .failed_steps
            .iter()
            .map(|steps| format!("{}-{} ", steps.numbers.start(), steps.numbers.end()))
            .collect();
        let header = (
            worker_id.to_owned(),
            step_number,
            max_claim_count.min(MAX_BATCH_SIZE),
            is_sweep,
            failed_step_ranges,
        );
        let in_flight_ids = if is_sweep {
            self.collect_in_flight_ids()
        } else {
            Vec::new()
        };
        let reports = self.pending_reports.iter().take(MAX_BATCH_SIZE);
        let encoded_reports: Vec<_> = reports.map(encode_report).collect();
        let report_count = encoded_reports.len();

        let keys = Arc::clone(&self.store.keys);
        let driver = self.store.client.get_driver();
        let request = driver.run_with_backend(async move |backend| {
            backend
                .transport
                .call_script(keys.get_due_key().as_bytes(), |session, slot| {
                    let auxiliary_keys = [
                        AuxiliaryKey::Members(&keys.workers_lock_key),
                        AuxiliaryKey::Grace,
                        AuxiliaryKey::Fence,
                    ]
                    .map(|key| backend.layout.get_auxiliary_key(slot, key));
                    Ok(WORK_SCRIPT
                        .build_call(keys.state_keys.len() + auxiliary_keys.len())
                        .add_arg(&keys.state_keys)
                        .add_arg(&auxiliary_keys)
                        .add_arg(session.get_deadline_ms())
                        .add_arg(header)
                        .add_arg(in_flight_ids.len())
                        .add_arg(in_flight_ids)
                        .add_arg(encoded_reports))
                })
                .await
        });
        let (next_due_delay_ms, rows): (i64, Vec<(TimerRow, u64)>) = request
            .await
            .inspect_err(|_| self.record_failed_step(step_number))?;

        self.pending_reports.drain(..report_count);
        if is_sweep {
            self.last_sweep_at = Some(sent_at);
            self.failed_steps
                .retain(|steps| steps.outcome_unknown_until > sent_at);
        }
        let claim: Arc<str> = format!("{step_number} {worker_id}").into();
        let claimed_timers = rows.into_iter().map(|(row, fence)| {
            let timer = Timer::from_row(row);
            let token = ClaimToken {
                timer_id: Arc::from(timer.id()),
                claim: Arc::clone(&claim),
                fence,
            };
            self.in_flight_ids.push(Arc::downgrade(&token.timer_id));
            (token, timer)
        });
        Ok(StepReply {
            claimed_timers: claimed_timers.collect(),
            next_due_delay: u64::try_from(next_due_delay_ms)
                .ok()
                .map(Duration::from_millis),
        })
    }

    fn record_failed_step(&mut self, step_number: u64) {
        let request_timeout = self.store.client.get_settings().get_request_timeout();
        // Consecutive failures share one entry, so `failed_steps` stays short in a long outage.
        let range_start = self
            .failed_steps
            .pop_if(|steps| steps.numbers.end() + 1 == step_number)
            .map_or(step_number, |steps| *steps.numbers.start());
        self.failed_steps.push(FailedSteps {
            numbers: range_start..=step_number,
            outcome_unknown_until: Instant::now() + request_timeout,
        });
    }

    /// Removes the ids of dropped tokens from `in_flight_ids`, and returns the remaining ids.
    fn collect_in_flight_ids(&mut self) -> Vec<String> {
        self.in_flight_ids.retain(|id| id.strong_count() > 0);
        let ids = self.in_flight_ids.iter().filter_map(Weak::upgrade);
        ids.map(|id| id.to_string()).collect()
    }
}

/// Returns the `work.lua` arguments for `report`: id, claim, outcome, retry delay and error.
fn encode_report(report: &AttemptReport) -> (String, String, &'static str, u64, String) {
    let (outcome, retry_delay, error) = match &report.outcome {
        AttemptOutcome::Succeeded => ("done", Duration::ZERO, ""),
        AttemptOutcome::Retry { delay, error } => ("retry", *delay, error.as_str()),
        AttemptOutcome::Failed { error } => ("failed", Duration::ZERO, error.as_str()),
        AttemptOutcome::Unstarted => ("unstarted", Duration::ZERO, ""),
    };
    // In a timer's record a newline separates the error from the payload, so the error has none.
    let stored_error = error
        .chars()
        .take(MAX_ERROR_CHARS)
        .map(|character| if character == '\n' { ' ' } else { character })
        .collect();
    (
        report.token.timer_id.to_string(),
        report.token.claim.to_string(),
        outcome,
        to_millis(retry_delay),
        stored_error,
    )
}
