//! The outcome that a tick record stores for its last run.

/// The state or result of a tick's run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The tick was claimed but its run never started, so it can be claimed again.
    Unstarted,
    /// The run is in progress.
    Running,
    /// The run completed without an error.
    Succeeded,
    /// The run returned an error.
    Failed,
    /// The run panicked.
    Panicked,
    /// The run was cancelled, lost its lease, or its process terminated.
    Unfinished,
}

impl Outcome {
    const ALL: [Self; 6] = [
        Self::Unstarted,
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Panicked,
        Self::Unfinished,
    ];

    /// Returns the lowercase name, as stored in Redis.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unstarted => "unstarted",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Panicked => "panicked",
            Self::Unfinished => "unfinished",
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|outcome| outcome.as_str() == name)
    }
}
