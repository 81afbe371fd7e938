//! A table's plan: where each of its columns goes at the target.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};

use crate::expression::Expression;
use crate::format::FormatNumber;
use crate::ids::{ColumnId, OwnColumn, TableId};
use crate::name::{Name, ident, is_set_aside_as, mentions};
use crate::settings::Mode;
use crate::shape::{Column, Shape};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TablePlan {
    #[serde(default)]
    pub format: FormatNumber,
    /// The [`SyncTable`](crate::SyncTable) that it is for.
    pub id: TableId,
    /// The latest shape row that it takes into account.
    pub shape_id: i64,
    /// The table's shape at the stream's position, or the last that it had.
    pub shape: Shape,
    /// Whether the source has no such table any more.
    pub dropped: bool,
    pub target: Name,
    /// Another table has that target, so this one has no claim to it.
    pub displaced: bool,
    /// The OID of the target table that it has written. If that goes missing and comes back, its rows are the sync's.
    pub written: Option<u32>,
    pub state: TableState,
    /// Those of one source column are in the order in which the sync wrote them.
    #[serde(deserialize_with = "read_columns")]
    pub columns: Vec<ColumnPlan>,
    /// The mappings that it has taken in: the table's, and the columns' by id.
    pub mapped_table: Option<Name>,
    pub mapped: BTreeMap<ColumnId, String>,
    /// The version of `include` and `exclude` that it has taken in, and the columns that they keep out.
    pub selected: i64,
    pub unlisted: BTreeSet<ColumnId>,
    /// The columns that `deny_columns` keeps out, each with the pattern that first did.
    pub denied: BTreeMap<ColumnId, String>,
    /// The version of each derived column's expression.
    pub derived: BTreeMap<ColumnId, i64>,
    /// Target tables of earlier lineages, which keep their rows.
    pub retired: Vec<Name>,
    pub surplus: Option<Surplus>,
    /// The plan that last retained rows. A job that began earlier may have pruned before they were left behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_in: Option<i64>,
    /// The target lacks the rows of a partition whose backfill was declined.
    pub gap: Option<Seam>,
    /// The synced table that it was a partition of, whose `on_truncate` decides its drop.
    #[serde(default)]
    pub former_parent: Option<TableId>,
    /// The target tables whose retained rows may lack what was written while it was held.
    #[serde(default)]
    pub incomplete: Vec<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<RowFilter>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_id: Option<String>,
}

/// Moves each retained column before the one that has succeeded it.
pub(crate) fn in_order_written(columns: impl IntoIterator<Item = ColumnPlan>) -> Vec<ColumnPlan> {
    let mut ordered: Vec<ColumnPlan> = Vec::new();
    for column in columns {
        let succeeds = |other: &ColumnPlan| other.source.id == column.source.id && other.state != ColumnState::Retained;
        let successor = (column.state == ColumnState::Retained).then(|| ordered.iter().position(succeeds)).flatten();
        ordered.insert(successor.unwrap_or(ordered.len()), column);
    }
    ordered
}

/// Format 1 has the retained columns of an adopted table last.
fn read_columns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ColumnPlan>, D::Error> {
    Vec::deserialize(deserializer).map(in_order_written)
}

/// The `where_clause` in force, over the plan's columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowFilter {
    pub version: i64,
    pub expression: Expression,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableState {
    Carried,
    /// Accepted, but absent at the target.
    Missing,
    /// Rejected.
    Excluded,
    /// Dropped at the source and kept at the target.
    Retained,
    /// At neither end.
    Gone,
}

/// Why the target table may hold rows that the source doesn't.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Surplus {
    /// They were truncated at the source, and retained.
    Retained,
    /// It had rows before its first copy.
    Found,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnPlan {
    /// The source column; for a retained one, as it was when the sync last wrote it.
    pub source: Column,
    pub target: String,
    pub state: ColumnState,
    pub seam: Option<Seam>,
    /// It is retained, and may lack what was written while its table was held.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnState {
    Synced,
    /// Rejected, ignored, or kept out by a mapping.
    Excluded,
    /// Waits for approval while the table flows.
    Withheld,
    /// Accepted, but absent at the target.
    Missing,
    /// Was carried, and has been dropped or narrowed at the target. The sync doesn't undo that.
    Lost,
    /// No longer written, and kept at the target.
    Retained,
    /// The target generates it.
    Derived,
    /// The source generates it by an expression that the sync can't compute, and the target doesn't generate it.
    Unstreamed,
}

/// Older target rows differ from the source in this column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seam {
    /// The plan that opened it. Only a job that began under this plan or a later one closes it.
    pub since: i64,
    /// A backfill was queued or declined, so `auto_backfill` leaves it alone.
    pub handled: bool,
}

impl ColumnState {
    /// Whether the column is meant to reach the target.
    pub fn is_accepted(self) -> bool {
        matches!(self, Self::Synced | Self::Missing | Self::Lost | Self::Derived)
    }
}

