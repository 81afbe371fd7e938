//! What the source knows that bears on which sync writes a target table.

use datasync_schema::Name;
use serde::Deserialize;

use super::Catalog;
use crate::fault::{Fault, Result};

/// Where a sync stands among the others.
#[derive(Default, PartialEq, Deserialize)]
pub struct Standing {
    /// What tells the source database from any other, and from a copy of it that has been started as a primary.
    pub database: String,
    pub database_name: String,
    /// The slots that the database's other syncs have, or had before a `recover` that isn't finished.
    pub other_slots: Vec<String>,
    /// Those that this sync had before such a one.
    pub former_slots: Vec<String>,
    /// It is from before writers were recorded, and has yet to record its tables.
    pub may_share: bool,
    /// The source's own record of writers, if it is a target too.
    pub record: Option<String>,
    /// If so, each table with each target table that it has or is to have.
    pub routes: Vec<(Name, Name)>,
}

impl Catalog {
    pub async fn standing(&self) -> Result<Standing> {
        const SQL: &str = "
            SELECT json_build_object(
                'database', concat(substring(home FROM '.*/'), datasync._timeline()), 'database_name', current_database(),
                'other_slots', ARRAY(SELECT unnest(former_slots || slot_name) FROM datasync.sync JOIN datasync.progress ON sync_id = id
                                     WHERE id <> $1 ORDER BY 1),
                'former_slots', former_slots, 'may_share', may_share, 'record', record,
                'routes', ARRAY(
                    SELECT DISTINCT jsonb_build_array(own, goal)
                    FROM datasync._sync_table m LEFT JOIN datasync.table_plan p ON p.table_id = m.id,
                         jsonb_build_object('schema', schema_name, 'name', table_name) own,
                         unnest(ARRAY[coalesce(m.target, body -> 'target', own), body -> 'target']) goal
                    WHERE record IS NOT NULL AND m.sync_id = $1 AND NOT removed AND goal IS NOT NULL ORDER BY 1))::text
            FROM datasync.sync JOIN datasync.progress ON sync_id = id, datasync._writers() record WHERE id = $1";
        self.parsed(SQL, &[]).await?.pop().ok_or(Fault::Stopped)
    }

    /// Notes that the sync's tables are recorded, so that it comes to share no others.
    pub async fn end_sharing(&self) -> Result<()> {
        self.execute("UPDATE datasync.progress SET may_share = false WHERE sync_id = $1", &[]).await
    }

    pub async fn taken_over(&self, table_ids: &[i32]) -> Result<()> {
        self.execute("SELECT datasync._taken_over($1, $2)", &[&table_ids]).await
    }
}
