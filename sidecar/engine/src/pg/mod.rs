//! The source database itself: the catalog in SQL, the replication stream, and the queries that read tables.

mod account;
mod changes;
mod chunk;
mod contention;
mod holds;
mod jobs;
mod plans;
mod recording;
mod slot;
mod standbys;
mod status;
mod stream;
mod tables;
mod values;
mod writers;

use std::sync::{Arc, Mutex, OnceLock};

use datasync_connect::{Connection, Storable, connect};
use datasync_conninfo::Conninfo;
use datasync_schema::{RawText, SinkKind};

use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Notification, Row, Statement};

use self::recording::RecorderState;
use self::standbys::Ceiling;
pub use self::tables::PgTables;
use crate::bill::Account;
use crate::catalog::{Catalog, Heartbeat, Identity};
use crate::error::{Error, ErrorKind, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What to say of a database that has no catalog.
pub const NOT_INSTALLED: &str = "the source database lacks the extension; run there: CREATE EXTENSION datasync; \
                                 or, where it can't have the library: datasync install --source <conninfo>";

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// What the worker watches.
pub struct Poll {
    pub started: bool,
    /// `None` for a rehearsal, and for a sync that has yet to be given one.
    pub sink: Option<String>,
    pub secret: Option<String>,
    pub suspects: bool,
    /// Its slot keeps more than `max_retained_wal`.
    pub overflows: bool,
    /// It has failed for a table's sake, and may come to hold that.
    pub may_hold: bool,
    /// Another sidecar has asked for it.
    pub is_asked_for: bool,
}

/// One sync's catalog, on one connection.
pub struct PgCatalog {
    source: Connection,
    conninfo: Conninfo,
    sync: Identity,
    heartbeat: Mutex<Heartbeat>,
    account: Mutex<Account>,
    statements: Mutex<foldhash::HashMap<&'static str, Statement>>,
    /// Whether the catalog is the extension's, as the first poll found.
    has_library: OnceLock<bool>,
    // The rest is used only without it.
    recorder: RecorderState,
    ceiling: Arc<Ceiling>,
    /// The connection on which expressions are computed.
    evaluator: tokio::sync::Mutex<Option<Connection>>,
}

/// A connection that hears of all that people do to syncs.
pub async fn listen(source: &Conninfo) -> Result<(Connection, UnboundedReceiver<Notification>)> {
    // The sidecar's bookkeeping must not wait for a synchronous standby, and is flushed so that the stream moves.
    let settings = [("synchronous_commit", "local"), ("client_connection_check_interval", "500ms")];
    let mut connection = connect(source, &settings).await.map_err(|error| {
        Error::new(ErrorKind::SourceUnavailable, format!("could not connect to the source: {error}"))
    })?;
    let notifications = connection.take_notifications().expect("a new connection has its notifications");
    connection.batch_execute("LISTEN datasync").await?;
    Ok((connection, notifications))
}

/// What `status.sidecar` shows.
fn own_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}:{}", host.trim(), std::process::id())
}

fn is_uninstalled(error: &tokio_postgres::Error) -> bool {
    matches!(error.code(), Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME))
}

/// Whether datasync is installed. It is an error if this sidecar can't work with it.
pub async fn greet(source: &Connection) -> Result<bool> {
    const INSTALLED: &str = "
        SELECT quote_ident(session_user) FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'datasync' AND proname = '_greet'";
    let Some(role) = source.query_typed_opt(INSTALLED, &[]).await? else { return Ok(false) };
    match source.query_typed_one("SELECT datasync._greet($1)", &[(&VERSION, Type::TEXT)]).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Err(Error::new(
            ErrorKind::Environment,
            format!(
                "the sidecar's role lacks its rights. Run this at the source: GRANT datasync_sidecar TO {}",
                role.get::<_, &str>(0)
            ),
        )),
        mismatch => mismatch?
            .get::<_, Option<String>>(0)
            .map_or(Ok(true), |mismatch| Err(Error::new(ErrorKind::Environment, mismatch))),
    }
}

/// The syncs of this database, which are none of those that a dump has brought. `None` if datasync isn't installed.
pub async fn syncs(source: &Connection) -> Result<Option<Vec<Identity>>> {
    const SQL: &str = "SELECT id, name, slot_name FROM datasync.sync WHERE home = datasync._home() ORDER BY id";
    if !greet(source).await? {
        return Ok(None);
    }
    let identity = |row: &Row| Identity { id: row.get(0), name: row.get(1), slot_name: row.get(2) };
    Ok(Some(source.query_typed(SQL, &[]).await?.iter().map(identity).collect()))
}

impl Catalog for PgCatalog {}

impl PgCatalog {
    pub fn new(source: Connection, conninfo: Conninfo, sync: Identity) -> Self {
        Self {
            source,
            conninfo,
            sync,
            heartbeat: Mutex::default(),
            account: Mutex::default(),
            statements: Mutex::default(),
            has_library: OnceLock::new(),
            recorder: RecorderState::default(),
            ceiling: Arc::default(),
            evaluator: tokio::sync::Mutex::default(),
        }
    }

