//! The command line. The help, the man page and the shell completions are all made from it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Replicates PostgreSQL tables, and survives their schema changes.
#[derive(Parser)]
#[command(name = "datasync", version, after_help = ROLE)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serves the syncs of one source database, until SIGTERM or Ctrl-C.
    #[command(after_help = format!("{EXAMPLE}\n\n{ROLE}"))]
    Run(Run),
    /// Prints the view datasync.status, and exits with the worst health in it.
    #[command(after_help = EXIT_CODES)]
    Status(Status),
    /// Puts the catalog and the SQL API in a database that can't have the extension, or upgrades them.
    #[command(after_help = INSTALLER)]
    Install(Source),
    /// Drops every sync of a database, and all that install has made. The targets keep their tables.
    Uninstall(Source),
    /// Prints a sync's definition as JSON, for a file in git.
    Export(Export),
    /// Creates or alters a sync to match a file, and says what it did. It starts nothing.
    Apply(Apply),
    /// Prints what each open schema change would do, and exits with 1 if one needs a person.
    Check(Check),
    /// Prints some of a table's rows as the sink would get them, a line of JSON each. It writes none.
    DryRun(DryRun),
    /// Tries a sink from end to end in a scratch table, and exits with 1 if a step fails. It needs no source.
    Probe(Probe),
    /// Prints a shell's completion script.
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Prints the man page.
    Man,
}

const EXAMPLE: &str = "\
Syncs are defined in the source database, before or after the sidecar starts:

  CREATE EXTENSION datasync;  -- or, from a shell: datasync install
  SELECT datasync.create_sync('dw', sink => 'postgresql://dw.example/dw', tables => '{public.*}');
  SELECT datasync.target_ddl('dw');  -- run its output at the target
  SELECT datasync.start('dw');";

const ROLE: &str = "\
The source needs wal_level = logical. The sidecar's role there needs datasync_sidecar, REPLICATION and SELECT on the
synced tables, not superuser. The sidecar keeps no state of its own.";

const INSTALLER: &str = "\
Its role needs REPLICATION, CREATEROLE, CREATE on the database and the rights of the tables' owners, not superuser. It
says what is lacking before it changes anything.";

const EXIT_CODES: &str = "\
Its role needs only datasync_monitor. The exit status is:

  0  every sync is ok
  1  a sync has a warning
  2  a sync is in error
  3  unknown: the source gave no answer, a named sync doesn't exist, or the arguments are wrong";

#[derive(Args)]
pub struct Run {
    /// The source database, as for psql: a URI, keywords or a name. PG* variables, .pgpass and service files apply
    #[arg(long, value_name = "CONNINFO", env = "DATASYNC_SOURCE", hide_env_values = true)]
    pub source: String,
    /// Serves only this sync, and sends only its alerts and metrics. May be repeated [default: every sync]
    #[arg(long = "sync", value_name = "NAME", value_parser = sync_name)]
    pub only: Vec<String>,
    /// Where large transactions and chunks are spooled [default: the system's temporary directory]
    #[arg(long, value_name = "DIR", env = "DATASYNC_SPOOL_DIR")]
    pub spool_dir: Option<PathBuf>,
    /// Where the files are that syncs and alerts name as their secret. They are read at each use
    #[arg(long, value_name = "DIR", env = "DATASYNC_SECRETS_DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz: HOST:PORT, or off [default: 127.0.0.1:9847, if it is free]
    #[arg(long, value_name = "ADDRESS", env = "DATASYNC_LISTEN", value_parser = listen)]
    pub listen: Option<Listen>,
    /// The least level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "DATASYNC_LOG_LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How the log is written to standard error. json is one object a line
    #[arg(long, value_name = "FORMAT", env = "DATASYNC_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Args)]
pub struct Status {
    /// The source database, as for psql: a URI, keywords or a name. PG* variables, .pgpass and service files apply
    #[arg(long, value_name = "CONNINFO", env = "DATASYNC_SOURCE", hide_env_values = true)]
    pub source: String,
    /// Shows only this sync. May be repeated [default: every sync]
    #[arg(long = "sync", value_name = "NAME", value_parser = sync_name)]
    pub only: Vec<String>,
    /// Prints one line of JSON: an array with an object for each sync
    #[arg(long)]
    pub json: bool,
    /// Prints again every 2 seconds, or as given, with a progress bar for each copy, until Ctrl-C
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "2", value_parser = seconds)]
    pub watch: Option<Duration>,
    /// How long to wait for the source's answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Source {
    /// The source database, as for psql: a URI, keywords or a name. PG* variables, .pgpass and service files apply
    #[arg(long, value_name = "CONNINFO", env = "DATASYNC_SOURCE", hide_env_values = true)]
    pub source: String,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub at: Source,
    /// Checks only this sync. May be repeated [default: every sync]
    #[arg(long = "sync", value_name = "NAME", value_parser = sync_name)]
    pub only: Vec<String>,
    /// How to print. json is one array, and github is annotations for GitHub Actions
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub format: ReportFormat,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub at: Source,
    /// The sync's name
    #[arg(value_parser = sync_name)]
    pub sync: String,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub at: Source,
    /// A definition, as export prints it
    pub file: PathBuf,
    /// The sink's address, as for create_sync [default: the one that the sync has]
    #[arg(long, value_name = "ADDRESS")]
    pub sink: Option<String>,
    /// The name of the sink's secret, as for create_sync [default: the one that the sync has]
    #[arg(long, value_name = "NAME")]
    pub secret: Option<String>,
    /// Prints what it would do, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Allows changes that destroy or newly expose data
    #[arg(long)]
    pub confirm: bool,
    /// For a throwaway database: has the sync record changes from now on, for check
    #[arg(long, conflicts_with = "dry_run")]
    pub rehearse: bool,
}

#[derive(Args)]
pub struct DryRun {
    #[command(flatten)]
    pub at: Source,
    /// The sync's name
    #[arg(value_parser = sync_name)]
    pub sync: String,
    /// The table, as in SQL
    pub table: String,
    /// How many rows to print, from 1 to 10000
    #[arg(long, value_name = "ROWS", default_value = "10")]
    pub sample: i32,
}

#[derive(Args)]
pub struct Probe {
    /// The sink's address, as for create_sync
    #[arg(long, value_name = "ADDRESS")]
    pub sink: String,
    /// A file with the password or the service account's key [default: as for a sync without a secret]
    #[arg(long, value_name = "FILE")]
    pub secret: Option<PathBuf>,
}

#[derive(Clone)]
pub enum Listen {
    Off,
    At(Vec<SocketAddr>),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Github,
}

fn sync_name(name: &str) -> Result<String, &'static str> {
    // The server's limit is 63 bytes in its own encoding, which may be more in UTF-8.
    if (1..=63).contains(&name.chars().count()) { Ok(name.to_owned()) } else { Err("a sync's name has 1 to 63 bytes") }
}

fn listen(address: &str) -> Result<Listen, String> {
    if address == "off" {
        return Ok(Listen::Off);
    }
    let found = address.to_socket_addrs().map(|addresses| Listen::At(addresses.collect()));
    found.map_err(|error| format!("{error}; use HOST:PORT, such as 127.0.0.1:9847, or off"))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("use a number of seconds from 0.1 to 86400")
}
