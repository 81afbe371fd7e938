//! Reads the views that a monitor may read, for `datasync status` and for the metrics.

use std::time::Duration;

use datasync_connect::{Connection, connect};
use datasync_conninfo::Conninfo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::pg;

/// A row of `datasync.status`, with its intervals in seconds. `--json` prints it, so its names are a promise.
#[derive(Deserialize, Serialize)]
pub struct SyncStatus {
    pub sync: String,
    pub state: String,
    pub health: String,
    pub detail: Option<String>,
    pub next_step: Option<String>,
    pub since: Option<String>,
    pub lag: Option<f64>,
    pub retained_wal: Option<i64>,
    pub wal_headroom: Option<i64>,
    pub pending: Option<i64>,
    pub percent_copied: Option<i64>,
    pub time_left: Option<f64>,
    pub sidecar: Option<String>,
    pub sidecar_seen_at: Option<String>,
    pub held: i64,
    pub held_for: Option<f64>,
    pub billed_today: Option<i64>,
}

/// A copy, or another job, that hasn't ended.
#[derive(Deserialize)]
pub struct Job {
    pub sync: String,
    pub table_name: String,
    pub kind: String,
    pub state: String,
    pub rows_read: i64,
    pub percent_done: usize,
    pub time_left: Option<f64>,
}

/// Connects when it is first asked, and again after any failure. Its errors are for people.
pub struct Reader {
    source: Conninfo,
    only: Vec<String>,
    patience: Duration,
    connection: Mutex<Option<Connection>>,
}

impl Reader {
    /// It reads the syncs in `only`, or all if that is empty, and gives up on a question after `patience`.
    pub fn new(source: Conninfo, only: Vec<String>, patience: Duration) -> Self {
        Self { source, only, patience, connection: Mutex::new(None) }
    }

    pub async fn syncs(&self) -> Result<Vec<SyncStatus>, String> {
        const SQL: &str = "
            SELECT (to_jsonb(s) || jsonb_build_object('lag', extract(epoch FROM lag), 'time_left', extract(epoch FROM time_left),
                                                      'held_for', extract(epoch FROM held_for)))::text
            FROM datasync.status s WHERE $1 = '{}' OR sync = ANY ($1) ORDER BY sync";
        self.rows(SQL).await
    }

    /// The first 20, with those that are running first.
    pub async fn jobs(&self) -> Result<Vec<Job>, String> {
        const SQL: &str = "
            SELECT (to_jsonb(j) || jsonb_build_object('time_left', extract(epoch FROM time_left)))::text
            FROM datasync.jobs j WHERE state IN ('queued', 'running') AND ($1 = '{}' OR sync = ANY ($1))
            ORDER BY state DESC, id LIMIT 20";
        self.rows(SQL).await
    }

    /// Whether this sidecar can work with the source.
    pub async fn greet(&self) -> Result<(), String> {
        self.ask(async |source| {
            source.batch_execute("SELECT FROM datasync.syncs LIMIT 0").await.map_err(explain)?;
            pg::syncs(source).await.map(drop).map_err(|error| error.to_string())
        })
        .await
    }

    async fn rows<T: DeserializeOwned>(&self, sql: &'static str) -> Result<Vec<T>, String> {
        let only = self.only.clone();
        let rows = self
            .ask(async move |source| source.query_typed(sql, &[(&only, Type::TEXT_ARRAY)]).await.map_err(explain))
            .await?;
        let parsed = rows.iter().map(|row| serde_json::from_str(row.get(0))).collect::<Result<_, _>>();
        parsed.map_err(|error| format!("the extension may be of another version: {error}"))
    }

    async fn ask<T>(&self, question: impl AsyncFnOnce(&Connection) -> Result<T, String>) -> Result<T, String> {
        let asking = async {
            let mut kept = self.connection.lock().await;
            // It is put back only after an answer, so one that has hung is closed.
            let source = match kept.take().filter(|source| !source.is_closed()) {
                Some(source) => source,
                None => connect(&self.source, &[("statement_timeout", &self.patience.as_millis().to_string())])
                    .await
                    .map_err(|error| format!("could not connect to the source: {error}"))?,
            };
            let answer = question(&source).await?;
            *kept = Some(source);
            Ok(answer)
        };
        let late = |_| format!("the source gave no answer within {} seconds", self.patience.as_secs_f64());
        timeout(self.patience, asking).await.map_err(late)?
    }
}

fn explain(error: tokio_postgres::Error) -> String {
    let error = datasync_connect::Error::from(error);
    match error.code() {
        Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME) => pg::NOT_INSTALLED.to_owned(),
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => format!("at the source: {error}; the role needs datasync_monitor"),
        _ => format!("at the source: {error}"),
    }
}