    pub fn has_library(&self) -> bool {
        *self.has_library.get().expect("a catalog is polled before all else")
    }

    /// Ends once the session has written something that a forecast is made from.
    pub async fn until_written(&self) {
        self.recorder.written.notified().await;
    }

    async fn try_query(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> std::result::Result<Vec<Row>, tokio_postgres::Error> {
        let known = self.statements.lock().expect("no panic holds this lock").get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                let statement = self.source.prepare_typed(sql, &[Type::INT4]).await?;
                self.statements.lock().expect("no panic holds this lock").insert(sql, statement.clone());
                statement
            }
        };
        // The target's names and messages may have characters that the source's encoding lacks.
        let storable: Vec<_> = parameters.iter().map(|&value| Storable(value, self.source.charset())).collect();
        let parameters: Vec<&(dyn ToSql + Sync)> =
            [&self.sync.id as _].into_iter().chain(storable.iter().map(|value| value as _)).collect();
        self.source.query(&statement, &parameters).await
    }

    /// Runs `sql` with the sync's id as `$1`, and `parameters` from `$2` on.
    async fn query(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        Ok(self.try_query(sql, parameters).await?)
    }

    async fn execute(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<()> {
        self.query(sql, parameters).await.map(drop)
    }

    /// The same for a statement that may change what the forecast is made from.
    async fn write(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<()> {
        self.execute(sql, parameters).await?;
        self.recorder.written.notify_one();
        Ok(())
    }

    /// The one row of a query, which has none only if the sync has been dropped.
    async fn one(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Row> {
        self.query(sql, parameters).await?.pop().ok_or_else(Error::stopped)
    }

    /// Each row's JSON text.
    async fn parsed<T: DeserializeOwned>(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.query(sql, parameters).await?.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
    }

    /// `None` once the sync is gone, or has another slot.
    pub async fn poll(&self) -> Result<Option<Poll>> {
        const SQL: &str = "
            SELECT state NOT IN ('stopped', 'failed'), CASE WHEN rehearsing IS NOT TRUE THEN nullif(datasync._address(id), '') END, secret,
                   EXISTS (SELECT FROM datasync.suspect WHERE sync_id = $1),
                   CASE WHEN max_retained_wal > 0 THEN (SELECT retained FROM datasync._slot WHERE sync_id = $1) > max_retained_wal END IS TRUE,
                   coalesce((SELECT extversion FROM pg_extension WHERE extname = 'datasync'), datasync._version()) <> $3,
                   datasync._level() = 'library',
                   state = 'failed' AND hold_after IS NOT NULL AND (SELECT failed_table IS NOT NULL FROM datasync.progress WHERE sync_id = $1),
                   datasync._successor(id) IS NOT NULL
            FROM datasync.sync JOIN datasync.sync_state ON sync_id = id WHERE id = $1 AND slot_name = $2 AND home = datasync._home()";
        let row = match self.try_query(SQL, &[&self.sync.slot_name, &VERSION]).await {
            Err(error) if is_uninstalled(&error) => None,
            rows => rows?.pop(),
        };
        if let Some(row) = &row {
            self.has_library.get_or_init(|| row.get(6));
        }
        match row {
            Some(row) if row.get(5) => {
                Err(Error::new(ErrorKind::Environment, "the catalog is of another version than the sidecar"))
            }
            row => Ok(row.map(|row| Poll {
                started: row.get(0),
                sink: row.get(1),
                secret: row.get(2),
                suspects: row.get(3),
                overflows: row.get(4),
                may_hold: row.get(7),
                is_asked_for: row.get(8),
            })),
        }
    }

    /// Takes the lease that makes this the sync's sidecar, for as long as the connection lasts and isn't silent.
    pub async fn lease(&self) -> Result<bool> {
        Ok(self.one("SELECT datasync._lease($1, $2)", &[&own_name()]).await?.get(0))
    }

    /// Asks the sync's sidecar to hand it over, if that would share the syncs more evenly.
    pub async fn ask_for_lease(&self) -> Result<()> {
        self.execute("SELECT datasync._ask_for($1, $2)", &[&own_name()]).await
    }

    /// Deletes what the catalog need keep no longer.
    pub async fn prune(&self) -> Result<()> {
        self.execute("SELECT datasync._prune($1)", &[]).await
    }

    /// In a rehearsal, records the truncations that no stream will show.
    pub async fn record_truncations(&self) -> Result<()> {
        self.execute("SELECT datasync._record_truncations($1)", &[]).await
    }

    fn raw_text(&self) -> Option<&RawText> {
        self.source.raw_text()
    }

    /// Notes what the sink at `address` has turned out to be.
    pub async fn set_kind(&self, address: &str, kind: SinkKind) -> Result<()> {
        const SQL: &str = "UPDATE datasync.sync SET sink_kind = $3 WHERE id = $1 AND datasync._address(id) = $2";
        self.execute(SQL, &[&address, &kind.to_string()]).await
    }
}
