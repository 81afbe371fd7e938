//! The `datasync` catalog at the source, as the sidecar reads and writes it.
//!
//! Each call is a single statement, so the session, its readers and the worker can share one connection.

mod changes;
mod jobs;
mod plans;
mod quarantine;
mod slot;
mod writers;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use datasync_connect::{Connection, RawText, Storable, connect};
use datasync_conninfo::Conninfo;
use datasync_schema::{MONEY_DIGITS, Settings, SinkKind, SourceLocale, SyncTable, Warnings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{PgLsn, ToSql, Type};
use tokio_postgres::{Notification, Row, Statement};

pub use self::jobs::{Cursor, Job};
pub use self::slot::{Origin, Slot};
pub use self::writers::Standing;
use crate::fault::{Fault, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone, Debug, Deserialize)]
pub struct Identity {
    pub id: i32,
    pub name: String,
    /// It names the publication and the sink's checkpoint too, and no other sync ever has it.
    pub slot_name: String,
}

/// What the worker watches.
pub struct Poll {
    pub started: bool,
    pub sink: String,
    pub secret: Option<String>,
    pub suspects: bool,
    /// Its slot keeps more than `max_retained_wal`.
    pub overflows: bool,
}

/// All that people have set.
#[derive(Deserialize)]
pub struct Config {
    pub settings: Settings,
    pub sink: String,
    pub secret: Option<String>,
    pub state: String,
    pub sync_tables: BTreeMap<i32, SyncTable>,
    pub suspects: bool,
}

/// What the next heartbeat says.
#[derive(Clone, Copy, Default)]
pub struct Pulse {
    pub checkpoint: Option<u64>,
    pub lag: Option<Duration>,
    /// When the oldest transaction committed whose rows wait for the next flush.
    pub waiting: Option<SystemTime>,
}

pub struct Catalog {
    source: Connection,
    pub sync: Identity,
    pulse: Mutex<Pulse>,
    statements: Mutex<foldhash::HashMap<&'static str, Statement>>,
}

/// A connection that hears of all that people do to syncs.
pub async fn listen(source: &Conninfo) -> Result<(Connection, UnboundedReceiver<Notification>)> {
    // The sidecar's bookkeeping must not wait for a synchronous standby, and is flushed so that the stream moves.
    let settings = [("synchronous_commit", "local"), ("client_connection_check_interval", "500ms")];
    let mut connection = connect(source, &settings)
        .await
        .map_err(|error| Fault::Retry(format!("could not connect to the source: {error}")))?;
    let notifications = connection.take_notifications().expect("a new connection has its notifications");
    connection.batch_execute("LISTEN datasync").await?;
    Ok((connection, notifications))
}

fn is_uninstalled(error: &tokio_postgres::Error) -> bool {
    matches!(error.code(), Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME))
}

/// Whether the extension is there. It is an error if this sidecar can't work with it.
pub async fn greet(source: &Connection) -> Result<bool> {
    const INSTALLED: &str = "SELECT quote_ident(session_user) FROM pg_extension WHERE extname = 'datasync'";
    let Some(role) = source.query_typed_opt(INSTALLED, &[]).await? else { return Ok(false) };
    match source.query_typed_one("SELECT datasync._greet($1)", &[(&VERSION, Type::TEXT)]).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Err(Fault::Retry(format!(
            "the sidecar's role lacks its rights. Run this at the source: GRANT datasync_sidecar TO {}",
            role.get::<_, &str>(0)
        ))),
        mismatch => mismatch?.get::<_, Option<String>>(0).map_or(Ok(true), |mismatch| Err(Fault::Retry(mismatch))),
    }
}

/// The syncs of this database, which are none of those that a dump has brought. `None` if the extension isn't there.
pub async fn syncs(source: &Connection) -> Result<Option<Vec<Identity>>> {
    const SQL: &str = "SELECT id, name, slot_name FROM datasync.sync WHERE home = datasync._home() ORDER BY id";
    if !greet(source).await? {
        return Ok(None);
    }
    let identity = |row: &Row| Identity { id: row.get(0), name: row.get(1), slot_name: row.get(2) };
    Ok(Some(source.query_typed(SQL, &[]).await?.iter().map(identity).collect()))
}

