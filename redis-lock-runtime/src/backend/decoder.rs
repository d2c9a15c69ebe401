//! Decodes the value of a script call into one reply for each of its operations.

use std::time::Duration;

use redis::Value;

use super::holder::parse_lock_value;
use super::operation::{Action, Operation};
use super::reply::{GrantReply, Reply};
use crate::transport::{Failure, ReplicaAck, decode_value};

// The status codes that `lua/batch.lua` defines.
const OCCUPIED: i64 = 1;
const NOT_OWNER: i64 = 2;
const TICK_TAKEN: i64 = 3;
const PERMIT_MISMATCH: i64 = 4;
const PERMITS_GRANTED: i64 = 5;
const RERUN: i64 = 6;
const RESTART_GRACE: i64 = 7;
const FAILED: i64 = 8;

/// Returns one reply for each of `operations`, from the `value` of their script call.
pub(super) fn decode_replies(
    operations: &[Operation],
    value: Value,
    replica_ack: &ReplicaAck,
) -> Result<Vec<Reply>, Failure> {
    let needs_replica_ack = !matches!(replica_ack, ReplicaAck::NotNeeded);
    let mut replies = match operations.first().is_some_and(Operation::is_renewal) {
        true => decode_renewal_replies(operations, value)?,
        false => decode_batch_replies(operations, value, needs_replica_ack)?,
    };
    // Without the acknowledgement, a failover may undo the call or may already have replaced this
    // primary. Only a failure and a lost lease are reported unchanged.
    if let ReplicaAck::Missing(failure) = replica_ack {
        for (operation, reply) in operations.iter().zip(&mut replies) {
            *reply = match (&operation.action, &*reply) {
                (_, Reply::Failed(_)) | (Action::Renew { .. }, Reply::NotOwner) => continue,
                (Action::Release { .. }, Reply::Succeeded) => Reply::ReleasedUnreplicated,
                // The reply was `NotOwner`, so this operation is known to have released nothing.
                (Action::Release { .. }, _) => {
                    Reply::Failed(failure.clone().with_outcome_unknown(false))
                }
                _ => Reply::Failed(failure.clone()),
            };
        }
    }
    Ok(replies)
}

/// Decodes the value of `lua/renew.lua`: the numbers of the operations whose lease is lost.
fn decode_renewal_replies(operations: &[Operation], value: Value) -> Result<Vec<Reply>, Failure> {
    let mut replies = vec![Reply::Succeeded; operations.len()];
    for operation_number in decode_value::<Vec<usize>>(value)? {
        *get_reply_mut(&mut replies, operation_number)? = Reply::NotOwner;
    }
    Ok(replies)
}

/// Decodes the value of `lua/batch.lua`.
///
/// It starts with the fence and the reserved fence count. A status follows for each operation whose
/// result is not the default success: `10 * operation_number + status_code`, then a number and a
/// string if that code has them.
fn decode_batch_replies(
    operations: &[Operation],
    value: Value,
    needs_replica_ack: bool,
) -> Result<Vec<Reply>, Failure> {
    let mut read_value = create_value_reader(value)?;
    let grant_with_reserved_fences = GrantReply {
        fence: decode_value(read_value())?,
        reserved_fence_count: decode_value(read_value())?,
        permit_count: 1,
        rerun_tick: None,
    };
    let grant = GrantReply {
        reserved_fence_count: 0,
        ..grant_with_reserved_fences
    };
    let build_default_reply = |operation: &Operation| match operation.action {
        Action::Acquire {
            reserves_fences: true,
            ..
        } => Reply::Granted(grant_with_reserved_fences),
        Action::Acquire { .. } => Reply::Granted(grant),
        _ => Reply::Succeeded,
    };
    let mut replies: Vec<_> = operations.iter().map(build_default_reply).collect();
    while let Value::Int(status) = read_value() {
        let (operation_number, status_code) = (status as usize / 10, status % 10);
        let reply = get_reply_mut(&mut replies, operation_number)?;
        let number: Option<i64> = match status_code {
            NOT_OWNER | TICK_TAKEN => None,
            _ => decode_value(read_value())?,
        };
        // A negative number is an unknown TTL.
        let number = number.and_then(|number| u64::try_from(number).ok());
        let bytes: Vec<u8> = match status_code {
            OCCUPIED | FAILED => decode_value(read_value())?,
            _ => Vec::new(),
        };
        let text = String::from_utf8_lossy(&bytes);
        *reply = match (status_code, number) {
            (OCCUPIED, expires_in_ms) => Reply::Occupied {
                expires_in: expires_in_ms.map(Duration::from_millis),
                holder: parse_lock_value(&text).map(|(_, holder)| Box::new(holder)),
                needs_replica_ack,
            },
            (NOT_OWNER, _) => Reply::NotOwner,
            (TICK_TAKEN, _) => Reply::TickTaken,
            (PERMIT_MISMATCH, Some(permit_count)) => Reply::PermitMismatch(permit_count as u32),
            (PERMITS_GRANTED, Some(permit_count)) => Reply::Granted(GrantReply {
                permit_count: permit_count as u16,
                ..grant
            }),
            (RERUN, rerun_tick) => Reply::Granted(GrantReply {
                rerun_tick,
                ..grant
            }),
            (RESTART_GRACE, remaining_ms) => {
                Reply::Failed(Failure::from_restart_grace(remaining_ms.unwrap_or(0)))
            }
            _ => Reply::Failed(Failure::from_server(&text).with_outcome_unknown(true)),
        };
    }
    Ok(replies)
}

/// Returns a function that returns each element of the script's `value` in order, and then nil.
///
/// A scalar `value` is a fence with no reserved fences and no statuses.
fn create_value_reader(value: Value) -> Result<impl FnMut() -> Value, Failure> {
    let elements = match value.extract_error()? {
        Value::Array(elements) => elements,
        fence => vec![fence, Value::Int(0)],
    };
    let mut elements = elements.into_iter();
    Ok(move || elements.next().unwrap_or_default())
}

/// `operation_number` is a Lua index, which starts at 1.
fn get_reply_mut(replies: &mut [Reply], operation_number: usize) -> Result<&mut Reply, Failure> {
    let operation_count = replies.len();
    let reply = replies.get_mut(operation_number.wrapping_sub(1));
    reply.ok_or_else(|| {
        Failure::from_unexpected_reply(format!(
            "operation number {operation_number} is outside 1..={operation_count}"
        ))
    })
}
