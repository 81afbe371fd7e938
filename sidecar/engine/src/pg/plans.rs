//! Settings, plans, and the description of the target.

use async_trait::async_trait;
use datasync_schema::{MONEY_DIGITS, Name, Numbered, Rival, SourceLocale, TableId, TablePlan, TablePlanRow, Target};
use serde_json::json;

use super::PgCatalog;
use super::holds::StepsRow;
use crate::catalog::{Config, PlanCatalog};
use crate::error::Result;
use crate::plan::Plan;

pub(super) fn numbers(ids: &[TableId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

#[async_trait]
impl PlanCatalog for PgCatalog {
    async fn config(&self) -> Result<Config> {
        const SQL: &str = "
            SELECT json_build_object(
                'settings', s, 'sink', datasync._address(id), 'secret', secret, 'state', state,
                'sync_tables', (SELECT coalesce(json_object_agg(id, t), '{}') FROM datasync.sync_table t WHERE sync_id = $1 AND NOT removed),
                'open_changes', (SELECT coalesce(json_object_agg(table_id, changes), '{}') FROM (
                    SELECT table_id, json_agg(json_build_object('id', c.id, 'rename', CASE WHEN kind ~ '^rename' THEN body END) ORDER BY c.id) AS changes
                    FROM datasync.change c WHERE sync_id = $1 AND open GROUP BY 1) c),
                'wal_limit', least(max_retained_wal, nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1)),
                'has_holds', EXISTS (SELECT FROM datasync.hold WHERE sync_id = $1),
                'suspects', EXISTS (SELECT FROM datasync.suspect WHERE sync_id = $1))::text,
                EXISTS (SELECT FROM datasync.observation WHERE sync_id = $1 AND kind NOT IN ('ddl', 'note'))
            FROM datasync.sync s JOIN datasync.sync_state ON sync_id = id WHERE id = $1";
        loop {
            self.record_observations().await?;
            let row = self.one(SQL, &[]).await?;
            // What a person has just done to a table takes effect only with what the recorder makes of it.
            if !row.get::<_, bool>(1) {
                return Ok(serde_json::from_str(row.get(0))?);
            }
        }
    }

    async fn locale(&self) -> Result<SourceLocale> {
        let digits: i32 = self.one(MONEY_DIGITS, &[]).await?.get(0);
        Ok(SourceLocale::new(self.raw_text().is_some(), digits as u8))
    }

    async fn table_plans(&self) -> Result<Vec<TablePlan>> {
        self.parsed("SELECT body::text FROM datasync.table_plan WHERE sync_id = $1", &[]).await
    }

    async fn last_plan(&self) -> Result<(i64, Option<Plan>)> {
        let (finished, mut unfinished) = tokio::try_join!(
            self.one("SELECT coalesce(max(number), 0) FROM datasync.plan WHERE sync_id = $1 AND finished", &[]),
            self.parsed("SELECT body::text FROM datasync.plan WHERE sync_id = $1 AND NOT finished", &[]),
        )?;
        Ok((finished.get(0), unfinished.pop()))
    }

    async fn store_plan(&self, plan: &Plan) -> Result<()> {
        const SQL: &str = "INSERT INTO datasync.plan (sync_id, number, body) VALUES ($1, $2, $3::text::jsonb)";
        self.execute(SQL, &[&plan.number, &serde_json::to_string(plan)?]).await
    }

    async fn abandon_plan(&self, plan: &Plan) -> Result<()> {
        self.execute("DELETE FROM datasync.plan WHERE sync_id = $1 AND number = $2 AND NOT finished", &[&plan.number])
            .await
    }

    async fn finish_plan(&self, plan: &Plan) -> Result<()> {
        const SQL: &str = "SELECT datasync._finish_plan($1, $2, $3::text::jsonb, $4, $5, $6::text::jsonb, $7::text::jsonb, $8, $9::text::jsonb, $10, $11::text::jsonb)";
        let tables = serde_json::to_string(&plan.tables.iter().map(TablePlanRow::from).collect::<Vec<_>>())?;
        let outcomes = serde_json::to_string(&plan.outcomes)?;
        let jobs = serde_json::to_string(&plan.jobs)?;
        self.write(
            SQL,
            &[
                &plan.number,
                &tables,
                &numbers(&plan.removed),
                &numbers(&plan.ended),
                &outcomes,
                &jobs,
                &plan.xid.map(u64::cast_signed),
                &serde_json::to_string(&plan.steps.iter().map(StepsRow::from).collect::<Vec<_>>())?,
                &numbers(&plan.released),
                &serde_json::to_string(&plan.retained)?,
            ],
        )
        .await
    }

    async fn wanted_names(&self, only: Option<&[TableId]>) -> Result<Vec<Name>> {
        const SQL: &str = "
            SELECT DISTINCT name::text FROM (
                SELECT table_id, jsonb_build_object('schema', schema_name, 'name', table_name) FROM datasync.shape WHERE sync_id = $1
                UNION ALL SELECT id, target FROM datasync.sync_table WHERE sync_id = $1
                UNION ALL SELECT table_id, target_table FROM datasync.change WHERE sync_id = $1 AND open) n (table_id, name)
            WHERE name IS NOT NULL AND coalesce(table_id = ANY ($2), true)";
        self.parsed(SQL, &[&only.map(numbers)]).await
    }

    async fn store_target(&self, found: &Target, gone: &[Name], whole: bool) -> Result<()> {
        const SQL: &str = "
            WITH me AS (SELECT FROM datasync.sync WHERE id = $1 AND rehearsing IS NOT TRUE),
                 found AS (SELECT f.* FROM me, jsonb_to_recordset($2) f (kind text, name text, body jsonb, is_shared boolean)),
                 forgotten AS (DELETE FROM datasync.target t USING me WHERE sync_id = $1 AND ($4 OR kind = 'type' OR name = ANY ($3))
                               AND (kind, name) NOT IN (SELECT kind, name FROM found)),
                 stored AS (INSERT INTO datasync.target AS t SELECT $1, f.* FROM found f
                            WHERE f.body IS DISTINCT FROM (SELECT body FROM datasync.target WHERE (sync_id, kind, name) = ($1, f.kind, f.name))
                            ON CONFLICT (sync_id, kind, name) DO UPDATE SET body = excluded.body, is_shared = excluded.is_shared)
            UPDATE datasync.progress SET described_at = now() WHERE sync_id = $1";
        let tables = found.tables.iter().map(|(name, table)| {
            let is_shared = matches!(table.rival, Some(Rival::Sharer(_)));
            json!({"kind": "table", "name": name.key(), "body": Numbered::new(table), "is_shared": is_shared})
        });
        let types = found
            .types
            .iter()
            .map(|(name, ty)| json!({"kind": "type", "name": name, "body": Numbered::new(ty), "is_shared": false}));
        let gone: Vec<String> = gone.iter().map(Name::key).collect();
        self.write(SQL, &[&tables.chain(types).collect::<serde_json::Value>(), &gone, &whole]).await
    }

    async fn unpublish(&self) -> Result<()> {
        loop {
            match self.try_query("SELECT datasync._unpublish_one($1)", &[]).await {
                Ok(rows) if rows.iter().any(|row| row.get(0)) => {}
                Err(error) if error.as_db_error().is_none() => return Err(error.into()),
                _ => return Ok(()),
            }
        }
    }
}
