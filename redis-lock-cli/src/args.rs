//! The command-line arguments. Doc comments on variants and fields are the help texts.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Parser, Subcommand};
use redis_lock_runtime::TimerState;
use redis_lock_schedule::parse_duration;

const EXIT_CODES_HELP: &str = "\
Exit codes (`run` otherwise exits with the status of its program):
    1  lock, job or timer not found     76  tick already claimed
   64  invalid arguments or settings    77  lock lost
   69  Redis unavailable                78  clock skew, or call off schedule
   74  I/O error                       126  program cannot be executed
   75  lock busy, or timer running     127  program not found";

/// Every timer state, in the order in which `timers NAME` lists them.
pub const TIMER_STATES: [TimerState; 3] =
    [TimerState::Failed, TimerState::Running, TimerState::Pending];

/// Inspect and manage locks, jobs and timers in Redis, or run a program under a lock.
#[derive(Parser)]
#[command(name = "redis-lock", version, after_help = EXIT_CODES_HELP)]
pub struct Args {
    #[command(flatten)]
    pub connection: ConnectionOptions,
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
pub struct ConnectionOptions {
    /// The Redis URL, such as redis://host:6379 [default: $REDIS_LOCK_URL, else $REDIS_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// The key prefix [default: $REDIS_LOCK_PREFIX, else the URL's prefix setting, else lock:]
    #[arg(long, global = true)]
    pub prefix: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Inspect(InspectCommand),
    /// Run a program under a lock, or once per tick
    #[command(after_help = EXIT_CODES_HELP)]
    Run(Box<RunOptions>),
    /// Internal: the watchdog process that `run` spawns
    #[command(hide = true)]
    Watchdog,
}

#[derive(Subcommand)]
pub enum InspectCommand {
    /// Check the connection, and report which safety features are enabled
    Ping,
    /// List the held locks
    Locks {
        /// A Redis glob pattern, such as 'order:*'
        #[arg(default_value = "*")]
        pattern: String,
    },
    /// Show one lock
    Lock {
        /// The lock key, without the prefix
        key: String,
    },
    /// Force-release a lock. Its holders may still be running when it is next acquired
    Release {
        /// The lock key, without the prefix
        key: String,
    },
    /// List the jobs and once-per keys, with their last run and next tick
    Jobs {
        /// A Redis glob pattern, such as 'digest:*'
        #[arg(default_value = "*")]
        pattern: String,
    },
    /// Show one job
    Job {
        /// The job name or once-per key
        name: String,
    },
    /// Count the timers under each name, or list the timers under NAME
    Timers {
        /// The name of the timer set, as passed to Client::timers
        name: Option<String>,
        /// List only the timers in this state: pending, running or failed
        #[arg(long, requires = "name", value_parser = parse_timer_state)]
        state: Option<TimerState>,
    },
    /// Show one timer
    Timer {
        /// The name of the timer set, as passed to Client::timers
        name: String,
        /// The timer ID
        id: String,
    },
    /// Retry a failed timer
    Retry {
        /// The name of the timer set, as passed to Client::timers
        name: String,
        /// The timer ID
        id: String,
    },
    /// Remove a pending or failed timer
    Cancel {
        /// The name of the timer set, as passed to Client::timers
        name: String,
        /// The timer ID
        id: String,
    },
}

#[derive(clap::Args)]
pub struct RunOptions {
    /// The lock key, without the prefix. With several keys, all are held while the program runs
    #[arg(required = true, value_name = "KEY")]
    pub keys: Vec<String>,
    /// The timeout for acquiring the lock: 0, a duration such as 30s, or forever [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_wait_timeout)]
    pub wait: Option<WaitTimeout>,
    /// The lease duration, after which the lock of a crashed holder expires [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub lease: Option<Duration>,
    /// Keep the key locked for at least this long after acquisition, without delaying the exit
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    pub min_hold: Duration,
    /// Terminate the program no later than this long after acquisition
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_hold: Option<Duration>,
    /// The maximum delay between SIGTERM and SIGKILL when the program is terminated
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10s")]
    pub grace: Duration,
    /// The maximum number of concurrent holders
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "shared")]
    pub permits: u32,
    /// Acquire a shared (read) lock, which can be held concurrently only with other shared locks
    #[arg(long)]
    pub shared: bool,
    /// Run once per tick of a cron expression or an interval, across all instances
    #[arg(long, value_name = "SCHEDULE")]
    pub once_per: Option<String>,
    /// The time zone of the cron expression [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "once_per")]
    pub timezone: Option<String>,
    /// Exit with this code and no message if the lock is busy or the tick is already claimed
    #[arg(long, value_name = "CODE")]
    pub busy_exit_code: Option<u8>,
    /// The program and its arguments, which are not interpreted by a shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// The value of `--wait`.
#[derive(Clone, Copy)]
pub enum WaitTimeout {
    Finite(Duration),
    Infinite,
}

fn parse_wait_timeout(text: &str) -> Result<WaitTimeout, redis_lock_schedule::Error> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(WaitTimeout::Infinite),
        false => parse_duration(text).map(WaitTimeout::Finite),
    }
}

fn parse_timer_state(text: &str) -> Result<TimerState, &'static str> {
    let matches_text = |state: &TimerState| state.as_str().eq_ignore_ascii_case(text.trim());
    let state = TIMER_STATES.into_iter().find(matches_text);
    state.ok_or("expected pending, running or failed")
}
