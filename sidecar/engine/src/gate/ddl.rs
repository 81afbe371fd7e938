//! What one source transaction does to the sync's tables, read from its shape rows, relations and truncations.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{
    Cell, Change, ChangeRow, Column, Facts, FormatNumber, Lsn, Row, Shape, ShapeRow, SyncTable, TableId, diff,
};
use datasync_source::Transaction;
use datasync_source::pgoutput::{Message, Relation};

use crate::binding::streamed;
use crate::catalog::ChangeCatalog;
use crate::error::{Error, ErrorKind, Result};
use crate::hold::Step;
use crate::tables::Tables;

/// The schema changes of one transaction, which can't be written before they have been judged.
#[derive(Default)]
pub struct TransactionDdl {
    pub xid: u64,
    /// Where it committed.
    pub lsn: Lsn,
    pub tables: BTreeMap<TableId, TableDdl>,
}

/// One table's way through the transaction.
#[derive(Default)]
pub struct TableDdl {
    /// Its shapes, each with the index of the first message that it is in force for. The first is the plan's.
    pub versions: Vec<(u64, Option<Shape>)>,
    pub facts: Facts,
    pub shape_id: i64,
    /// The relations that were truncated, and whether that was ever less than all of the table.
    truncated: BTreeSet<u32>,
    partly: bool,
    /// Rows were written while other columns identified them, or ones of another type.
    strayed: bool,
}

impl TableDdl {
    fn new(tables: &Tables, id: TableId) -> Self {
        let plan = tables.at_stream(id);
        let shape = plan.filter(|plan| !plan.dropped).map(|plan| plan.shape.clone());
        Self { versions: vec![(0, shape)], shape_id: plan.map_or(0, |plan| plan.shape_id), ..Self::default() }
    }

    pub fn before(&self) -> Option<&Shape> {
        self.versions.first()?.1.as_ref()
    }

    pub fn after(&self) -> Option<&Shape> {
        self.versions.last()?.1.as_ref()
    }

    /// Where in `versions` the shape is that is in force for the message at `index`.
    pub fn in_force(&self, index: u64) -> usize {
        self.versions.iter().rposition(|(from, _)| *from <= index).unwrap_or(0)
    }

    fn having(&self, version: usize, relid: u32) -> Option<&Shape> {
        self.versions[version].1.as_ref().filter(|shape| shape.oid == relid || shape.leaf(relid).is_some())
    }

    /// The version that explains a relation at `index`. It may be a later one, as another event trigger can write rows
    /// before ours has recorded the statement.
    pub fn explaining(&self, relation: &Relation, index: u64) -> Option<(usize, Vec<&Column>)> {
        let streamed = streamed(relation);
        (self.in_force(index)..self.versions.len())
            .find_map(|version| Some((version, streamed.columns_in(self.having(version, relation.oid)?)?)))
    }

    /// Whether the target may have rows that the source lacks, or the reverse, whatever its changes do. The rows of a
    /// keyless table are found by their values, so those that were written before a rewrite was noticed were missed.
    pub fn needs_resync(&self) -> bool {
        let was_there = |id| self.before().is_some_and(|shape| shape.column(id).is_some());
        let has_new_values = self.facts.rewritten.iter().chain(&self.facts.filled).any(|&id| was_there(id));
        let is_keyless = self.after().is_some_and(|shape| shape.key.is_empty());
        self.strayed || !self.facts.doubted.is_empty() || (self.facts.unseen && is_keyless && has_new_values)
    }

    /// What is kept of it for a table that is held, with its `changes`, by the plan `number`. It committed at `lsn`.
    pub fn step(&self, number: i64, lsn: Lsn, changes: &[ChangeRow]) -> Step {
        Step {
            format: FormatNumber,
            number,
            lsn,
            // One that equals the shape before may have other storage, which the next comparison would take for a rewrite.
            shape: self.after().filter(|_| self.versions.len() > 1).cloned(),
            is_dropped: self.after().is_none(),
            shape_id: self.shape_id,
            changes: changes.iter().filter(|row| !row.held).map(|row| (row.id, row.body.clone())).collect(),
            needs_resync: self.needs_resync(),
        }
    }

    /// The net changes, in the order in which they are decided.
    pub fn changes(&self, sync_table: &SyncTable) -> Vec<Change> {
        let mut changes = diff(self.before(), self.after(), &self.facts, sync_table.followed);
        let goes_on = self.after().is_some() && changes.iter().all(|change| change.new_lineage().is_none());
        if goes_on && !self.truncated.is_empty() {
            let leaf =
                |&oid: &u32| self.versions.iter().rev().find_map(|(_, shape)| shape.as_ref()?.leaf(oid)).cloned();
            let leaves = self.truncated.iter().filter(|_| self.partly).filter_map(leaf).collect();
            changes.push(Change::Truncate { leaves, removed: false });
        }
        changes
    }
}

