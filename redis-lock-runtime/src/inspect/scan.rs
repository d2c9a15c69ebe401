//! Runs `SCAN` on every primary.

use std::sync::Arc;

use crate::backend::Backend;
use crate::client::Client;
use crate::listing::Listing;
use crate::transport::{ConnectionRole, Node};

/// The primaries that remain to be scanned (`None` before the first page), and the `SCAN` cursor
/// of the last primary in that list.
type ScanPosition = (Option<Vec<Arc<Node>>>, u64);

/// Lists the keys that match the Redis glob `pattern`. Keys that are not UTF-8 are skipped, because
/// this library writes none.
pub(super) fn scan_keys(client: Client, pattern: String) -> Listing<String> {
    Listing::from_pages((None, 0), move |(primaries, cursor): ScanPosition| {
        let (client, pattern) = (client.clone(), pattern.clone());
        let read_page = async move |backend: Arc<Backend>| {
            let mut primaries = match primaries {
                Some(primaries) => primaries,
                None => backend
                    .transport
                    .retry_request(|| backend.transport.get_slot_map())
                    .await?
                    .primaries
                    .clone(),
            };
            let Some(primary) = primaries.pop() else {
                return Ok((Vec::new(), None));
            };
            let mut command = redis::cmd("SCAN");
            command
                .arg(cursor)
                .arg("MATCH")
                .arg(pattern)
                .arg("COUNT")
                .arg(1000);
            let send_command = async || {
                primary
                    .get_session(ConnectionRole::Calls, None)
                    .await?
                    .connection
                    .run_query(&command)
                    .await
            };
            let (next_cursor, keys): (u64, Vec<Vec<u8>>) =
                backend.transport.retry_request(send_command).await?;
            primaries.extend((next_cursor != 0).then_some(primary));
            let keys = keys
                .into_iter()
                .filter_map(|key| String::from_utf8(key).ok());
            Ok((keys.collect(), Some((Some(primaries), next_cursor))))
        };
        async move { client.get_driver().run_with_backend(read_page).await }
    })
}

/// Returns a Redis glob that matches exactly `text`.
pub(super) fn escape_glob(text: &str) -> String {
    let escape_character = |character| {
        let is_special = r"*?[]\".contains(character);
        [is_special.then_some('\\'), Some(character)]
    };
    text.chars().flat_map(escape_character).flatten().collect()
}
