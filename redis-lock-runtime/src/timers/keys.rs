//! The Redis keys of one timer set. They share a hash tag, and therefore a cluster slot.

use std::time::SystemTime;

use crate::backend::KeyLayout;
use crate::clock::to_unix_millis;
use crate::limits::RESERVED_PREFIX;

/// The text before the timer set's name in each key. Redis ignores an empty hash tag, so the tag
/// starts with `t:` and is not empty for any name.
const NAME_PREFIX: &str = "timers:{t:";

#[derive(Debug)]
pub(crate) struct TimerKeys {
    /// The `due`, `data`, `running` and `failed` keys, in the order that the scripts expect.
    pub state_keys: [String; 4],
    /// The key, without the client's prefix, of the lock that every worker holds in shared mode.
    pub workers_lock_key: String,
    reply_cache_prefix: String,
}

impl TimerKeys {
    pub fn new(layout: &KeyLayout, name: &str) -> Self {
        let base_name = format!("{NAME_PREFIX}{name}}}");
        let build_key = |suffix| layout.get_internal_name(&format!("{base_name}:{suffix}"));
        Self {
            state_keys: ["due", "data", "running", "failed"].map(build_key),
            workers_lock_key: format!("{RESERVED_PREFIX}{base_name}:workers"),
            reply_cache_prefix: build_key("answers"),
        }
    }

    /// Returns the `due` key, which is also the name of the channel that wakes workers.
    pub fn get_due_key(&self) -> &str {
        &self.state_keys[0]
    }

    /// Returns the key of the hash that caches the reply to a write sent at the current time.
    /// Each second has its own key, because continuous writes would keep one key from expiring.
    pub fn get_reply_cache_key(&self) -> String {
        let unix_secs = to_unix_millis(SystemTime::now()) / 1000;
        format!("{}:{unix_secs}", self.reply_cache_prefix)
    }

    /// Returns the text before and after the name in the `data` key, which is the only key that
    /// every non-empty timer set has.
    pub fn get_name_affixes(layout: &KeyLayout) -> (String, &'static str) {
        (layout.get_internal_name(NAME_PREFIX), "}:data")
    }
}
