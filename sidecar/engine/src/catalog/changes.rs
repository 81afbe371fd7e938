//! Shapes and changes.

use datasync_schema::describe::{self, Description};
use datasync_schema::{ChangeRow, NewChange, Shape, ShapeRow, Type};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type as Sql;

use super::Catalog;
use crate::fault::{Fault, Result};

impl Catalog {
    /// The shape rows from before the origin that no plan has taken in, oldest first.
    pub async fn early_shapes(&self) -> Result<Vec<ShapeRow>> {
        const SQL: &str = "
            SELECT to_json(s)::text FROM datasync.shape s JOIN datasync.progress p USING (sync_id)
                 LEFT JOIN datasync.table_plan t USING (table_id)
            WHERE s.sync_id = $1 AND s.id > coalesce(t.shape_id, 0) AND pg_visible_in_snapshot(xid::text::xid8, origin_snapshot::pg_snapshot)
            ORDER BY max(s.id) OVER (PARTITION BY xid), s.id";
        self.parsed(SQL, &[]).await
    }

    /// Has the extension compare the sync's tables, or one, with the live catalog. What it finds comes by the stream.
    /// Gives false if a lock was in the way.
    pub async fn check(&self, sync_table: Option<i32>) -> Result<bool> {
        match self.try_query("SELECT datasync._check($1, $2)", &[&sync_table]).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Ok(false),
            checked => Ok(checked.map(|_| true)?),
        }
    }

    /// A table as it is now, and those of `types` that still exist.
    pub async fn live(&self, relid: u32, types: &[(u32, i32)]) -> Result<(Option<Shape>, Vec<Type>)> {
        const NAMES: &str = "SELECT ARRAY(SELECT format_type(o, m) FROM unnest($2::oid[], $3::int[]) t (o, m))";
        let (oids, typmods): (Vec<u32>, Vec<i32>) = types.iter().copied().unzip();
        let (relids, type_list) = (describe::oid_array([relid]), describe::oid_array(oids.iter().copied()));
        let json =
            self.source.query_typed_one(describe::QUERY, &[(&relids, Sql::TEXT), (&type_list, Sql::TEXT)]).await?;
        let live = Description::parse(json.get(0)).map_err(|error| Fault::Retry(error.to_string()))?;
        let names: Vec<String> = self.one(NAMES, &[&oids, &typmods]).await?.get(0);
        let types = types
            .iter()
            .zip(names)
            .filter_map(|(&(oid, typmod), sql)| Some(live.ty(oid, -1).ok()?.modified(typmod, sql)));
        Ok((live.tables.first().and_then(|table| live.shape(table).ok()), types.collect()))
    }

    /// The open changes of the transaction `xid`, with those that are withheld and those that no trigger saw.
    pub async fn changes(&self, xid: u64) -> Result<Vec<ChangeRow>> {
        const SQL: &str = "SELECT to_json(c)::text FROM datasync.change c WHERE sync_id = $1 AND open AND (xid = $2 OR held OR unseen) ORDER BY id";
        self.parsed(SQL, &[&xid.cast_signed()]).await
    }

    /// The open changes that no trigger saw, and that the stream can't show either.
    pub async fn silent_changes(&self) -> Result<Vec<ChangeRow>> {
        Ok(self.changes(0).await?.into_iter().filter(|row| row.unseen && row.body.is_silent()).collect())
    }

    pub async fn record(&self, change: &NewChange<'_>) -> Result<()> {
        self.execute("SELECT datasync._record($2::text::jsonb)", &[&serde_json::to_string(change)?]).await
    }

    /// Moves a change that was found in the live catalog to the earlier transaction in which the stream shows it.
    pub async fn backdate(&self, id: i64, xid: u64) -> Result<()> {
        self.execute(
            "UPDATE datasync.change SET xid = $3, reached = true WHERE sync_id = $1 AND id = $2",
            &[&id, &xid.cast_signed()],
        )
        .await
    }

    /// Deletes a change that repeats what an earlier transaction has already brought.
    pub async fn void(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM datasync.change WHERE sync_id = $1 AND id = $2", &[&id]).await
    }

    /// Notes why a change can't be carried out. It is reopened if it `must` be, or if a person named its DDL.
    pub async fn obstruct(&self, id: i64, obstacle: &str, must: bool) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.change c SET obstacle = $3, status = CASE WHEN reopens THEN 'pending' ELSE status END,
                (action, target_column, target_table, backfill, decided_by, decided_at) = (
                    SELECT action, target_column, target_table, backfill, decided_by, decided_at WHERE NOT reopens)
            FROM (SELECT $4 OR coalesce(action IN ('adopt', 'drop', 'rename', 'retype'), false) AS reopens
                  FROM datasync.change WHERE id = $2) r
            WHERE sync_id = $1 AND id = $2 AND open";
        self.execute(SQL, &[&id, &obstacle, &must]).await
    }
}