/// Reads a row of `datasync.shape`.
fn shape_row(row: &Row) -> Result<ShapeRow> {
    const COLUMNS: [&str; 11] = [
        "id",
        "sync_id",
        "table_id",
        "xid",
        "relid",
        "schema_name",
        "table_name",
        "before",
        "after",
        "facts",
        "observation",
    ];
    let field = |(name, cell): (&str, Cell)| {
        let value = match cell {
            Cell::Text(text) if name.ends_with("_name") => String::from_utf8_lossy(text).into(),
            Cell::Text(json) => serde_json::from_slice(json)?,
            Cell::Null | Cell::Keep => serde_json::Value::Null,
        };
        Ok((name.to_owned(), value))
    };
    let fields = COLUMNS.into_iter().zip(row.cells()).map(field).collect::<Result<_>>()?;
    Ok(serde_json::from_value(serde_json::Value::Object(fields))?)
}

/// Whether a row of `datasync.shape` is of this sync and takes effect in this transaction. One that the sidecar has
/// recorded from an observation does so in the application's.
fn is_for(row: &Row, sync: i32, transaction: &Transaction) -> bool {
    let number = |index| row.cells().nth(index)?.text()?.parse::<u64>().ok();
    number(1) == Some(sync as u64)
        && (number(10).is_none() || number(3).is_some_and(|xid| xid as u32 == transaction.xid))
}

/// Whether a transaction has anything to be judged. Most have no notes at all.
pub fn needs_judging(transaction: &Transaction, tables: &Tables, sync: i32) -> bool {
    transaction.notes.iter().any(|(_, note)| match note {
        Message::Insert { new, .. } => is_for(new, sync, transaction),
        Message::Truncate { relations } => relations.iter().any(|&relid| tables.owner(relid).is_some()),
        Message::Relation(relation) => {
            tables.owner(relation.oid).is_some_and(|plan| streamed(relation).columns_in(&plan.shape).is_none())
        }
        _ => false,
    })
}

impl TransactionDdl {
    /// Takes in a shape row that is in force from the message at `index` on.
    pub fn add_shape(&mut self, tables: &Tables, index: u64, mut row: ShapeRow) {
        // A row for no table only marks where settings changed, and a joining table's first may have only its name.
        if row.table_id == TableId::NONE
            || (row.facts.listed && row.after.is_none() && !self.tables.contains_key(&row.table_id))
        {
            return;
        }
        let table_ddl = self.tables.entry(row.table_id).or_insert_with(|| TableDdl::new(tables, row.table_id));
        if let Some(partition) = &row.facts.new_partition {
            let mut shape = table_ddl.after().cloned();
            shape.iter_mut().for_each(|shape| shape.add_partition(partition));
            return table_ddl.versions.push((index, shape));
        }
        if let Some((ours, before)) = table_ddl.before().zip(row.before.as_ref()).filter(|_| row.facts.unseen) {
            row.facts.forget_known(before, ours);
        }
        let shape = match (table_ddl.before(), &row.before, row.after) {
            // It was recorded before the transaction that replaced the table was, and committed after it.
            (Some(ours), _, Some(after)) if ours.oid != after.oid && row.id < table_ddl.shape_id => Some(ours.clone()),
            (Some(ours), Some(before), Some(after)) => Some(ours.merged(before, &after)),
            // It was recorded beside a transaction that dropped the table, and committed after it.
            (None, Some(_), _) if tables.at_stream(row.table_id).is_some() => None,
            (_, _, after) => after,
        };
        table_ddl.versions.push((index, shape));
        table_ddl.facts = row.facts;
        table_ddl.shape_id = table_ddl.shape_id.max(row.id);
    }

    /// Reads a streamed transaction of the sync `sync`. Rows that no shape explains are taken for DDL that no trigger saw.
    pub async fn read(
        transaction: &Transaction,
        sync: i32,
        tables: &Tables,
        catalog: &dyn ChangeCatalog,
    ) -> Result<Self> {
        let xid = catalog.await_visible(transaction.xid).await?;
        let mut ddl = Self { xid, lsn: transaction.commit_lsn, ..Self::default() };
        let mut observed = None;
        for (index, note) in &transaction.notes {
            let Message::Insert { new, .. } = note else { continue };
            let Some(row) = is_for(new, sync, transaction).then(|| shape_row(new)).transpose()? else { continue };
            if row.observation.is_none() {
                ddl.add_shape(tables, index + 1, row);
                continue;
            }
            if observed.is_none() {
                observed = Some(catalog.observed_shapes(ddl.xid).await?);
            }
            let marked =
                observed.iter_mut().flat_map(|rows| rows.extract_if(.., |it| it.observation == row.observation));
            marked.for_each(|row| ddl.add_shape(tables, index + 1, row));
        }
        for (index, note) in &transaction.notes {
            match note {
                Message::Relation(relation) => ddl.add_relation(tables, catalog, *index, relation).await?,
                Message::Truncate { relations } => ddl.add_truncate(tables, *index, relations),
                _ => {}
            }
        }
        Ok(ddl)
    }

