//! Keeps values that the target can't hold away from the sink: each stops the sync, or is set aside in the quarantine.

use datasync_schema::{Alter, Bounds, Cell, OnBadValue, Problem, Row, Settings, Shape, ident, literal, raised};
use datasync_sink::{Error, Layout, Next, Op, net};
use serde::Serialize;

use crate::fault::{Fault, Result};

pub struct Screen<'a> {
    settings: &'a Settings,
    table: &'a Shape,
    layout: &'a Layout,
    /// The layout of a key alone.
    keys: Layout,
    bounds: Bounds,
}

/// What a run of changes does to a table's part of the quarantine.
#[derive(Serialize)]
pub struct Ledger<'a> {
    cleared: bool,
    key_names: Vec<&'a str>,
    /// The target columns that were written.
    columns: Vec<&'a str>,
    rows: Vec<Fate<'a>>,
}

/// What became of one row.
#[derive(Serialize)]
struct Fate<'a> {
    /// Its key before and after.
    was: Option<Vec<String>>,
    key: Option<Vec<String>>,
    /// The columns that stay as they are.
    kept: Vec<&'a str>,
    bad: Vec<BadValue<'a>>,
}

#[derive(Serialize)]
struct BadValue<'a> {
    column_name: &'a str,
    target_column: &'a str,
    value: Option<String>,
    reason: String,
}

impl<'a> Screen<'a> {
    pub fn new(settings: &'a Settings, table: &'a Shape, layout: &'a Layout) -> Self {
        Self { settings, table, layout, keys: layout.narrowed(&layout.key), bounds: settings.dialect().bounds() }
    }

    pub fn passes(&self, row: &Row) -> bool {
        self.layout.problems(row, &self.bounds).is_empty()
    }

    /// Whether the target can have a row with the key of `row`.
    fn may_exist(&self, row: &Row) -> bool {
        self.layout.key.is_empty() || self.keys.problems(&self.layout.key_of(row), &self.bounds).is_empty()
    }

    fn passes_op(&self, op: &Op) -> bool {
        match op {
            Op::Insert(new) => self.passes(new),
            Op::Update { old: Some(old), .. } | Op::Delete(old) if self.layout.key.is_empty() && !self.passes(old) => {
                false
            }
            Op::Update { old, new } => self.passes(new) && old.as_ref().is_none_or(|old| self.may_exist(old)),
            Op::Delete(old) => self.may_exist(old),
            Op::Clear => true,
        }
    }

