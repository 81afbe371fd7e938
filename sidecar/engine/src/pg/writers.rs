//! What the source knows that bears on which sync writes a target table.

use async_trait::async_trait;
use datasync_schema::TableId;

use super::PgCatalog;
use crate::catalog::{Standing, WriterCatalog};
use crate::error::{Error, Result};

#[async_trait]
impl WriterCatalog for PgCatalog {
    async fn standing(&self) -> Result<Standing> {
        const SQL: &str = "
            SELECT json_build_object(
                'database', concat(substring(home FROM '.*/'), datasync._timeline()), 'database_name', current_database(),
                'other_slots', ARRAY(SELECT unnest(former_slots || slot_name) FROM datasync.sync JOIN datasync.progress ON sync_id = id
                                     WHERE id <> $1 ORDER BY 1),
                'former_slots', former_slots, 'may_share', may_share, 'record', record,
                'routes', ARRAY(
                    SELECT DISTINCT jsonb_build_array(own, goal)
                    FROM datasync._sync_table m LEFT JOIN datasync.table_plan p ON p.table_id = m.id,
                         jsonb_build_object('schema', m.schema_name, 'name', m.table_name) own,
                         unnest(ARRAY[coalesce(m.target, p.target, own), p.target]) goal
                    WHERE record IS NOT NULL AND m.sync_id = $1 AND NOT removed AND goal IS NOT NULL ORDER BY 1))::text
            FROM datasync.sync JOIN datasync.progress ON sync_id = id, datasync._writers() record WHERE id = $1";
        self.parsed(SQL, &[]).await?.pop().ok_or_else(Error::stopped)
    }

    async fn end_sharing(&self) -> Result<()> {
        self.execute("UPDATE datasync.progress SET may_share = false WHERE sync_id = $1", &[]).await
    }

    async fn taken_over(&self, table_ids: &[TableId]) -> Result<()> {
        self.execute("SELECT datasync._taken_over($1, $2)", &[&table_ids.iter().map(|id| id.0).collect::<Vec<_>>()])
            .await
    }
}