    /// Takes in the silent changes that have been found in the live catalog. Nobody knows when they were made, so rows
    /// from here on may need them, and their shape rows are further on in the stream.
    pub fn foresee(&mut self, tables: &Tables, found: &[ChangeRow]) {
        let mut shapes: BTreeMap<TableId, Shape> = BTreeMap::new();
        for row in found.iter().filter(|row| !self.tables.contains_key(&row.table_id)) {
            let (Some(plan), Some(later)) =
                (tables.at_stream(row.table_id).filter(|plan| !plan.dropped), row.body.column())
            else {
                continue;
            };
            let shape = shapes.entry(plan.id).or_insert_with(|| plan.shape.clone());
            for column in shape.columns.iter_mut().filter(|column| column.id == later.id && column.ty.is(&later.ty)) {
                column.ty = later.ty.clone();
                column.not_null = later.not_null;
            }
        }
        for (id, shape) in shapes {
            let mut table_ddl = TableDdl::new(tables, id);
            table_ddl.versions.push((0, Some(shape)));
            table_ddl.facts.unseen = true;
            self.tables.insert(id, table_ddl);
        }
    }

    /// The carried table that a relation is part of at `index`, or comes to be part of.
    pub fn owner(&self, tables: &Tables, relid: u32, index: u64) -> Option<TableId> {
        let carried =
            || self.tables.iter().filter(|(id, _)| tables.at_stream(**id).is_some_and(|plan| plan.is_streamed()));
        let now = carried().find(|(_, table_ddl)| table_ddl.having(table_ddl.in_force(index), relid).is_some());
        let later = || {
            carried().find(|(_, table_ddl)| {
                (table_ddl.in_force(index)..table_ddl.versions.len())
                    .any(|version| table_ddl.having(version, relid).is_some())
            })
        };
        let untouched = || tables.owner(relid).map(|plan| plan.id).filter(|id| !self.tables.contains_key(id));
        now.map(|(id, _)| *id).or_else(untouched).or_else(|| later().map(|(id, _)| *id))
    }

    async fn add_relation(
        &mut self,
        tables: &Tables,
        catalog: &dyn ChangeCatalog,
        index: u64,
        relation: &Relation,
    ) -> Result<()> {
        let Some(id) = self.owner(tables, relation.oid, index) else { return Ok(()) };
        let is_plain =
            |plan: &std::sync::Arc<datasync_schema::TablePlan>| streamed(relation).columns_in(&plan.shape).is_some();
        if !self.tables.contains_key(&id) && tables.at_stream(id).is_some_and(is_plain) {
            return Ok(());
        }
        let table_ddl = self.tables.entry(id).or_insert_with(|| TableDdl::new(tables, id));
        if table_ddl.explaining(relation, index).is_none() {
            let version = table_ddl.in_force(index);
            let Some(known) = table_ddl.having(version, relation.oid) else { return Ok(()) };
            let types: Vec<_> = relation.columns.iter().map(|column| (column.type_oid, column.typmod)).collect();
            let (live, types) = catalog.live(known.oid, &types).await?;
            let found = streamed(relation).explain(known, live.as_ref(), &types);
            if version + 1 == table_ddl.versions.len() {
                table_ddl.facts.unseen = true;
                table_ddl.facts.note(table_ddl.versions[version].1.as_ref(), Some(&found), &[], |_| true);
            }
            table_ddl.versions.insert(version + 1, (index, Some(found)));
        }
        let (version, _) = table_ddl.explaining(relation, index).ok_or_else(|| unexplained(relation))?;
        table_ddl.strayed |= table_ddl.versions[version]
            .1
            .as_ref()
            .zip(table_ddl.after())
            .is_some_and(|(then, after)| !then.keys_read_as_in(after));
        Ok(())
    }

    fn add_truncate(&mut self, tables: &Tables, index: u64, relations: &[u32]) {
        for &relid in relations {
            let Some(id) = self.owner(tables, relid, index) else { continue };
            let table_ddl = self.tables.entry(id).or_insert_with(|| TableDdl::new(tables, id));
            let leaves =
                table_ddl.versions[table_ddl.in_force(index)].1.as_ref().map(Shape::leaves).unwrap_or_default();
            table_ddl.partly |= leaves.iter().any(|leaf| !relations.contains(&leaf.oid));
            table_ddl.truncated.insert(relid);
        }
    }
}

pub fn unexplained(relation: &Relation) -> Error {
    Error::new(
        ErrorKind::UnknownShape,
        format!("no known shape explains the streamed rows of {}.{}", relation.schema, relation.name),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_that_commits_late_does_not_bring_a_replaced_table_back() {
        let [old, new] = [1, 2].map(|oid| Some(Shape { oid, ..Shape::default() }));
        let table_id = TableId(1);
        for (id, expected) in [(7, &new), (9, &old)] {
            let mut ddl = TransactionDdl::default();
            ddl.tables
                .insert(table_id, TableDdl { versions: vec![(0, new.clone())], shape_id: 8, ..TableDdl::default() });
            let row = ShapeRow {
                id,
                sync_id: 1,
                table_id,
                xid: 1,
                schema_name: String::new(),
                table_name: String::new(),
                before: old.clone(),
                after: old.clone(),
                facts: Facts::default(),
                observation: None,
            };
            ddl.add_shape(&Tables::default(), 1, row);
            assert_eq!(ddl.tables[&table_id].after(), expected.as_ref());
        }
    }
}
