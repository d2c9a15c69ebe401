//! Spawns a Redis server process, waits until it is ready, and kills it on drop.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);

/// The messages, in lower case, that a server and a sentinel log once they accept connections.
const READY_LOG_MESSAGES: [&str; 2] = ["ready to accept connections", "sentinel id is"];

/// A running server process, which is killed on drop.
#[derive(Debug)]
pub(super) struct ServerProcess {
    // The watchdog is dropped before `server`, so that it never signals a process ID that the
    // operating system has reused.
    _watchdog: Option<KillOnDrop>,
    server: KillOnDrop,
}

impl ServerProcess {
    /// Spawns the server and waits until it accepts connections. Returns an `AddrInUse` error if
    /// its port is already bound.
    pub(super) fn start(config_path: &Path, args: &[String], directory: &Path) -> io::Result<Self> {
        let log_path = directory.join("server.log");
        let log_file = File::create(&log_path)?;
        let server = spawn_server(|program| {
            Command::new(program)
                .arg(config_path)
                .args(args)
                .args(["--daemonize", "no", "--loglevel", "notice", "--logfile", ""])
                .arg("--dir")
                .arg(directory)
                .stdin(Stdio::null())
                .stdout(log_file.try_clone()?)
                .stderr(log_file.try_clone()?)
                .spawn()
        })?;
        let mut process = Self {
            _watchdog: spawn_watchdog(server.0.id(), directory)?,
            server,
        };
        process.wait_until_ready(&log_path)?;
        Ok(process)
    }

    pub(super) fn get_pid(&self) -> u32 {
        self.server.0.id()
    }

    /// Polls the child's log instead of the port, because another process could be listening there.
    fn wait_until_ready(&mut self, log_path: &Path) -> io::Result<()> {
        let started_at = Instant::now();
        loop {
            let has_exited = self.server.0.try_wait()?.is_some();
            let log = String::from_utf8_lossy(&fs::read(log_path)?).into_owned();
            let lowercase_log = log.to_lowercase();
            let (error_kind, description) = if has_exited && lowercase_log.contains("in use") {
                (ErrorKind::AddrInUse, "exited because its port is in use")
            } else if has_exited {
                (ErrorKind::Other, "exited during startup")
            } else if READY_LOG_MESSAGES
                .iter()
                .any(|message| lowercase_log.contains(message))
            {
                return Ok(());
            } else if started_at.elapsed() > STARTUP_TIMEOUT {
                (ErrorKind::TimedOut, "timed out during startup")
            } else {
                thread::sleep(Duration::from_millis(2));
                continue;
            };
            let message = format!("the Redis server {description}; server log:\n{log}");
            return Err(io::Error::new(error_kind, message));
        }
    }
}

#[derive(Debug)]
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Calls `spawn_program` with `REDIS_SERVER` if that is set, and otherwise with each default
/// program name until one exists.
fn spawn_server(spawn_program: impl Fn(&OsString) -> io::Result<Child>) -> io::Result<KillOnDrop> {
    if let Some(program) = env::var_os("REDIS_SERVER").filter(|value| !value.is_empty()) {
        return spawn_program(&program).map(KillOnDrop).map_err(|error| {
            let message = format!("REDIS_SERVER is {program:?}, which cannot be executed: {error}");
            io::Error::new(error.kind(), message)
        });
    }
    for program in ["redis-server", "valkey-server"] {
        match spawn_program(&program.into()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => return result.map(KillOnDrop),
        }
    }
    Err(io::Error::new(
        ErrorKind::NotFound,
        "neither redis-server nor valkey-server is on PATH: install Redis 6.2 or later or Valkey, \
         or set REDIS_SERVER to the server program",
    ))
}

/// Spawns a shell that kills `server_pid` and removes `directory` when its stdin closes. That
/// happens however this process exits, so the cleanup also runs when destructors do not.
#[cfg(unix)]
fn spawn_watchdog(server_pid: u32, directory: &Path) -> io::Result<Option<KillOnDrop>> {
    use std::os::unix::process::CommandExt;

    let shell = Command::new("/bin/sh")
        .args(["-c", r#"read -r _; kill -9 "$1"; rm -rf -- "$2""#, "sh"])
        .arg(server_pid.to_string())
        .arg(directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // A separate process group does not receive the SIGINT from Ctrl-C.
        .process_group(0)
        .spawn()?;
    Ok(Some(KillOnDrop(shell)))
}

#[cfg(not(unix))]
fn spawn_watchdog(_server_pid: u32, _directory: &Path) -> io::Result<Option<KillOnDrop>> {
    Ok(None)
}
