//! Jobs and their progress.

use async_trait::async_trait;
use datasync_schema::{Row, TableId};
use foldhash::HashSet;

use super::PgCatalog;
use crate::catalog::{Job, JobCatalog, JobProgress, LISTED};
use crate::error::Result;

impl PgCatalog {
    async fn store_progress(&self, sql: &'static str, progress: &JobProgress) -> Result<()> {
        let cursor = serde_json::to_value(&progress.cursor)?;
        let read = progress.rows_read.cast_signed();
        let differing = progress.rows_differing.cast_signed();
        let findings = progress.findings.as_ref().map(serde_json::to_value).transpose()?;
        self.execute(sql, &[&progress.job, &cursor, &read, &differing, &findings, &(LISTED as i32), &progress.is_done])
            .await
    }
}

#[async_trait]
impl JobCatalog for PgCatalog {
    async fn open_jobs(&self) -> Result<Vec<Job>> {
        const SQL: &str = "
            SELECT json_build_object('id', id, 'table_id', table_id, 'kind', kind, 'scope', scope, 'cursor', cursor,
                                     'may_delete_retained', created_by IS NOT NULL AND NOT scope ? 'retained_since',
                                     'not_before', not_before - '0/0')::text
            FROM datasync.job WHERE sync_id = $1 AND state IN ('queued', 'running') ORDER BY id";
        self.parsed(SQL, &[]).await
    }

    async fn unpruned_tables(&self) -> Result<HashSet<TableId>> {
        const SQL: &str = "
            SELECT table_id FROM datasync.job, LATERAL (SELECT scope ->> 'prune' = 'true' AS prunes) p WHERE sync_id = $1 GROUP BY 1
            HAVING max(id) FILTER (WHERE prunes AND state <> 'done' OR findings -> 'extra' <> '0')
                 > coalesce(max(id) FILTER (WHERE prunes AND state = 'done' AND scope ->> 'filter' IS NULL), 0)";
        Ok(self.query(SQL, &[]).await?.iter().map(|row| TableId(row.get(0))).collect())
    }

    async fn tables_catching_up(&self) -> Result<HashSet<TableId>> {
        const SQL: &str = "
            SELECT table_id FROM datasync.job
            WHERE sync_id = $1 AND state IN ('queued', 'running') AND (kind = 'catch_up' OR scope ? 'after_hold')";
        Ok(self.query(SQL, &[]).await?.iter().map(|row| TableId(row.get(0))).collect())
    }

    async fn start_job(&self, id: i64, afresh: bool) -> Result<()> {
        // The job's first chunk waits for the disk.
        const SQL: &str = "SELECT datasync._start_job($1, $2, $3), set_config('synchronous_commit', 'off', true)";
        self.execute(SQL, &[&id, &afresh]).await
    }

    async fn job_waits(&self, id: i64, detail: &str) -> Result<()> {
        const SQL: &str = "UPDATE datasync.job SET detail = $3 WHERE sync_id = $1 AND id = $2 AND state = 'running' AND detail IS DISTINCT FROM $3";
        self.execute(SQL, &[&id, &detail]).await
    }

    async fn advance_job(&self, progress: &JobProgress) -> Result<()> {
        self.store_progress("SELECT datasync._advance_job($1, $2, $3, $4, $5, $6, $7, $8)", progress).await
    }

    async fn advance_job_async(&self, progress: &JobProgress) -> Result<()> {
        const SQL: &str = "SELECT datasync._advance_job($1, $2, $3, $4, $5, $6, $7, $8), set_config('synchronous_commit', 'off', true)";
        self.store_progress(SQL, progress).await
    }

    async fn fail_job(&self, id: i64, detail: &str) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.job SET state = 'failed', detail = $3, ended_at = now(), unmended = true
            WHERE sync_id = $1 AND id = $2 AND state IN ('queued', 'running')";
        self.execute(SQL, &[&id, &detail]).await
    }

    async fn refill(&self, table_id: TableId) -> Result<()> {
        self.execute("SELECT datasync._refill($1, $2)", &[&table_id.0]).await
    }

    async fn refetch(&self, table_id: TableId, keys: &[Row], waiting: Option<i64>, most: usize) -> Result<()> {
        const SQL: &str = "
            WITH joined AS (
                UPDATE datasync.job SET scope = jsonb_set(scope, '{keys}', (scope -> 'keys') || $3::jsonb)
                WHERE id = $4 AND jsonb_array_length(scope -> 'keys') + jsonb_array_length($3::jsonb) <= $5::int8 RETURNING 1)
            INSERT INTO datasync.job (sync_id, table_id, table_name, kind, scope)
            SELECT $1, id, name, 'refetch', jsonb_build_object('format', datasync._format(), 'keys', $3) FROM datasync._sync_table
            WHERE id = $2 AND NOT EXISTS (SELECT FROM joined)";
        let keys: serde_json::Value = keys.iter().map(Row::texts).collect();
        self.execute(SQL, &[&table_id.0, &keys, &waiting, &(most as i64)]).await
    }
}