impl Catalog {
    pub fn new(source: Connection, sync: Identity) -> Self {
        Self { source, sync, pulse: Mutex::default(), statements: Mutex::default() }
    }

    pub fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().expect("no panic holds this lock")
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

    /// The one row of a query, which has none only if the sync has been dropped.
    async fn one(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Row> {
        self.query(sql, parameters).await?.pop().ok_or(Fault::Stopped)
    }

    /// Each row's JSON text.
    async fn parsed<T: DeserializeOwned>(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.query(sql, parameters).await?.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
    }

    /// `None` once the sync is gone, or has another slot.
    pub async fn poll(&self) -> Result<Option<Poll>> {
        const SQL: &str = "
            SELECT state NOT IN ('stopped', 'failed'), datasync._address(id), secret,
                   EXISTS (SELECT FROM datasync.suspect WHERE sync_id = $1),
                   CASE WHEN max_retained_wal > 0 THEN (SELECT retained FROM datasync._slot WHERE sync_id = $1) > max_retained_wal END IS TRUE,
                   EXISTS (SELECT FROM pg_extension WHERE extname = 'datasync' AND extversion <> $3)
            FROM datasync.sync JOIN datasync.sync_state ON sync_id = id WHERE id = $1 AND slot_name = $2 AND home = datasync._home()";
        let row = match self.try_query(SQL, &[&self.sync.slot_name, &VERSION]).await {
            Err(error) if is_uninstalled(&error) => None,
            rows => rows?.pop(),
        };
        match row {
            Some(row) if row.get(5) => Err(Fault::Retry("the extension is of another version than the sidecar".into())),
            row => Ok(row.map(|row| Poll {
                started: row.get(0),
                sink: row.get(1),
                secret: row.get(2),
                suspects: row.get(3),
                overflows: row.get(4),
            })),
        }
    }

    /// Takes the lease that makes this the sync's sidecar, for as long as the connection lasts and isn't silent.
    pub async fn lease(&self) -> Result<bool> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let name = format!("{}:{}", host.trim(), std::process::id());
        Ok(self.one("SELECT datasync._lease($1, $2)", &[&name]).await?.get(0))
    }

    pub async fn config(&self) -> Result<Config> {
        const SQL: &str = "
            SELECT json_build_object(
                'settings', s, 'sink', datasync._address(id), 'secret', secret, 'state', state,
                'sync_tables', (SELECT coalesce(json_object_agg(id, t), '{}') FROM datasync.sync_table t WHERE sync_id = $1 AND NOT removed),
                'suspects', EXISTS (SELECT FROM datasync.suspect WHERE sync_id = $1))::text
            FROM datasync.sync s JOIN datasync.sync_state ON sync_id = id WHERE id = $1";
        self.parsed(SQL, &[]).await?.pop().ok_or(Fault::Stopped)
    }

    pub fn raw_text(&self) -> Option<&RawText> {
        self.source.raw_text()
    }

    /// The search path that the functions of a table's indexes may rely on.
    pub async fn usual_path(&self, relation: u32) -> Result<String> {
        const SQL: &str = "SELECT datasync._usual_path((SELECT relowner FROM pg_class WHERE oid = $2), $2)";
        Ok(self.one(SQL, &[&relation]).await?.get(0))
    }

    pub async fn locale(&self) -> Result<SourceLocale> {
        let digits: i32 = self.one(MONEY_DIGITS, &[]).await?.get(0);
        Ok(SourceLocale::new(self.raw_text().is_some(), digits as u8))
    }

