//! Parses the holder of a lock from the values that Redis stores.

use std::time::SystemTime;

use super::mode::Mode;
use crate::clock::from_unix_millis;
use crate::error::Holder;

/// Parses `<token><since> <pid>@<host>` into the lock's mode and its first holder.
///
/// Returns `None` for a value that another library wrote.
pub(crate) fn parse_lock_value(value: &str) -> Option<(Mode, Holder)> {
    let (token, holder_text) = value.strip_prefix("rl1:")?.split_once(';')?;
    let mode = match token.rsplit_once(':')?.1 {
        "s" => Mode::Shared,
        permit_count => Mode::from_permit_count(permit_count.parse().ok()?),
    };
    Some((mode, parse_holder(holder_text)?))
}

/// Parses `<since> <pid>@<host>`.
pub(crate) fn parse_holder(text: &str) -> Option<Holder> {
    let (since_ms, process_name) = text.split_once(' ')?;
    parse_process_name(process_name, from_unix_millis(since_ms.parse().ok()?))
}

/// Parses an entry of a members key. The entry has no acquisition time, so the caller passes
/// `since`.
pub(crate) fn parse_member(entry: &str, since: SystemTime) -> Option<Holder> {
    parse_process_name(entry.split_once(' ')?.1, since)
}

fn parse_process_name(process_name: &str, since: SystemTime) -> Option<Holder> {
    let (pid, host) = process_name.split_once('@')?;
    Some(Holder {
        host: host.to_owned(),
        pid: pid.parse().ok()?,
        since,
    })
}
