//! Shapes and changes.

use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::describe::{self, Description};
use datasync_schema::{ChangeRow, NewChange, Shape, ShapeRow, TableId, Type};
use tokio_postgres::types::Type as Sql;

use super::PgCatalog;
use super::contention::unless_contended;
use crate::catalog::{ChangeCatalog, SlotCatalog};
use crate::error::{Error, ErrorKind, Result};

impl PgCatalog {
    /// Mends what DDL that no trigger saw has done to the publication and to replica identities. With the library, it
    /// compares the shapes first. Gives false if another transaction was in the way.
    pub(super) async fn mend_publication(&self, table_id: Option<TableId>) -> Result<bool> {
        const REPUBLISH: &str = "SELECT datasync._republish($1) FROM set_config('lock_timeout', '50ms', true)";
        let is_published =
            self.has_library() || table_id.is_some() || unless_contended(self.try_query(REPUBLISH, &[]).await)?;
        let checked = self.try_query("SELECT datasync._check($1, $2)", &[&table_id.map(|id| id.0)]).await;
        Ok(unless_contended(checked)? && is_published)
    }
}

#[async_trait]
impl ChangeCatalog for PgCatalog {
    async fn early_shapes(&self) -> Result<Vec<ShapeRow>> {
        const SQL: &str = "
            SELECT to_json(s)::text
            FROM (SELECT id, sync_id, table_id, xid, schema_name, table_name, before, after, facts, observation FROM datasync.shape
                  UNION ALL SELECT id, sync_id, table_id, xid, '', '', NULL, NULL, jsonb_build_object('new_partition', body), NULL
                            FROM datasync.new_partition) s
                 JOIN datasync.progress p USING (sync_id)
                 LEFT JOIN datasync.table_plan t USING (table_id) LEFT JOIN datasync.hold h USING (table_id)
            WHERE s.sync_id = $1 AND s.id > greatest(t.shape_id, h.shape_id, 0) AND pg_visible_in_snapshot(xid::text::xid8, origin_snapshot::pg_snapshot)
            ORDER BY max(s.id) OVER (PARTITION BY xid), s.id";
        self.record_observations().await?;
        self.parsed(SQL, &[]).await
    }

    async fn observed_shapes(&self, xid: u64) -> Result<Vec<ShapeRow>> {
        const SQL: &str = "SELECT to_json(s)::text FROM datasync.shape s WHERE sync_id = $1 AND xid = $2 AND observation IS NOT NULL ORDER BY id";
        self.record_observations().await?;
        self.parsed(SQL, &[&xid.cast_signed()]).await
    }

    async fn check_shapes(&self, table_id: Option<TableId>) -> Result<bool> {
        Ok((self.has_library() || self.compare().await?) && self.mend_publication(table_id).await?)
    }

    async fn live(&self, relid: u32, types: &[(u32, i32)]) -> Result<(Option<Shape>, Vec<Type>)> {
        const NAMES: &str = "SELECT ARRAY(SELECT format_type(o, m) FROM unnest($2::oid[], $3::int[]) t (o, m))";
        let (oids, typmods): (Vec<u32>, Vec<i32>) = types.iter().copied().unzip();
        let relids = describe::oid_array([relid]);
        let type_list = describe::oid_array(oids.iter().copied());
        let json =
            self.source.query_typed_one(describe::QUERY, &[(&relids, Sql::TEXT), (&type_list, Sql::TEXT)]).await?;
        let live = Description::parse(json.get(0))
            .map_err(|error| Error::new(ErrorKind::SourceUnavailable, error.to_string()))?;
        let names: Vec<String> = self.one(NAMES, &[&oids, &typmods]).await?.get(0);
        let types = types
            .iter()
            .zip(names)
            .filter_map(|(&(oid, typmod), sql)| Some(live.ty(oid, -1).ok()?.modified(typmod, sql)));
        Ok((live.tables.first().and_then(|table| live.shape(table).ok()), types.collect()))
    }

    async fn await_visible(&self, xid: u32) -> Result<u64> {
        loop {
            let now = self.snapshot().await?;
            if now.sees(xid) {
                return Ok(now.widen(xid));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn changes(&self, xid: u64) -> Result<Vec<ChangeRow>> {
        const SQL: &str = "
            SELECT to_json(c)::text FROM datasync.change c
            WHERE sync_id = $1 AND open AND (held OR deferred IS NULL AND (xid = $2 OR unseen)) ORDER BY id";
        self.parsed(SQL, &[&xid.cast_signed()]).await
    }

    async fn changes_of_held(&self) -> Result<Vec<ChangeRow>> {
        const SQL: &str = "
            SELECT to_json(c)::text FROM datasync.change c JOIN datasync.hold USING (sync_id, table_id) WHERE sync_id = $1 AND open ORDER BY id";
        self.parsed(SQL, &[]).await
    }

    async fn record(&self, change: &NewChange<'_>) -> Result<()> {
        let _turn = self.recorder.turn().await;
        self.write("SELECT datasync._record($2::text::jsonb)", &[&serde_json::to_string(change)?]).await
    }

    async fn backdate(&self, id: i64, xid: u64) -> Result<()> {
        self.write(
            "UPDATE datasync.change SET xid = $3, reached = true WHERE sync_id = $1 AND id = $2",
            &[&id, &xid.cast_signed()],
        )
        .await
    }

    async fn delete_change(&self, id: i64) -> Result<()> {
        self.write("DELETE FROM datasync.change WHERE sync_id = $1 AND id = $2", &[&id]).await
    }

    async fn note_failure(&self, id: i64, reason: &str, must_reopen: bool) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.change c SET obstacle = $3, status = CASE WHEN reopens THEN 'pending' ELSE status END,
                (action, target_column, target_table, backfill, decided_by, decided_at) = (
                    SELECT action, target_column, target_table, backfill, decided_by, decided_at WHERE NOT reopens)
            FROM (SELECT $4 OR coalesce(action IN ('adopt', 'drop', 'rename', 'retype'), false) AS reopens
                  FROM datasync.change WHERE id = $2) r
            WHERE sync_id = $1 AND id = $2 AND open";
        self.write(SQL, &[&id, &reason, &must_reopen]).await
    }
}
