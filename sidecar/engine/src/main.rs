//! The datasync sidecar.
//!
//! `supervisor` starts a `worker` for each sync of the source database. A worker runs one `session` after another, and
//! `error` says what happens when one ends. Beside them, each on a connection of its own, `alerts` sends messages and
//! `metrics` answers HTTP requests.
//!
//! A session reaches the source and the target only through the traits of `environment` and `catalog`. `servers` puts
//! `pg` and `sinks` behind them, and `simulation` fakes in memory, for the engine's own tests.
//!
//! Where the source has no library, `install` sets up the catalog, and `recorder` does the library's planning.

mod alerts;
mod bill;
mod binding;
mod catalog;
mod check;
mod cleanup;
mod cli;
mod command;
mod committer;
mod copier;
mod counters;
mod crash;
mod definition;
mod describe;
mod environment;
mod error;
mod gate;
mod hold;
mod idle;
mod install;
mod jobs;
mod lease;
mod logging;
mod manual;
mod metrics;
mod options;
mod pg;
mod pipeline;
mod plan;
mod plan_runner;
mod preview;
mod probe;
mod quarantine;
mod recorder;
mod router;
mod secret;
mod servers;
mod session;
mod signals;
#[cfg(test)]
mod simulation;
mod sinks;
mod status;
mod supervisor;
mod tables;
mod text;
mod transformer;
mod worker;
mod writers;

use std::io::{ErrorKind, Write};

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use datasync_conninfo::Conninfo;

use crate::alerts::Alerts;
use crate::cli::{Check, Cli, Command, DryRun, Export, LogFormat, Run};
use crate::command::{Failure, Outcome};
use crate::options::Options;
use crate::signals::stop_signal;

/// Google's clients allocate for every value, and the C library's allocator would take half of their time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // To a monitor, the usual code for wrong arguments would mean that a sync is in error.
        Err(error) if error.use_stderr() && std::env::args_os().nth(1).is_some_and(|word| word == "status") => {
            error.print().ok();
            return status::UNKNOWN.into();
        }
        Err(error) => error.exit(),
    };
    let done = match cli.command {
        Command::Run(arguments) => return run(arguments),
        Command::Status(arguments) => return status::run(&arguments).into(),
        Command::Install(at) => {
            return finish(command::run(&at.source, async |source, _| install::install(source).await));
        }
        Command::Uninstall(at) => {
            return finish(command::run(&at.source, async |source, _| install::uninstall(source).await));
        }
        Command::Export(Export { at, sync }) => {
            let export = async |source: &_, conninfo: &_| definition::export(source, conninfo, &sync).await;
            return finish(command::run(&at.source, export));
        }
        Command::Apply(arguments) => {
            // The server's warnings reach a person through the log.
            logging::start(tracing::Level::WARN, LogFormat::Text);
            let apply = async |source: &_, conninfo: &_| definition::apply(source, conninfo, &arguments).await;
            return finish(command::run(&arguments.at.source, apply));
        }
        Command::Check(Check { at, only, format }) => {
            let check = async |source: &_, conninfo: &_| check::run(source, conninfo, &only, format).await;
            return finish(command::run(&at.source, check));
        }
        Command::DryRun(DryRun { at, sync, table, sample }) => {
            let dry_run =
                async |source: &_, conninfo: &_| preview::dry_run(source, conninfo, &sync, &table, sample).await;
            return finish(command::run(&at.source, dry_run));
        }
        Command::Probe(arguments) => return finish(command::block_on(probe::run(&arguments))),
        Command::Completions { shell } => print(&manual::completions(shell)),
        Command::Man => manual::page().map_err(|error| error.to_string()).and_then(|page| print(&page)),
    };
    done.map_or_else(|message| complain(&message), |()| ExitCode::SUCCESS)
}

/// Prints what a command has to say.
fn finish(outcome: Result<Outcome, Failure>) -> ExitCode {
    let shown = |lines: &str| lines.lines().map(|line| format!("{}\n", text::printable(line))).collect::<String>();
    match outcome {
        Err(Failure(message)) => complain(shown(&message).trim_end()),
        Ok(Outcome { lines, is_success }) => match print(shown(&lines.join("\n")).as_bytes()) {
            Err(message) => complain(&message),
            Ok(()) if is_success => ExitCode::SUCCESS,
            Ok(()) => ExitCode::FAILURE,
        },
    }
}

fn complain(message: &str) -> ExitCode {
    eprintln!("datasync: {message}");
    ExitCode::FAILURE
}

/// A reader that has had enough, such as `head`, is no error.
fn print(text: &[u8]) -> Result<(), String> {
    match std::io::stdout().write_all(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

fn run(arguments: Run) -> ExitCode {
    let format = arguments.log_format;
    logging::start(arguments.log_level, format);
    crash::arm();
    match (serve(arguments), format) {
        (Ok(()), _) => ExitCode::SUCCESS,
        (Err(message), LogFormat::Text) => complain(&message),
        (Err(message), LogFormat::Json) => {
            tracing::error!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn serve(arguments: Run) -> Result<(), String> {
    let source = Conninfo::parse_or_dbname(&arguments.source).map_err(|error| format!("invalid --source: {error}"))?;
    let spool_dir = arguments.spool_dir.unwrap_or_else(std::env::temp_dir);
    tempfile::tempfile_in(&spool_dir).map_err(|error| {
        format!("cannot write to {}: {error}; choose another with --spool-dir", spool_dir.display())
    })?;
    if let Some(directory) = arguments.secrets_dir.as_ref().filter(|directory| !directory.is_dir()) {
        return Err(format!("invalid --secrets-dir: {} is not a directory", directory.display()));
    }

    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot start: {error}"))?;
    let secrets_dir = arguments.secrets_dir;
    let only = arguments.only;
    let options = Arc::new(Options { source, spool_dir: spool_dir.into(), secrets_dir, only });
    let served = runtime.block_on(async {
        let stop = stop_signal()?;
        tracing::info!("datasync {} serves {}", env!("CARGO_PKG_VERSION"), options.source.redacted());
        let mut alerts = Alerts::new(options.clone());
        metrics::start(arguments.listen, &options).await?;
        tokio::select! {
            never = supervisor::run(options) => match never {},
            never = alerts.run() => match never {},
            () = stop => {}
        }
        alerts.finish().await;
        Ok(())
    });
    // Closing the connections rolls back what isn't committed, and the next start goes on from the checkpoints.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    served.inspect(|()| tracing::info!("stopped"))
}
