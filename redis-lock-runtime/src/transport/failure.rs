//! Classifies connection errors and Redis errors by how the caller should handle them.

use std::fmt;
use std::sync::Arc;

use redis::{ErrorKind, RedisError};

use crate::error::Error;

/// Substrings of the transient errors with which Redis rejects a request before any write.
/// `TOOLATE` comes from this crate's scripts, for a request that arrives after its deadline.
const TRANSIENT_ERROR_PATTERNS: [&str; 12] = [
    "READONLY",
    "LOADING",
    "BUSY ",
    "TRYAGAIN",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "NOREPLICAS",
    "NOSCRIPT",
    "MOVED ",
    "ASK ",
    "TOOLATE",
    "max number of clients",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// A transient failure. The request is retried until `unavailable_after` has elapsed.
    Outage,
    /// Redis rejects the request for an unknown period, for example when it is out of memory. Only
    /// waiters without a deadline continue to wait.
    Refused,
    /// Authentication or certificate verification failed, or an ACL forbids the request.
    Denied,
    /// The deployment is incompatible with the client's settings.
    Misconfigured,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    /// Whether Redis may have executed the request, or may still execute it.
    pub outcome_unknown: bool,
    message: Arc<str>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            outcome_unknown: false,
            message: message.to_string().into(),
        }
    }

    pub fn from_outage(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Outage, message)
    }

    pub fn from_release_timeout() -> Self {
        Self::from_outage("timed out waiting for Redis to confirm a release")
    }

    pub fn from_unexpected_reply(description: impl fmt::Display) -> Self {
        let message = format!("unexpected reply: {description}");
        Self::new(FailureKind::Refused, message).with_outcome_unknown(true)
    }

    pub fn from_restart_grace(remaining_ms: u64) -> Self {
        let message = format!(
            "the server restarted and may have lost locks that are still held; \
             acquisitions resume in {remaining_ms} ms, when restart_grace ends"
        );
        Self::new(FailureKind::Refused, message)
    }

    /// Classifies an error reply. It matches substrings of `message` instead of the error code,
    /// because Redis 6.2 wraps the error of a command inside a script in a generic `ERR`.
    pub fn from_server(message: &str) -> Self {
        let contains_any =
            |patterns: &[&str]| patterns.iter().any(|pattern| message.contains(pattern));
        let (kind, outcome_unknown) = if contains_any(&["WRONGPASS", "NOAUTH"]) {
            (FailureKind::Denied, false)
        } else if contains_any(&["NOPERM", "ACL failure", "can't run this command"]) {
            // A script may have written before it reached the forbidden command.
            (FailureKind::Denied, true)
        } else if contains_any(&["OOM ", "MISCONF"]) {
            (FailureKind::Refused, false)
        } else if contains_any(&["CROSSSLOT", "DB index", "SELECT is not allowed"]) {
            (FailureKind::Misconfigured, false)
        } else if contains_any(&TRANSIENT_ERROR_PATTERNS) {
            (FailureKind::Outage, false)
        } else {
            (FailureKind::Refused, true)
        };
        Self::new(kind, message).with_outcome_unknown(outcome_unknown)
    }

    pub fn with_outcome_unknown(self, outcome_unknown: bool) -> Self {
        Self {
            outcome_unknown,
            ..self
        }
    }

    /// Returns whether a replica rejected a write. This depends on `message` containing Redis's
    /// original error text.
    pub(super) fn is_from_replica(&self) -> bool {
        self.message.contains("READONLY")
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        match (error.kind(), error.code()) {
            // The username is omitted, because `redis://secret@host` parses a password as one.
            (ErrorKind::AuthenticationFailed, _) => Self::new(
                FailureKind::Denied,
                "authentication failed; check username and password \
                 (for a sentinel, sentinel_username and sentinel_password)",
            ),
            (_, Some("NOAUTH")) => Self::new(
                FailureKind::Denied,
                "authentication required (NOAUTH); set password \
                 (for a sentinel, sentinel_password)",
            ),
            // Redis's text is discarded: it quotes the arguments of `HELLO`, including the
            // password.
            _ if error.to_string().contains("unknown command") => Self::new(
                FailureKind::Misconfigured,
                "the server does not support a required command; use Redis 6.2 or later, or Valkey",
            ),
            (_, Some(code)) => {
                Self::from_server(&format!("{code} {}", error.detail().unwrap_or_default()))
            }
            _ if error.to_string().contains("certificate") => Self::new(FailureKind::Denied, error),
            (_, None) => Self::from_outage(error).with_outcome_unknown(true),
        }
    }
}

impl From<redis::ParsingError> for Failure {
    fn from(error: redis::ParsingError) -> Self {
        Self::from_unexpected_reply(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            FailureKind::Misconfigured => Self::from_invalid_input(failure),
            _ => Self::from_unavailable(failure),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
