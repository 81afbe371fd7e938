//! Finds the values that a target can't hold, and takes them out of operations.

use std::sync::Arc;

use crate::dialect::{Bounds, Dialect};
use crate::expression::raised;
use crate::layout::Layout;
use crate::native::{self, Native};
use crate::op::Op;
use crate::row::{Cell, Row};
use crate::types::oid;

use super::{Transformed, Unfit};

/// A cell that the target can't hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub index: usize,
    /// A clause that doesn't repeat the value.
    pub reason: String,
}

impl Problem {
    /// `row` with NULL in the cells of `problems`.
    pub fn blank(problems: &[Self], row: &Row) -> Row {
        let cell =
            |(index, cell)| if problems.iter().any(|problem| problem.index == index) { Cell::Null } else { cell };
        if problems.is_empty() { row.clone() } else { row.cells().enumerate().map(cell).collect() }
    }
}

pub struct Screen {
    layout: Arc<Layout>,
    /// The layout of a key alone.
    keys: Layout,
    bounds: Bounds,
    /// The problems that every row has.
    mismatches: Vec<Problem>,
    /// No row can have a problem.
    is_idle: bool,
}

impl Screen {
    /// If it `may_raise`, a cell can hold the reason why it has no value.
    pub fn new(layout: Arc<Layout>, dialect: &dyn Dialect, may_raise: bool) -> Self {
        let is_idle = !may_raise && !may_have_problems(&layout);
        Self { keys: layout.narrowed(&layout.key), layout, bounds: dialect.bounds(), mismatches: Vec::new(), is_idle }
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn check_types(&mut self, dialect: &dyn Dialect) {
        for (index, column) in self.layout.columns.iter().enumerate() {
            let target = &self.layout.target(index).ty;
            if dialect.holds(target, &column.source_type).is_none() {
                let reason = format!("the column is {}, which doesn't take {}", target.sql, column.source_type.sql);
                self.mismatches.push(Problem { index, reason });
                self.is_idle = false;
            }
        }
    }

    pub fn problems(&self, row: &Row) -> Vec<Problem> {
        let row = Problem::blank(&self.mismatches, row);
        let mut found = self.mismatches.clone();
        found.extend(problems(&self.layout, &row, &self.bounds));
        found
    }

    pub fn apply(&self, op: Op) -> Transformed {
        if self.is_idle {
            return Transformed::Fits(op);
        }
        let problems = op.new_row().map(|new| self.problems(new)).unwrap_or_default();
        if problems.is_empty() && op.old_row().is_none_or(|old| self.old_problems(old).is_empty()) {
            return Transformed::Fits(op);
        }
        let has_key = problems.iter().all(|problem| !self.layout.key.contains(&problem.index));
        let new = op.new_row().filter(|_| has_key).map(|new| Problem::blank(&problems, new));
        let old = op.old_row().and_then(|old| self.as_written(old));
        let possible = match (&op, new) {
            (Op::Insert(_), new) => new.map(Op::Insert),
            (_, Some(new)) => Some(Op::Update { old, new }),
            (_, None) => old.map(Op::Delete),
        };
        Transformed::Unfit(Box::new(Unfit { wanted: op, problems, possible }))
    }

    /// The problems of an old row that bear on finding it: those of its key, or all if there is no key.
    fn old_problems(&self, old: &Row) -> Vec<Problem> {
        if self.layout.key.is_empty() {
            self.problems(old)
        } else {
            problems(&self.keys, &self.layout.key_of(old), &self.bounds)
        }
    }

    /// An old row as the target has it. `None` if the target can't have it, as its key doesn't fit.
    fn as_written(&self, old: &Row) -> Option<Row> {
        let problems = self.old_problems(old);
        (self.layout.key.is_empty() || problems.is_empty()).then(|| Problem::blank(&problems, old))
    }
}

/// Whether a row of `layout` that has no computed cell can have problems at all.
pub fn may_have_problems(layout: &Layout) -> bool {
    layout.converts_values()
        || layout.table.charset.is_some()
        || layout.locale.has_stray_bytes
        || layout.indexes().any(|index| misreads_money(layout, index))
        || layout.key.iter().any(|&index| layout.columns[index].nullable)
}

/// Whether the cells at `index` have `money` that would read as another amount at the target.
fn misreads_money(layout: &Layout, index: usize) -> bool {
    let source = &layout.columns[index].source_type;
    let target = &layout.target(index).ty;
    let is_rescaled = target.native().is_some() && source.scalar().oid == oid::MONEY;
    layout.locale.money_digits.is_some() && source.has_money() && !target.has_money() && !is_rescaled
}

fn problems(layout: &Layout, row: &Row, bounds: &Bounds) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, cell) in layout.indexes().zip(row.cells()) {
        let target = layout.target(index);
        let reason = match (cell, target.ty.native()) {
            (Cell::Null, _) if layout.key.contains(&index) => Some("a key can't be NULL".into()),
            _ if raised(cell).is_some() => raised(cell),
            _ if layout.locale.has_stray_bytes && !cell.is_utf8() => Some("it has a byte that is no character".into()),
            (Cell::Text(_), _) if misreads_money(layout, index) => {
                Some("its money has no cents, and would read as if it had".into())
            }
            (Cell::Text(text), None) => {
                layout.table.charset.as_ref().and_then(|charset| charset.why_not_storable(text))
            }
            (Cell::Keep, _) | (_, None) => None,
            (Cell::Null, _) if target.not_null => Some("it is NULL, and the column is NOT NULL".into()),
            (Cell::Null, Some(native)) => native::encode(native, &layout.columns[index].source_type, None).err(),
            (Cell::Text(_), _) => layout.encode(index, cell).err(),
        };
        problems.extend(reason.map(|reason| Problem { index, reason }));
    }
    if row.size() > bounds.key_bytes.min(bounds.row_bytes) {
        flag_oversized(layout, row, "key", &layout.key, bounds.key_bytes, &mut problems);
        flag_oversized(layout, row, "row", &layout.indexes().collect::<Vec<_>>(), bounds.row_bytes, &mut problems);
    }
    problems
}

/// Adds the largest cells at `indexes` to `problems`, until the others have no more than `most` bytes.
fn flag_oversized(
    layout: &Layout,
    row: &Row,
    whole: &str,
    indexes: &[usize],
    most: usize,
    problems: &mut Vec<Problem>,
) {
    let size = |(index, cell)| match (cell, layout.native(index)) {
        (Cell::Text(hex), Native::Bytes(_)) => (hex.len().saturating_sub(2) / 2, index),
        (Cell::Text(text), _) => (text.len(), index),
        _ => (0, index),
    };
    let counts = |(index, _): &(usize, Cell)| indexes.contains(index) && problems.iter().all(|it| it.index != *index);
    let mut sizes: Vec<_> = layout.indexes().zip(row.cells()).filter(counts).map(size).collect();
    sizes.sort_unstable();
    let mut total: usize = sizes.iter().map(|(size, _)| size).sum();
    while let Some((size, index)) = sizes.pop().filter(|_| total > most) {
        problems.push(Problem { index, reason: format!("the {whole} has {total} bytes, and the limit is {most}") });
        total -= size;
    }
}
