//! The public API for configuring, starting and controlling a job.

use std::sync::Arc;
use std::time::Duration;

use redis_lock_schedule::{Schedule, Zone};
use tokio::sync::watch;

use super::runner::JobRunner;
use super::tick::Tick;
use crate::client::{Client, Service};
use crate::error::{Error, Result};
use crate::handler::HandlerOutput;
use crate::limits;
use crate::lock::Lock;

impl Client {
    /// Returns a builder for a job that runs once per tick of `schedule`, across all instances.
    ///
    /// `schedule` is a cron expression or an interval, and its ticks follow Redis's clock. `name`
    /// is the key of the lock that each run holds.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `name` is not a valid lock key or `schedule` is not a valid
    /// schedule.
    ///
    /// # Examples
    /// ```
    /// # async fn start(client: redis_lock_runtime::Client) -> Result<(), redis_lock_runtime::Error> {
    /// let job = client.job("close-orders", "0 */1 * * * ?")?.spawn(async |tick| {
    ///     println!("closing the orders unpaid at {:?}", tick.scheduled_at());
    /// });
    /// # Ok(()) }
    /// ```
    pub fn job(&self, name: impl AsRef<str>, schedule: impl AsRef<str>) -> Result<JobBuilder> {
        let name = name.as_ref();
        let runner = JobRunner {
            client: self.clone(),
            name: name.into(),
            lock: self.lock(name).label(name.to_owned()),
            initial_schedule: parse_schedule(schedule.as_ref())?,
            zone: Zone::default(),
            rerun_unfinished: false,
            catch_up_window: Duration::ZERO,
            clock_shift_ms: Arc::default(),
        };
        runner.lock.validate()?;
        Ok(JobBuilder { runner })
    }
}

/// A builder for a job, returned by [`Client::job`]. Use the same options on every instance.
#[derive(Debug, Clone)]
#[must_use = "a job does not run until `spawn` is called"]
pub struct JobBuilder {
    runner: JobRunner,
}

impl JobBuilder {
    /// Sets the time zone of the cron expression. The default is UTC. Intervals ignore it.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `timezone` is not a known time zone.
    pub fn timezone(mut self, timezone: impl AsRef<str>) -> Result<Self> {
        self.runner.zone = timezone
            .as_ref()
            .parse()
            .map_err(Error::from_invalid_input)?;
        Ok(self)
    }

    /// Sets the lease of the job's lock, which limits how long an instance that crashes during a
    /// run blocks the job. See [`Lock::lease`].
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] unless `lease` is from 100 ms to one day.
    pub fn lease(self, lease: Duration) -> Result<Self> {
        self.configure_lock(|lock| lock.lease(lease))
    }

    /// Cancels a run that takes longer than `max_hold`. See [`Lock::max_hold`].
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `max_hold` is out of range.
    pub fn max_hold(self, max_hold: Duration) -> Result<Self> {
        self.configure_lock(|lock| lock.max_hold(max_hold))
    }

    /// Reruns a tick once if its instance crashed during the run or the run was cancelled.
    ///
    /// The handler must be idempotent. [`Tick::is_rerun`] identifies the second run.
    pub fn rerun_unfinished(mut self) -> Self {
        self.runner.rerun_unfinished = true;
        self
    }

    /// Runs the latest tick if no instance has run it and it was due less than `window` ago.
    ///
    /// Earlier missed ticks are still skipped.
    pub fn catch_up(mut self, window: Duration) -> Self {
        self.runner.catch_up_window = window.min(limits::MAX_DURATION);
        self
    }

    /// Adds the current value of `shift_ms`, in milliseconds, to Redis's time whenever this job
    /// reads it. Use it to test clock jumps and specific dates.
    #[cfg(feature = "testing")]
    pub fn clock_shift(mut self, shift_ms: Arc<std::sync::atomic::AtomicI64>) -> Self {
        self.runner.clock_shift_ms = shift_ms;
        self
    }

    /// Starts the job on the current tokio runtime. `handler` is cloned for each run.
    ///
    /// # Panics
    /// Panics if called outside a tokio runtime, as `tokio::spawn` does.
    pub fn spawn<H, F>(self, handler: H) -> Job
    where
        H: FnOnce(Tick) -> F + Clone + Send + 'static,
        F: Future<Output: HandlerOutput> + Send + 'static,
    {
        let runner = self.runner;
        let (schedule_sender, schedule_receiver) = watch::channel(runner.initial_schedule.clone());
        let client = runner.client.clone();
        let service = client
            .spawn_service(|service| runner.run_until_stopped(schedule_receiver, service, handler));
        Job {
            schedule_sender,
            service,
        }
    }

    /// Applies `set_option` to the job's lock and validates the result.
    fn configure_lock(mut self, set_option: impl FnOnce(Lock) -> Lock) -> Result<Self> {
        self.runner.lock = set_option(self.runner.lock);
        self.runner.lock.validate()?;
        Ok(self)
    }
}

/// A handle to a running job. Dropping the handle does not stop the job.
#[derive(Debug, Clone)]
pub struct Job {
    schedule_sender: watch::Sender<Schedule>,
    service: Service,
}

impl Job {
    /// Replaces the job's schedule on this instance only.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `schedule` is not a valid schedule. The current schedule then
    /// stays in effect.
    pub fn reschedule(&self, schedule: impl AsRef<str>) -> Result<()> {
        let new_schedule = parse_schedule(schedule.as_ref())?;
        // Configuration reloads often repeat the current schedule. Notify the runner only of a
        // different one, because a notification resets its cursor, which can skip a due tick.
        self.schedule_sender.send_if_modified(|current_schedule| {
            let is_modified = current_schedule.to_string() != new_schedule.to_string();
            *current_schedule = new_schedule;
            is_modified
        });
        Ok(())
    }

    /// Stops claiming ticks. If this instance has already claimed one, waits until its run has
    /// finished and the lock is released.
    pub async fn shutdown(&self) {
        self.service.shutdown().await;
    }
}

fn parse_schedule(schedule: &str) -> Result<Schedule> {
    schedule.parse().map_err(Error::from_invalid_input)
}
