//! The identifiers of a client in Redis: its ID, its channel and its owner tokens.

use core::fmt::NumBuffer;
use std::sync::atomic::{AtomicU64, Ordering};

use super::key_layout::KeyLayout;
use super::operation::OwnerToken;
use crate::error::{Error, Result};

pub(crate) struct ClientIdentity {
    /// 16 random hexadecimal digits.
    pub id: String,
    /// `<pid>@<host>`.
    pub process_name: String,
    /// A client's notification channel is this prefix followed by its `id`.
    pub channel_prefix: String,
    next_unique_id: AtomicU64,
}

impl ClientIdentity {
    pub fn new(layout: &KeyLayout) -> Result<Self> {
        let random_id = getrandom::u64().map_err(|error| {
            Error::from_unavailable(format!("cannot generate a random client ID: {error}"))
        })?;
        let host = gethostname::gethostname();
        Ok(Self {
            id: format!("{random_id:016x}"),
            process_name: format!("{}@{}", std::process::id(), host.to_string_lossy()),
            channel_prefix: layout.get_internal_name("wake:"),
            next_unique_id: AtomicU64::new(0),
        })
    }

    /// Returns an ID that is unique across all clients and contains no whitespace.
    pub fn create_unique_id(&self) -> String {
        let sequence_number = self.next_unique_id.fetch_add(1, Ordering::Relaxed);
        format!("{}.{sequence_number}", self.id)
    }

    pub fn get_channel(&self) -> String {
        format!("{}{}", self.channel_prefix, self.id)
    }

    /// Appends `rl1:<id>:<serial>:<mode>;` to `buffer`. The mode is the permit count, or `s` for a
    /// reader.
    pub fn write_token(&self, buffer: &mut String, owner: OwnerToken) {
        let (mut serial_digits, mut mode_digits) = (NumBuffer::new(), NumBuffer::new());
        let permit_count = owner.mode.get_permit_count();
        let mode = permit_count.map_or("s", |count| count.format_into(&mut mode_digits));
        let serial = owner.serial.format_into(&mut serial_digits);
        buffer.extend(["rl1:", &self.id, ":", serial, ":", mode, ";"]);
    }

    /// Returns the entry of a reader or permit holder in the lock's members key.
    pub fn format_member(&self, owner: OwnerToken, permit_index: u16) -> String {
        let mut token = String::new();
        self.write_token(&mut token, owner);
        format!("{token}{permit_index} {}", self.process_name)
    }
}
