//! The tables as a survey found them, for the recorder to take as the live ones.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use datasync_schema::describe::{self, Description};
use datasync_schema::recording::{Live, LiveTable, Obstacle};
use datasync_schema::{ColumnId, Expression, Name, NewPartition, Shape, Stored};
use datasync_source::Snapshot;
use serde::Deserialize;

use super::copy::CatalogCopy;

/// What `datasync._survey` gives, or `datasync._survey_partition`, which has only the last two.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Survey {
    snapshot: String,
    description: Description,
    obstacles: Vec<Obstacle>,
    columns: Vec<Generated>,
    leaves: Vec<Partition>,
    new_partition: Option<NewPartition>,
}

#[derive(Deserialize)]
struct Generated {
    relid: u32,
    number: ColumnId,
    expression: Option<Expression>,
}

#[derive(Deserialize)]
struct Partition {
    oid: u32,
    constraint: String,
    is_empty: bool,
}

/// The relations that one transaction has surveyed, each as it last found it. Any other is as it was last recorded.
pub(super) struct Surveyed<'a> {
    copy: &'a CatalogCopy,
    /// `None` for one that is gone.
    tables: HashMap<u32, Option<LiveTable>>,
    by_name: HashMap<Name, u32>,
    expressions: HashMap<(u32, ColumnId), Option<Expression>>,
    leaves: HashMap<u32, Partition>,
    /// A table was locked whose generated column has never been read.
    pub lacks_expression: Cell<bool>,
}

impl<'a> Surveyed<'a> {
    pub fn new(copy: &'a CatalogCopy) -> Self {
        Self {
            copy,
            tables: HashMap::new(),
            by_name: HashMap::new(),
            expressions: HashMap::new(),
            leaves: HashMap::new(),
            lacks_expression: Cell::new(false),
        }
    }

    /// Takes in a survey of `relids` by the transaction `xid`, or by one that sees all that is recorded. A person is
    /// adding the `reserved` relations, so `schema.*` mustn't.
    pub fn add(
        &mut self,
        relids: &[u32],
        survey: Survey,
        xid: Option<u64>,
        reserved: &BTreeSet<u32>,
    ) -> Result<(), describe::Error> {
        self.expressions = survey.columns.into_iter().map(|it| ((it.relid, it.number), it.expression)).collect();
        self.leaves = survey.leaves.into_iter().map(|leaf| (leaf.oid, leaf)).collect();
        if let Some(partition) = &survey.new_partition {
            self.add_partition(partition);
            return Ok(());
        }
        let snapshot = xid.zip(Snapshot::parse(&survey.snapshot));
        self.tables.extend(relids.iter().map(|&relid| (relid, None)));
        for described in &survey.description.tables {
            let mut table = match LiveTable::read(&survey.description, described, &survey.obstacles) {
                Ok(table) => table,
                Err(error) if xid.is_none() => return Err(error),
                // The table may have been mended since. If not, the next comparison says what is wrong.
                Err(_) => {
                    self.tables.remove(&described.oid);
                    continue;
                }
            };
            table.is_passed_over |= reserved.contains(&described.oid);
            let shape = match &snapshot {
                Some((xid, snapshot)) => {
                    self.with_concurrent_changes(table.shape, |other| other == *xid || snapshot.sees_wide(other))
                }
                None => Some(table.shape),
            };
            if let Some(shape) = shape {
                self.by_name.insert(shape.name.clone(), shape.oid);
                self.tables.insert(shape.oid, Some(LiveTable { shape, ..table }));
            }
        }
        Ok(())
    }

    /// Takes a table to be as it was last recorded, but for a new partition.
    fn add_partition(&mut self, partition: &NewPartition) {
        let Some(mut table) = self.unchanged(partition.root) else { return };
        // The constraints of default partitions are always asked for, and only that of the sibling has changed.
        for leaf in table.shape.leaves().iter().filter(|leaf| leaf.default) {
            let Some(constraint) = leaf.constraint.clone() else { continue };
            self.leaves.entry(leaf.oid).or_insert(Partition { oid: leaf.oid, constraint, is_empty: false });
        }
        table.shape.add_partition(partition);
        self.tables.insert(partition.root, Some(table));
    }

    fn unchanged(&self, relid: u32) -> Option<LiveTable> {
        let shape = self.recorded(relid, None).find(|shape| shape.oid == relid)?;
        Some(LiveTable { shape, logged: true, is_passed_over: false, ancestors: Vec::new(), obstacle: None })
    }

    /// A surveyed shape, with what has been recorded of transactions that the survey didn't see. That happens when its
    /// statement took no lock on the table, as `ALTER TYPE` doesn't. `None` if one of those dropped the table.
    fn with_concurrent_changes(&self, mut shape: Shape, sees: impl Fn(u64) -> bool) -> Option<Shape> {
        let rows = self.copy.rows.borrow();
        for (_, id) in self.copy.concerned(shape.oid, None) {
            let Some(shapes) = rows.shapes.get(&id).filter(|_| !rows.sync_tables[&id].removed) else { continue };
            let unseen = shapes.iter().rev().take_while(|row| !sees(row.xid));
            let Some(base) = unseen.last().and_then(|row| row.before.as_ref()).filter(|base| base.oid == shape.oid)
            else {
                continue;
            };
            let present = self.copy.present_shape(id).filter(|present| present.oid == shape.oid)?;
            shape.keep_key(base);
            return Some(present.merged(base, &shape));
        }
        Some(shape)
    }

    /// The last recorded shapes of the synced tables that have had this relation or this name.
    fn recorded(&self, relid: u32, name: Option<&Name>) -> impl Iterator<Item = Shape> {
        let is_synced = |id: &_| self.copy.sync_table(*id).is_some_and(|sync_table| !sync_table.removed);
        let ids = self.copy.concerned(relid, name).into_iter().map(|(_, id)| id).filter(is_synced);
        ids.filter_map(|id| self.copy.present_shape(id))
    }
}

impl Live for Surveyed<'_> {
    fn tables(&self, relids: &BTreeSet<u32>) -> HashMap<u32, LiveTable> {
        let table =
            |&relid: &u32| Some((relid, self.tables.get(&relid).cloned().unwrap_or_else(|| self.unchanged(relid))?));
        relids.iter().filter_map(table).collect()
    }

    fn relation_named(&self, name: &Name) -> Option<u32> {
        let has_it = |relid: &u32| {
            self.tables.get(relid).and_then(Option::as_ref).is_some_and(|table| table.shape.name == *name)
        };
        let unchanged =
            || self.recorded(0, Some(name)).find(|it| it.name == *name && !self.tables.contains_key(&it.oid));
        self.by_name.get(name).copied().filter(has_it).or_else(|| Some(unchanged()?.oid))
    }

    fn has_rows(&self, leaf: u32) -> bool {
        self.leaves.get(&leaf).is_none_or(|leaf| !leaf.is_empty)
    }

    fn expression(&self, relid: u32, column: ColumnId) -> Option<Option<Expression>> {
        let found = self.expressions.get(&(relid, column)).cloned();
        if found.is_none()
            && !self.recorded(relid, None).any(|shape| shape.oid == relid && shape.column(column).is_some())
        {
            self.lacks_expression.set(true);
        }
        found
    }

    fn constraint(&self, leaf: u32) -> Option<String> {
        self.leaves.get(&leaf).map(|leaf| leaf.constraint.clone())
    }
}
