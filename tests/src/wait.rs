//! Waits for conditions, so that no test depends on how long a step takes.
//!
//! Each `description` completes the failure message "timed out waiting for ...".

use std::time::{Duration, Instant};

use redis_lock_runtime::Guard;

use crate::time::{ms, secs};

/// How long a test waits for any step before it fails. It is shorter than the default lease, so
/// that a test cannot mistake an expired lock for a released one.
pub const TEST_TIMEOUT: Duration = secs(20);

const POLL_INTERVAL: Duration = ms(5);

/// Polls `condition` until it is true, and fails after [`TEST_TIMEOUT`].
pub async fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    wait_until_with_timeout(TEST_TIMEOUT, description, condition).await;
}

/// Like [`wait_until`], for a `timeout` that a guarantee states or a step that is known to be slow.
pub async fn wait_until_with_timeout(
    timeout: Duration,
    description: &str,
    mut condition: impl FnMut() -> bool,
) {
    let deadline = Instant::now() + timeout;
    while !check_condition(deadline, description, &mut condition) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Like [`wait_until`], but blocks the thread.
pub fn block_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !check_condition(deadline, description, &mut condition) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Waits for the next renewal of `guard`. Fails if the lock is lost, or if its remaining lease
/// exceeds `lease`.
pub async fn wait_for_renewal(guard: &Guard, lease: Duration) {
    let mut remaining_lease = guard.lease_left();
    wait_until("a renewal", || {
        let previous_remaining_lease = std::mem::replace(&mut remaining_lease, guard.lease_left());
        assert!(
            !remaining_lease.is_zero() && remaining_lease <= lease,
            "lease_left() is {remaining_lease:?} with lease={lease:?}"
        );
        remaining_lease > previous_remaining_lease
    })
    .await;
}

/// Calls `get_value` until it returns `Some`, and fails after [`TEST_TIMEOUT`].
pub async fn wait_for_value<T>(description: &str, get_value: impl AsyncFn() -> Option<T>) -> T {
    run_with_timeout(description, async {
        loop {
            match get_value().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}

/// Awaits `future`, and fails after [`TEST_TIMEOUT`].
pub async fn run_with_timeout<T>(description: &str, future: impl IntoFuture<Output = T>) -> T {
    let result = tokio::time::timeout(TEST_TIMEOUT, future).await;
    result.unwrap_or_else(|_| panic!("timed out waiting for {description}"))
}

/// Returns the value of `condition`, and panics if it is false after `deadline`.
fn check_condition(deadline: Instant, description: &str, condition: impl FnOnce() -> bool) -> bool {
    // Read the clock first, so that a thread that was suspended past `deadline` checks once more.
    let has_timed_out = Instant::now() > deadline;
    let is_met = condition();
    assert!(
        is_met || !has_timed_out,
        "timed out waiting for {description}"
    );
    is_met
}
