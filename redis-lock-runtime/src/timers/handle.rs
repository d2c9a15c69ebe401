//! The public API for setting, querying and running timers.

use std::time::{Duration, SystemTime};

use super::options::WorkerOptions;
use super::store::TimerStore;
use super::timer::{Cancellation, StatusRow, Timer, TimerCounts, TimerState, TimerStatus};
use super::worker::run_worker;
use crate::client::{Client, Service};
use crate::clock::{get_duration_between, to_millis, to_unix_millis};
use crate::error::{Error, Result};
use crate::handler::HandlerOutput;
use crate::limits;
use crate::listing::Listing;

/// The latest valid due time, the end of the year 9999, as a duration since the Unix epoch.
const MAX_DUE_SINCE_EPOCH: Duration = Duration::from_secs(253_402_300_799);

impl Client {
    /// Returns a handle to the set of durable timers called `name`.
    ///
    /// Any instance can set timers, and each timer runs on one worker.
    ///
    /// # Examples
    /// ```
    /// # async fn start(client: redis_lock_runtime::Client) -> Result<(), redis_lock_runtime::Error> {
    /// use std::time::Duration;
    ///
    /// let timers = client.timers("reminders");
    /// timers.set_after("user:7", Duration::from_secs(600), "complete your order").await?;
    /// let worker = timers.spawn(async |timer| println!("reminding {}", timer.id()));
    /// # Ok(()) }
    /// ```
    pub fn timers(&self, name: impl AsRef<str>) -> Timers {
        Timers {
            store: TimerStore::new(self, name.as_ref()),
            options: WorkerOptions::new(self.get_settings().lease),
        }
    }
}

/// A handle that sets, queries and runs the timers of one name, returned by [`Client::timers`].
///
/// Its options apply to the workers that it [spawns](Self::spawn).
///
/// The name and each timer id must be 1 to 1,024 bytes long. Methods that access Redis return
/// [`Error::Invalid`] if they are not, or if the client is an in-memory client.
#[derive(Debug, Clone)]
pub struct Timers {
    store: TimerStore,
    options: WorkerOptions,
}

impl Timers {
    /// Sets a timer that is due when Redis's clock reaches `due`, replacing any timer with `id`.
    ///
    /// If the replaced timer is running, the new timer waits until that run has finished.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `due` is after the year 9999 or `payload` exceeds 1 MiB.
    ///
    /// # Cancellation
    /// If the future is dropped, the timer may still be set.
    pub async fn set(
        &self,
        id: impl AsRef<str>,
        due: SystemTime,
        payload: impl AsRef<[u8]>,
    ) -> Result<()> {
        let due_since_epoch = get_duration_between(SystemTime::UNIX_EPOCH, due);
        if due_since_epoch > MAX_DUE_SINCE_EPOCH {
            return Err(Error::from_invalid_input(
                "the due time is after the year 9999",
            ));
        }
        self.set_timer(id.as_ref(), "epoch", due_since_epoch, payload.as_ref())
            .await
    }

    /// Sets a timer that is due after `delay`, and otherwise behaves like [`set`](Self::set).
    ///
    /// The due time is computed from Redis's clock, so the local clock does not affect it.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `delay` exceeds ten years or `payload` exceeds 1 MiB.
    ///
    /// # Cancellation
    /// If the future is dropped, the timer may still be set.
    pub async fn set_after(
        &self,
        id: impl AsRef<str>,
        delay: Duration,
        payload: impl AsRef<[u8]>,
    ) -> Result<()> {
        limits::check_range("the delay", delay, limits::DURATION_RANGE)?;
        self.set_timer(id.as_ref(), "now", delay, payload.as_ref())
            .await
    }

    /// Removes the pending or failed timer `id`. See [`Cancellation::Running`] for a running timer.
    ///
    /// # Cancellation
    /// If the future is dropped, the timer may still be removed.
    pub async fn cancel(&self, id: impl AsRef<str>) -> Result<Cancellation> {
        let id = validate_id(id.as_ref())?;
        let reply: String = self.store.execute_write("cancel", id).await?;
        Ok(match reply.as_str() {
            "cancelled" => Cancellation::Cancelled,
            "running" => Cancellation::Running,
            _ => Cancellation::Absent,
        })
    }

    /// Returns the status of the timer `id`, or `None` if there is no such timer.
    pub async fn get(&self, id: impl AsRef<str>) -> Result<Option<TimerStatus>> {
        let id = validate_id(id.as_ref())?;
        let row: Option<StatusRow> = self.store.execute_read("get", id).await?;
        Ok(row.map(TimerStatus::from_row))
    }

    /// Schedules the failed timer `id` to run again immediately, starting from attempt 1.
    ///
    /// Returns `false` if there is no failed timer with `id`, or if its record is unreadable.
    ///
    /// # Cancellation
    /// If the future is dropped, the timer may still be retried.
    pub async fn retry(&self, id: impl AsRef<str>) -> Result<bool> {
        let id = validate_id(id.as_ref())?;
        self.store.execute_write("retry", id).await
    }