    /// Leaves only what fits in `ops`. Gives their ledger if something didn't, or if the table is `tracked` there.
    pub fn run(&self, ops: &mut Vec<Op>, tracked: bool) -> Result<Option<Ledger<'a>>> {
        let is_clean = ops.iter().all(|op| self.passes_op(op));
        if is_clean && !tracked {
            return Ok(None);
        }
        // A value that was replaced before the end of the run never reaches the target, so it is no fault.
        let (cleared, effects) = net(self.layout, ops.iter());
        let fates = effects.iter().map(|effect| self.fate(effect.origin.as_ref(), effect.image.as_ref()));
        let mut rows = fates.collect::<Result<Vec<_>>>()?;
        rows.retain(|fate| tracked || !fate.bad.is_empty());
        if !is_clean {
            *ops = std::mem::take(ops).into_iter().filter_map(|op| self.cleaned_op(op)).collect();
        }
        let key_names =
            self.identity().into_iter().map(|index| self.layout.columns[index].source_name.as_str()).collect();
        Ok(Some(Ledger { cleared, key_names, columns: self.layout.indexes().map(|at| self.name(at)).collect(), rows }))
    }

    /// The indexes of the cells that name a row in the quarantine: its key, or all that aren't derived.
    fn identity(&self) -> Vec<usize> {
        let own = self
            .layout
            .indexes()
            .filter(|&index| self.table.column(self.layout.columns[index].number).is_some_and(|it| !it.generated));
        if self.layout.key.is_empty() { own.collect() } else { self.layout.key.clone() }
    }

    fn name(&self, index: usize) -> &'a str {
        &self.layout.target(index).name
    }

    fn fate(&self, origin: Option<&Row>, image: Option<&Row>) -> Result<Fate<'a>> {
        let was = origin
            .map(|origin| if self.layout.key.is_empty() { origin.pick(&self.identity()) } else { origin.clone() });
        let mut fate = Fate { was: was.as_ref().map(Row::texts), key: None, kept: Vec::new(), bad: Vec::new() };
        let Some(image) = image else { return Ok(fate) };
        fate.key = Some(image.pick(&self.identity()).texts());
        let kept = image.cells().enumerate().filter(|(_, cell)| *cell == Cell::Keep);
        fate.kept = kept.map(|(index, _)| self.name(index)).collect();
        for problem in self.layout.problems(image, &self.bounds) {
            let (index, is_key) = (problem.index, self.layout.key.contains(&problem.index));
            let needs_value = !is_key && self.layout.target(index).not_null;
            if needs_value || self.settings.on_bad_value == OnBadValue::Fail {
                return Err(self.failure(image, &problem, needs_value));
            }
            let value =
                image.cells().nth(index).filter(|&cell| raised(cell).is_none()).and_then(Cell::text).map(Into::into);
            let reason = problem.reason + if is_key { ", so the whole row is left out" } else { "" };
            let column_name = &self.layout.columns[index].source_name;
            fate.bad.push(BadValue { column_name, target_column: self.name(index), value, reason });
        }
        Ok(fate)
    }

    fn failure(&self, row: &Row, Problem { index, reason }: &Problem, needs_value: bool) -> Fault {
        let (theirs, sync) = (self.layout.target(*index), literal(&self.settings.name));
        let advice = if needs_value {
            let (table, column, ty) = (self.layout.table.name.clone(), theirs.name.clone(), theirs.ty.clone());
            let relax = self.settings.dialect().ddl(&Alter::DropNotNull { table, column, ty });
            format!("For the column to take NULL, run this at the target: {}", relax.join(" "))
        } else {
            format!(
                "To set such values aside in datasync.quarantine: \
                 SELECT datasync.alter_sync({sync}, on_bad_value => 'quarantine');"
            )
        };
        let column = format!("{}.{}", self.table.name, ident(&self.layout.columns[*index].source_name));
        let message = |row: &str, reason: &str| {
            format!(
                "the value of {column} in {row} can't go to target column {} ({}), as {reason}. {advice}",
                theirs.name, theirs.ty.sql
            )
        };
        // What an expression raises may quote its inputs.
        let is_raised = row.cells().nth(*index).and_then(raised).is_some();
        let shown = message("a row", if is_raised { "its expression raises" } else { reason });
        let full = message(&format!("the row {}", self.layout.text_of(row, &self.identity())), reason);
        Fault::Refused(Error::new(Next::Fail, shown).quoting(Some(&self.layout.table.name), full))
    }

    /// `row` with NULL for what doesn't fit. `None` if its key doesn't.
    fn cleaned(&self, row: Row) -> Option<Row> {
        let problems = self.layout.problems(&row, &self.bounds);
        problems
            .iter()
            .all(|problem| !self.layout.key.contains(&problem.index))
            .then(|| Problem::blank(&problems, &row))
    }

    /// An old row as the target has it, if it can.
    fn cleaned_old(&self, old: Row) -> Option<Row> {
        if self.layout.key.is_empty() { self.cleaned(old) } else { self.may_exist(&old).then_some(old) }
    }

    fn cleaned_op(&self, op: Op) -> Option<Op> {
        match op {
            Op::Insert(new) => self.cleaned(new).map(Op::Insert),
            Op::Update { old, new } => match (old.and_then(|old| self.cleaned_old(old)), self.cleaned(new)) {
                (old, Some(new)) => Some(Op::Update { old, new }),
                (old, None) => old.map(Op::Delete),
            },
            Op::Delete(old) => self.cleaned_old(old).map(Op::Delete),
            Op::Clear => Some(Op::Clear),
        }
    }
}
