//! Builds the names of keys and channels in storage format version 1.

use crate::limits::RESERVED_PREFIX;
use crate::transport::Slot;

/// A key that stores metadata for one lock, or for all locks of a slot. It is in the same slot.
#[derive(Clone, Copy)]
pub(crate) enum AuxiliaryKey<'a> {
    /// The slot's last fencing token.
    Fence,
    /// Exists during `restart_grace`, and blocks all acquisitions in the slot.
    Grace,
    /// The wait queue of the lock with this key.
    Queue(&'a str),
    /// The readers or permit holders of the lock with this key.
    Members(&'a str),
    /// The tick record of the lock with this key.
    Tick(&'a str),
    /// The expiry events that listeners have claimed since a marker.
    Events(&'a str),
}

impl AuxiliaryKey<'_> {
    /// Returns the lock key of a tick record. `name` is the part of the record's Redis key that
    /// follows [`RESERVED_PREFIX`].
    pub fn parse_tick_key(name: &str) -> Option<&str> {
        name.strip_prefix('{')
            .and_then(|tagged_name| tagged_name.split_once('}'))
            .map_or(name, |(_hash_tag, untagged_name)| untagged_name)
            .strip_prefix("tick:")
    }
}

#[derive(Clone)]
pub(crate) struct KeyLayout {
    prefix: String,
}

impl KeyLayout {
    pub fn new(prefix: &str) -> Self {
        let prefix = prefix.to_owned();
        Self { prefix }
    }

    pub fn get_prefix(&self) -> &str {
        &self.prefix
    }

    pub fn get_lock_key(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    /// Returns the full name of a channel, or of a key that need not share a slot with a lock.
    pub fn get_internal_name(&self, name: &str) -> String {
        [&self.prefix, RESERVED_PREFIX, name].concat()
    }

    pub fn get_auxiliary_key(&self, slot: Slot, key: AuxiliaryKey<'_>) -> String {
        let mut name = String::new();
        self.write_auxiliary_key(&mut name, slot, key);
        name
    }

    /// Appends the Redis key for `key` in `slot` to `name`.
    pub fn write_auxiliary_key(&self, name: &mut String, slot: Slot, key: AuxiliaryKey<'_>) {
        name.extend([&self.prefix, RESERVED_PREFIX]);
        match slot {
            Slot::Unsharded => {}
            #[cfg(feature = "cluster")]
            Slot::Cluster { hash_tag, .. } => {
                let mut digits = core::fmt::NumBuffer::new();
                name.extend(["{", hash_tag.format_into(&mut digits), "}"]);
            }
        }
        name.extend(match key {
            AuxiliaryKey::Fence => ["fence", ""],
            AuxiliaryKey::Grace => ["grace", ""],
            AuxiliaryKey::Queue(lock_key) => ["q:", lock_key],
            AuxiliaryKey::Members(lock_key) => ["m:", lock_key],
            AuxiliaryKey::Tick(lock_key) => ["tick:", lock_key],
            AuxiliaryKey::Events(marker) => ["events:", marker],
        });
    }
}
