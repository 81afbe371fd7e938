//! The `datasync` catalog, as capture and the planner read it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datasync_schema::{
    ChangeRow, Claim, Name, Settings, ShapeRow, SyncTable, TableId, TablePlan, TargetTable, TargetView, Type,
};
use serde::Deserialize;

use crate::pg::scan::{Key, Latest, Tuple};

#[derive(Deserialize)]
struct Body<T> {
    body: T,
}

impl Latest {
    pub fn settings(&self, sync: i32) -> Option<Settings> {
        self.last(c"sync_pkey", &[Key::Int(sync)])
    }

    pub fn sync_table(&self, id: TableId) -> Option<SyncTable> {
        self.last(c"sync_table_pkey", &[Key::Int(id.0)])
    }

    pub fn sync_tables(&self, sync: i32) -> Vec<SyncTable> {
        self.map(c"sync_table_by_sync", &[Key::Int(sync)], Tuple::parse)
    }

    /// The syncs that have `schema.*`.
    pub fn followers(&self, schema: &str) -> Vec<i32> {
        self.map(c"sync_schema_pkey", &[Key::Text(schema)], |row| row.int(c"sync_id"))
    }

    /// The synced tables, each with its sync, that the relation holds or has held, or that go by its name or did.
    pub fn concerned(&self, relid: u32, name: Option<&Name>) -> Vec<(i32, TableId)> {
        let ids = |row: &Tuple| (row.int(c"sync_id"), TableId(row.int(c"table_id")));
        let mut found = self.map(c"shape_by_relid", &[Key::Oid(relid)], ids);
        if let Some(name) = name {
            found.extend(self.map(c"shape_by_name", &[Key::Text(&name.schema), Key::Text(&name.name)], ids));
        }
        found
    }

    /// The synced table that had a name which none of its shapes has any more.
    pub fn former_holder(&self, sync: i32, name: &Name) -> Option<TableId> {
        let keys = [Key::Int(sync), Key::Text(&name.schema), Key::Text(&name.name)];
        self.map(c"former_name_pkey", &keys, |row| TableId(row.int(c"table_id"))).pop()
    }

    pub fn first_shapes(&self, table_id: TableId) -> Vec<ShapeRow> {
        self.map(c"shape_by_table", &[Key::Int(table_id.0)], Tuple::parse)
    }

    pub fn last_shape(&self, table_id: TableId) -> Option<ShapeRow> {
        self.last(c"shape_by_table", &[Key::Int(table_id.0)])
    }

    /// The last shape row that the transaction `xid` wrote for the synced table.
    pub fn last_shape_of(&self, xid: u64, table_id: TableId) -> Option<ShapeRow> {
        self.last(c"shape_by_xid", &[Key::Big(xid.cast_signed()), Key::Int(table_id.0)])
    }

    pub fn table_plan(&self, table_id: TableId) -> Option<TablePlan> {
        self.last(c"table_plan_pkey", &[Key::Int(table_id.0)]).map(|row: Body<_>| row.body)
    }

    /// The open changes of a sync, or of one of its synced tables, oldest first.
    pub fn open_changes(&self, sync: i32, table_id: Option<TableId>) -> Vec<ChangeRow> {
        let keys: Vec<_> = [Some(sync), table_id.map(|id| id.0)].into_iter().flatten().map(Key::Int).collect();
        let mut changes: Vec<ChangeRow> = self.map(c"change_open", &keys, Tuple::parse);
        changes.sort_by_key(|change| change.id);
        changes
    }

    /// Deletes the changes that the transaction `xid`, which is this one, has recorded for a synced table, and gives them.
    pub fn take_changes(&self, xid: u64, sync_table: &SyncTable) -> Vec<serde_json::Value> {
        let take = |row: &Tuple| {
            let change: serde_json::Value = row.parse();
            (change["xid"] == xid).then(|| {
                row.delete();
                change
            })
        };
        self.map(c"change_open", &[Key::Int(sync_table.sync_id), Key::Int(sync_table.id.0)], take)
            .into_iter()
            .flatten()
            .collect()
    }

    /// Deletes a synced table that the transaction `xid`, which is this one, made.
    pub fn forget(&self, xid: u64, sync_table: &SyncTable) {
        self.take_changes(xid, sync_table);
        self.map(c"shape_by_table", &[Key::Int(sync_table.id.0)], Tuple::delete);
        self.map(c"sync_table_pkey", &[Key::Int(sync_table.id.0)], Tuple::delete);
    }
}

/// A sync's target, as the sidecar last stored it.
pub struct StoredTarget<'a> {
    latest: &'a Latest,
    sync: i32,
    described: bool,
    tables: RefCell<HashMap<Name, Option<Arc<TargetTable>>>>,
}

impl<'a> StoredTarget<'a> {
    pub fn new(latest: &'a Latest, sync: i32) -> Self {
        #[derive(Deserialize)]
        struct Progress {
            described_at: Option<String>,
        }
        let progress: Option<Progress> = latest.last(c"progress_pkey", &[Key::Int(sync)]);
        let described = progress.is_some_and(|progress| progress.described_at.is_some());
        Self { latest, sync, described, tables: RefCell::default() }
    }

    fn find<T: serde::de::DeserializeOwned>(&self, kind: &str, name: &str) -> Option<T> {
        let keys = [Key::Int(self.sync), Key::Text(kind), Key::Text(name)];
        self.described.then(|| self.latest.last(c"target_pkey", &keys)).flatten().map(|row: Body<_>| row.body)
    }
}

impl TargetView for StoredTarget<'_> {
    fn is_described(&self) -> bool {
        self.described
    }

    fn table(&self, name: &Name) -> Option<Arc<TargetTable>> {
        self.tables.borrow_mut().entry(name.clone()).or_insert_with(|| self.find("table", &name.key())).clone()
    }

    fn ty(&self, bare: &str) -> Option<Type> {
        self.find("type", bare)
    }

    fn claim(&self, name: &Name) -> Option<Claim> {
        let mut retained = None;
        let live = self.latest.scan(c"claim_by_target", &[Key::Int(self.sync), Key::Text(&name.key())], |row| {
            let claim: Claim = row.parse();
            match self.latest.sync_table(claim.table_id) {
                Some(sync_table) if !sync_table.removed && claim.live => return ControlFlow::Break(claim),
                Some(sync_table) if !sync_table.removed => retained = Some(claim),
                _ => {}
            }
            ControlFlow::Continue(())
        });
        live.or(retained)
    }
}
