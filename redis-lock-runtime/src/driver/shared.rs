//! What callers and the driver's thread share: the queue, and the means to wake the thread.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::Notify;

use crate::backend::{Backend, ClientIdentity, InMemoryBackend};
use crate::config::Settings;
use crate::engine::Engine;
use crate::error::Result;
use crate::mutex::lock_mutex;

pub(super) struct DriverShared {
    pub backend: Arc<Backend>,
    pub identity: ClientIdentity,
    state: Mutex<DriverState>,
    /// Wakes the pump.
    pub work: Notify,
    /// The pump has been round once more.
    pub progress: Notify,
}

pub(super) struct DriverState {
    pub queue: Engine,
    /// When the pump will next wake by itself.
    pub wakes_at: Option<Instant>,
    /// Whether it has been woken since it last took the queue's operations.
    pub woken: bool,
    memory: Option<InMemoryBackend>,
}

impl DriverShared {
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let state = DriverState {
            queue: Engine::new(&settings),
            wakes_at: None,
            woken: false,
            memory: settings.seeds.is_empty().then(InMemoryBackend::default),
        };
        let backend = Arc::new(Backend::new(settings));
        Ok(Self {
            identity: ClientIdentity::new(&backend.layout)?,
            backend,
            state: Mutex::new(state),
            work: Notify::new(),
            progress: Notify::new(),
        })
    }

    pub fn act<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        self.with_state(|state| change(&mut state.queue))
    }

    pub fn with_state<T>(&self, change: impl FnOnce(&mut DriverState) -> T) -> T {
        let mut state = lock_mutex(&self.state);
        state.queue.now = Instant::now();
        let value = change(&mut state);
        state.answer_from_memory();
        let wake_pump = !state.woken && state.needs_pump();
        state.woken |= wake_pump;
        let tasks = std::mem::take(&mut state.queue.woken);
        drop(state);
        tasks.into_iter().for_each(std::task::Waker::wake);
        if wake_pump {
            self.work.notify_one();
        }
        value
    }

    pub async fn flush(&self) {
        let mark = self.act(|queue| queue.get_serial());
        if !self.comes_true(|queue| queue.is_flushed(mark)).await {
            tracing::warn!(
                "Redis has not confirmed every release; those locks end with their leases"
            );
        }
    }

    /// Waits for Redis's replies to bring a condition about, for `unavailable_after` at most.
    pub async fn comes_true(&self, condition: impl Fn(&Engine) -> bool) -> bool {
        let met = async {
            loop {
                let progress = self.progress.notified();
                if self.act(|queue| condition(queue)) {
                    return;
                }
                progress.await;
            }
        };
        let limit = self.backend.settings.unavailable_after;
        tokio::time::timeout(limit, met).await.is_ok()
    }
}

impl DriverState {
    fn needs_pump(&self) -> bool {
        let too_late = |alarm| self.wakes_at.is_none_or(|wakes_at| alarm < wakes_at);
        self.queue.has_due() || self.queue.get_next_deadline().is_some_and(too_late)
    }

    /// Answers at once, so that a test with paused time never waits for another thread.
    pub fn answer_from_memory(&mut self) {
        let Some(memory) = &mut self.memory else {
            return;
        };
        while self.queue.has_due() {
            let mut ops = Vec::new();
            self.queue.take_due(&mut ops);
            for op in ops {
                self.queue.handle_reply(&op, memory.execute_operation(&op));
            }
        }
    }
}
