//! Builds a client's transport with its key layout and safety policy.

use std::sync::Arc;

use super::key_layout::{AuxiliaryKey, KeyLayout};
use crate::config::Settings;
use crate::safety::NodeSafetyPolicy;
use crate::transport::Transport;

/// Everything that a task on the driver's runtime needs to run a script.
pub(crate) struct Backend {
    pub settings: Arc<Settings>,
    pub layout: KeyLayout,
    pub transport: Transport,
}

impl Backend {
    pub fn new(settings: Arc<Settings>) -> Self {
        let layout = KeyLayout::new(&settings.prefix);
        let grace_layout = layout.clone();
        let get_grace_key = move |slot| grace_layout.get_auxiliary_key(slot, AuxiliaryKey::Grace);
        let safety_policy = NodeSafetyPolicy::new(Arc::clone(&settings), get_grace_key);
        Self {
            transport: Transport::new(Arc::clone(&settings), Arc::new(safety_policy)),
            settings,
            layout,
        }
    }
}
