//! Records the arguments that handlers are called with, and can block those handlers.

use std::fmt::Debug;
use std::future::{Ready, ready};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::wait::{run_with_timeout, wait_until};

/// The calls of any number of handlers, in order. Clones share the same list.
#[derive(Clone)]
pub struct CallRecorder<T> {
    calls: Arc<Mutex<Vec<T>>>,
    is_unblocked: watch::Sender<bool>,
}

impl<T> Default for CallRecorder<T> {
    fn default() -> Self {
        Self {
            calls: Arc::default(),
            is_unblocked: watch::Sender::new(false),
        }
    }
}

impl<T: Clone + Debug + Send + 'static> CallRecorder<T> {
    pub fn record_call(&self, call: T) {
        self.calls.lock().unwrap().push(call);
    }

    /// Returns a handler that records its argument and succeeds.
    pub fn create_handler(&self) -> impl Fn(T) -> Ready<()> + Clone + Send + use<T> {
        self.create_handler_returning(|_| ())
    }

    /// Returns a handler that records its argument and returns the result of `get_result`.
    pub fn create_handler_returning<R>(
        &self,
        get_result: fn(&T) -> R,
    ) -> impl Fn(T) -> Ready<R> + Clone + Send + use<T, R> {
        let recorder = self.clone();
        move |call| {
            recorder.record_call(call.clone());
            ready(get_result(&call))
        }
    }

    /// Returns a handler that records its argument and waits for [`Self::unblock_handlers`].
    pub fn create_blocked_handler(
        &self,
    ) -> impl Fn(T) -> BoxFuture<'static, ()> + Clone + Send + use<T> {
        let recorder = self.clone();
        move |call| {
            let recorder = recorder.clone();
            recorder.record_call(call);
            async move {
                let mut receiver = recorder.is_unblocked.subscribe();
                let _ = receiver.wait_for(|is_unblocked| *is_unblocked).await;
            }
            .boxed()
        }
    }

    /// Lets the blocked handlers return. Later calls do not block.
    pub fn unblock_handlers(&self) {
        self.is_unblocked.send_replace(true);
    }

    pub fn get_calls(&self) -> Vec<T> {
        self.calls.lock().unwrap().clone()
    }

    pub fn get_call_count(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    /// Waits until at least `min_count` calls are recorded, and returns all recorded calls.
    pub async fn wait_for_count(&self, min_count: usize) -> Vec<T> {
        wait_until(&format!("{min_count} calls"), || {
            self.get_call_count() >= min_count
        })
        .await;
        self.get_calls()
    }

    /// Starts `shutdown` while handlers are blocked. Fails unless it waits for those handlers and
    /// no new handler starts.
    ///
    /// `add_work` must make more work due, and take long enough that this work could start.
    pub async fn assert_graceful_shutdown(&self, shutdown: impl Future, add_work: impl Future) {
        let initial_count = self.get_call_count();
        let mut shutdown = std::pin::pin!(shutdown);
        tokio::select! {
            biased;
            _ = &mut shutdown => panic!("the shutdown did not wait for running handlers"),
            _ = add_work => self.unblock_handlers(),
        }
        run_with_timeout("the shutdown", shutdown).await;
        assert_eq!(
            self.get_call_count(),
            initial_count,
            "a handler started during the shutdown: {:?}",
            self.get_calls()
        );
    }
}
