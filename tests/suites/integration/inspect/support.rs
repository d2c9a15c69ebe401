//! Helpers for the inspect suite.

use redis_lock_runtime::Listing;

/// Reads all of `listing`, and returns the names of its items, sorted and without duplicates.
pub async fn collect_sorted_names<T: Send + 'static>(
    listing: Listing<T>,
    get_name: impl Fn(T) -> String,
) -> Vec<String> {
    let items = listing.all().await.unwrap();
    let mut names: Vec<_> = items.into_iter().map(get_name).collect();
    names.sort();
    // `SCAN` may return a key more than once while Redis resizes its hash table.
    names.dedup();
    names
}
