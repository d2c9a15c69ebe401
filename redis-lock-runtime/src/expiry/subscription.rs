//! One subscription to one primary, and the proofs that it works.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::backlog::{EventIdGenerator, is_wanted};
use super::event_source::EventSource;
use super::flags::{self, FlagStatus};
use crate::backend::{AuxiliaryKey, Backend};
use crate::clock::to_unix_millis;
use crate::mutex::lock_mutex;
use crate::transport::{Connection, Failure, Node};

pub(super) struct Subscription {
    feed: Arc<EventSource>,
    node: Arc<Node>,
    pub connection: Connection,
    /// Where `CONFIG` is blocked, the key that we expire to see whether events come.
    probe: Option<String>,
    heard: Arc<ReceivedMessages>,
}

#[derive(Default)]
struct ReceivedMessages {
    marker: AtomicBool,
    probe: AtomicBool,
}

impl Subscription {
    pub async fn open(
        feed: &Arc<EventSource>,
        backend: &Backend,
        node: &Arc<Node>,
    ) -> Result<Self, Failure> {
        let events = format!("__keyevent@{}__:expired", backend.settings.credentials.db);
        let slot = backend
            .transport
            .get_slot_map()
            .await?
            .find_slot_on_node(node);
        let slot = slot.ok_or_else(|| Failure::from_outage("the node serves no slot"))?;
        let probe = backend
            .layout
            .get_auxiliary_key(slot, AuxiliaryKey::Events(&feed.id));
        let heard = Arc::<ReceivedMessages>::default();

        let on_message = {
            let (feed, namer) = (
                Arc::clone(feed),
                Mutex::new(EventIdGenerator::new(Arc::clone(node))),
            );
            let (events, prefix) = (events.clone(), backend.settings.prefix.clone());
            let (probe, heard) = (probe.clone(), Arc::clone(&heard));
            move |channel: &[u8], text: &[u8]| {
                if channel != events.as_bytes() {
                    lock_mutex(&namer).mark(text);
                    heard.marker.store(true, Ordering::Relaxed);
                } else if is_wanted(text, &feed.pattern, &prefix) {
                    lock_mutex(&namer).hear(text, &feed.backlog);
                } else if text == probe.as_bytes() {
                    heard.probe.store(true, Ordering::Relaxed);
                }
            }
        };
        let connection = node.open_connection(Some(Box::new(on_message))).await?;
        if let Some(unfit) = node
            .get_info()
            .and_then(|facts| facts.misconfiguration.clone())
        {
            return Err(unfit);
        }
        let flags = flags::enable(&connection).await?;
        // In this order, so that no event after our first marker is missed.
        connection.subscribe(&events).await?;
        connection.subscribe(&feed.channel).await?;
        let line = Self {
            feed: Arc::clone(feed),
            node: Arc::clone(node),
            connection,
            probe: (flags == FlagStatus::Unknown).then_some(probe),
            heard,
        };
        line.mark().await?;
        if let Some(probe) = &line.probe {
            line.expire(probe).await?;
        }
        Ok(line)
    }

    /// Publishes a marker. Hearing it proves that the line is alive, and read up to here.
    pub async fn mark(&self) -> Result<(), Failure> {
        let facts = self.node.get_info();
        let now = facts.map_or(0, |facts| to_unix_millis(facts.clock.get_time()));
        let count = self.feed.marks.fetch_add(1, Ordering::Relaxed);
        let marker = format!("{now}.{}.{count}", self.feed.id);
        let publish = redis::cmd("PUBLISH")
            .arg(&self.feed.channel)
            .arg(marker)
            .take();
        self.heard.marker.store(false, Ordering::Relaxed);
        self.connection.run_query::<()>(&publish).await?;
        // Newer servers send us our own message only after the reply.
        self.connection.send_command(&redis::cmd("PING")).await?;
        match self.heard.marker.load(Ordering::Relaxed) {
            true => Ok(()),
            false => Err(Failure::from_outage(
                "the subscription delivers no messages",
            )),
        }
    }

    /// Makes sure that Redis still sends events, since anybody may overwrite the flags.
    pub async fn check_flags(&self) -> Result<(), Failure> {
        if let Some(probe) = &self.probe {
            return self.expire(probe).await;
        }
        match flags::enable(&self.connection).await? {
            FlagStatus::Present => {}
            FlagStatus::Added => self
                .feed
                .unheard(&self.node, "its expiry events were turned off"),
            FlagStatus::Unknown => return Err(Failure::from_outage("CONFIG has been blocked")),
        }
        Ok(())
    }

    async fn expire(&self, probe: &str) -> Result<(), Failure> {
        let arm = redis::cmd("SET").arg(probe).arg(1).arg("PX").arg(1).take();
        self.connection.run_query::<()>(&arm).await?;
        // Touching a key that is due expires it at once.
        let touch = redis::cmd("GET").arg(probe).take();
        while self
            .connection
            .run_query::<Option<u8>>(&touch)
            .await?
            .is_some()
        {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.mark().await?;
        match self.heard.probe.swap(false, Ordering::Relaxed) {
            true => Ok(()),
            false => Err(flags::missing()),
        }
    }
}
