//! Leaves out the rows that don't meet a table's `where_clause`, and makes inserts and deletes of those that move in and out.
//!
//! A table with one is given REPLICA IDENTITY FULL, so an operation has its row as it was before too. Where it hasn't,
//! that row may be at the target, and is deleted there in case it is.

use std::collections::{HashMap, HashSet};

use super::question::{Answered, Question};
use crate::expression::Answer;
use crate::layout::Layout;
use crate::op::{Op, SourceOp};
use crate::row::{Cell, Row};

/// What is left of some operations.
#[derive(Default)]
pub struct Selected {
    pub ops: Vec<SourceOp>,
    /// The keys of rows of which the stream has too little, and that must be read again.
    pub stale_keys: Vec<Row>,
}

/// The condition has raised an error for some row.
pub struct Raised {
    pub state: String,
    /// It may quote the row.
    pub message: String,
}

/// Each distinct set of inputs that `ops` have all of.
fn distinct_inputs(indexes: &[usize], ops: &[SourceOp]) -> impl Iterator<Item = Row> {
    let rows = ops.iter().flat_map(|SourceOp { op, .. }| [op.old_row(), op.new_row()]).flatten();
    let mut seen = HashSet::new();
    rows.map(|row| row.pick(indexes))
        .filter(move |inputs| inputs.is_whole() && inputs.cells().all(Cell::is_utf8) && seen.insert(inputs.clone()))
}

pub fn questions<'a>(layout: &'a Layout, ops: &[SourceOp]) -> Vec<Question<'a>> {
    let Some((filter, indexes)) = layout.filter.as_ref().and_then(|it| Some((it, it.inputs.as_ref()?))) else {
        return Vec::new();
    };
    Question::about(&filter.expression, None, distinct_inputs(indexes, ops)).collect()
}

pub fn select(layout: &Layout, mut ops: Vec<SourceOp>, answered: Vec<Answered>) -> Result<Selected, Raised> {
    let Some(filter) = &layout.filter else { return Ok(Selected { ops, stale_keys: Vec::new() }) };
    let Some(indexes) = &filter.inputs else {
        // The job that comes with the next condition brings the rows.
        ops.retain(|source| source.op == Op::Clear);
        return Ok(Selected { ops, stale_keys: Vec::new() });
    };
    let answers = distinct_inputs(indexes, &ops).zip(answered.into_iter().flat_map(|part| part.answers)).collect();
    let mut selector = Selector { layout, indexes, answers, stale_keys: Vec::new() };
    let mut selected = Vec::new();
    for SourceOp { op, stamp } in ops {
        selected.extend(selector.apply(op)?.map(|op| SourceOp { op, stamp }));
    }
    Ok(Selected { ops: selected, stale_keys: selector.stale_keys })
}

struct Selector<'a> {
    layout: &'a Layout,
    indexes: &'a [usize],
    answers: HashMap<Row, Answer>,
    stale_keys: Vec<Row>,
}

impl Selector<'_> {
    /// Whether a row meets the condition. `None` if only the source can tell.
    fn meets(&self, row: &Row) -> Result<Option<bool>, Raised> {
        match self.answers.get(&row.pick(self.indexes)) {
            Some(Answer::Value(value)) => Ok(Some(value.as_deref() == Some("t"))),
            Some(Answer::Raised { state, message }) => Err(Raised { state: state.clone(), message: message.clone() }),
            None if self.layout.key.is_empty() => {
                Err(Raised { state: "22021".into(), message: "an input isn't in the stream as UTF-8".into() })
            }
            None => Ok(None),
        }
    }

    fn read_again(&mut self, row: &Row) {
        self.stale_keys.push(self.layout.key_of(row));
    }

    fn apply(&mut self, op: Op) -> Result<Option<Op>, Raised> {
        let is_on_key = self.indexes.iter().all(|index| self.layout.key.contains(index));
        let is = op.new_row().map(|new| self.meets(new)).transpose()?.unwrap_or(Some(false));
        let was = match &op {
            Op::Clear => return Ok(Some(op)),
            Op::Insert(_) => Some(false),
            Op::Update { old: None, .. } => is.filter(|_| is_on_key),
            // A row that made it raise has since been mended or deleted.
            Op::Update { old: Some(old), .. } | Op::Delete(old) => self.meets(old).unwrap_or(None),
        };
        let (old, new) = match op {
            Op::Insert(new) => (None, new),
            Op::Update { old, new } => (old, new),
            delete => return Ok((was != Some(false)).then_some(delete)),
        };
        // A row that is marked as deleted would lend it values that it has had long ago.
        let may_revive = was.is_none() && self.layout.scope.deleted.is_some();
        if is.is_none() || (is == Some(true) && !new.is_whole() && (was == Some(false) || may_revive)) {
            self.read_again(&new);
        }
        Ok(match (was, is) {
            (Some(false), Some(true)) => (new.is_whole() || self.layout.appends()).then_some(Op::Insert(new)),
            (Some(false), _) => None,
            (_, Some(true)) => {
                let is_needed =
                    |old: &Row| self.layout.key.is_empty() || self.layout.key_of(old) != self.layout.key_of(&new);
                Some(Op::Update { old: old.filter(is_needed), new })
            }
            _ => Some(Op::Delete(old.unwrap_or(new))),
        })
    }
}
