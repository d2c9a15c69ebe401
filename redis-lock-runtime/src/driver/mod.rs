//! The thread that does a client's I/O and keeps its time.
//!
//! It has a runtime of its own, so that renewals go on while a caller's runtime is blocked, paused
//! or gone.

mod batcher;
mod event_loop;
mod shared;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis::FromRedisValue;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Backend, ClientIdentity};
use crate::config::Settings;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::transport::{ConnectionRole, Failure, ScriptCall, Session, Slot};
use shared::DriverShared;

pub(crate) struct Driver {
    shared: Arc<DriverShared>,
    runtime: Handle,
    /// Once dropped, the thread flushes releases and ends.
    _stop: DropGuard,
}

impl Driver {
    /// Settings without an address make an in-memory client.
    pub fn start(settings: Arc<Settings>) -> Result<Self> {
        let shared = Arc::new(DriverShared::new(settings)?);
        let stop = CancellationToken::new();
        let (started, runtime) = std::sync::mpsc::sync_channel(1);
        let serve = event_loop::run_driver(Arc::clone(&shared), stop.clone());
        let thread = move || match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
        {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(serve);
                runtime.shutdown_background();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let runtime = std::thread::Builder::new()
            .name("redis-lock".to_owned())
            .spawn(thread)
            .and_then(|_| runtime.recv().map_err(std::io::Error::other)?)
            .map_err(|error| Error::from_unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            shared,
            runtime,
            _stop: stop.drop_guard(),
        })
    }

    /// Changes the queue, and sees that whatever follows from the change is done.
    pub fn update_engine<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        self.shared.act(change)
    }

    pub fn get_identity(&self) -> &ClientIdentity {
        &self.shared.identity
    }

    pub fn is_in_memory(&self) -> bool {
        self.shared.backend.settings.seeds.is_empty()
    }

    /// Starts work with Redis on the driver's thread. Dropping the handle stops it.
    pub fn spawn_task<T, F>(&self, work: impl FnOnce(Arc<Backend>) -> F) -> AbortOnDropHandle<T>
    where
        F: Future<Output = T> + Send + 'static,
        T: Send + 'static,
    {
        AbortOnDropHandle::new(self.runtime.spawn(work(Arc::clone(&self.shared.backend))))
    }

    /// Does work with Redis, for a caller on any runtime.
    pub async fn run_with_backend<T, F>(&self, work: impl FnOnce(Arc<Backend>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
        T: Send + 'static,
    {
        if self.is_in_memory() {
            return Err(Error::from_invalid_input(
                "an in-memory client has only locks and ticks: use testing::Server for the rest",
            ));
        }
        Ok(self
            .spawn_task(work)
            .await
            .map_err(Error::from_unavailable)??)
    }

    /// Runs an idempotent script on the primary that serves `key`, for a caller on any runtime.
    pub async fn call_script<T, B>(&self, key: String, build: B) -> Result<T>
    where
        T: FromRedisValue + Send + 'static,
        B: Fn(&Session, Slot) -> Result<ScriptCall, Failure> + Send + Sync + 'static,
    {
        self.run_with_backend(async move |backend| {
            backend
                .transport
                .call_with_retry(key.as_bytes(), build)
                .await
        })
        .await
    }

    /// Sleeps in real time, even if the caller's runtime has paused its own or has no timers.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + use<> {
        let _runtime = self.runtime.enter();
        tokio::time::sleep(duration)
    }

    /// Redis's time, if there is no need to ask.
    pub fn get_cached_redis_time(&self) -> Option<SystemTime> {
        match self.is_in_memory() {
            true => Some(SystemTime::now()),
            false => self.shared.backend.transport.get_cached_redis_time(),
        }
    }

    /// Redis's time. Only the first call has to ask.
    pub async fn get_redis_time(&self) -> Result<SystemTime> {
        if let Some(time) = self.get_cached_redis_time() {
            return Ok(time);
        }
        self.run_with_backend(async |backend| {
            let ask = async || {
                let map = backend.transport.get_slot_map().await?;
                let sessions = map.primaries.iter();
                let sessions =
                    sessions.map(|node| Box::pin(node.get_session(ConnectionRole::Locks, None)));
                let (session, _) = futures_util::future::select_ok(sessions).await?;
                Ok(session.node_info.clock.get_time())
            };
            backend.transport.retry_request(ask).await
        })
        .await
    }

    /// Waits for the releases of [`Engine::has_detached_release`]. Returns whether Redis answered in time.
    pub async fn wait_for_detached_releases(&self, key: Arc<str>, mark: u64) -> bool {
        let shared = Arc::clone(&self.shared);
        let given_up = || self.update_engine(|queue| queue.abandoned_release_count);
        let before = given_up();
        let is_done = move |queue: &Engine| !queue.has_detached_release(&key, mark);
        let done = self.spawn_task(|_| async move { shared.comes_true(is_done).await });
        done.await.unwrap_or(false) && given_up() == before
    }

    /// Waits until Redis has confirmed every release so far, for `unavailable_after` at most.
    pub async fn flush_releases(&self) {
        let shared = Arc::clone(&self.shared);
        let _ = self
            .spawn_task(|_| async move { shared.flush().await })
            .await;
    }
}
