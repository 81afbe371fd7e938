//! What one statement does to one table, and the rows that it needs staged.
//!
//! A MERGE may match a target row only once, so a step has one row a key, and keys are compared as the target
//! compares them: `1.0` and `1.00` are one. Where a row leaves a key and another takes it, only the second is staged.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use datasync_schema::dialect::bigquery::QUOTING;
use datasync_schema::native::Native;
use datasync_schema::{Cell, Row};
use datasync_sink::{Effect, Error, ErrorKind, Layout, Load, rows_of};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::known::Written;
use crate::stage::{Stage, cell};
use crate::value;

/// A staged row's head starts with one of these. If cells are kept, a letter a column follows, which is `k` for those.
pub mod op {
    /// Its cells are the key.
    pub const DELETE: char = 'd';
    pub const INSERT: char = 'i';
    pub const UPDATE: char = 'u';
    /// Its cells are followed by the key that it had.
    pub const MOVE: char = 'm';
}

/// Equal keys in a load are never further apart than this, as they come of one read of the source.
const NEAR: usize = 250_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub number: i64,
    pub table: String,
    pub action: Action,
    /// In the order of the staged cells, the key's first.
    pub columns: Vec<Column>,
    pub key_width: usize,
    pub retained: Vec<String>,
    /// For a clear, the condition that the row `t` is this sync's, unless all are.
    #[serde(default)]
    pub own: Option<String>,
    #[serde(default)]
    pub bounds: Bounds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Clear,
    /// With the kinds of row that were staged.
    Change(BTreeSet<char>),
    Load {
        inserts: bool,
    },
    /// Inserts rows whose keys the table can't have.
    Append,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub native: Native,
    /// Whether a row that the target has gets it.
    pub updated: bool,
    /// It tells when its row was written, and so makes no row differ.
    #[serde(default)]
    pub is_stamp: bool,
    /// Whether some row keeps it.
    pub kept: bool,
}

/// Makes a step, a row at a time.
pub struct Builder<'a> {
    layout: &'a Layout,
    /// The layout's index of each of the step's columns.
    pub indexes: Vec<usize>,
    step: Step,
}

impl<'a> Builder<'a> {
    pub fn new(number: i64, layout: &'a Layout, action: Action) -> Self {
        let others = layout.indexes().filter(|index| !layout.key.contains(index));
        let indexes: Vec<usize> = layout.key.iter().copied().chain(others).collect();
        let column = |&index: &usize| {
            let name = layout.target(index).name.clone();
            let native = layout.native(index).clone();
            let is_stamp = layout.columns[index].is_stamp();
            Column { name, native, is_stamp, updated: !layout.key.contains(&index), kept: false }
        };
        let table = layout.table.name.name.clone();
        let retained = layout.retained.clone();
        let columns = indexes.iter().map(column).collect();
        let own = layout.scope.own(QUOTING);
        let key: Vec<_> = layout.key.iter().map(|&index| (&*layout.target(index).name, layout.native(index))).collect();
        let bounds = Bounds::new(&key, &layout.table.pinned);
        let step = Step { number, table, action, columns, key_width: layout.key.len(), retained, own, bounds };
        Self { layout, indexes, step }
    }

    pub fn finish(mut self) -> Step {
        self.step.bounds.finish();
        self.step
    }

    fn encode<'c>(&self, index: usize, given: Cell<'c>) -> Result<datasync_schema::native::Value<'c>, Error> {
        self.layout.encode(index, given).map_err(|reason| {
            let table = &self.step.table;
            let column = &self.layout.target(index).name;
            Error::new(ErrorKind::Refused, format!("a value doesn't fit target column {table}.{column}: {reason}"))
        })
    }

    /// The staged cells of a key, which the step's ranges now include.
    pub fn key(&mut self, key: &Row) -> Result<Vec<String>, Error> {
        let text = |(&index, given)| self.encode(index, given).map(value::key_text);
        let texts = self.layout.key.iter().zip(key.cells()).map(text).collect::<Result<Vec<_>, _>>()?;
        if !matches!(self.step.action, Action::Append) {
            self.step.bounds.add(&texts);
        }
        Ok(texts.into_iter().map(cell).collect())
    }

    /// The head and the staged cells of a row.
    pub fn row(&mut self, op: char, row: &Row) -> Result<Vec<String>, Error> {
        let given = row.cells().collect::<Vec<_>>();
        let is_partial = op != op::INSERT && !row.is_whole();
        let mut cells = Vec::with_capacity(self.indexes.len() + 1);
        cells.push(String::from(op));
        for (step_index, &index) in self.indexes.iter().enumerate() {
            cells.push(cell(value::text(self.encode(index, given[index])?)));
            if is_partial {
                self.step.columns[step_index].kept |= given[index] == Cell::Keep;
                cells[0].push(if given[index] == Cell::Keep { 'k' } else { '-' });
            }
        }
        Ok(cells)
    }
}

