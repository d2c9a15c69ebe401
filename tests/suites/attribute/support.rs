//! Helpers for running annotated functions and recording their events.

use std::sync::{Arc, Mutex};

use redis_lock_runtime::{Client, Error, current};
use redis_lock_tests::{Fixture, run_with_timeout};

pub type LockResult<T = ()> = Result<T, Error>;

/// Runs `calls` with `client` as the client of annotated functions.
pub async fn run_with_client<T>(client: &Client, calls: impl Future<Output = T>) -> T {
    run_with_timeout("the annotated functions to return", client.scope(calls)).await
}

/// Runs `calls` with an in-memory client, for tests that do not depend on Redis.
pub async fn run_in_memory<T>(calls: impl Future<Output = T>) -> T {
    run_with_client(&Client::in_memory(), calls).await
}

/// Returns the key that the calling body holds. Panics if `current()` is `None`.
pub fn get_held_key() -> LockResult<String> {
    Ok(current()
        .expect("the body runs under a lock")
        .key()
        .to_owned())
}

/// Returns `Ok(value)`. Panics if `current()` is `None`.
pub fn assert_under_lock<T>(value: T) -> LockResult<T> {
    get_held_key().map(|_| value)
}

pub fn assert_send<T: Send>(value: T) -> T {
    value
}

/// Simulates another library's lock on `key`, with a TTL of 600 s.
pub fn set_foreign_lock(fixture: &Fixture, key: &str) {
    let redis_key = fixture.get_redis_key(key);
    fixture
        .redis
        .run_command(&["SET", &redis_key, "other", "PX", "600000"]);
}

/// A list of events, in order. Clones share the same list.
#[derive(Clone, Default)]
pub struct EventLog(Arc<Mutex<Vec<&'static str>>>);

impl EventLog {
    pub fn push(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }

    pub fn take_events(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Returns a value that logs `event` when it is dropped.
    pub fn log_on_drop(&self, event: &'static str) -> DropCallback {
        let log = self.clone();
        DropCallback::new(move || log.push(event))
    }
}

/// Calls a function when it is dropped.
pub struct DropCallback(Box<dyn FnMut() + Send>);

impl DropCallback {
    pub fn new(callback: impl FnMut() + Send + 'static) -> Self {
        Self(Box::new(callback))
    }

    /// Does nothing. Calling it makes a body capture the value.
    pub fn mark_used(&self) {}
}

impl Drop for DropCallback {
    fn drop(&mut self) {
        (self.0)();
    }
}