    /// Stores what an error quotes for those who may read its table, and gives the words that anyone may see.
    pub async fn note_refusal(&self, error: datasync_sink::Error) -> Result<String> {
        const SQL: &str = "
            INSERT INTO datasync.row_error (sync_id, table_id, message)
            VALUES ($1, coalesce((SELECT min(table_id) FROM datasync.claim WHERE sync_id = $1 AND target = $2 AND live), 0), left($3, 10000))
            ON CONFLICT (sync_id, table_id) DO UPDATE SET message = excluded.message, raised_at = now()";
        let Some(quote) = error.quote else { return Ok(error.message) };
        self.execute(SQL, &[&quote.table.map(|table| table.key()), &quote.text]).await?;
        let stop = if error.message.ends_with(['.', ';']) { "" } else { "." };
        Ok(format!("{}{stop} The values are in datasync.errors.", error.message))
    }

    /// Notes what the sink at `address` has turned out to be.
    pub async fn set_kind(&self, address: &str, kind: SinkKind) -> Result<()> {
        const SQL: &str = "UPDATE datasync.sync SET sink_kind = $3 WHERE id = $1 AND datasync._address(id) = $2";
        self.execute(SQL, &[&address, &kind.to_string()]).await
    }

    pub async fn started_config(&self) -> Result<Config> {
        Some(self.config().await?)
            .filter(|config| !matches!(&*config.state, "stopped" | "failed"))
            .ok_or(Fault::Stopped)
    }

    /// The latest call of `wait`. What was committed before that call is visible to whatever is read after this.
    pub async fn ticket(&self) -> Result<i64> {
        Ok(self.one("SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM datasync.ticket", &[]).await?.get(0))
    }

    /// Moves the sync to a state, unless a person has stopped it, and says whether it did.
    pub async fn move_to(&self, state: &str, detail: Option<&str>) -> Result<bool> {
        Ok(self.one("SELECT datasync._move($1, $2, $3, false)", &[&state, &detail]).await?.get(0))
    }

    /// The same for `failed`. If changes are `lost`, only `recover` mends it.
    pub async fn fail(&self, detail: &str, lost: bool) -> Result<bool> {
        Ok(self.one("SELECT datasync._move($1, 'failed', $2, $3)", &[&detail, &lost]).await?.get(0))
    }

    pub async fn set_trouble(&self, trouble: Option<&str>) -> Result<()> {
        self.execute(
            "UPDATE datasync.progress SET trouble = $2 WHERE sync_id = $1 AND trouble IS DISTINCT FROM $2",
            &[&trouble],
        )
        .await
    }

    /// Notes that a session has ended in `trouble`. A parked sync stays parked.
    pub async fn reconnecting(&self, trouble: &str) -> Result<()> {
        self.set_trouble(Some(trouble)).await?;
        self.execute("UPDATE datasync.sync_state SET state = 'starting' WHERE sync_id = $1 AND state = 'running'", &[])
            .await
    }

    pub async fn set_warnings(&self, Warnings { warning, next_step, remark }: &Warnings) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.progress SET warning = $2, next_step = $3, remark = $4
            WHERE sync_id = $1 AND (warning, next_step, remark) IS DISTINCT FROM ($2, $3, $4)";
        self.execute(SQL, &[warning, next_step, remark]).await
    }

    pub async fn heartbeat(&self) -> Result<()> {
        self.answer(0, 0).await
    }

    /// Answers the calls of `wait` up to these tickets: that the sync is parked, and that all before them is delivered.
    pub async fn answer(&self, parked: i64, delivered: i64) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.progress SET seen_at = now(), checkpoint_lsn = coalesce($2, checkpoint_lsn),
                lag = coalesce(make_interval(secs => $3), lag), answered = greatest(answered, $4), proved = greatest(proved, $5)
            WHERE sync_id = $1";
        let pulse = *self.pulse();
        let lag = pulse
            .lag
            .max(pulse.waiting.and_then(|since| since.elapsed().ok()))
            .map(|lag| lag.as_millis() as f64 / 1000.0);
        self.execute(SQL, &[&pulse.checkpoint.map(PgLsn::from), &lag, &parked, &delivered]).await
    }
}
