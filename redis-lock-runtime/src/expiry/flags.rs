//! Makes Redis send expiry events.

use std::collections::HashMap;

use crate::transport::{Connection, Failure, FailureKind};

const SETTING: &str = "notify-keyspace-events";

#[derive(PartialEq)]
pub(super) enum FlagStatus {
    Present,
    Added,
    /// `CONFIG` is blocked.
    Unknown,
}

/// Adds the flags that we need to those that are set.
pub(super) async fn enable(connection: &Connection) -> Result<FlagStatus, Failure> {
    let configure = async {
        let get = redis::cmd("CONFIG").arg("GET").arg(SETTING).take();
        let mut settings: HashMap<String, String> = connection.run_query(&get).await?;
        let flags = settings.remove(SETTING).unwrap_or_default();
        if flags.contains('E') && flags.contains(['x', 'A']) {
            return Ok(FlagStatus::Present);
        }
        let set = redis::cmd("CONFIG")
            .arg("SET")
            .arg(SETTING)
            .arg(flags + "Ex")
            .take();
        connection.run_query(&set).await.map(|()| FlagStatus::Added)
    };
    match configure.await {
        Err(failure) if failure.kind != FailureKind::Outage => Ok(FlagStatus::Unknown),
        outcome => outcome,
    }
}

pub(super) fn missing() -> Failure {
    let text = format!(
        "Redis sends no expiry events, and CONFIG is blocked: add the flags Ex to its {SETTING} setting"
    );
    Failure::new(FailureKind::Misconfigured, text)
}