impl ColumnPlan {
    /// Takes in the column as it is now. An expression that couldn't be read is the one that it had.
    pub fn take_source(&mut self, source: &Column) {
        let known = self.source.expression.take().filter(|_| source.generated);
        self.source = source.clone();
        self.source.expression = self.source.expression.take().or(known);
    }

    pub fn new(source: &Column, state: ColumnState) -> Self {
        Self { source: source.clone(), target: source.name.clone(), state, seam: None, incomplete: false }
    }
}

impl TablePlan {
    /// The plan of a table that the sync hasn't taken in yet.
    pub fn blank(id: TableId, shape: &Shape) -> Self {
        Self {
            format: FormatNumber,
            id,
            shape_id: 0,
            shape: shape.clone(),
            dropped: false,
            target: shape.name.clone(),
            displaced: false,
            written: None,
            state: TableState::Gone,
            columns: Vec::new(),
            mapped_table: None,
            mapped: BTreeMap::new(),
            selected: 0,
            unlisted: BTreeSet::new(),
            denied: BTreeMap::new(),
            derived: BTreeMap::new(),
            retired: Vec::new(),
            surplus: None,
            retained_in: None,
            gap: None,
            former_parent: None,
            incomplete: Vec::new(),
            filter: None,
            source_id: None,
        }
    }

    /// Whether the table is meant to reach the target.
    pub fn is_accepted(&self) -> bool {
        matches!(self.state, TableState::Carried | TableState::Missing)
    }

    /// Whether its streamed rows matter. Those of a table that may come back do, as a TRUNCATE must be decided.
    pub fn is_streamed(&self) -> bool {
        self.state == TableState::Carried || (self.state == TableState::Missing && self.written.is_some())
    }

    /// Whether the target lacks the table, or one of its columns.
    pub fn is_incomplete(&self) -> bool {
        self.is_accepted()
            && self.columns.iter().any(|column| matches!(column.state, ColumnState::Missing | ColumnState::Lost))
    }

    /// Whether it has left the target no key that the source lacks, the work of its jobs aside.
    pub fn has_no_stray_keys(&self) -> bool {
        let has_seam = |&id: &ColumnId| self.column(id).is_none_or(|column| column.seam.is_some());
        self.state == TableState::Carried
            && self.mode() == Mode::Mirror
            && self.surplus.is_none()
            && !self.shape.chosen
            && !self.shape.key.iter().any(has_seam)
    }

    /// Whether it knows of a difference that a job could mend.
    pub fn has_seams(&self) -> bool {
        self.surplus.is_some() || self.gap.is_some() || self.columns.iter().any(|column| column.seam.is_some())
    }

    /// Forgets the differences that a job has mended, which began under the plan `since`.
    pub fn close_seams(&mut self, scope: &Scope, since: i64) {
        if scope.filter.is_some() || scope.leaf.is_some() || scope.keys.is_some() {
            return;
        }
        self.surplus.take_if(|_| scope.prune && self.retained_in.is_none_or(|plan| plan <= since));
        if scope.prune_only {
            return;
        }
        self.gap.take_if(|gap| gap.since <= since && scope.columns.is_none());
        for column in &mut self.columns {
            let is_read = scope.columns.as_ref().is_none_or(|column_ids| column_ids.contains(&column.source.id));
            column.seam.take_if(|seam| seam.since <= since && is_read);
        }
    }

    /// Where in `columns` the source's present column of that id is.
    pub fn index_of(&self, column_id: ColumnId) -> Option<usize> {
        self.columns.iter().position(|column| column.source.id == column_id && column.state != ColumnState::Retained)
    }

    pub fn column(&self, column_id: ColumnId) -> Option<&ColumnPlan> {
        self.index_of(column_id).map(|index| &self.columns[index])
    }

    /// What goes by `name` at the target, besides the column at `index`.
    pub fn holder(&self, index: usize, name: &str) -> Option<&ColumnPlan> {
        let holds = |column: &ColumnPlan| column.state.is_accepted() || column.state == ColumnState::Retained;
        let others = self.columns.iter().enumerate().filter(|(other, _)| *other != index);
        others.map(|(_, column)| column).find(|column| self.target.same_column(&column.target, name) && holds(column))
    }

    /// What goes by `name` at the target.
    pub fn any_holder(&self, name: &str) -> Option<&ColumnPlan> {
        self.holder(self.columns.len(), name)
    }

    pub fn columns_in(&self, state: ColumnState) -> impl Iterator<Item = &ColumnPlan> {
        self.columns.iter().filter(move |column| column.state == state)
    }

    pub fn own(&self, own: OwnColumn) -> Option<&ColumnPlan> {
        self.column(ColumnId::Own(own))
    }

    /// The mode in force, which its columns tell.
    pub fn mode(&self) -> Mode {
        if self.own(OwnColumn::Position).is_some() {
            Mode::Append
        } else if self.own(OwnColumn::Deleted).is_some() {
            Mode::SoftDelete
        } else {
            Mode::Mirror
        }
    }

