//! The `datasync` catalog, as capture and the planner read it.

use std::sync::Arc;

use datasync_schema::{
    ChangeRow, Claim, Name, NewPartitionRow, Settings, ShapeRow, Stored, SyncTable, TableId, TablePlan, TargetTable,
    Type,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::pg::scan::{Key, Latest, Tuple};

#[derive(Deserialize)]
struct Body<T> {
    body: T,
}

impl Latest {
    pub fn settings(&self, sync: i32) -> Option<Settings> {
        self.last(c"sync_pkey", &[Key::Int(sync)])
    }

    fn target<T: DeserializeOwned>(&self, sync: i32, kind: &str, name: &str) -> Option<T> {
        self.last(c"target_pkey", &[Key::Int(sync), Key::Text(kind), Key::Text(name)]).map(|row: Body<_>| row.body)
    }
}

impl Stored for Latest {
    fn sync_table(&self, id: TableId) -> Option<SyncTable> {
        self.last(c"sync_table_pkey", &[Key::Int(id.0)])
    }

    fn sync_tables(&self, sync: i32) -> Vec<SyncTable> {
        self.map(c"sync_table_by_sync", &[Key::Int(sync)], Tuple::parse)
    }

    fn followers(&self, schema: &str) -> Vec<i32> {
        self.map(c"sync_schema_pkey", &[Key::Text(schema)], |row| row.int(c"sync_id"))
    }

    fn concerned(&self, relid: u32, name: Option<&Name>) -> Vec<(i32, TableId)> {
        let ids = |row: &Tuple| (row.int(c"sync_id"), TableId(row.int(c"table_id")));
        let mut found = self.map(c"shape_by_relid", &[Key::Oid(relid)], ids);
        if let Some(name) = name {
            found.extend(self.map(c"shape_by_name", &[Key::Text(&name.schema), Key::Text(&name.name)], ids));
        }
        found
    }

    fn former_holder(&self, sync: i32, name: &Name) -> Option<TableId> {
        let keys = [Key::Int(sync), Key::Text(&name.schema), Key::Text(&name.name)];
        self.map(c"former_name_pkey", &keys, |row| TableId(row.int(c"table_id"))).pop()
    }

    fn shapes(&self, table_id: TableId) -> Vec<ShapeRow> {
        self.map(c"shape_by_table", &[Key::Int(table_id.0)], Tuple::parse)
    }

    fn last_shape(&self, table_id: TableId) -> Option<ShapeRow> {
        self.last(c"shape_by_table", &[Key::Int(table_id.0)])
    }

    fn last_shape_of(&self, xid: u64, table_id: TableId) -> Option<ShapeRow> {
        self.last(c"shape_by_xid", &[Key::Big(xid.cast_signed()), Key::Int(table_id.0)])
    }

    fn new_partitions(&self, table_id: TableId) -> Vec<NewPartitionRow> {
        self.map(c"new_partition_pkey", &[Key::Int(table_id.0)], Tuple::parse)
    }

    fn table_plan(&self, table_id: TableId) -> Option<TablePlan> {
        self.last(c"table_plan_pkey", &[Key::Int(table_id.0)]).map(|row: Body<_>| row.body)
    }

    fn open_changes(&self, sync: i32, table_id: Option<TableId>) -> Vec<ChangeRow> {
        let keys: Vec<_> = [Some(sync), table_id.map(|id| id.0)].into_iter().flatten().map(Key::Int).collect();
        let mut changes: Vec<ChangeRow> = self.map(c"change_open", &keys, Tuple::parse);
        changes.sort_by_key(|change| change.id);
        changes
    }

    fn is_described(&self, sync: i32) -> bool {
        #[derive(Deserialize)]
        struct Progress {
            described_at: Option<String>,
        }
        self.last(c"progress_pkey", &[Key::Int(sync)]).is_some_and(|row: Progress| row.described_at.is_some())
    }

    fn target_table(&self, sync: i32, name: &Name) -> Option<Arc<TargetTable>> {
        self.target(sync, "table", &name.key())
    }

    fn target_type(&self, sync: i32, bare: &str) -> Option<Type> {
        self.target(sync, "type", bare)
    }

    fn claims(&self, sync: i32, name: &Name) -> Vec<Claim> {
        self.map(c"claim_by_target", &[Key::Int(sync), Key::Text(&name.key())], Tuple::parse)
    }
}
