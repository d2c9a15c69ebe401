//! [`Held`], a non-owning handle to a held lock, and the task-local handle of the running body.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use once_cell::race::OnceBox;
use smallvec::SmallVec;
use tokio::sync::RwLock;

use crate::backend::Mode;
use crate::engine::{Grant, WaiterHandle};

tokio::task_local! {
    /// The lock of the innermost body that is being polled.
    pub(super) static CURRENT_LOCK: Held;
}

/// Returns the lock that the running body holds. If calls are nested, returns the innermost lock.
///
/// Returns `None` outside a body, and in a task that the body spawned. A lock that is held through
/// a [`Guard`](crate::Guard) is never returned.
pub fn current() -> Option<Held> {
    CURRENT_LOCK.try_get().ok()
}

/// A handle to a held lock's key, fencing token and loss signal.
///
/// It does not keep the lock held. After the release, it reports the lock as lost.
#[derive(Clone)]
pub struct Held(Arc<LockScope>);

/// The keys that one call holds, linked to those of the calls that enclose it.
struct LockScope {
    /// Sorted by key, and never empty.
    held_keys: HeldKeys,
    /// The instance ID of the client. A call re-enters only the keys of its own client.
    client_id: usize,
    /// The lock of the body in which this call was made.
    enclosing_lock: Option<Held>,
}

pub(super) type HeldKeys = SmallVec<HeldKey, 1>;

/// One key of a held lock.
pub(super) struct HeldKey {
    /// The waiter of the call that acquired the key. Re-entrant calls share it.
    pub waiter: Arc<WaiterHandle>,
    pub grant: Grant,
    pub mode: Mode,
    /// Provides mutual exclusion among the calls that re-enter this key directly inside its body.
    pub reentry_lock: OnceBox<Arc<RwLock<()>>>,
}

impl HeldKey {
    pub fn new(waiter: Arc<WaiterHandle>, grant: Grant, mode: Mode) -> Self {
        Self {
            waiter,
            grant,
            mode,
            reentry_lock: OnceBox::new(),
        }
    }

    fn get_key(&self) -> &str {
        &self.waiter.request.key
    }
}

impl Held {
    pub(super) fn new(held_keys: HeldKeys, client_id: usize, enclosing_lock: Option<Self>) -> Self {
        Self(Arc::new(LockScope {
            held_keys,
            client_id,
            enclosing_lock,
        }))
    }

    /// Returns the key, without the client's prefix. For a key list, returns the first key in
    /// sorted order.
    pub fn key(&self) -> &str {
        self.0.held_keys[0].get_key()
    }

    /// Returns the fencing token, which is greater for each exclusive holder of [`key`](Self::key)
    /// than for the previous holder. In a timer's handler, it increases with each run of that
    /// timer ID.
    ///
    /// Send the token with each write, and make the data store reject a token that is lower than
    /// one it has already seen.
    pub fn fence(&self) -> u64 {
        self.get_grant().fence
    }

    /// Returns the fencing token of `key`, or `None` if `key` is not one of this lock's keys.
    pub fn fence_of(&self, key: &str) -> Option<u64> {
        self.find_key(key).map(|held_key| held_key.grant.fence)
    }

    /// Returns whether the lock has been lost, so that it no longer guarantees exclusion. Once this
    /// returns true, it always returns true.
    pub fn is_lost(&self) -> bool {
        self.find_lost_key().is_some()
    }

    /// Waits until the lock is lost.
    pub async fn lost(&self) {
        match self.0.held_keys.as_slice() {
            [held_key] => held_key.waiter.wait_for_loss().await,
            held_keys => {
                let loss_futures = held_keys
                    .iter()
                    .map(|held_key| Box::pin(held_key.waiter.wait_for_loss()));
                futures_util::future::select_all(loss_futures).await;
            }
        }
    }

    /// Returns the time until the lock is considered lost if no further renewal succeeds.
    pub fn lease_left(&self) -> Duration {
        self.0
            .held_keys
            .iter()
            .map(|held_key| held_key.waiter.get_remaining_lease())
            .min()
            .flatten()
            .unwrap_or_default()
    }

    pub(super) fn find_lost_key(&self) -> Option<&str> {
        self.0
            .held_keys
            .iter()
            .find(|held_key| held_key.waiter.get_remaining_lease().is_none())
            .map(HeldKey::get_key)
    }

    /// Returns a handle that shares the first key's lease but reports `fence`, for work that the
    /// holder claimed after it acquired the lock.
    pub(crate) fn with_fence(&self, fence: u64) -> Self {
        let first_key = &self.0.held_keys[0];
        let grant = Grant {
            fence,
            ..first_key.grant
        };
        let held_key = HeldKey::new(Arc::clone(&first_key.waiter), grant, first_key.mode);
        Self::new([held_key].into(), self.0.client_id, None)
    }

    /// Returns the grant of the first key.
    pub(crate) fn get_grant(&self) -> Grant {
        self.0.held_keys[0].grant
    }

    fn find_key(&self, key: &str) -> Option<&HeldKey> {
        let held_keys = &self.0.held_keys;
        let index = held_keys.binary_search_by(|held_key| held_key.get_key().cmp(key));
        index.ok().map(|index| &held_keys[index])
    }

    /// Searches this lock and then its enclosing locks, from the innermost outwards, for `key` held
    /// through the client with `client_id`.
    pub(super) fn find_in_scope(&self, client_id: usize, key: &str) -> Option<&HeldKey> {
        std::iter::successors(Some(self), |held| held.0.enclosing_lock.as_ref())
            .filter(|held| held.0.client_id == client_id)
            .find_map(|held| held.find_key(key))
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("key", &self.key())
            .field("fence", &self.fence())
            .field("lost", &self.is_lost())
            .finish()
    }
}
