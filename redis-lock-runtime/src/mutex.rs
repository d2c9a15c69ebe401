//! Locks a standard mutex without handling poisoning at each call site.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` and ignores poisoning. No user code runs while this crate's mutexes are locked, so
/// a panic in user code cannot leave their contents inconsistent.
pub(crate) fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
