//! One sync's catalog, in memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datasync_schema::{
    ChangeRow, Claim, Name, Settings, Shape, ShapeRow, Stored, SyncTable, TableId, TablePlan, TargetTable, Type,
};
use serde::Deserialize;
use serde_json::Value;

/// What `datasync._stored` gives.
#[derive(Deserialize)]
struct Raw {
    settings: Settings,
    is_described: bool,
    streams_generated: bool,
    sync_tables: Vec<(SyncTable, String)>,
    schemas: BTreeSet<String>,
    former_names: Vec<(Name, TableId)>,
    shapes: Vec<ShapeRow>,
    plans: Vec<TablePlan>,
    claims: Vec<(String, Claim)>,
    changes: Vec<Value>,
    target_tables: Vec<(String, Arc<TargetTable>)>,
    target_types: Vec<(String, Type)>,
}

#[derive(Deserialize)]
#[serde(try_from = "Raw")]
pub struct CatalogCopy {
    pub settings: Settings,
    pub streams_generated: bool,
    is_described: bool,
    schemas: BTreeSet<String>,
    former_names: HashMap<Name, TableId>,
    plans: HashMap<TableId, TablePlan>,
    claims: HashMap<String, Vec<Claim>>,
    target_tables: HashMap<String, Arc<TargetTable>>,
    target_types: HashMap<String, Type>,
    /// The `xmin` of each synced table's row.
    pub(super) versions: HashMap<TableId, String>,
    pub(super) rows: RefCell<Rows>,
}

/// The part that recording writes.
#[derive(Default)]
pub(super) struct Rows {
    pub sync_tables: BTreeMap<TableId, SyncTable>,
    /// Each table's, oldest first.
    pub shapes: BTreeMap<TableId, Vec<ShapeRow>>,
    by_relid: HashMap<u32, BTreeSet<TableId>>,
    by_name: HashMap<Name, BTreeSet<TableId>>,
    /// The open ones, as they are read and as they are stored.
    pub changes: BTreeMap<(TableId, i64), (ChangeRow, Value)>,
}

impl Rows {
    pub fn add_shape(&mut self, row: ShapeRow) {
        // The rows of a table that has left with its schema have no name, and stand for no relation.
        if !row.table_name.is_empty() {
            self.by_name.entry(row.name()).or_default().insert(row.table_id);
            if let Some(after) = &row.after {
                self.by_relid.entry(after.oid).or_default().insert(row.table_id);
            }
        }
        self.shapes.entry(row.table_id).or_default().push(row);
    }

    pub fn add_change(&mut self, change: Value) -> serde_json::Result<()> {
        let row = ChangeRow::deserialize(&change)?;
        self.changes.insert((row.table_id, row.id), (row, change));
        Ok(())
    }

    pub fn changes_of(&self, id: TableId) -> impl Iterator<Item = &ChangeRow> {
        self.changes.range((id, i64::MIN)..=(id, i64::MAX)).map(|(_, (row, _))| row)
    }
}

impl TryFrom<Raw> for CatalogCopy {
    type Error = serde_json::Error;

    fn try_from(raw: Raw) -> serde_json::Result<Self> {
        let versions = raw.sync_tables.iter().map(|(sync_table, version)| (sync_table.id, version.clone())).collect();
        let sync_tables = raw.sync_tables.into_iter().map(|(sync_table, _)| (sync_table.id, sync_table)).collect();
        let mut rows = Rows { sync_tables, ..Rows::default() };
        raw.shapes.into_iter().for_each(|row| rows.add_shape(row));
        raw.changes.into_iter().try_for_each(|change| rows.add_change(change))?;
        let mut claims: HashMap<String, Vec<Claim>> = HashMap::new();
        for (target, claim) in raw.claims {
            claims.entry(target).or_default().push(claim);
        }
        Ok(Self {
            settings: raw.settings,
            streams_generated: raw.streams_generated,
            is_described: raw.is_described,
            schemas: raw.schemas,
            former_names: raw.former_names.into_iter().collect(),
            plans: raw.plans.into_iter().map(|plan| (plan.id, plan)).collect(),
            claims,
            target_tables: raw.target_tables.into_iter().collect(),
            target_types: raw.target_types.into_iter().collect(),
            versions,
            rows: rows.into(),
        })
    }
}

impl CatalogCopy {
    /// The shape that the recorder takes a synced table to have: its last, or what the stream has shown since.
    pub(super) fn present_shape(&self, id: TableId) -> Option<Shape> {
        let last = self.last_shape(id)?;
        let planned = self.plans.get(&id).filter(|plan| plan.shape_id >= last.id && !plan.dropped);
        last.after.map(|after| planned.map_or(after, |plan| plan.shape.clone()))
    }
}

impl Stored for CatalogCopy {
    fn sync_table(&self, id: TableId) -> Option<SyncTable> {
        self.rows.borrow().sync_tables.get(&id).cloned()
    }

    fn sync_tables(&self, _: i32) -> Vec<SyncTable> {
        self.rows.borrow().sync_tables.values().cloned().collect()
    }

    fn followers(&self, schema: &str) -> Vec<i32> {
        self.schemas.get(schema).map(|_| self.settings.id).into_iter().collect()
    }

    fn concerned(&self, relid: u32, name: Option<&Name>) -> Vec<(i32, TableId)> {
        let rows = self.rows.borrow();
        let ids = rows.by_relid.get(&relid).into_iter().chain(name.and_then(|name| rows.by_name.get(name))).flatten();
        ids.filter(|id| rows.sync_tables.contains_key(id)).map(|&id| (self.settings.id, id)).collect()
    }

    fn former_holder(&self, _: i32, name: &Name) -> Option<TableId> {
        self.former_names.get(name).copied()
    }

    fn shapes(&self, table_id: TableId) -> Vec<ShapeRow> {
        self.rows.borrow().shapes.get(&table_id).cloned().unwrap_or_default()
    }

    fn last_shape(&self, table_id: TableId) -> Option<ShapeRow> {
        self.rows.borrow().shapes.get(&table_id)?.last().cloned()
    }

    fn last_shape_of(&self, xid: u64, table_id: TableId) -> Option<ShapeRow> {
        self.rows.borrow().shapes.get(&table_id)?.iter().rfind(|row| row.xid == xid).cloned()
    }

    fn table_plan(&self, table_id: TableId) -> Option<TablePlan> {
        self.plans.get(&table_id).cloned()
    }

    fn open_changes(&self, _: i32, table_id: Option<TableId>) -> Vec<ChangeRow> {
        let rows = self.rows.borrow();
        let mut changes: Vec<ChangeRow> = match table_id {
            Some(id) => rows.changes_of(id).cloned().collect(),
            None => rows.changes.values().map(|(row, _)| row.clone()).collect(),
        };
        changes.sort_by_key(|change| change.id);
        changes
    }

    fn is_described(&self, _: i32) -> bool {
        self.is_described
    }

    fn target_table(&self, _: i32, name: &Name) -> Option<Arc<TargetTable>> {
        self.target_tables.get(&name.key()).cloned()
    }

    fn target_type(&self, _: i32, bare: &str) -> Option<Type> {
        self.target_types.get(bare).cloned()
    }

    fn claims(&self, _: i32, name: &Name) -> Vec<Claim> {
        self.claims.get(&name.key()).cloned().unwrap_or_default()
    }
}
