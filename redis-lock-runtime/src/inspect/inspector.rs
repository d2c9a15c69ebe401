//! The public API for inspecting locks, jobs and timers.

use futures_util::TryStreamExt;
use redis::FromRedisValue;

use super::scan::{escape_glob, scan_keys};
use super::status::{JobRow, JobStatus, LockRow, LockStatus};
use crate::backend::{AuxiliaryKey, parse_lock_value};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::glob::matches_pattern;
use crate::listing::Listing;
use crate::lock::check_key;
use crate::timers::TimerKeys;
use crate::transport::{Script, lua};

static INSPECT_SCRIPT: Script = lua!(
    "../backend/lua/common.lua",
    "../backend/lua/lock_value.lua",
    "../backend/lua/tick_record.lua",
    "inspect.lua"
);

/// The maximum number of status requests that a listing has in flight.
const MAX_CONCURRENT_LOOKUPS: usize = 128;

impl Client {
    /// Returns an inspector for all locks, jobs and timers under this client's prefix, including
    /// those that other instances created.
    pub fn inspect(&self) -> Inspector {
        Inspector(self.clone())
    }
}

/// Reads the status of locks, jobs and timers. It is returned by [`Client::inspect`].
///
/// Listings run `SCAN` on every primary, and return their items in no particular order.
#[derive(Debug, Clone)]
pub struct Inspector(Client);

impl Inspector {
    /// Returns the status of the lock `key`, including its holders, or `None` if it is not held.
    pub async fn lock(&self, key: &str) -> Result<Option<LockStatus>> {
        let row = self.read_lock_row(key).await?;
        Ok(row.map(|row| LockStatus::from_row(key.to_owned(), row)))
    }

    /// Lists the held locks whose keys match `pattern`, a Redis glob such as `*`.
    pub fn locks(&self, pattern: &str) -> Listing<LockStatus> {
        let prefix = self.0.get_layout().get_prefix().to_owned();
        let redis_keys = scan_keys(self.0.clone(), escape_glob(&prefix) + pattern);
        self.filter_map_keys(redis_keys, move |inspector, redis_key| {
            let key = redis_key
                .strip_prefix(&prefix)
                .filter(|key| check_key(key).is_ok())
                .map(str::to_owned);
            async move {
                match key {
                    Some(key) => inspector.lock(&key).await,
                    None => Ok(None),
                }
            }
        })
    }

    /// Returns the last run and the next tick of the job or `once_per` key `name`, or `None` if
    /// Redis has no record of a run.
    pub async fn job(&self, name: &str) -> Result<Option<JobStatus>> {
        let row: Option<JobRow> = self.call_script(name, vec![b"job".to_vec()]).await?;
        Ok(row.and_then(|row| JobStatus::from_row(name.to_owned(), row)))
    }

    /// Lists the jobs and `once_per` keys whose names match `pattern`, a Redis glob.
    pub fn jobs(&self, pattern: &str) -> Listing<JobStatus> {
        let internal_prefix = self.0.get_layout().get_internal_name("");
        let pattern = pattern.to_owned();
        // The `*` matches the hash tag that precedes `tick:` in a cluster. It can match other text
        // too, so each name is checked against `pattern` again.
        let scan_pattern = format!("{}*tick:{pattern}", escape_glob(&internal_prefix));
        let redis_keys = scan_keys(self.0.clone(), scan_pattern);
        self.filter_map_keys(redis_keys, move |inspector, redis_key| {
            let name = redis_key
                .strip_prefix(&internal_prefix)
                .and_then(AuxiliaryKey::parse_tick_key)
                .filter(|name| matches_pattern(pattern.as_bytes(), name.as_bytes()))
                .map(str::to_owned);
            async move {
                match name {
                    Some(name) => inspector.job(&name).await,
                    None => Ok(None),
                }
            }
        })
    }

    /// Lists the names that have at least one timer. Pass a name to [`Client::timers`] to query
    /// its timers.
    pub fn timer_names(&self) -> Listing<String> {
        let (prefix, suffix) = TimerKeys::get_name_affixes(self.0.get_layout());
        let scan_pattern = format!("{}*{suffix}", escape_glob(&prefix));
        let redis_keys = scan_keys(self.0.clone(), scan_pattern);
        self.filter_map_keys(redis_keys, move |_, redis_key| {
            let name = redis_key.strip_circumfix(&prefix, suffix);
            std::future::ready(Ok(name.map(str::to_owned)))
        })
    }

    /// Releases the lock `key` regardless of who holds it, and returns whether it was held.
    ///
    /// Its holders receive [`Error::Lost`]. The next holder may acquire the lock before they have
    /// stopped.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the key was written by a Redis client other than this library.
    /// The key is then not modified.
    ///
    /// # Cancellation
    /// If the future is dropped, the lock may still be released.
    pub async fn force_release(&self, key: &str) -> Result<bool> {
        let Some((value, ..)) = self.read_lock_row(key).await? else {
            return Ok(false);
        };
        if parse_lock_value(&String::from_utf8_lossy(&value)).is_none() {
            return Err(Error::from_invalid_input(format!(
                "cannot release {key:?}: the key was written by another client"
            )));
        }
        let channel_prefix = self.0.get_driver().get_identity().channel_prefix.clone();
        let args = vec![
            b"release".to_vec(),
            value,
            channel_prefix.into(),
            key.into(),
        ];
        self.call_script::<()>(key, args).await?;
        tracing::warn!(?key, "lock released by force");
        Ok(true)
    }

    /// Calls `fetch_item` concurrently for each of `redis_keys`, and lists the `Some` results.
    fn filter_map_keys<T, F>(
        &self,
        redis_keys: Listing<String>,
        fetch_item: impl Fn(Self, String) -> F + Send + 'static,
    ) -> Listing<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<Option<T>>> + Send + 'static,
    {
        let inspector = self.clone();
        let items = redis_keys
            .map_ok(move |redis_key| fetch_item(inspector.clone(), redis_key))
            .try_buffer_unordered(MAX_CONCURRENT_LOOKUPS)
            .try_filter_map(|item| std::future::ready(Ok(item)));
        Listing::new(items)
    }

    async fn read_lock_row(&self, key: &str) -> Result<Option<LockRow>> {
        self.call_script(key, vec![b"lock".to_vec()]).await
    }

    /// Runs `inspect.lua` on the lock `key`. `args` is the operation followed by its arguments.
    async fn call_script<T>(&self, key: &str, args: Vec<Vec<u8>>) -> Result<T>
    where
        T: FromRedisValue + Send + 'static,
    {
        check_key(key)?;
        let (layout, key) = (self.0.get_layout().clone(), key.to_owned());
        self.0
            .get_driver()
            .call_script(layout.get_lock_key(&key), move |_, slot| {
                let auxiliary_keys = [
                    AuxiliaryKey::Queue(&key),
                    AuxiliaryKey::Members(&key),
                    AuxiliaryKey::Tick(&key),
                ]
                .map(|auxiliary_key| layout.get_auxiliary_key(slot, auxiliary_key));
                Ok(INSPECT_SCRIPT
                    .build_call(4)
                    .add_arg(layout.get_lock_key(&key))
                    .add_arg(&auxiliary_keys)
                    .add_arg(&args))
            })
            .await
    }
}
