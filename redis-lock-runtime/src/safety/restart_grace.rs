//! Pauses acquisitions after a restart, until every lease that Redis may have lost has expired.

use std::time::Duration;

use redis::Value;

use crate::clock::to_millis;
use crate::transport::{Connection, Failure, ServerInfo, Slot, decode_value};

const MAX_KEYS_PER_PIPELINE: usize = 2048;

/// Returns how much of `restart_grace` remains, or `None` if the server has not restarted since
/// it had `previous_run_id` or the grace period is over.
pub(super) fn get_remaining_grace(
    server_info: &ServerInfo,
    previous_run_id: &str,
    restart_grace: Duration,
) -> Option<Duration> {
    let has_restarted = server_info.get_run_id().as_deref() != Some(previous_run_id);
    let remaining_grace = restart_grace.saturating_sub(server_info.get_uptime());
    (has_restarted && !remaining_grace.is_zero()).then_some(remaining_grace)
}

/// Sets the grace key of each of `slots` that the node owns. No client acquires a lock while the
/// grace key of its slot exists.
pub(super) async fn write_grace_keys(
    connection: &Connection,
    slots: &[Slot],
    get_grace_key: impl Fn(Slot) -> String,
    remaining_grace: Duration,
) -> Result<(), Failure> {
    // A cluster node refuses writes for its first seconds. Send one key first to detect that.
    let (first_slot, other_slots) = slots.split_at(1);
    for slots in [first_slot]
        .into_iter()
        .chain(other_slots.chunks(MAX_KEYS_PER_PIPELINE))
    {
        let mut pipeline = redis::pipe();
        for slot in slots {
            let command = pipeline.cmd("SET").arg(get_grace_key(*slot)).arg(1);
            command.arg("NX").arg("PX").arg(to_millis(remaining_grace));
        }
        for reply in connection.send_pipeline(&pipeline).await? {
            match reply {
                Value::ServerError(error) if error.code() == "MOVED" => {}
                reply => drop(decode_value::<Value>(reply)?),
            }
        }
    }
    Ok(())
}
