//! Re-entry: a call for a key that an enclosing body already holds.

use std::sync::Arc;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use super::held::HeldKey;
use crate::backend::Mode;
use crate::error::{Error, Result};

/// Excludes conflicting sibling calls, which re-enter the same key inside the same body.
#[expect(dead_code, reason = "the guards are stored only for their destructors")]
pub(super) enum ReentryGuard {
    Read(OwnedRwLockReadGuard<()>),
    Write(OwnedRwLockWriteGuard<()>),
}

impl HeldKey {
    /// Rejects a nested call that would deadlock by waiting for its own caller to release this key.
    pub fn check_reentry(&self, mode: Mode, has_tick: bool) -> Result<()> {
        let request = &self.waiter.request;
        let key = &request.key;
        if self.mode != Mode::Exclusive && self.mode != mode {
            return Err(Error::from_invalid_input(format!(
                "lock {key:?} cannot be acquired in mode {mode:?} inside a body that holds it in \
                 mode {:?}",
                self.mode
            )));
        }
        if has_tick && request.options.tick.is_none() {
            return Err(Error::from_invalid_input(format!(
                "a tick of {key:?} cannot be claimed inside a body that holds that key; set \
                 once_per on the outer call"
            )));
        }
        Ok(())
    }

    /// Waits until no sibling call holds this key in a mode that conflicts with `mode`.
    pub async fn acquire_reentry_guard(&self, mode: Mode) -> ReentryGuard {
        let reentry_lock = Arc::clone(self.reentry_lock.get_or_init(Box::default));
        // With tokio's cooperative budget exhausted, an unlocked `reentry_lock` would return
        // `Pending`, and a caller whose deadline has passed would report it as busy.
        tokio::task::coop::unconstrained(async {
            match mode {
                Mode::Shared => ReentryGuard::Read(reentry_lock.read_owned().await),
                _ => ReentryGuard::Write(reentry_lock.write_owned().await),
            }
        })
        .await
    }
}