    /// Whether a change has left its `where_clause` without a column. No row is written until it has another.
    pub fn has_broken_filter(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.expression.on_table(&self.shape).is_none())
    }

    /// The target's names for the source's key's columns.
    pub fn source_key(&self) -> Vec<&str> {
        self.shape.key.iter().filter_map(|&column_id| Some(self.column(column_id)?.target.as_str())).collect()
    }

    /// The columns by which a row is found at the target.
    pub fn target_key(&self) -> Vec<&str> {
        self.key_around(self.source_key())
    }

    /// The same if the source's key went to the target columns `names`.
    pub fn key_around<'a>(&'a self, names: Vec<&'a str>) -> Vec<&'a str> {
        let name = |own| self.own(own).map(|column| column.target.as_str());
        let mut key = name(OwnColumn::Position).map_or(names, |position| vec![position]);
        if let Some(source) = name(OwnColumn::Source).filter(|_| !key.is_empty()) {
            key.insert(0, source);
        }
        key
    }

    /// The target tables that this plan lays claim to, each with whether the sync writes to it.
    pub fn claims(&self) -> impl Iterator<Item = (&Name, bool)> {
        let holds = (self.is_accepted() && !self.displaced) || self.state == TableState::Retained;
        let current = holds.then(|| (&self.target, self.is_accepted()));
        current.into_iter().chain(self.retired.iter().map(|name| (name, false)))
    }

    /// Gives up a retained table, which another plan has set aside or taken over.
    pub fn release(&mut self, name: &Name) {
        self.retired.retain(|retired| retired != name);
        if self.state == TableState::Retained && self.target == *name {
            self.state = TableState::Gone;
        }
    }

    /// Whether it already retains what a later plan retains as `column`, which that may have set aside.
    pub fn has_retained(&self, column: &ColumnPlan) -> bool {
        self.columns_in(ColumnState::Retained).any(|was| {
            was.source.id == column.source.id
                && (was.target == column.target || is_set_aside_as(&was.target, &column.target))
        })
    }

    /// Notes that whatever it retains and `earlier` didn't may lack rows or values that a hold has kept from the target.
    pub fn note_incomplete(&mut self, earlier: &Self, has_ended: bool, retains_rows: bool) {
        for column in self.columns.iter_mut().filter(|column| column.state == ColumnState::Retained) {
            column.incomplete |= !earlier.has_retained(column);
        }
        let name = match self.retired.last() {
            Some(retired) if has_ended && !earlier.retired.contains(retired) => retired,
            _ if retains_rows || self.state == TableState::Retained => &self.target,
            _ => return,
        };
        if !self.incomplete.contains(name) {
            self.incomplete.push(name.clone());
        }
    }

    /// Takes in what is no change, such as a type's new name or a new empty partition.
    pub fn update_shape(&mut self, after: Option<&Shape>) {
        self.dropped = after.is_none();
        let Some(shape) = after else { return };
        self.shape = shape.clone();
        for column in self.columns.iter_mut().filter(|column| column.state != ColumnState::Retained) {
            if let Some(source) = shape.column(column.source.id) {
                column.take_source(source);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Copy,
    Backfill,
    Resync,
    /// Compares, and writes nothing.
    Verify,
    /// Reads single rows whose large values the stream didn't carry and the target doesn't have.
    Refetch,
    /// Reads the rows whose keys were noted while the table was held.
    CatchUp,
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a job reads and writes.
///
/// The stored scope of a `resync` has two more keys, which only SQL reads: `gone`, the OIDs of the partitions that had left
/// the table when it was called, and `retained_since`, once rows of anything else have been retained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub format: FormatNumber,
    /// The ids of the columns to write into existing rows. `None` writes whole rows.
    pub columns: Option<Vec<ColumnId>>,
    /// An SQL condition on the source's columns.
    pub filter: Option<String>,
    /// The ids and names that the columns had when `filter` was written.
    pub names: Vec<(ColumnId, String)>,
    /// Reads only this partition.
    pub leaf: Option<u32>,
    /// Reads only the rows with these keys.
    pub keys: Option<Vec<Vec<String>>>,
    /// Deletes the target's rows that the source lacks, among those that `filter` selects.
    pub prune: bool,
    /// Does nothing but prune.
    pub prune_only: bool,
    /// It reads all of a table whose hold has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub after_hold: bool,
}

impl Scope {
    /// The filter as a condition on `t`, a table of this shape, whose columns may have been renamed since.
    /// The error names a column that it needs and that is gone.
    pub fn condition(&self, shape: &Shape) -> Result<Option<String>, String> {
        let Some(filter) = &self.filter else { return Ok(None) };
        let mut aliases = Vec::new();
        for (column_id, name) in self.names.iter().filter(|(_, name)| mentions(filter, name)) {
            let now = shape
                .column(*column_id)
                .ok_or_else(|| format!("its condition needs column {}, which is gone", ident(name)))?;
            if now.name != *name {
                aliases.push(format!("t.{} AS {}", ident(&now.name), ident(name)));
            }
        }
        Ok(Some(if aliases.is_empty() {
            filter.clone()
        } else {
            format!("(SELECT {filter} FROM (SELECT {}) renamed)", aliases.join(", "))
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewJob {
    pub table_id: TableId,
    pub kind: JobKind,
    pub scope: Scope,
}
