//! Access to one timer set in Redis, through the operations of `manage.lua`.

use std::sync::Arc;

use redis::{FromRedisValue, ToRedisArgs};

use super::keys::TimerKeys;
use crate::client::Client;
use crate::clock::to_millis;
use crate::error::Result;
use crate::limits;
use crate::transport::{Script, lua};

static MANAGE_SCRIPT: Script = lua!(
    "../backend/lua/common.lua",
    "lua/record.lua",
    "lua/manage.lua"
);

pub(super) trait ScriptArgs: ToRedisArgs + Send + Sync + 'static {}
impl<T: ToRedisArgs + Send + Sync + 'static> ScriptArgs for T {}

pub(super) trait ScriptReply: FromRedisValue + Send + 'static {}
impl<T: FromRedisValue + Send + 'static> ScriptReply for T {}

/// The name and keys of a timer set, and the client that connects to its Redis.
#[derive(Debug, Clone)]
pub(super) struct TimerStore {
    pub client: Client,
    pub name: Arc<str>,
    pub keys: Arc<TimerKeys>,
}

impl TimerStore {
    pub fn new(client: &Client, name: &str) -> Self {
        Self {
            client: client.clone(),
            name: name.into(),
            keys: Arc::new(TimerKeys::new(client.get_layout(), name)),
        }
    }

    pub fn check_name(&self) -> Result<()> {
        limits::check_name_length("timers' name", &self.name)
    }

    /// Runs a read-only `operation`.
    pub async fn execute_read<T: ScriptReply>(
        &self,
        operation: &'static str,
        args: impl ScriptArgs,
    ) -> Result<T> {
        self.call_script(operation, None, args).await
    }

    /// Runs an `operation` that modifies a timer. Redis caches the reply for as long as the request
    /// can be retried or still be in transit, so the operation takes effect at most once.
    pub async fn execute_write<T: ScriptReply>(
        &self,
        operation: &'static str,
        args: impl ScriptArgs,
    ) -> Result<T> {
        let settings = self.client.get_settings();
        let reply_ttl_ms = to_millis(settings.unavailable_after + settings.get_request_timeout());
        let request_id = self.client.get_driver().get_identity().create_unique_id();
        let reply_cache_key = Some(self.keys.get_reply_cache_key());
        self.call_script(operation, reply_cache_key, (request_id, reply_ttl_ms, args))
            .await
    }

    async fn call_script<T: ScriptReply>(
        &self,
        operation: &'static str,
        reply_cache_key: Option<String>,
        args: impl ScriptArgs,
    ) -> Result<T> {
        self.check_name()?;
        let keys = Arc::clone(&self.keys);
        self.client
            .get_driver()
            .call_script(keys.get_due_key().to_owned(), move |session, _| {
                if operation == "set" {
                    session.check_configuration()?;
                }
                Ok(MANAGE_SCRIPT
                    .build_call(keys.state_keys.len() + reply_cache_key.iter().len())
                    .add_arg(&keys.state_keys)
                    .add_arg(&reply_cache_key)
                    .add_arg(operation)
                    .add_arg(session.get_deadline_ms())
                    .add_arg(&args))
            })
            .await
    }
}