/// One text for a key's cells. No value of PostgreSQL's has a NUL.
pub fn identity(key: &[String]) -> Box<str> {
    key.join("\0").into()
}

/// Its rows are only inserted if `keys_are_new`. `written` hears of each key that may get a row.
pub fn of_effects(
    number: i64,
    layout: &Layout,
    effects: &[Effect],
    keys_are_new: bool,
    stage: &mut Stage,
    mut written: Option<&mut Written>,
) -> Result<Step, Error> {
    let mut builder = Builder::new(number, layout, if keys_are_new { Action::Append } else { Action::Clear });
    let mut taken = HashSet::default();
    let mut ops = BTreeSet::new();
    for effect in effects.iter().rev() {
        let Some(image) = &effect.image else { continue };
        let key = identity(&builder.key(&layout.key_of(image))?);
        if let Some(written) = written.as_mut().filter(|_| image.is_whole() || effect.moved) {
            written.add(&key);
        }
        if taken.insert(key) {
            let (op, origin) = match &effect.origin {
                None => (op::INSERT, Vec::new()),
                Some(origin) if effect.moved => (op::MOVE, builder.key(origin)?),
                Some(_) => (op::UPDATE, Vec::new()),
            };
            let mut cells = builder.row(op, image)?;
            cells.extend(origin);
            stage.push(number, &cells)?;
            ops.insert(op);
        }
    }
    let leaving = effects.iter().filter(|effect| effect.moved || effect.image.is_none());
    for origin in leaving.filter_map(|effect| effect.origin.as_ref()) {
        let mut cells = builder.key(origin)?;
        if taken.insert(identity(&cells)) {
            cells.insert(0, op::DELETE.into());
            stage.push(number, &cells)?;
            ops.insert(op::DELETE);
        }
    }
    Ok(Step { action: if keys_are_new { Action::Append } else { Action::Change(ops) }, ..builder.finish() })
}

/// With the keys that are `written`, the table has no other of the load's. `None` if the load can change nothing.
pub async fn of_load(load: &Load<'_>, stage: &mut Stage, written: Option<&Written>) -> Result<Option<Step>, Error> {
    if load.compared().is_empty() && !load.inserts {
        return Ok(None);
    }
    let appends = load.layout.appends();
    let action = if appends || written.is_some() { Action::Append } else { Action::Load { inserts: load.inserts } };
    let mut builder = Builder::new(0, load.layout, action);
    for (column, index) in builder.step.columns.iter_mut().zip(&builder.indexes) {
        column.updated = load.updates.contains(index);
    }
    // A key that a person has named can repeat. Hashes keep a load of any size in bounded memory.
    let mut recent = HashSet::default();
    let mut earlier = HashSet::default();
    let hashers = [RandomState::new(), RandomState::new()];
    let mut has_rows = false;
    for rows in rows_of(load.blocks, load.layout) {
        for row in rows? {
            if !appends {
                let key = identity(&builder.key(&load.layout.key_of(&row))?);
                let hash = hashers.each_ref().map(|hasher| hasher.hash_one(&key));
                if written.is_some_and(|written| written.has(&key)) || earlier.contains(&hash) || !recent.insert(hash) {
                    continue;
                } else if recent.len() >= NEAR {
                    earlier = std::mem::take(&mut recent);
                }
            }
            has_rows = true;
            stage.push(0, &builder.row(op::INSERT, &row)?)?;
        }
        tokio::task::yield_now().await;
    }
    Ok(has_rows.then(|| builder.finish()))
}
