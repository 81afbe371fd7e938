//! Held tables, and the keys that have changed in them.

use async_trait::async_trait;
use datasync_schema::{Row, TableId};
use serde::Serialize;

use super::PgCatalog;
use crate::catalog::HoldCatalog;
use crate::error::{Culprit, Result};
use crate::hold::{Hold, MOST_KEYS, Step};

/// A held table's steps, as `datasync._finish_holds` takes them.
#[derive(Serialize)]
pub struct StepsRow<'a> {
    table_id: TableId,
    steps: &'a [Step],
    shape_id: i64,
    /// The changes of the last one.
    change_ids: Vec<i64>,
}

impl<'a> From<&'a (TableId, Vec<Step>)> for StepsRow<'a> {
    fn from((table_id, steps): &'a (TableId, Vec<Step>)) -> Self {
        let change_ids = steps.last().iter().flat_map(|step| &step.changes).map(|(id, _)| *id).collect();
        Self { table_id: *table_id, steps, shape_id: steps.last().map_or(0, |step| step.shape_id), change_ids }
    }
}

/// A key as `datasync._note_keys` takes it.
#[derive(Serialize)]
struct KeyRow {
    key: Vec<String>,
    deleted: bool,
}

impl PgCatalog {
    /// The synced table that an error is to blame on.
    pub async fn table_of(&self, culprit: Option<&Culprit>) -> Result<Option<i32>> {
        const SQL: &str = "SELECT min(table_id) FROM datasync.claim WHERE sync_id = $1 AND target = $2 AND live";
        Ok(match culprit {
            Some(Culprit::Synced(table_id)) => Some(table_id.0),
            Some(Culprit::Target(name)) => self.one(SQL, &[&name.key()]).await?.get(0),
            None => None,
        })
    }

    /// Holds the table that the sync has failed for, if that is due, and starts the sync again. Says whether it did.
    pub async fn hold_failed(&self) -> Result<bool> {
        const SQL: &str = "
            SELECT failed_table IS NOT NULL AND datasync._hold_blocking($1, ARRAY[failed_table], 'failure', failure, false)
            FROM datasync.progress WHERE sync_id = $1";
        Ok(self.one(SQL, &[]).await?.get(0))
    }
}

#[async_trait]
impl HoldCatalog for PgCatalog {
    async fn holds(&self) -> Result<Vec<Hold>> {
        const SQL: &str = "
            SELECT (to_jsonb(h) || jsonb_build_object('not_before', not_before - '0/0'))::text FROM datasync.hold h WHERE sync_id = $1";
        self.parsed(SQL, &[]).await
    }

    async fn hold_blocking(&self, table_ids: &[TableId], detail: &str, is_urgent: bool) -> Result<bool> {
        let table_ids: Vec<i32> = table_ids.iter().map(|id| id.0).collect();
        Ok(self
            .one("SELECT datasync._hold_blocking($1, $2, 'change', $3, $4)", &[&table_ids, &detail, &is_urgent])
            .await?
            .get(0))
    }

    async fn hold_failing(&self, culprit: Option<&Culprit>, detail: &str) -> Result<bool> {
        const SQL: &str = "UPDATE datasync.progress SET failed_table = $2, failure = $3 WHERE sync_id = $1";
        self.execute(SQL, &[&self.table_of(culprit).await?, &detail]).await?;
        self.hold_failed().await
    }

    async fn set_hold_detail(&self, table_id: TableId, detail: &str) -> Result<()> {
        self.execute("SELECT datasync._set_hold_detail($1, $2, $3)", &[&table_id.0, &detail]).await
    }

    async fn note_keys(&self, table_id: TableId, keys: Option<&[(Row, bool)]>) -> Result<()> {
        let entry = |(key, deleted): &(Row, bool)| {
            let key = key.texts();
            key.iter().all(|text| self.source.holds(text)).then_some(KeyRow { key, deleted: *deleted })
        };
        let keys: Option<Vec<KeyRow>> = keys.and_then(|keys| keys.iter().map(entry).collect());
        let keys = keys.map(|keys| serde_json::to_string(&keys)).transpose()?;
        self.execute("SELECT datasync._note_keys($1, $2, $3::text::json, $4)", &[&table_id.0, &keys, &MOST_KEYS]).await
    }

    async fn noted_keys(
        &self,
        table_id: TableId,
        after: Option<&[String]>,
        limit: usize,
        must_be_deleted: bool,
    ) -> Result<Vec<Vec<String>>> {
        const SQL: &str = "
            SELECT key FROM datasync.held_key WHERE $1 > 0 AND table_id = $2 AND key > $3 AND deleted >= $4 ORDER BY key LIMIT $5";
        let rows =
            self.query(SQL, &[&table_id.0, &after.unwrap_or_default(), &must_be_deleted, &(limit as i64)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
