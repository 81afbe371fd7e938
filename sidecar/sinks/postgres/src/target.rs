//! A connection to the target, and the transaction that is open on it.

use std::time::{Duration, Instant};

use datasync_connect::{Connection, connect};
use datasync_conninfo::Conninfo;
use datasync_schema::Name;
use datasync_sink::{Access, Error};

use crate::error::{self, Context, failed};
use crate::replica::Replica;

const SETTINGS: [(&str, &str); 6] = [
    // A locked table shows in the sync's status, instead of stalling it in silence.
    ("lock_timeout", "3s"),
    ("client_connection_check_interval", "500ms"),
    // Batches find their rows by key, and should do so through the index. At the usual costs, the planner would hash a
    // table of twenty times a batch's rows, which takes twice as long.
    ("random_page_cost", "1.1"),
    ("cpu_tuple_cost", "0.04"),
    ("work_mem", "32MB"),
    // What the target's triggers say could quote rows, and would go to the log.
    ("client_min_messages", "error"),
];

/// Commits wait for the disk. The search path that the role would have had is noted for later.
const PREPARE: &str = "
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_catalog.set_config('datasync.search_path',
        pg_catalog.concat_ws(', ', 'pg_catalog', nullif(pg_catalog.set_config('search_path', NULL, true), '')), false)";

pub const USUAL_PATH: &str = "SELECT set_config('search_path', current_setting('datasync.search_path'), true)";

/// A statement's text says how many rows it has, so its parameters would tell the planner nothing. The functions in a
/// table's constraints, indexes and triggers may rely on the usual search path, so rows are written under that: the
/// statements that do so qualify every function and operator that `pg_catalog` has no exact match for.
const BEGIN: [&str; 3] = [
    "BEGIN",
    "SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config('search_path', current_setting('datasync.search_path'), true)",
    "SAVEPOINT attempt",
];

/// Rows are written in attempts, each under a savepoint.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open,
    /// The target has objected to the last attempt.
    Refused,
}

pub struct Target {
    connection: Connection,
    replica: Replica,
    round_trip: Duration,
    transaction: Transaction,
}

/// The sink's address, with its secret as the password.
pub fn conninfo(access: &Access<'_>) -> Result<Conninfo, Error> {
    let mut conninfo =
        Conninfo::parse(access.address).map_err(|error| failed(format!("invalid sink address: {error}")))?;
    if let Some(secret) = access.secret {
        let password = secret.trim_end_matches(['\r', '\n']);
        conninfo.set("password", password).map_err(|error| failed(format!("the secret is no password: {error}")))?;
    }
    Ok(conninfo)
}

impl Target {
    pub async fn connect(conninfo: &Conninfo) -> Result<Self, Error> {
        let connection = connect(conninfo, &SETTINGS).await.map_err(error::unreachable_target)?;
        let began = Instant::now();
        connection.batch_execute(PREPARE).await.context("could not set up the target session")?;
        let first = began.elapsed();
        let replica = Replica::attempt(&connection).await?;
        // The quicker of the two, as a busy machine may hold up either.
        let round_trip = first.min(began.elapsed() - first);
        Ok(Self { connection, replica, round_trip, transaction: Transaction::None })
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction != Transaction::None
    }

    /// The statements with which an attempt begins.
    pub fn next_attempt(&mut self) -> &'static [&'static str] {
        match std::mem::replace(&mut self.transaction, Transaction::Open) {
            Transaction::None => &BEGIN,
            Transaction::Open => &["RELEASE attempt", "SAVEPOINT attempt"],
            Transaction::Refused => &["ROLLBACK TO attempt"],
        }
    }

    pub async fn roll_back(&mut self) -> Result<(), Error> {
        self.transaction = Transaction::None;
        self.batch_execute("ROLLBACK").await.context("could not roll back at the target")
    }

    /// Notes that a statement has failed, so that the next attempt begins by undoing this one.
    pub fn note_failure(&mut self) {
        if self.in_transaction() {
            self.transaction = Transaction::Refused;
        }
    }

    pub fn note_commit(&mut self) {
        self.transaction = Transaction::None;
    }

    /// Runs `work`, which reads a table, under the search path that rows are written under. To plan a query, the server
    /// looks into the functions of the table's indexes. Outside a transaction, what `work` leaves is undone.
    pub async fn read<T>(&self, table: &Name, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if self.in_transaction() {
            return work.await;
        }
        self.batch_execute(&format!("BEGIN; {USUAL_PATH}")).await.context(error::reading(table))?;
        let result = work.await;
        let ended = self.batch_execute("ROLLBACK").await.context(error::reading(table));
        result.and_then(|found| ended.map(|()| found))
    }
}

impl std::ops::Deref for Target {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl std::ops::DerefMut for Target {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
