//! Helper functions that the lock tests share.

use std::future::pending;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::process::Command;
use std::time::Duration;

use futures_util::future::poll_immediate;
use redis_lock_runtime::{Client, ClientBuilder, Error, Result, current, redis_lock};
use redis_lock_tests::{
    FaultProxy, Fixture, Process, run_with_timeout, secs, wait_for_value, wait_until,
};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// The Redis key of the lock `job`, which these tests contend for.
pub const JOB_REDIS_KEY: &str = "lock:job";

/// A lease short enough to expire during a test, and that is still renewed in time on a loaded
/// machine.
pub const SHORT_LEASE: Duration = secs(1);

/// At the default retry interval, this many retries take longer than any test waits.
pub const HIGH_RETRY_COUNT: u32 = 300;

/// Runs `body` under the lock `job` in an annotated function, with the settings of `client`.
#[redis_lock(key = "job", client = client)]
pub async fn run_locked<T>(client: &Client, body: impl Future<Output = T>) -> Result<T> {
    Ok(body.await)
}

/// Returns the fencing token of the enclosing locked body.
pub async fn get_current_fence() -> u64 {
    current().expect("the caller must hold a lock").fence()
}

/// Returns a builder with [`HIGH_RETRY_COUNT`] retries whose client connects directly to Redis.
pub fn create_retrying_builder(fixture: &Fixture) -> ClientBuilder {
    fixture.create_builder().retry(HIGH_RETRY_COUNT)
}

/// Returns a builder with [`HIGH_RETRY_COUNT`] retries whose client connects through the proxy.
pub fn create_retrying_proxied_builder(fixture: &Fixture) -> ClientBuilder {
    fixture.create_proxied_builder().retry(HIGH_RETRY_COUNT)
}

pub fn create_retrying_client(fixture: &Fixture) -> Client {
    create_retrying_builder(fixture).build().unwrap()
}

pub fn create_retrying_proxied_client(fixture: &Fixture) -> Client {
    create_retrying_proxied_builder(fixture).build().unwrap()
}

/// Builds a client and makes one call with it, so that it is connected and its scripts are loaded.
pub async fn connect_client(builder: ClientBuilder) -> Client {
    let client = builder.build().unwrap();
    retry_setup_step(async || client.lock("warm-up").run(async {}).await).await;
    client
}

/// Connects a client through the proxy with `retry(0)`. If a call wrongly conflicts with a key of
/// the same client, it fails with `Busy`, where a retry would hide the conflict.
pub async fn connect_without_retries(fixture: &Fixture) -> Client {
    connect_client(fixture.create_proxied_builder().retry(0)).await
}

/// Runs `step` again while it fails with `Unavailable` or `Lost`. The short timeouts that a test
/// sets for its fault can also expire during setup on a loaded machine.
pub async fn retry_setup_step<T>(step: impl AsyncFn() -> Result<T>) -> T {
    wait_for_value("the setup step to succeed", async || match step().await {
        Err(Error::Unavailable { .. } | Error::Lost { .. }) => None,
        result => Some(result.unwrap()),
    })
    .await
}

pub fn create_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Polls `call` once while the proxy stalls traffic, so that it starts but cannot complete.
pub async fn poll_once_while_stalled(fixture: &Fixture, call: impl Future + Unpin) {
    fixture.proxy.stall_traffic();
    assert!(poll_immediate(call).await.is_none());
    fixture.proxy.restore_traffic();
}

/// Drops `call` after it has sent a script call that contains `substring`, and before that request
/// reaches Redis.
pub async fn cancel_in_flight(fixture: &Fixture, mut call: impl Future + Unpin, substring: &str) {
    fixture.proxy.start_recording();
    fixture.proxy.stall_traffic();
    assert!(poll_immediate(&mut call).await.is_none());
    wait_until("the request to be sent", || {
        !fixture.proxy.get_recorded_calls(substring).is_empty()
    })
    .await;
    drop(call);
    fixture.proxy.restore_traffic();
}

/// Waits until the client behind `proxy` has made enough attempts on a held lock to be in its wait
/// queue.
pub async fn wait_until_queued(proxy: &FaultProxy) {
    let initial_call_count = proxy.get_script_call_count();
    wait_until("the waiter to join the wait queue", || {
        proxy.get_script_call_count() >= initial_call_count + 3
    })
    .await;
}

/// Asserts that the key of `job` is deleted well before the default lease would expire, and that a
/// new client can then acquire the lock.
pub async fn assert_lock_becomes_free(fixture: &Fixture) {
    wait_until("the key to be deleted", || !fixture.is_locked("job")).await;
    let client = create_retrying_client(fixture);
    let call = run_locked(&client, async {});
    run_with_timeout("a new client to acquire", call)
        .await
        .unwrap();
}

/// Sends an intercepted `request` directly to Redis, and blocks until Redis has executed it.
pub fn replay_request(fixture: &Fixture, request: &[u8]) {
    let address = (Ipv4Addr::LOCALHOST, fixture.get_server().port());
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(stream.read_to_end(&mut Vec::new()).unwrap() > 0);
}

/// Spawns a task that acquires `job` through `client`, records its critical section in the overlap
/// checker, and holds the lock until [`HolderTask::finish_body`] is called.
pub fn spawn_holder(fixture: &Fixture, client: &Client) -> HolderTask {
    let client = client.clone();
    let overlap_checker = fixture.overlap_checker.clone();
    let (entry_sender, entry_receiver) = oneshot::channel();
    let (finish_sender, finish_receiver) = oneshot::channel();
    let join_handle = tokio::spawn(async move {
        run_locked(&client, async {
            let _section = overlap_checker.enter_section("job", get_current_fence().await);
            let _ = entry_sender.send(());
            if finish_receiver.await.is_err() {
                pending::<()>().await;
            }
        })
        .await
    });
    HolderTask {
        entry_receiver,
        finish_sender,
        join_handle,
    }
}

/// A handle to the task that [`spawn_holder`] starts. Dropping it does not end the task's body.
pub struct HolderTask {
    entry_receiver: oneshot::Receiver<()>,
    finish_sender: oneshot::Sender<()>,
    pub join_handle: JoinHandle<Result<()>>,
}

impl HolderTask {
    /// Waits until the task has acquired the lock and started its body.
    pub async fn wait_for_entry(mut self) -> Self {
        let entry = run_with_timeout("the body to start", &mut self.entry_receiver).await;
        if entry.is_err() {
            let result = self.join_handle.await;
            panic!("the call returned before its body started: {result:?}");
        }
        self
    }

    /// Signals the body to finish, and returns the result of the call.
    pub async fn finish_body(self) -> Result<()> {
        let _ = self.finish_sender.send(());
        run_with_timeout("the call to return", self.join_handle)
            .await
            .unwrap()
    }

    /// Returns the result of the call without signalling the body to finish.
    pub async fn wait_for_result(self) -> Result<()> {
        run_with_timeout("the call to fail", self.join_handle)
            .await
            .unwrap()
    }
}

/// Spawns `lock_worker` with `REDIS_LOCK_URL` set to `url`.
pub fn spawn_worker(url: &str, args: &[&str]) -> Process {
    spawn_worker_with_env(&[("REDIS_LOCK_URL", url)], args)
}

/// Spawns `lock_worker` with `variables` in its environment. It inherits no `REDIS_*` variable.
pub fn spawn_worker_with_env(variables: &[(&str, &str)], args: &[&str]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lock_worker"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("REDIS_") {
            command.env_remove(name);
        }
    }
    Process::spawn(command.envs(variables.iter().copied()).args(args))
}
