//! [`Server`], which owns a Redis process, its port and its data directory.

use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

use super::port::ReservedPort;
use super::process::ServerProcess;
use crate::client::Client;

const CONFIG_FILE_NAME: &str = "server.conf";
const BASE_CONFIG: &str = "bind 127.0.0.1\nport {port}\nsave \"\"\n";
const MAX_PORT_ATTEMPT_COUNT: usize = 20;

/// A dedicated Redis server process, with an unused loopback port and a temporary data directory.
///
/// It runs the executable in the `REDIS_SERVER` environment variable if that is set, and otherwise
/// `redis-server` or `valkey-server` from `PATH`. Dropping it stops the server. On Unix, the server
/// also stops when this process exits without running destructors, so a `Server` can be stored in a
/// `static`.
///
/// ```
/// use redis_lock_runtime::testing::Server;
///
/// # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
/// let server = Server::start();
/// let result = server.client().lock("report").run(async { 42 }).await;
/// assert_eq!(result.unwrap(), 42);
/// # });
/// ```
#[derive(Debug)]
pub struct Server {
    // `process` is declared first, so that it is dropped before `port` and `directory`.
    process: Option<ServerProcess>,
    args: Vec<String>,
    port: ReservedPort,
    directory: TempDir,
}

impl Server {
    /// Starts a server and waits until it accepts connections.
    ///
    /// # Panics
    /// If no server executable is found, or the server fails to start.
    #[track_caller]
    pub fn start() -> Self {
        unwrap_start_result(Self::try_start())
    }

    /// Like [`start`](Self::start), but returns an error instead of panicking.
    pub fn try_start() -> io::Result<Self> {
        Self::start_on_free_port("", &[])
    }

    /// Like [`start`](Self::start), with additional command-line arguments.
    ///
    /// `{port}` and `{dir}` in `args` are replaced with the server's port and directory, as in
    /// `["--port", "0", "--tls-port", "{port}"]` or `["--unixsocket", "{dir}/redis.sock"]`.
    #[track_caller]
    pub fn with_args(args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::with_config("", args)
    }

    /// Like [`with_args`](Self::with_args), and appends `config` to the configuration file.
    ///
    /// The server can rewrite that file, which a sentinel does. To start a sentinel, pass
    /// `["--sentinel"]` as `args`.
    #[track_caller]
    pub fn with_config(config: &str, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        unwrap_start_result(Self::start_on_free_port(config, &args))
    }

    /// Returns the server's URL, `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Returns the port, which remains reserved while the server is stopped.
    pub fn port(&self) -> u16 {
        self.port.get_number()
    }

    /// Returns the server's process ID.
    ///
    /// # Panics
    /// If the server is stopped.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process
            .as_ref()
            .expect("the server is stopped")
            .get_pid()
    }

    /// Returns whether the server has been started and not [stopped](Self::stop) since.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Returns the directory that contains the server's data, `server.conf` and `server.log`.
    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    /// Creates a client for this server, with default settings.
    pub fn client(&self) -> Client {
        Client::builder(self.url())
            .build()
            .expect("a client with default settings can be built")
    }

    /// Kills the server process to simulate a crash. No data is saved.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Stops the server if it is running, and starts it again with the same port and directory.
    ///
    /// The restarted server is empty, unless it had written a snapshot or an append-only file.
    ///
    /// # Panics
    /// If the server fails to start.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        unwrap_start_result(self.start_process());
    }

    /// Starts a server, and retries with another port while the selected TCP port is in use.
    fn start_on_free_port(config: &str, args: &[String]) -> io::Result<Self> {
        let mut result = Self::start_on_port(ReservedPort::reserve()?, config, args);
        for _ in 1..MAX_PORT_ATTEMPT_COUNT {
            match &result {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    result = Self::start_on_port(ReservedPort::reserve()?, config, args);
                }
                _ => break,
            }
        }
        result
    }

    fn start_on_port(port: ReservedPort, config: &str, args: &[String]) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("redis-lock-").tempdir()?;
        let expand_placeholders = |text: &str| {
            text.replace("{port}", &port.get_number().to_string())
                .replace("{dir}", &directory.path().to_string_lossy())
        };
        let config = expand_placeholders(&format!("{BASE_CONFIG}{config}\n"));
        fs::write(directory.path().join(CONFIG_FILE_NAME), config)?;
        let mut server = Self {
            process: None,
            args: args.iter().map(|arg| expand_placeholders(arg)).collect(),
            port,
            directory,
        };
        server.start_process()?;
        Ok(server)
    }

    fn start_process(&mut self) -> io::Result<()> {
        let config_path = self.dir().join(CONFIG_FILE_NAME);
        self.process = Some(ServerProcess::start(&config_path, &self.args, self.dir())?);
        Ok(())
    }
}

#[track_caller]
fn unwrap_start_result<T>(result: io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot start the temporary Redis server: {error}"),
    }
}
