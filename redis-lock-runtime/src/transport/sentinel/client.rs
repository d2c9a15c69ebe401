//! Discovers the sentinels, and queries them concurrently.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::aggregate::{build_replica_report, find_newest_view, get_majority_size};
use super::view::{Fields, SentinelView};
use crate::config::{Address, Settings, get_printable_text};
use crate::mutex::lock_mutex;
use crate::transport::connection::{Connection, decode_value};
use crate::transport::failure::{Failure, FailureKind};
use crate::transport::reconnecting_connection::ReconnectingConnection;
use crate::transport::replica_report::ReplicaReport;

/// How long a query waits for the other sentinels after the first successful reply.
const REMAINING_REPLIES_TIMEOUT: Duration = Duration::from_millis(250);

pub(in crate::transport) struct SentinelClient {
    settings: Arc<Settings>,
    /// The name under which the sentinels monitor the primary and its replicas.
    group_name: String,
    /// One connection for each seed, and for each sentinel that the last query discovered.
    connections: Mutex<HashMap<Address, Arc<ReconnectingConnection>>>,
    /// The configuration epoch of the primary that was last accepted. Each failover increases it.
    accepted_epoch: Mutex<u64>,
}

impl SentinelClient {
    pub fn new(settings: Arc<Settings>, group_name: String) -> Self {
        let seeds = settings.seeds.iter();
        let connections = seeds.map(|seed| (seed.clone(), Arc::default())).collect();
        Self {
            settings,
            group_name,
            connections: Mutex::new(connections),
            accepted_epoch: Mutex::new(0),
        }
    }

    /// Returns the primary of the configuration with the highest epoch.
    pub async fn query_primary_address(&self) -> Result<Address, Failure> {
        let views = self.query_all_views().await?;
        let mut accepted_epoch = lock_mutex(&self.accepted_epoch);
        // A lower epoch from a minority is stale: those sentinels missed a failover. A lower epoch
        // is accepted if a majority replied, because rebuilt sentinels start again from epoch 0.
        let has_majority = views.len() >= get_majority_size(&views);
        let view = find_newest_view(&views)
            .filter(|view| view.epoch >= *accepted_epoch || has_majority)
            .ok_or_else(|| {
                Failure::from_outage(format!(
                    "only {} of the sentinels replied, with a stale config-epoch below {}",
                    views.len(),
                    *accepted_epoch
                ))
            })?;
        *accepted_epoch = view.epoch;
        Ok(view.primary.clone())
    }

    pub async fn query_replica_report(&self, primary: &Address) -> ReplicaReport {
        match self.query_all_views().await {
            Ok(views) => build_replica_report(&views, primary),
            Err(failure) => ReplicaReport::Unavailable(failure),
        }
    }

    /// Returns the view of each sentinel that replies before the query's deadline. Fails if none
    /// does.
    ///
    /// A sentinel that is first listed in one of the replies is queried in the same call.
    async fn query_all_views(&self) -> Result<Vec<SentinelView>, Failure> {
        let connections = lock_mutex(&self.connections).clone();
        let mut queries: FuturesUnordered<_> = connections
            .into_iter()
            .map(|(address, connection)| self.query_view(address, connection))
            .collect();
        let unavailable_after = self.settings.unavailable_after;
        let mut deadline = Instant::now() + unavailable_after;
        let mut last_failure = Failure::from_outage(format!(
            "no reply within unavailable_after={unavailable_after:?}"
        ));
        let mut views: Vec<SentinelView> = Vec::new();
        while let Ok(Some(result)) = timeout_at(deadline, queries.next()).await {
            match result {
                // A sentinel that is known by both its host name and its IP address counts once.
                Ok(view) if views.iter().any(|other| other.id == view.id) => {}
                Ok(view) => {
                    deadline = deadline.min(Instant::now() + REMAINING_REPLIES_TIMEOUT);
                    for address in &view.other_sentinels {
                        let mut connections = lock_mutex(&self.connections);
                        if !connections.contains_key(address) {
                            let connection = connections.entry(address.clone()).or_default();
                            queries.push(self.query_view(address.clone(), Arc::clone(connection)));
                        }
                    }
                    views.push(view);
                }
                Err(failure) => last_failure = failure,
            }
        }
        if views.is_empty() {
            let message = format!("sentinel: {last_failure}");
            return Err(Failure::new(last_failure.kind, message));
        }
        lock_mutex(&self.connections).retain(|address, _| {
            let lists_address = |view: &SentinelView| view.other_sentinels.contains(address);
            self.settings.seeds.contains(address) || views.iter().any(lists_address)
        });
        Ok(views)
    }

    async fn query_view(
        &self,
        address: Address,
        connection: Arc<ReconnectingConnection>,
    ) -> Result<SentinelView, Failure> {
        let open_connection = || {
            let (settings, address) = (Arc::clone(&self.settings), address.clone());
            let close_token = CancellationToken::new();
            async move {
                let credentials = &settings.sentinel_credentials;
                Connection::open(&settings, &address, credentials, close_token, None).await
            }
        };
        let mut pipeline = redis::pipe();
        pipeline.cmd("SENTINEL").arg("MYID");
        for subcommand in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS"] {
            let command = pipeline.cmd("SENTINEL").arg(subcommand);
            command.arg(&self.group_name);
        }
        let connection = connection
            .get_or_open_connection(None, open_connection)
            .await?;
        // `query_all_views` drops this future at its deadline. The request runs in a task, so that
        // it still reaches its timeout and closes an unresponsive connection.
        let task = tokio::spawn(async move { connection.send_pipeline(&pipeline).await });
        let replies = task.await.map_err(Failure::from_outage)??;
        // Index 1 is the reply to `SENTINEL MASTER`.
        if let Some(Value::ServerError(error)) = replies.get(1)
            && let Some(message) =
                self.describe_url_error(&address, error.details().unwrap_or_default())
        {
            return Err(Failure::new(FailureKind::Misconfigured, message));
        }
        let (id, group, (host, port), replicas, sentinels): (
            _,
            Fields,
            _,
            Vec<Fields>,
            Vec<Fields>,
        ) = decode_value(Value::Array(replies))?;
        let primary = Address::Tcp(host, port);
        Ok(SentinelView::new(
            id, primary, &group, &replicas, &sentinels,
        ))
    }

    /// Returns a message if `server_error`, from `address`, shows that the URL is incorrect.
    fn describe_url_error(&self, address: &Address, server_error: &str) -> Option<String> {
        if server_error.contains("No such master") {
            let group_name = get_printable_text(&self.group_name).unwrap_or("…");
            return Some(format!(
                "no primary is named {group_name:?} on {address}: check the name in the URL"
            ));
        }
        server_error.contains("unknown command").then(|| {
            format!(
                "{address} is not a sentinel: check the port, or write the URL as redis://host:port"
            )
        })
    }
}
