//! The `datasync` catalog, as recording and the forecast read it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::ids::TableId;
use crate::name::Name;
use crate::new_partition::NewPartitionRow;
use crate::plan::TablePlan;
use crate::planner::{Claim, TargetView};
use crate::records::{ChangeRow, ShapeRow};
use crate::shape::Shape;
use crate::sync_table::SyncTable;
use crate::target::TargetTable;
use crate::types::Type;

/// The extension reads the tables themselves, and the sidecar a copy of one sync's rows.
pub trait Stored {
    fn sync_table(&self, id: TableId) -> Option<SyncTable>;

    /// In the order of their ids.
    fn sync_tables(&self, sync: i32) -> Vec<SyncTable>;

    /// The syncs that have `schema.*`.
    fn followers(&self, schema: &str) -> Vec<i32>;

    /// The synced tables, each with its sync, that the relation holds or has held, or that go by its name or did.
    fn concerned(&self, relid: u32, name: Option<&Name>) -> Vec<(i32, TableId)>;

    /// The synced table that had a name which none of its shapes has any more.
    fn former_holder(&self, sync: i32, name: &Name) -> Option<TableId>;

    /// Oldest first.
    fn shapes(&self, table_id: TableId) -> Vec<ShapeRow>;

    fn last_shape(&self, table_id: TableId) -> Option<ShapeRow>;

    /// The last shape row that the transaction `xid` wrote for the synced table.
    fn last_shape_of(&self, xid: u64, table_id: TableId) -> Option<ShapeRow>;

    /// Oldest first. Only the library records any.
    fn new_partitions(&self, _table_id: TableId) -> Vec<NewPartitionRow> {
        Vec::new()
    }

    fn table_plan(&self, table_id: TableId) -> Option<TablePlan>;

    /// The open changes of a sync, or of one of its synced tables, oldest first.
    fn open_changes(&self, sync: i32, table_id: Option<TableId>) -> Vec<ChangeRow>;

    /// Whether a sidecar has described the sync's present target.
    fn is_described(&self, sync: i32) -> bool;

    fn target_table(&self, sync: i32, name: &Name) -> Option<Arc<TargetTable>>;

    fn target_type(&self, sync: i32, bare: &str) -> Option<Type>;

    /// The claims on a target table, oldest first.
    fn claims(&self, sync: i32, name: &Name) -> Vec<Claim>;
}

/// A sync's target, as the sidecar last stored it.
pub(crate) struct StoredTarget<'a> {
    catalog: &'a dyn Stored,
    sync: i32,
    is_described: bool,
    tables: RefCell<HashMap<Name, Option<Arc<TargetTable>>>>,
}

impl<'a> StoredTarget<'a> {
    pub fn new(catalog: &'a dyn Stored, sync: i32) -> Self {
        Self { catalog, sync, is_described: catalog.is_described(sync), tables: RefCell::default() }
    }
}

impl TargetView for StoredTarget<'_> {
    fn is_described(&self) -> bool {
        self.is_described
    }

    fn table(&self, name: &Name) -> Option<Arc<TargetTable>> {
        let find = || self.is_described.then(|| self.catalog.target_table(self.sync, name)).flatten();
        self.tables.borrow_mut().entry(name.clone()).or_insert_with(find).clone()
    }

    fn ty(&self, bare: &str) -> Option<Type> {
        self.is_described.then(|| self.catalog.target_type(self.sync, bare)).flatten()
    }

    fn claim(&self, name: &Name) -> Option<Claim> {
        let mut claims = self.catalog.claims(self.sync, name);
        claims.retain(|claim| self.catalog.sync_table(claim.table_id).is_some_and(|sync_table| !sync_table.removed));
        claims.iter().rfind(|claim| claim.live).or(claims.first()).copied()
    }
}

impl ShapeRow {
    /// Adds the partitions that `plan` has gained since it passed this row.
    pub fn add_planned(&mut self, plan: &TablePlan) {
        if let Some(after) = self.after.as_mut().filter(|after| plan.shape_id >= self.id && after.oid == plan.shape.oid)
        {
            plan.shape.leaves().iter().for_each(|leaf| after.put_leaf(leaf));
        }
    }
}

/// A synced table's shape as it has last been recorded, with all its partitions.
pub(crate) fn present_shape(catalog: &dyn Stored, table_id: TableId) -> Option<Shape> {
    let mut last = catalog.last_shape(table_id)?;
    catalog.table_plan(table_id).inspect(|plan| last.add_planned(plan));
    let mut shape = last.after?;
    catalog
        .new_partitions(table_id)
        .iter()
        .filter(|row| row.id > last.id)
        .for_each(|row| shape.add_partition(&row.body));
    Some(shape)
}
