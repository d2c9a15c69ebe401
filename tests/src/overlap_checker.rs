//! Detects overlapping critical sections without relying on the library, Redis or a clock.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::Arc;

use tempfile::TempPath;

/// A log file to which each critical section appends its start and its end. The operating system
/// puts the appends of all processes in one order.
#[derive(Clone)]
pub struct OverlapChecker(Arc<LogFile>);

struct LogFile {
    file: File,
    path: PathBuf,
    /// Deletes the file on drop. Only the process that created the file has it.
    _temporary_path: Option<TempPath>,
}

/// The start of one critical section.
#[derive(Clone, Debug)]
pub struct SectionEntry {
    pub pid: u32,
    pub fence: u64,
    /// How many critical sections on the key were running at that time, including this one.
    pub concurrent_count: usize,
}

/// A running critical section. Dropping it records its end.
#[must_use]
pub struct CriticalSection {
    checker: OverlapChecker,
    key: String,
}

impl OverlapChecker {
    /// Creates an empty log. Other processes pass [`Self::get_path`] to [`Self::from_path`].
    pub fn create_log() -> Self {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        Self::open_log(path.to_path_buf(), Some(path))
    }

    /// Opens the log that another process created at `path`.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self::open_log(path.into(), None)
    }

    fn open_log(path: PathBuf, _temporary_path: Option<TempPath>) -> Self {
        let file = File::options().append(true).open(&path).unwrap();
        Self(Arc::new(LogFile {
            file,
            path,
            _temporary_path,
        }))
    }

    pub fn get_path(&self) -> &Path {
        &self.0.path
    }

    /// Records the start of a critical section on `key`.
    pub fn enter_section(&self, key: &str, fence: u64) -> CriticalSection {
        self.append_event("enter", process::id(), fence, key);
        CriticalSection {
            checker: self.clone(),
            key: key.to_owned(),
        }
    }

    /// Records that the process `pid` was killed, which ends its critical sections.
    pub fn record_kill(&self, pid: u32) {
        self.append_event("killed", pid, 0, "");
    }

    fn append_event(&self, event: &str, pid: u32, fence: u64, key: &str) {
        let line = format!("{event} {pid} {fence} {key:?}\n");
        (&self.0.file).write_all(line.as_bytes()).unwrap();
    }

    /// Returns the start of every critical section on `key` so far, in order.
    pub fn get_entries(&self, key: &str) -> Vec<SectionEntry> {
        let log = fs::read_to_string(self.get_path()).unwrap();
        let quoted_key = format!("{key:?}");
        let mut running_pids = Vec::new();
        let mut entries = Vec::new();
        // A line without a newline is still being written.
        let lines = log.split_inclusive('\n');
        for line in lines.filter_map(|line| line.strip_suffix('\n')) {
            let [event, pid, fence, event_key] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("malformed line in the overlap log: {line:?}");
            };
            let pid: u32 = pid.parse().unwrap();
            match event {
                "killed" => running_pids.retain(|running_pid| *running_pid != pid),
                _ if event_key != quoted_key => {}
                "enter" => {
                    running_pids.push(pid);
                    entries.push(SectionEntry {
                        pid,
                        fence: fence.parse().unwrap(),
                        concurrent_count: running_pids.len(),
                    });
                }
                _ => {
                    if let Some(index) = running_pids
                        .iter()
                        .position(|running_pid| *running_pid == pid)
                    {
                        running_pids.swap_remove(index);
                    }
                }
            }
        }
        entries
    }

    /// Returns the largest number of critical sections on `key` that ran at the same time.
    pub fn get_max_concurrency(&self, key: &str) -> usize {
        let entries = self.get_entries(key);
        entries
            .iter()
            .map(|entry| entry.concurrent_count)
            .max()
            .unwrap_or(0)
    }

    /// Fails unless critical sections on `key` ran, one at a time and with increasing fences.
    /// Returns their entries.
    #[track_caller]
    pub fn assert_exclusive(&self, key: &str) -> Vec<SectionEntry> {
        let entries = self.get_entries(key);
        assert!(!entries.is_empty(), "no critical section ran on {key:?}");
        for pair @ [previous, next] in entries.array_windows() {
            assert_eq!(next.concurrent_count, 1, "overlap on {key:?}: {pair:?}");
            assert!(
                previous.fence < next.fence,
                "the fence of {key:?} did not increase: {pair:?}"
            );
        }
        entries
    }
}

impl Drop for CriticalSection {
    fn drop(&mut self) {
        self.checker
            .append_event("exit", process::id(), 0, &self.key);
    }
}
