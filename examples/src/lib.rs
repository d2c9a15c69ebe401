//! Runs an example as three processes on a private Redis server, and prints their merged log.
//!
//! This crate simulates a deployment with several instances. The library does not require it.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fmt, thread};

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis_lock_runtime::Client;
use redis_lock_runtime::testing::Server;
use tokio::sync::{mpsc, oneshot};

const INSTANCE_NAMES: [&str; 3] = ["A", "B", "C"];
/// The environment variable that holds an instance's name. It is unset in the parent process.
const INSTANCE_NAME_VARIABLE: &str = "EXAMPLE_INSTANCE";
const URL_VARIABLE: &str = "REDIS_LOCK_URL";
/// Much shorter than the default of 30 s, so that the lock of a killed instance expires quickly.
const LEASE: &str = "2s";
/// The timeout for database requests and for [`ProcessGroup::wait_for_lines`].
const TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `start_instance` in each instance, and `run_scenario` in their parent process.
pub async fn run_example(
    start_instance: impl AsyncFnOnce() -> Result<()>,
    run_scenario: impl AsyncFnOnce(&mut ProcessGroup) -> Result<()>,
) -> Result<()> {
    if env::var_os(INSTANCE_NAME_VARIABLE).is_some() {
        return run_instance(start_instance).await;
    }
    let mut group = ProcessGroup::start()?;
    group
        .wait_for_lines("started", INSTANCE_NAMES.len())
        .await?;
    run_scenario(&mut group).await?;
    group.stop_instances().await
}

/// Runs an instance until its stdin is closed, which also happens if the parent process crashes.
async fn run_instance(start_instance: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    let (eof_sender, eof_receiver) = oneshot::channel();
    thread::spawn(|| eof_sender.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let client = Client::global()?;
    client.ping().await?;
    start_instance().await?;
    log_event(format_args!("started as process {}", std::process::id()));
    eof_receiver.await??;
    client.shutdown().await;
    Ok(())
}

/// Writes `message` to the merged log, prefixed with the name of this instance.
pub fn log_event(message: impl fmt::Display) {
    let instance_name = env::var(INSTANCE_NAME_VARIABLE).unwrap_or_default();
    println!("{instance_name}  {message}");
}

/// Connects an instance to the database that stores the application's data.
pub async fn connect_to_database() -> Result<MultiplexedConnection> {
    open_connection(&env::var(URL_VARIABLE)?).await
}

async fn open_connection(url: &str) -> Result<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    let client = redis::Client::open(url)?;
    let connection = client.get_multiplexed_async_connection_with_config(&config);
    Ok(connection.await?)
}

pub fn to_unix_seconds(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}

/// Formats `time` as `HH:MM:SS` in UTC.
pub fn format_time(time: SystemTime) -> String {
    let seconds = to_unix_seconds(time);
    let (hour, minute) = (seconds / 3600 % 24, seconds / 60 % 60);
    format!("{hour:02}:{minute:02}:{:02}", seconds % 60)
}

/// The instance processes and their Redis server.
pub struct ProcessGroup {
    instances: Vec<(&'static str, Child)>,
    line_receiver: mpsc::UnboundedReceiver<String>,
    received_lines: Vec<String>,
    started_at: Instant,
    server: Server,
}

impl ProcessGroup {
    fn start() -> Result<Self> {
        let server = Server::try_start()?;
        // The instances share one pipe, which preserves the order of their lines.
        let (reader, writer) = io::pipe()?;
        let mut instances = Vec::new();
        for name in INSTANCE_NAMES {
            let mut command = Command::new(env::current_exe()?);
            // The instances must not inherit settings for the user's own Redis server.
            for (variable, _) in env::vars_os() {
                if variable.to_string_lossy().starts_with("REDIS_") {
                    command.env_remove(variable);
                }
            }
            command.env(INSTANCE_NAME_VARIABLE, name);
            command.env(URL_VARIABLE, server.url());
            command.env("REDIS_LOCK_LEASE", LEASE);
            command.stdin(Stdio::piped()).stdout(writer.try_clone()?);
            instances.push((name, command.spawn()?));
        }
        let (line_sender, line_receiver) = mpsc::unbounded_channel();
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| line_sender.send(line)));
        Ok(Self {
            instances,
            line_receiver,
            received_lines: Vec::new(),
            started_at: Instant::now(),
            server,
        })
    }

    pub fn create_client(&self) -> Client {
        self.server.client()
    }

    /// Connects the parent process to the database that stores the application's data.
    pub async fn connect_to_database(&self) -> Result<MultiplexedConnection> {
        open_connection(&self.server.url()).await
    }

    /// Writes `message`, which describes a step of the scenario, to the merged log.
    pub fn log_step(&self, message: impl fmt::Display) {
        self.print_line(format_args!("-- {message}"));
    }

    /// Prints the instances' output until `line_count` lines, counted from startup, contain `text`.
    /// Returns the name of the instance that wrote the last of those lines.
    pub async fn wait_for_lines(&mut self, text: &str, line_count: usize) -> Result<String> {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        loop {
            let mut matches = self
                .received_lines
                .iter()
                .filter(|line| line.contains(text));
            if let Some(line) = matches.nth(line_count - 1)
                && let Some((instance_name, _)) = line.split_once(' ')
            {
                return Ok(instance_name.to_owned());
            }
            let result = tokio::time::timeout_at(deadline, self.line_receiver.recv()).await;
            let line = result.ok().flatten().with_context(|| {
                format!("expected {line_count} log lines containing {text:?} within {TIMEOUT:?}")
            })?;
            self.print_line(&line);
            self.received_lines.push(line);
        }
    }

    /// Kills the instance `name` to simulate a crash.
    pub fn kill_instance(&mut self, name: &str) -> Result<()> {
        let index = self
            .instances
            .iter()
            .position(|(instance_name, _)| *instance_name == name)
            .with_context(|| format!("no instance is named {name:?}"))?;
        let (_, mut process) = self.instances.remove(index);
        process.kill()?;
        process.wait()?;
        self.log_step(format_args!("{name} is killed"));
        Ok(())
    }

    async fn stop_instances(mut self) -> Result<()> {
        self.log_step("shutting down");
        for (_, process) in &mut self.instances {
            process.stdin = None;
        }
        while let Some(line) = self.line_receiver.recv().await {
            self.print_line(line);
        }
        for (name, process) in &mut self.instances {
            let status = process.wait()?;
            ensure!(status.success(), "instance {name} failed with {status}");
        }
        Ok(())
    }

    fn print_line(&self, line: impl fmt::Display) {
        println!("{:5.2}s  {line}", self.started_at.elapsed().as_secs_f32());
    }
}
