//! Key-expiry events, each handled by one instance.

mod backlog;
mod claims;
mod event_source;
mod flags;
mod gap;
mod primaries;
mod subscription;

use std::fmt;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::client::{Client, Service};
use crate::error::Result;
use crate::handler::{self, HandlerOutput};
use crate::limits;
use event_source::EventSource;
pub use gap::Gap;

impl Client {
    /// Returns a builder for a listener for keys that expire. Listeners with one name share the events.
    ///
    /// The pattern is a Redis glob over the application's own keys, with no prefix added. Redis
    /// sends these events late and keeps none, so prefer [`timers`](Self::timers) for new work.
    pub fn on_expired(
        &self,
        name: impl Into<String>,
        pattern: impl Into<String>,
    ) -> ListenerBuilder {
        ListenerBuilder {
            client: self.clone(),
            name: name.into(),
            pattern: pattern.into(),
            concurrency: 64,
            on_gap: None,
        }
    }
}

/// A listener's options.
#[must_use = "a listener runs only once it is spawned"]
pub struct ListenerBuilder {
    client: Client,
    name: String,
    pattern: String,
    concurrency: usize,
    on_gap: Option<Arc<dyn Fn(Gap) + Send + Sync>>,
}

impl ListenerBuilder {
    /// How many handlers run at once. The default is 64.
    pub fn concurrency(mut self, concurrency: usize) -> Result<Self> {
        self.concurrency =
            limits::check_range("concurrency", concurrency, limits::CONCURRENCY_RANGE)?;
        Ok(self)
    }

    /// Calls `report` whenever events may have been missed, besides logging a warning.
    pub fn on_gap(mut self, report: impl Fn(Gap) + Send + Sync + 'static) -> Self {
        self.on_gap = Some(Arc::new(report));
        self
    }

    /// Starts the listener on the current tokio runtime. It receives every event once this returns.
    ///
    /// # Panics
    /// Outside a runtime, as `tokio::spawn` does.
    pub async fn spawn<H, F>(self, handler: H) -> Result<Listener>
    where
        H: FnOnce(ExpiredKey) -> F + Clone + Send + 'static,
        F: Future<Output: HandlerOutput> + Send + 'static,
    {
        limits::check_name_length("listener's name", &self.name)?;
        limits::check_name_length("pattern", &self.pattern)?;
        let client = self.client.clone();
        let feed = Arc::new(EventSource {
            name: self.name.clone(),
            pattern: self.pattern.clone(),
            channel: client
                .get_layout()
                .get_internal_name(&format!("markers:{}", self.name)),
            id: client.get_driver().get_identity().create_unique_id(),
            backlog: Default::default(),
            marks: Default::default(),
            passed_over: Default::default(),
            stop: Default::default(),
        });
        let attaching = Arc::clone(&feed);
        let attach = async move |backend: Arc<crate::backend::Backend>| {
            backend
                .transport
                .retry_request(|| attaching.attach_all(&backend))
                .await
        };
        let attached = client.get_driver().run_with_backend(attach).await?;
        let following = client
            .get_driver()
            .spawn_task(|backend| Arc::clone(&feed).follow(backend, attached));
        let dispatch = |service| self.dispatch(feed, following, service, handler);
        Ok(Listener(client.spawn_service(dispatch)))
    }

    /// Claims only as many events as can start at once, so that a slow replica takes fewer.
    async fn dispatch<H, F>(
        self,
        feed: Arc<EventSource>,
        mut following: AbortOnDropHandle<()>,
        service: Service,
        handler: H,
    ) where
        H: FnOnce(ExpiredKey) -> F + Clone + Send + 'static,
        F: Future<Output: HandlerOutput> + Send + 'static,
    {
        let mut running = JoinSet::new();
        let mut listening = true;
        loop {
            while running.try_join_next().is_some() {}
            for gap in feed.backlog.take_gaps() {
                self.report(gap).await;
            }
            if service.is_stopping() {
                feed.stop.cancel();
            }
            let room = self.concurrency - running.len();
            if room > 0 && !feed.backlog.is_empty() {
                let feed = Arc::clone(&feed);
                let driver = self.client.get_driver();
                let claim =
                    driver.spawn_task(async move |backend| feed.claim(&backend, room).await);
                for key in claim.await.unwrap_or_default() {
                    let key = ExpiredKey(key);
                    let span = tracing::info_span!("expired", listener = ?self.name, ?key);
                    running
                        .spawn(service.scope_future(handle(handler.clone(), key).instrument(span)));
                }
                continue;
            }
            if !listening && running.is_empty() {
                return;
            }
            tokio::select! {
                Some(_) = running.join_next() => {}
                () = feed.backlog.changed.notified() => {}
                _ = &mut following, if listening => listening = false,
                () = service.wait_for_stop(), if !feed.stop.is_cancelled() => {}
            }
        }
    }

    async fn report(&self, gap: Gap) {
        tracing::warn!(listener = ?self.name, ?gap, "expiry events may have been missed");
        if let Some(report) = &self.on_gap {
            handle(async |gap| report(gap), gap).await;
        }
    }
}

async fn handle<T, F: Future<Output: HandlerOutput>>(handler: impl FnOnce(T) -> F, input: T) {
    if let Err(mishap) = handler::call_handler(handler, input).await {
        tracing::error!(error = ?mishap.message, "expiry handler failed");
    }
}

impl fmt::Debug for ListenerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerBuilder")
            .field("name", &self.name)
            .field("pattern", &self.pattern)
            .finish_non_exhaustive()
    }
}

/// A running listener. Dropping the handle leaves it running.
#[derive(Debug, Clone)]
pub struct Listener(Service);

impl Listener {
    /// Stops listening, and waits for the events already received, which other listeners may lack.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

/// The name of a key that has expired. `Display` replaces bytes that are not UTF-8.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExpiredKey(Vec<u8>);

impl ExpiredKey {
    /// The name exactly as Redis had it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The name, if it is UTF-8.
    pub fn to_str(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }
}

impl AsRef<[u8]> for ExpiredKey {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for ExpiredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for ExpiredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}
