//! Shutdown of services: the background tasks of jobs, listeners and timer workers.

use std::mem::DropGuard;
use std::sync::Mutex;

use slab::Slab;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::mutex::lock_mutex;

tokio::task_local! {
    /// The service whose task or handler is being polled.
    static CURRENT_SERVICE: Service;
}

/// The shutdown state of one service, shared by its task and its public handle.
#[derive(Debug, Clone, Default)]
pub(crate) struct Service {
    stop_requested: CancellationToken,
    task_finished: CancellationToken,
    /// The number of `shutdown` calls, on any service, that this service's handlers are awaiting.
    awaited_shutdown_count: watch::Sender<usize>,
}

impl Service {
    /// Waits until a shutdown is requested.
    pub async fn wait_for_stop(&self) {
        self.stop_requested.cancelled().await;
    }

    /// Returns the output of `future`. If a shutdown is requested first, drops `future` and returns
    /// `None`.
    pub async fn run_until_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let output = self.stop_requested.run_until_cancelled(future).await;
        output.filter(|_| !self.is_stopping())
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_requested.is_cancelled()
    }

    /// Requests a shutdown and waits for the service's task to finish.
    ///
    /// A handler would deadlock if it waited for its own service, or for a service whose handler is
    /// waiting for it. A call from a handler therefore also returns as soon as one of this
    /// service's handlers is awaiting a shutdown.
    pub async fn shutdown(&self) {
        self.stop_requested.cancel();
        let handler_wait_guard = CURRENT_SERVICE
            .try_with(|calling_service| {
                let counter = &calling_service.awaited_shutdown_count;
                counter.send_modify(|count| *count += 1);
                DropGuard::new(counter.clone(), |counter| {
                    counter.send_modify(|count| *count -= 1);
                })
            })
            .ok();
        let mut count_receiver = self.awaited_shutdown_count.subscribe();
        tokio::select! {
            () = self.task_finished.cancelled() => {}
            _ = count_receiver.wait_for(|count| *count > 0), if handler_wait_guard.is_some() => {}
        }
    }

    /// Makes this service the current service while `future` is polled.
    pub fn scope_future<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT_SERVICE.scope(self.clone(), future)
    }
}

/// The running services of one client.
#[derive(Default)]
pub(super) struct ServiceRegistry(Mutex<Slab<Service>>);

impl ServiceRegistry {
    /// Returns the index to pass to [`Self::unregister_service`].
    pub fn register_service(&self, service: Service) -> usize {
        lock_mutex(&self.0).insert(service)
    }

    /// Removes the service at `index`, and signals that its task has finished.
    pub fn unregister_service(&self, index: usize) {
        let service = lock_mutex(&self.0).remove(index);
        service.task_finished.cancel();
    }

    pub async fn shutdown_all_services(&self) {
        let services: Vec<_> = lock_mutex(&self.0)
            .iter()
            .map(|(_, service)| service.clone())
            .collect();
        futures_util::future::join_all(services.iter().map(Service::shutdown)).await;
    }
}
