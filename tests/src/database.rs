//! One database of a cluster. A handle survives restarts and can be shared by threads, as a test's calls connect afresh.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::process::output;
use crate::session::{line, options};
use crate::{Cluster, Message, Row, Session, until_ok};

#[derive(Clone)]
pub struct Database {
    // Declared first, so that it is closed before the server is stopped.
    idle: Arc<Mutex<Option<Session>>>,
    cluster: Cluster,
    name: String,
}

impl Database {
    pub(crate) fn new(cluster: Cluster, name: &str) -> Self {
        Self { idle: Arc::default(), cluster, name: name.to_owned() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A keyword connection string for the superuser, over the Unix socket.
    pub fn conninfo(&self) -> String {
        self.conninfo_as("postgres")
    }

    pub fn conninfo_as(&self, user: &str) -> String {
        let (host, port) = (self.cluster.socket_directory().display(), self.cluster.port());
        format!("host={host} port={port} user={user} dbname={}", self.name)
    }

    /// A superuser's connection to hold.
    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_as("postgres")
    }

    #[track_caller]
    pub fn connect_as(&self, user: &str) -> Session {
        match self.try_connect(user) {
            Ok(session) => session,
            Err(error) => panic!("can't connect to {}: {error}", self.name),
        }
    }

    pub(crate) fn try_connect(&self, user: &str) -> Result<Session, Box<Message>> {
        Session::open(self.cluster.socket_directory(), self.cluster.port(), user, &self.name)
    }

    /// The rows of one of the harness's own statements, which leave nothing in a session and so can share one. Starting
    /// server processes is most of what a test costs.
    #[track_caller]
    pub(crate) fn ask(&self, sql: &str) -> Vec<Row> {
        let idle = self.idle.lock().expect("no panic holds this lock").take();
        let alive = idle.and_then(|mut session| session.try_rows("").is_ok().then_some(session));
        let mut session = alive.unwrap_or_else(|| self.connect());
        let rows = session.rows(sql);
        *self.idle.lock().expect("no panic holds this lock") = Some(session);
        rows
    }

    #[track_caller]
    pub(crate) fn ask_lines(&self, sql: &str) -> Vec<String> {
        self.ask(sql).iter().map(line).collect()
    }

    #[track_caller]
    pub(crate) fn ask_value(&self, sql: &str) -> String {
        match <[_; 1]>::try_from(self.ask_lines(sql)) {
            Ok([value]) => value,
            Err(lines) => panic!("{sql} gave {lines:?}, not one row"),
        }
    }

    /// psql, connected to this database and stopping at the first error.
    pub fn psql(&self) -> Command {
        let mut psql = self.cluster.program("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &self.conninfo()]);
        psql.env("PGOPTIONS", options()).env("PGCLIENTENCODING", "UTF8").env("PGAPPNAME", "test");
        psql
    }

    /// Runs a script in psql, where each statement is a transaction unless the script says otherwise.
    #[track_caller]
    pub fn run(&self, script: &str) {
        let mut psql = self.psql();
        let psql = psql.args(["--quiet", "--file=-"]).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut psql = psql.stderr(Stdio::piped()).spawn().expect("start psql");
        let mut input = psql.stdin.take().expect("stdin is piped");
        let done = thread::scope(|scope| {
            // A write can only fail because psql stopped at an error, which its status reports.
            scope.spawn(move || input.write_all(script.as_bytes()).is_ok());
            psql.wait_with_output().expect("wait for psql")
        });
        assert!(done.status.success(), "{}in {}: {script:.2000}", String::from_utf8_lossy(&done.stderr), self.name);
    }

    /// See [`Session::rows`].
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Row> {
        self.connect().rows(sql)
    }

    /// See [`Session::lines`].
    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.connect().lines(sql)
    }

    /// See [`Session::value`].
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.connect().value(sql)
    }

    /// See [`Session::error`].
    #[track_caller]
    pub fn error(&self, sql: &str) -> Message {
        self.connect().error(sql)
    }

    /// Counts the rows of a `FROM` clause, such as `book WHERE id > 3`.
    #[track_caller]
    pub fn count(&self, from: &str) -> u64 {
        self.value(&format!("SELECT count(*) FROM {from}")).parse().expect("a count is a number")
    }

    /// Runs `sql` and gives the notices and warnings that it raised.
    #[track_caller]
    pub fn notices(&self, sql: &str) -> Vec<Message> {
        let mut session = self.connect();
        session.run(sql);
        session.notices()
    }

    /// Waits until a query gives one row that is true. An error counts as "not yet".
    #[track_caller]
    pub fn until(&self, condition: &str) {
        self.until_value(condition, "t");
    }

    /// Waits until a query gives one row whose [line](Session::lines) is `expected`.
    #[track_caller]
    pub fn until_value(&self, sql: &str, expected: &str) {
        let mut held = None;
        until_ok(&format!("{expected:?} from: {sql}"), || {
            let mut session =
                held.take().map_or_else(|| self.try_connect("postgres"), Ok).map_err(|e| e.to_string())?;
            let lines: Vec<_> = session.try_rows(sql).map_err(|error| error.to_string())?.iter().map(line).collect();
            held = Some(session);
            if lines == [expected] { Ok(()) } else { Err(format!("got {lines:?}")) }
        });
    }

    /// The whole database as `pg_dump` writes it for `user`.
    #[track_caller]
    pub fn dump_as(&self, user: &str) -> String {
        output(self.cluster.program("pg_dump").arg(self.conninfo_as(user)))
    }

    /// The database's schema as `pg_dump` writes it.
    #[track_caller]
    pub fn dump_schema(&self) -> String {
        output(self.cluster.program("pg_dump").args([
            "--schema-only",
            "--no-owner",
            "--encoding=UTF8",
            &self.conninfo(),
        ]))
    }
}
