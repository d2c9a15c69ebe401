//! The `redis-lock` command, which is documented in `docs/operations.md`.

// Each module depends only on the modules declared above it.
mod format;

mod args;
mod failure;

mod output;
mod rows;

mod inspect;
mod run;

use std::process::ExitCode;

use clap::Parser;
use redis_lock_runtime::{Client, ClientBuilder};

use args::{Args, Command, ConnectionOptions};
use failure::{Failure, FailureKind};
use output::Printer;

fn main() -> ExitCode {
    Args::try_parse()
        .map_err(Failure::from)
        .and_then(dispatch_command)
        .unwrap_or_else(Failure::report_error)
}

fn dispatch_command(args: Args) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    match args.command {
        Command::Inspect(command) => {
            let (client, printer) = (build_client(args.connection)?, Printer::new(args.json));
            runtime.block_on(inspect::execute_command(&client, command, printer))?;
        }
        Command::Run(options) => {
            // Block the signals before the client starts its thread, which inherits the mask.
            let signals = run::SignalReceiver::block_signals()?;
            let client = build_client(args.connection)?;
            return runtime.block_on(run::run_under_lock(&client, *options, signals));
        }
        Command::Watchdog => run::run_watchdog(),
    }
    Ok(ExitCode::SUCCESS)
}

fn build_client(ConnectionOptions { url, prefix }: ConnectionOptions) -> Result<Client, Failure> {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let builder = match url {
        Some(url) => Client::builder(url).env_settings()?,
        None if is_set("REDIS_LOCK_URL") || is_set("REDIS_URL") => ClientBuilder::from_env()?,
        None => {
            return Err(Failure::new(
                FailureKind::Invalid,
                "no Redis URL is configured: pass --url, or set REDIS_LOCK_URL or REDIS_URL",
            ));
        }
    };
    Ok(match prefix {
        Some(prefix) => builder.prefix(prefix).build()?,
        None => builder.build()?,
    })
}
