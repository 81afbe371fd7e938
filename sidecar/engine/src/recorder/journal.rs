//! What recording writes: to the copy of the catalog at once, and to the source when it is done.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use datasync_schema::recording::{Journal, NewShape};
use datasync_schema::{ChangeRow, ShapeRow, SyncTable, TableId};
use serde::Serialize;
use serde_json::{Value, json};

use super::copy::CatalogCopy;

/// New rows count from these, above any real id, until the source gives them theirs.
const FIRST_TABLE: i32 = 1 << 30;
const FIRST_ROW: i64 = 1 << 52;
/// Stands for the transaction that will store a comparison.
const OWN_XID: u64 = 1 << 52;

/// What `datasync._store_recording` takes.
#[derive(Default, Serialize)]
pub struct Recording {
    observations: Vec<i64>,
    added_tables: Vec<SyncTable>,
    forgotten_tables: Vec<TableId>,
    /// Each with the version of its row that it was made from.
    remapped: Vec<(String, SyncTable)>,
    shapes: Vec<Value>,
    deleted_changes: BTreeSet<i64>,
    changes: Vec<Value>,
    outcome: Value,
}

impl Recording {
    pub fn is_empty(&self) -> bool {
        self.observations.is_empty() && self.shapes.is_empty()
    }
}

/// The observation that is being recorded.
#[derive(Clone)]
pub(super) struct Origin {
    pub id: i64,
    pub xid: u64,
    pub observed_at: String,
}

pub(super) struct CopyJournal<'a> {
    copy: &'a CatalogCopy,
    /// `None` for a comparison.
    pub origin: Option<Origin>,
    recording: RefCell<Recording>,
    added_changes: RefCell<BTreeSet<(TableId, i64)>>,
    count: Cell<i32>,
}

impl<'a> CopyJournal<'a> {
    pub fn new(copy: &'a CatalogCopy) -> Self {
        Self {
            copy,
            origin: None,
            recording: RefCell::default(),
            added_changes: RefCell::default(),
            count: Cell::new(0),
        }
    }

    fn next(&self) -> i32 {
        self.count.replace(self.count.get() + 1)
    }

    /// Gives a synced table other mappings.
    pub fn remap(&self, sync_table: SyncTable) {
        let mut recording = self.recording.borrow_mut();
        recording.remapped.retain(|(_, other)| other.id != sync_table.id);
        recording
            .remapped
            .extend(self.copy.versions.get(&sync_table.id).map(|version| (version.clone(), sync_table.clone())));
        self.copy.rows.borrow_mut().sync_tables.insert(sync_table.id, sync_table);
    }

    /// All that has been written for these `observations`, and the `outcome` that SQL needs of the last, if it does.
    pub fn finish(self, observations: Vec<i64>, outcome: Value) -> Recording {
        let rows = self.copy.rows.borrow();
        let mut changes: Vec<_> =
            self.added_changes.into_inner().iter().filter_map(|key| rows.changes.get(key)).collect();
        changes.sort_by_key(|(row, _)| row.id);
        let storable = |(row, change): &(ChangeRow, Value)| {
            let mut change = change.clone();
            change["id"] = json!((row.id < FIRST_ROW).then_some(row.id));
            change["xid"] = json!((row.xid != OWN_XID).then_some(row.xid));
            change
        };
        Recording {
            observations,
            outcome,
            changes: changes.into_iter().map(storable).collect(),
            ..self.recording.into_inner()
        }
    }
}

impl Journal for CopyJournal<'_> {
    fn xid(&self) -> Option<u64> {
        Some(self.origin.as_ref().map_or(OWN_XID, |origin| origin.xid))
    }

    fn add_table(&self, sync: i32, mapping: Option<&SyncTable>) -> SyncTable {
        let id = TableId(FIRST_TABLE + self.next());
        let mapping = mapping.cloned().unwrap_or_default();
        let sync_table = SyncTable { id, sync_id: sync, followed: true, removed: false, takes_over: false, ..mapping };
        self.recording.borrow_mut().added_tables.push(sync_table.clone());
        self.copy.rows.borrow_mut().sync_tables.insert(id, sync_table.clone());
        sync_table
    }

    fn forget_table(&self, sync_table: &SyncTable) {
        self.take_changes(sync_table);
        let mut rows = self.copy.rows.borrow_mut();
        rows.sync_tables.remove(&sync_table.id);
        rows.shapes.remove(&sync_table.id);
        let mut recording = self.recording.borrow_mut();
        recording.added_tables.retain(|other| other.id != sync_table.id);
        recording.remapped.retain(|(_, other)| other.id != sync_table.id);
        recording.forgotten_tables.push(sync_table.id);
    }

    fn add_shape(&self, shape: &NewShape) {
        let id = FIRST_ROW + i64::from(self.next());
        let observation = self.origin.as_ref().map(|origin| origin.id);
        let mut stored = json!(shape);
        stored["id"] = json!(id);
        stored["xid"] = json!(self.origin.as_ref().map(|origin| origin.xid));
        stored["observation"] = json!(observation);
        self.recording.borrow_mut().shapes.push(stored);
        self.copy.rows.borrow_mut().add_shape(ShapeRow {
            id,
            sync_id: shape.sync_id,
            table_id: shape.table_id,
            xid: self.xid().unwrap_or_default(),
            schema_name: shape.schema_name.to_owned(),
            table_name: shape.table_name.to_owned(),
            before: shape.before.cloned(),
            after: shape.after.cloned(),
            facts: shape.facts.clone(),
            observation,
        });
    }

    fn add_change(&self, mut change: Value) -> i64 {
        let id = change["id"].as_i64().unwrap_or_else(|| FIRST_ROW + i64::from(self.next()));
        change["id"] = json!(id);
        if let Some(origin) = self.origin.as_ref().filter(|_| change["changed_at"].is_null()) {
            change["changed_at"] = json!(origin.observed_at);
        }
        let table_id = TableId(change["table_id"].as_i64().unwrap_or_default() as i32);
        self.copy.rows.borrow_mut().add_change(change).expect("the recorder writes whole changes");
        self.added_changes.borrow_mut().insert((table_id, id));
        id
    }

    fn add_approved_change(&self, mut change: Value) {
        if let Some(origin) = &self.origin {
            change["approved_in"] = json!(origin.id);
            change["decided_at"] = json!(origin.observed_at);
        }
        self.add_change(change);
    }

    fn take_changes(&self, sync_table: &SyncTable) -> Vec<Value> {
        let mut rows = self.copy.rows.borrow_mut();
        let ids: Vec<i64> =
            rows.changes_of(sync_table.id).filter(|row| Some(row.xid) == self.xid()).map(|row| row.id).collect();
        self.recording.borrow_mut().deleted_changes.extend(ids.iter().filter(|id| **id < FIRST_ROW));
        ids.into_iter().filter_map(|id| Some(rows.changes.remove(&(sync_table.id, id))?.1)).collect()
    }
}
