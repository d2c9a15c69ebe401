//! Helpers for the contract suite.

use redis::FromRedisValue;
use redis_lock_tests::Fixture;

/// Sends `command`, `redis_key` and `args` to the primary that serves `redis_key`, which includes
/// any prefix.
#[track_caller]
pub fn query_key<T: FromRedisValue>(
    fixture: &Fixture,
    command: &str,
    redis_key: &str,
    args: &[&str],
) -> T {
    let primary = fixture.connect_to_primary(redis_key);
    primary.run_query(&[&[command, redis_key], args].concat())
}

pub fn collect_sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// Returns sorted names that start with `prefix`, enough to hash to every primary of a cluster.
pub fn generate_names(prefix: &str) -> Vec<String> {
    (0..30).map(|index| format!("{prefix}{index:02}")).collect()
}
