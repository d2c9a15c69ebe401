//! The sharing mode of a lock.

/// How many holders a lock allows at the same time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// One holder.
    Exclusive,
    /// Up to this many holders, each with one permit.
    Permits(u32),
    /// Any number of readers.
    Shared,
}

impl Mode {
    pub(crate) fn from_permit_count(permit_count: u32) -> Self {
        match permit_count {
            1 => Self::Exclusive,
            _ => Self::Permits(permit_count),
        }
    }

    /// Returns `None` for [`Self::Shared`], which has no limit.
    pub(crate) fn get_permit_count(self) -> Option<u32> {
        match self {
            Self::Exclusive => Some(1),
            Self::Permits(permit_count) => Some(permit_count),
            Self::Shared => None,
        }
    }
}
