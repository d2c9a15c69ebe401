//! The report of expiry events that a listener has missed.

/// Events that this listener has missed. Other listeners of its name may have handled them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// It is not subscribed to a primary, and is trying to be.
    Unheard {
        /// The primary's address.
        node: String,
        /// Why not.
        reason: String,
    },
    /// It received them, but fell too far behind or could not claim them.
    Dropped {
        /// How many.
        events: u64,
    },
}
