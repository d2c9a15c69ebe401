//! [`Client`] and the state that its clones share.

use std::fmt;
use std::mem::DropGuard;
use std::sync::Arc;
use std::time::SystemTime;

use super::services::{Service, ServiceRegistry};
use crate::backend::KeyLayout;
use crate::config::Settings;
use crate::driver::Driver;
use crate::error::Result;

pub(super) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// A handle to one Redis deployment. Cloning is cheap, and all clones share the same state.
///
/// A client connects on first use and reconnects automatically. It can be used from any number of
/// tokio runtimes.
#[derive(Clone)]
pub struct Client(Arc<ClientState>);

struct ClientState {
    settings: Arc<Settings>,
    layout: KeyLayout,
    driver: Driver,
    services: ServiceRegistry,
    wall_clock: WallClock,
}

impl Client {
    /// Validates `settings` and starts the driver thread.
    pub(super) fn new(settings: Settings, wall_clock: WallClock) -> Result<Self> {
        settings.validate()?;
        let settings = Arc::new(settings);
        Ok(Self(Arc::new(ClientState {
            layout: KeyLayout::new(&settings.prefix),
            driver: Driver::start(Arc::clone(&settings))?,
            services: ServiceRegistry::default(),
            settings,
            wall_clock,
        })))
    }

    /// Returns the prefix of every Redis key that this client uses.
    pub fn prefix(&self) -> &str {
        &self.get_settings().prefix
    }

    /// Shuts down every job, listener and timer worker of this client, and then flushes its pending
    /// releases.
    ///
    /// Locks that are still held remain held, and the client remains usable.
    pub async fn shutdown(&self) {
        self.0.services.shutdown_all_services().await;
        self.get_driver().flush_releases().await;
    }

    /// Registers a service and spawns the future that `create_task` returns. It is spawned on the
    /// caller's runtime, because the user's handlers must run there.
    pub(crate) fn spawn_service<F>(&self, create_task: impl FnOnce(Service) -> F) -> Service
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let service = Service::default();
        let index = self.0.services.register_service(service.clone());
        // The guard unregisters the service however the task ends, including by runtime shutdown.
        let registration = DropGuard::new(self.clone(), move |client| {
            client.0.services.unregister_service(index);
        });
        let task = service.scope_future(create_task(service.clone()));
        tokio::spawn(async move {
            let _registration = registration;
            task.await;
        });
        service
    }

    pub(crate) fn get_settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn get_layout(&self) -> &KeyLayout {
        &self.0.layout
    }

    pub(crate) fn get_driver(&self) -> &Driver {
        &self.0.driver
    }

    pub(crate) fn read_wall_clock(&self) -> SystemTime {
        (self.0.wall_clock)()
    }

    /// Returns an ID that all clones of this client share, and that no other live client has.
    pub(crate) fn get_client_id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("seeds", &self.get_settings().seeds)
            .field("prefix", &self.get_settings().prefix)
            .finish_non_exhaustive()
    }
}