    /// Returns the number of timers in each state.
    pub async fn counts(&self) -> Result<TimerCounts> {
        let (pending, running, failed) = self.store.execute_read("count", None::<u8>).await?;
        Ok(TimerCounts {
            pending,
            running,
            failed,
        })
    }

    /// Lists the timers in `state`.
    ///
    /// Pending timers are sorted by their next run and failed timers by the time of their failure,
    /// earliest first.
    pub fn list(&self, state: TimerState) -> Listing<TimerStatus> {
        let store = self.store.clone();
        Listing::from_pages((0, String::new()), move |cursor: (u64, String)| {
            let store = store.clone();
            async move {
                let args = (state.as_str(), cursor.clone());
                let rows: Vec<StatusRow> = store.execute_read("list", args).await?;
                let mut page: Vec<_> = rows.into_iter().map(TimerStatus::from_row).collect();
                let to_cursor = |status: &TimerStatus| {
                    (to_unix_millis(status.at), status.timer.id().to_owned())
                };
                let next_cursor = page.last().map(to_cursor);
                page.retain(|status| to_cursor(status) > cursor);
                // The script returns all running timers in one page.
                Ok((page, next_cursor.filter(|_| state != TimerState::Running)))
            }
        })
    }

    /// Sets the maximum number of handlers that a worker runs concurrently. The default is 64.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] unless `concurrency` is from 1 to 10,000.
    pub fn concurrency(mut self, concurrency: usize) -> Result<Self> {
        self.options.concurrency =
            limits::check_range("concurrency", concurrency, limits::CONCURRENCY_RANGE)?;
        Ok(self)
    }

    /// Sets the attempt limit. The default is 10.
    ///
    /// A timer whose handler fails on attempt `max_attempts` or later is not retried, and is kept
    /// as [`TimerState::Failed`].
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `max_attempts` is 0.
    pub fn max_attempts(mut self, max_attempts: u32) -> Result<Self> {
        self.options.max_attempts =
            limits::check_range("max_attempts", max_attempts, 1..=u32::MAX)?;
        Ok(self)
    }

    /// Sets the retry delay, which starts at `initial` and doubles after each failed attempt up to
    /// `max`. The defaults are 1 second and 10 minutes.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if `initial` is less than 1 ms, `max` is less than `initial`, or
    /// either exceeds ten years.
    pub fn backoff(mut self, initial: Duration, max: Duration) -> Result<Self> {
        self.options.initial_backoff = limits::check_range(
            "the initial backoff",
            initial,
            limits::POSITIVE_DURATION_RANGE,
        )?;
        self.options.max_backoff =
            limits::check_range("the maximum backoff", max, initial..=limits::MAX_DURATION)?;
        Ok(self)
    }

    /// Sets a worker's lease. If the worker crashes, other workers run the timers that it had
    /// claimed once the lease has expired. The default is the client's lease.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] unless `lease` is from 100 ms to one day.
    pub fn lease(mut self, lease: Duration) -> Result<Self> {
        self.options.lease = limits::check_range("the lease", lease, limits::LEASE_RANGE)?;
        Ok(self)
    }

    /// Starts a worker on the current tokio runtime. `handler` is cloned for each attempt.
    ///
    /// If the name is invalid or the client is an in-memory client, the worker exits immediately.
    /// It logs the cause as a `tracing` error, or to stderr if no subscriber is set.
    /// [`counts`](Self::counts) returns the same error.
    ///
    /// # Panics
    /// Panics if called outside a tokio runtime, as `tokio::spawn` does.
    pub fn spawn<H, F>(&self, handler: H) -> Worker
    where
        H: FnOnce(Timer) -> F + Clone + Send + 'static,
        F: Future<Output: HandlerOutput> + Send + 'static,
    {
        let create_task = |service| run_worker(self.store.clone(), self.options, service, handler);
        Worker(self.store.client.spawn_service(create_task))
    }

    /// Sets a timer that is due `offset` after `origin`, which is `"epoch"` or `"now"`.
    async fn set_timer(
        &self,
        id: &str,
        origin: &'static str,
        offset: Duration,
        payload: &[u8],
    ) -> Result<()> {
        limits::check_range(
            "the payload's size in bytes",
            payload.len(),
            limits::PAYLOAD_SIZE_RANGE,
        )?;
        let id = validate_id(id)?;
        let args = (id, origin, to_millis(offset), payload.to_vec());
        self.store.execute_write("set", args).await
    }
}

/// Checks the length of `id` and returns an owned copy.
fn validate_id(id: &str) -> Result<String> {
    limits::check_name_length("timer's id", id).map(|()| id.to_owned())
}

/// A handle to a running timer worker. Dropping the handle does not stop the worker.
#[derive(Debug, Clone)]
pub struct Worker(Service);

impl Worker {
    /// Stops claiming timers, and waits for the running handlers to finish.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}
