//! Reads a server's properties from `INFO`, or from `HELLO` if `INFO` is unavailable.

use std::collections::HashMap;
use std::time::Duration;

use redis::{InfoDict, Value};

use super::connection::{Connection, decode_value};
use super::failure::{Failure, FailureKind};

/// A parsed `INFO` reply.
pub(crate) struct ServerInfo(InfoDict);

impl ServerInfo {
    fn get_string(&self, field_name: &str) -> Option<String> {
        self.0.get(field_name)
    }

    pub fn get_run_id(&self) -> Option<String> {
        self.get_string("run_id")
    }

    pub fn is_cluster(&self) -> bool {
        self.0.get("cluster_enabled") == Some(1)
    }

    pub fn is_sentinel(&self) -> bool {
        self.0.contains_key(&"sentinel_masters")
    }

    pub fn is_replica(&self) -> bool {
        self.get_string("role").is_some_and(|role| role == "slave")
    }

    /// Returns a lower bound on the uptime. `uptime_in_seconds` can be up to a second too high,
    /// because Redis subtracts two times that it has rounded down to seconds.
    pub fn get_uptime(&self) -> Duration {
        let uptime_seconds: u64 = self.0.get("uptime_in_seconds").unwrap_or(0);
        Duration::from_secs(uptime_seconds.saturating_sub(1))
    }

    /// Returns the seconds since the last acknowledgement from each connected, synchronized
    /// replica.
    pub fn get_replica_lags(&self) -> impl Iterator<Item = u64> {
        (0..)
            .map_while(|index| self.get_string(&format!("slave{index}")))
            .filter(|replica| replica.contains("state=online"))
            .map(|replica| {
                let mut fields = replica.split(',');
                let lag = fields.find_map(|field| field.strip_prefix("lag="));
                lag.and_then(|lag| lag.parse().ok()).unwrap_or(0)
            })
    }

    /// Returns `maxmemory-policy`, or `None` if the server has no memory limit to enforce.
    pub fn get_active_maxmemory_policy(&self) -> Option<String> {
        self.0.get::<u64>("maxmemory").filter(|limit| *limit > 0)?;
        self.get_string("maxmemory_policy")
    }
}

/// Runs `INFO`. Returns `None` if an ACL forbids the command or it has been renamed.
pub(super) async fn query_server_info(
    connection: &Connection,
) -> Result<Option<ServerInfo>, Failure> {
    match decode_value(connection.send_command(&redis::cmd("INFO")).await?) {
        Ok(fields) => Ok(Some(ServerInfo(fields))),
        Err(failure) if failure.kind == FailureKind::Outage => Err(failure),
        Err(_) => Ok(None),
    }
}

/// Returns one field of the reply to `HELLO`, which no ACL can forbid, or `""` if it is missing.
pub(super) async fn query_hello_field(
    connection: &Connection,
    field_name: &str,
) -> Result<String, Failure> {
    let mut fields: HashMap<String, Value> =
        connection.run_query(redis::cmd("HELLO").arg(3)).await?;
    fields
        .remove(field_name)
        .map_or(Ok(String::new()), decode_value)
}
