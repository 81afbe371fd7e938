//! Plans, and the description of the target.

use datasync_schema::{Name, Numbered, TablePlan, Target};
use serde_json::json;

use super::Catalog;
use crate::fault::Result;
use crate::gate::Plan;

impl Catalog {
    pub async fn table_plans(&self) -> Result<Vec<TablePlan>> {
        self.parsed("SELECT body::text FROM datasync.table_plan WHERE sync_id = $1", &[]).await
    }

    /// The number of the last finished plan, and the next plan if it is stored.
    pub async fn last_plan(&self) -> Result<(i64, Option<Plan>)> {
        let (finished, mut unfinished) = tokio::try_join!(
            self.one("SELECT coalesce(max(number), 0) FROM datasync.plan WHERE sync_id = $1 AND finished", &[]),
            self.parsed("SELECT body::text FROM datasync.plan WHERE sync_id = $1 AND NOT finished", &[]),
        )?;
        Ok((finished.get(0), unfinished.pop()))
    }

    pub async fn store_plan(&self, plan: &Plan) -> Result<()> {
        const SQL: &str = "INSERT INTO datasync.plan (sync_id, number, body) VALUES ($1, $2, $3::text::jsonb)";
        self.execute(SQL, &[&plan.number, &serde_json::to_string(plan)?]).await
    }

    /// Deletes a plan of which nothing has been carried out.
    pub async fn abandon_plan(&self, plan: &Plan) -> Result<()> {
        self.execute("DELETE FROM datasync.plan WHERE sync_id = $1 AND number = $2 AND NOT finished", &[&plan.number])
            .await
    }

    pub async fn finish_plan(&self, plan: &Plan) -> Result<()> {
        let claims = plan.tables.iter().flat_map(|table| {
            table.claims().map(|(name, live)| json!({"target": name.key(), "table_id": table.id, "live": live}))
        });
        self.execute(
            "SELECT datasync._finish_plan($1, $2, $3)",
            &[&plan.number, &claims.collect::<serde_json::Value>()],
        )
        .await
    }

    /// The names that the synced tables `only`, or all synced tables, may come to have at the target.
    pub async fn wanted_names(&self, only: Option<&[i32]>) -> Result<Vec<Name>> {
        const SQL: &str = "
            SELECT DISTINCT name::text FROM (
                SELECT table_id, jsonb_build_object('schema', schema_name, 'name', table_name) FROM datasync.shape WHERE sync_id = $1
                UNION ALL SELECT id, target FROM datasync.sync_table WHERE sync_id = $1
                UNION ALL SELECT table_id, target_table FROM datasync.change WHERE sync_id = $1 AND open) n (table_id, name)
            WHERE name IS NOT NULL AND coalesce(table_id = ANY ($2), true)";
        self.parsed(SQL, &[&only]).await
    }

    /// Stores the tables and all the types of `found`, and forgets the tables that are `gone`; or all others, if `whole`.
    pub async fn store_target(&self, found: &Target, gone: &[Name], whole: bool) -> Result<()> {
        const SQL: &str = "
            WITH found AS (SELECT * FROM jsonb_to_recordset($2) f (kind text, name text, body jsonb)),
                 forgotten AS (DELETE FROM datasync.target t WHERE sync_id = $1 AND ($4 OR kind = 'type' OR name = ANY ($3))
                               AND (kind, name) NOT IN (SELECT kind, name FROM found)),
                 stored AS (INSERT INTO datasync.target AS t SELECT $1, f.* FROM found f
                            WHERE f.body IS DISTINCT FROM (SELECT body FROM datasync.target WHERE (sync_id, kind, name) = ($1, f.kind, f.name))
                            ON CONFLICT (sync_id, kind, name) DO UPDATE SET body = excluded.body)
            UPDATE datasync.progress SET described_at = now() WHERE sync_id = $1";
        let tables = found
            .tables
            .iter()
            .map(|(name, table)| json!({"kind": "table", "name": name.key(), "body": Numbered::new(table)}));
        let types =
            found.types.iter().map(|(name, ty)| json!({"kind": "type", "name": name, "body": Numbered::new(ty)}));
        let gone: Vec<String> = gone.iter().map(Name::key).collect();
        self.execute(SQL, &[&tables.chain(types).collect::<serde_json::Value>(), &gone, &whole]).await
    }
}
