//! Sends a batch of operations to one primary, normally in one round trip.

use std::ops::Range;

use redis::Value;

use super::decoder::decode_replies;
use super::encoder::encode_call;
use super::handle::Backend;
use super::identity::ClientIdentity;
use super::operation::Operation;
use super::reply::Reply;
use crate::transport::{Failure, Session, Slot};

/// Operations for one primary and connection role. `slots[i]` is the slot of `operations[i]`.
#[derive(Default)]
pub(crate) struct RoutedOperations {
    pub slots: Vec<Slot>,
    pub operations: Vec<Operation>,
}

impl FromIterator<(Slot, Operation)> for RoutedOperations {
    /// Sorts the operations as the script requires: by slot, with releases before acquisitions.
    fn from_iter<I: IntoIterator<Item = (Slot, Operation)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by_key(|(slot, operation)| (*slot, operation.is_acquire()));
        let (slots, operations) = pairs.into_iter().unzip();
        Self { slots, operations }
    }
}

/// Returns one reply for each operation, or a failure that applies to all of them.
pub(crate) async fn execute_operations(
    backend: &Backend,
    identity: &ClientIdentity,
    session: &Session,
    RoutedOperations { slots, operations }: &RoutedOperations,
) -> Result<Vec<Reply>, Failure> {
    let Some(first_operation) = operations.first() else {
        return Ok(Vec::new());
    };
    let role = first_operation.action.get_connection_role();
    // A misconfigured server receives no acquisitions, but held locks must still be renewed and
    // released. Operations that are not sent keep `initial_reply`; all others overwrite it.
    let misconfiguration = session.node_info.misconfiguration.clone();
    let allows_acquire = misconfiguration.is_none();
    let initial_reply = misconfiguration.map_or(Reply::NotOwner, Reply::Failed);
    let mut replies = vec![initial_reply; operations.len()];

    // Each range of indexes into `operations` becomes one script call.
    let mut pending_ranges = Vec::new();
    let mut start_index = 0;
    for slot_group in slots.chunk_by(|a, b| a == b) {
        let send_count = operations[start_index..][..slot_group.len()]
            .iter()
            .take_while(|operation| allows_acquire || !operation.is_acquire())
            .count();
        pending_ranges.extend((send_count > 0).then_some(start_index..start_index + send_count));
        start_index += slot_group.len();
    }

    while !pending_ranges.is_empty() {
        let encode_range = |range: &Range<usize>| {
            let (slot, operations) = (slots[range.start], &operations[range.clone()]);
            encode_call(&backend.layout, identity, session, slot, operations)
        };
        let calls: Vec<_> = pending_ranges.iter().map(encode_range).collect();
        let result = backend.transport.run_calls(session, role, &calls).await;
        // Unless one call contains every operation, this may be the second round trip, and the
        // first may have taken effect even if this one was never sent.
        let call_replies = result.map_err(|failure| match pending_ranges.first() {
            Some(first_range) if first_range.len() == operations.len() => failure,
            _ => failure.with_outcome_unknown(true),
        })?;
        let sent_ranges = std::mem::take(&mut pending_ranges);
        for (range, call_reply) in sent_ranges.into_iter().zip(call_replies) {
            if range.len() > 1 && may_be_key_specific_error(&call_reply.value) {
                // Send each operation in its own call, so that only the affected keys fail.
                pending_ranges.extend(range.map(|index| index..index + 1));
                continue;
            }
            let decode_range =
                |value| decode_replies(&operations[range.clone()], value, &call_reply.replica_ack);
            match call_reply.value.and_then(decode_range) {
                Ok(range_replies) => drop(replies.splice(range, range_replies)),
                Err(failure) => replies[range].fill(Reply::Failed(failure)),
            }
        }
    }
    for reply in &replies {
        if let Reply::Failed(failure) = reply {
            session.close_if_demoted(failure);
        }
    }
    Ok(replies)
}

/// Returns whether Redis rejected a call before running it, with an error that a single key can
/// cause: `TRYAGAIN` while its slot migrates, or `NOPERM` from an ACL key pattern.
fn may_be_key_specific_error(value: &Result<Value, Failure>) -> bool {
    matches!(value, Ok(Value::ServerError(error)) if matches!(error.code(), "TRYAGAIN" | "NOPERM"))
}
