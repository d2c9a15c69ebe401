//! One cycle of acquire, body and release with each lock, at its default settings.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis_lock_runtime::{Client, redis_lock};

const LEASE: Duration = Duration::from_secs(30);
const HAND_WRITTEN_RETRY_INTERVAL: Duration = Duration::from_millis(50);

static RELEASE_SCRIPT: LazyLock<redis::Script> = LazyLock::new(|| {
    redis::Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0",
    )
});

pub const IMPLEMENTATION_NAMES: [&str; 4] =
    ["redis-lock", "rslock", "async-redis-lock", "hand-written"];

/// A client of one lock implementation.
pub enum LockClient {
    RedisLock(Client),
    Rslock(rslock::LockManager),
    AsyncRedisLock(async_redis_lock::Locker),
    HandWritten(MultiplexedConnection),
}

impl LockClient {
    /// Returns one client of each implementation, in the order of [`IMPLEMENTATION_NAMES`].
    pub async fn connect_all_implementations(url: &str) -> Result<[Self; 4]> {
        let redis_client = redis::Client::open(url)?;
        Ok([
            Self::RedisLock(Client::builder(url).build()?),
            Self::Rslock(rslock::LockManager::new(vec![url])),
            Self::AsyncRedisLock(async_redis_lock::Locker::from_redis_url(url).await?),
            Self::HandWritten(redis_client.get_multiplexed_async_connection().await?),
        ])
    }

    /// Retries a peer that times out. redis-lock is not retried: `Busy` fails the benchmark.
    pub async fn run_cycle(&self, key_index: usize, body: impl Future<Output = ()>) -> Result<()> {
        let format_key = || format!("lock:bench:{key_index}");
        match self {
            Self::RedisLock(client) => run_with_attribute(client, key_index, body).await?,
            Self::Rslock(manager) => {
                let lock = manager
                    .acquire_no_guard(format_key().as_bytes(), LEASE)
                    .await?;
                body.await;
                manager.unlock(&lock).await;
            }
            Self::AsyncRedisLock(locker) => {
                let lock = loop {
                    match locker.acquire(format_key()).await {
                        Err(async_redis_lock::Error::Timeout) => {}
                        result => break result?,
                    }
                };
                body.await;
                lock.release().await?;
            }
            Self::HandWritten(connection) => {
                run_with_hand_written_lock(connection.clone(), &format_key(), body).await?
            }
        }
        Ok(())
    }
}

#[redis_lock(key = "bench:{key_index}", client = client)]
async fn run_with_attribute(
    client: &Client,
    key_index: usize,
    body: impl Future<Output = ()>,
) -> Result<()> {
    body.await;
    Ok(())
}

async fn run_with_hand_written_lock(
    mut redis: MultiplexedConnection,
    key: &str,
    body: impl Future<Output = ()>,
) -> Result<()> {
    static NEXT_TOKEN: AtomicU64 = AtomicU64::new(0);
    let token = NEXT_TOKEN.fetch_add(1, Ordering::Relaxed);
    let mut set_command = redis::cmd("SET");
    set_command
        .arg(key)
        .arg(token)
        .arg("NX")
        .arg("PX")
        .arg(LEASE.as_millis() as u64);
    while !set_command.query_async::<bool>(&mut redis).await? {
        tokio::time::sleep(HAND_WRITTEN_RETRY_INTERVAL).await;
    }
    body.await;
    Ok(RELEASE_SCRIPT
        .key(key)
        .arg(token)
        .invoke_async(&mut redis)
        .await?)
}
