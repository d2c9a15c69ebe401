//! Parses the messages that scripts publish on a client's channel.

/// Identifies the acquire request of this client that a notification is addressed to.
#[derive(Clone, Copy)]
pub(crate) struct AcquireRequestId<'a> {
    pub serial: u64,
    pub tick: Option<u64>,
    /// The lock's key, without the prefix.
    pub key: &'a str,
}

pub(crate) enum Notification<'a> {
    /// The lock is reserved for the request, until `WAITER_TTL` after attempt `attempt_index`.
    Handoff {
        request_id: AcquireRequestId<'a>,
        attempt_index: u32,
        fence: u64,
        reserved_fence_count: u16,
    },
    /// The lock or a permit may be available, so the request should make another attempt.
    Retry(AcquireRequestId<'a>),
    /// `key` has been force-released, so its holders should verify their leases.
    Verify { key: &'a str },
}

impl<'a> Notification<'a> {
    /// Parses one of these messages, where `<request>` is `<serial> <tick or -> <prefix><key>`:
    ///
    /// - `offer <attempt_index> <fence> <reserved_fence_count> <request>`
    /// - `look <request>`
    /// - `check <key>`
    pub fn parse(message: &'a [u8], prefix: &str) -> Option<Self> {
        let parse_request_id = |text: &'a str| {
            let mut fields = text.splitn(3, ' ');
            Some(AcquireRequestId {
                serial: fields.next()?.parse().ok()?,
                tick: fields.next()?.parse().ok(),
                key: fields.next()?.strip_prefix(prefix)?,
            })
        };
        let (message_type, payload) = str::from_utf8(message).ok()?.split_once(' ')?;
        let mut fields = payload.splitn(4, ' ');
        match message_type {
            "offer" => Some(Self::Handoff {
                attempt_index: fields.next()?.parse().ok()?,
                fence: fields.next()?.parse().ok()?,
                reserved_fence_count: fields.next()?.parse().ok()?,
                request_id: parse_request_id(fields.next()?)?,
            }),
            "look" => parse_request_id(payload).map(Self::Retry),
            "check" => Some(Self::Verify { key: payload }),
            _ => None,
        }
    }
}
