//! Encodes the operations of one slot as one script call.
//!
//! `lua/batch.lua` and `lua/renew.lua` document the order of the keys and arguments.

use core::fmt::NumBuffer;
use std::fmt::Write;

use super::identity::ClientIdentity;
use super::key_layout::{AuxiliaryKey, KeyLayout};
use super::mode::Mode;
use super::operation::{Action, Operation};
use crate::clock::to_millis;
use crate::transport::{Script, ScriptCall, Session, Slot, lua};

static BATCH_SCRIPT: Script = lua!(
    "lua/batch.lua",
    "lua/common.lua",
    "lua/grant.lua",
    "lua/lock_value.lua",
    "lua/queue.lua",
    "lua/tick_record.lua",
    "lua/tick.lua",
    "lua/acquire.lua",
    "lua/release.lua",
    "lua/deferred_ops.lua"
);
static RENEW_SCRIPT: Script = lua!("lua/common.lua", "lua/lock_value.lua", "lua/renew.lua");

/// `operations` must be either all renewals, or releases followed by acquisitions.
pub(super) fn encode_call(
    layout: &KeyLayout,
    identity: &ClientIdentity,
    session: &Session,
    slot: Slot,
    operations: &[Operation],
) -> ScriptCall {
    let extra_key_count = operations.iter().filter_map(get_extra_key).count();
    let is_renewal = operations.first().is_some_and(Operation::is_renewal);
    let mut encoder = Encoder {
        layout,
        identity,
        slot,
        call: match is_renewal {
            true => RENEW_SCRIPT.build_call(operations.len() + extra_key_count),
            false => BATCH_SCRIPT.build_call(2 + 2 * operations.len() + extra_key_count),
        },
        buffer: String::with_capacity(128),
    };
    match is_renewal {
        true => encoder.add_renewals(operations),
        false => encoder.add_releases_and_acquisitions(session, operations),
    }
    encoder.call
}

struct Encoder<'a> {
    layout: &'a KeyLayout,
    identity: &'a ClientIdentity,
    slot: Slot,
    call: ScriptCall,
    /// Holds the argument that is being formatted. It is reused to avoid an allocation for each.
    buffer: String,
}

impl Encoder<'_> {
    fn add_renewals(&mut self, operations: &[Operation]) {
        for operation in operations {
            self.add_lock_key(operation);
            if let Some(extra_key) = get_extra_key(operation) {
                self.add_auxiliary_key(extra_key);
            }
        }
        self.call.command.arg(&self.identity.process_name);
        for operation in operations {
            if let Action::Renew {
                permit_index,
                lease,
                ..
            } = operation.action
            {
                self.add_token(operation);
                self.call.command.arg(permit_index).arg(to_millis(lease));
            }
        }
    }

    fn add_releases_and_acquisitions(&mut self, session: &Session, operations: &[Operation]) {
        self.add_auxiliary_key(AuxiliaryKey::Fence);
        self.add_auxiliary_key(AuxiliaryKey::Grace);
        for operation in operations {
            self.add_auxiliary_key(AuxiliaryKey::Queue(&operation.key));
        }
        for operation in operations {
            self.add_lock_key(operation);
        }
        for extra_key in operations.iter().filter_map(get_extra_key) {
            self.add_auxiliary_key(extra_key);
        }
        let release_count = operations
            .iter()
            .take_while(|operation| !operation.is_acquire())
            .count();
        self.call
            .command
            .arg(operations.len())
            .arg(release_count)
            .arg(session.node_info.required_ack_count > 0)
            .arg(session.get_deadline_ms())
            .arg(&self.identity.process_name)
            .arg(&self.identity.channel_prefix);
        // Run-length encoding: consecutive operations that differ only in their key share
        // arguments.
        for group in operations.chunk_by(|a, b| a.owner == b.owner && a.action == b.action) {
            self.call.command.arg(group.len());
            self.add_token(&group[0]);
            write_options(&mut self.buffer, &group[0]);
            self.flush_buffer();
        }
    }

    fn add_lock_key(&mut self, operation: &Operation) {
        self.buffer
            .extend([self.layout.get_prefix(), &operation.key]);
        self.flush_buffer();
    }

    fn add_auxiliary_key(&mut self, key: AuxiliaryKey<'_>) {
        self.layout
            .write_auxiliary_key(&mut self.buffer, self.slot, key);
        self.flush_buffer();
    }

    fn add_token(&mut self, operation: &Operation) {
        self.identity.write_token(&mut self.buffer, operation.owner);
        self.flush_buffer();
    }

    /// Appends `buffer` to the call as one argument, and clears it.
    fn flush_buffer(&mut self) {
        self.call.command.arg(&self.buffer);
        self.buffer.clear();
    }
}

/// Returns the members key or the tick record key, if `operation` accesses one.
fn get_extra_key(operation: &Operation) -> Option<AuxiliaryKey<'_>> {
    let key = &operation.key;
    match &operation.action {
        _ if operation.owner.mode != Mode::Exclusive => Some(AuxiliaryKey::Members(key)),
        Action::Acquire { options, .. } if options.tick.is_some() => Some(AuxiliaryKey::Tick(key)),
        Action::Release { tick_result, .. } if tick_result.is_some() => {
            Some(AuxiliaryKey::Tick(key))
        }
        _ => None,
    }
}

/// Writes the space-separated options that `lua/acquire.lua` or `lua/release.lua` parses.
fn write_options(buffer: &mut String, operation: &Operation) {
    let is_exclusive = operation.owner.mode == Mode::Exclusive;
    let mut write_numbers = |numbers: &[u64]| {
        for number in numbers {
            buffer.extend([number.format_into(&mut NumBuffer::new()), " "]);
        }
        buffer.pop();
    };
    match &operation.action {
        Action::Acquire {
            options,
            permit_count,
            reserves_fences,
            joins_queue,
            attempt_index,
        } => {
            // A permit count of 0 marks an exclusive lock, for the fast path in `lua/grant.lua`.
            let permit_count = if is_exclusive { 0 } else { *permit_count };
            write_numbers(&[
                to_millis(options.lease),
                u64::from(permit_count),
                u64::from(*reserves_fences),
                u64::from(*joins_queue),
                u64::from(*attempt_index),
            ]);
            if let Some(tick) = &options.tick {
                let _ = write!(
                    buffer,
                    " {} {} {} {} {}",
                    tick.scheduled_at_ms,
                    tick.previous_tick_ms,
                    tick.keep_until_ms,
                    u8::from(tick.rerun_unfinished),
                    tick.zone_and_schedule
                );
            }
        }
        // Empty options select the fast path in `lua/batch.lua`.
        Action::Release {
            min_hold_remaining,
            tick_result: None,
            ..
        } if is_exclusive && min_hold_remaining.is_zero() => {}
        Action::Release {
            permit_indexes,
            min_hold_remaining,
            tick_result,
        } => {
            write_numbers(&[
                to_millis(*min_hold_remaining),
                u64::from(*permit_indexes.start()),
                u64::from(*permit_indexes.end()),
            ]);
            if let Some((outcome, duration_ms)) = tick_result {
                let _ = write!(buffer, " {} {duration_ms}", outcome.as_str());
            }
        }
        Action::Renew { .. } => {}
    }
}
