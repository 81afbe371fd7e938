//! Jobs and their progress.

use datasync_schema::{FormatNumber, JobKind, Row, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Catalog;
use crate::fault::Result;

#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    pub id: i64,
    pub table_id: i32,
    pub kind: JobKind,
    pub scope: Scope,
    /// A person has queued it.
    pub is_asked_for: bool,
    pub not_before: u64,
    pub cursor: Option<Cursor>,
}

impl Job {
    /// Whether it writes rows, and not just single ones.
    pub fn loads(&self) -> bool {
        !matches!(self.kind, JobKind::Refetch | JobKind::Verify)
    }
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    #[serde(default)]
    pub format: FormatNumber,
    /// The plan under which it began.
    pub since: i64,
    /// What the order of keys depends on. If that changes, the job starts over.
    pub order: String,
    /// The target's keys have all been checked.
    pub pruned: bool,
    /// In a verify, the target may have extra rows; and all the source's have been compared, so those are looked for.
    pub suspect: bool,
    pub compared: bool,
    /// The last key that is done.
    pub after: Option<Vec<String>>,
    /// In a table of many partitions, the OIDs of those that `after` is about. All with lower ones are done.
    #[serde(default)]
    pub partitions: Option<std::ops::RangeInclusive<u32>>,
    /// The last key that was done in all partitions before the job took them in groups.
    #[serde(default)]
    pub floor: Option<Vec<String>>,
}

impl Catalog {
    pub async fn open_jobs(&self) -> Result<Vec<Job>> {
        const SQL: &str = "
            SELECT json_build_object('id', id, 'table_id', table_id, 'kind', kind, 'scope', scope, 'cursor', cursor,
                                     'is_asked_for', created_by IS NOT NULL, 'not_before', not_before - '0/0')::text
            FROM datasync.job WHERE sync_id = $1 AND state IN ('queued', 'running') ORDER BY id";
        self.parsed(SQL, &[]).await
    }

    /// Marks a job as running. Its counts start over if it does.
    pub async fn start_job(&self, id: i64, afresh: bool) -> Result<()> {
        self.execute("SELECT datasync._start_job($1, $2, $3)", &[&id, &afresh]).await
    }

    /// Says what a running job is waiting for, as a phrase that follows "is".
    pub async fn job_waits(&self, id: i64, detail: &str) -> Result<()> {
        const SQL: &str = "UPDATE datasync.job SET detail = $3 WHERE sync_id = $1 AND id = $2 AND state = 'running' AND detail IS DISTINCT FROM $3";
        self.execute(SQL, &[&id, &detail]).await
    }

    /// `differing` is the rows that a chunk has written, or else what it has found.
    pub async fn advance_job(
        &self,
        id: i64,
        cursor: &Cursor,
        read: u64,
        differing: (u64, Option<Value>),
        done: bool,
    ) -> Result<()> {
        let (cursor, read, count) = (serde_json::to_value(cursor)?, read.cast_signed(), differing.0.cast_signed());
        self.execute(
            "SELECT datasync._advance_job($1, $2, $3, $4, $5, $6, $7)",
            &[&id, &cursor, &read, &count, &differing.1, &done],
        )
        .await
    }

    /// Has a table read again that a crash of the target may have emptied, unless a job is about to anyway.
    pub async fn refill(&self, table_id: i32) -> Result<()> {
        self.execute("SELECT datasync._refill($1, $2)", &[&table_id]).await
    }

    pub async fn fail_job(&self, id: i64, detail: &str) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.job SET state = 'failed', detail = $3, ended_at = now(), unmended = true
            WHERE sync_id = $1 AND id = $2 AND state IN ('queued', 'running')";
        self.execute(SQL, &[&id, &detail]).await
    }

    /// Has the rows with these keys read again: by the job `waiting`, if it then has no more than `most`, or a new one.
    pub async fn refetch(&self, table_id: i32, keys: &[Row], waiting: Option<i64>, most: usize) -> Result<()> {
        const SQL: &str = "
            WITH joined AS (
                UPDATE datasync.job SET scope = jsonb_set(scope, '{keys}', (scope -> 'keys') || $3::jsonb)
                WHERE id = $4 AND jsonb_array_length(scope -> 'keys') + jsonb_array_length($3::jsonb) <= $5::int8 RETURNING 1)
            INSERT INTO datasync.job (sync_id, table_id, table_name, kind, scope)
            SELECT $1, id, name, 'refetch', jsonb_build_object('format', datasync._format(), 'keys', $3) FROM datasync._sync_table
            WHERE id = $2 AND NOT EXISTS (SELECT FROM joined)";
        let keys: serde_json::Value = keys.iter().map(Row::texts).collect();
        self.execute(SQL, &[&table_id, &keys, &waiting, &(most as i64)]).await
    }
}
