//! Computes generated columns, which the stream may lack, and the columns that a person derives.
//!
//! A generated column's stored value is the truth, and is used wherever it is at hand: in all that a job reads, and in
//! the stream from PostgreSQL 18 on. Elsewhere it is computed, and if that can give another value, the row is read again.

use std::collections::VecDeque;

use super::question::{Answered, Question};
use crate::expression::{Answer, RAISED, RAISES, UNSTREAMED};
use crate::layout::{Derived, Layout};
use crate::op::{Op, SourceOp};
use crate::row::{Cell, Row};

/// What it takes to get a row's value of one computed column.
enum Need<'r> {
    /// The row has the stored value, or lacks an input, in which case the target keeps what it has.
    Nothing(Cell<'r>),
    Evaluation(Row),
    /// An input isn't text that the source would take.
    Impossible,
}

fn stored_value<'r>(derived: &Derived, row: &'r Row) -> Option<Cell<'r>> {
    row.cells().nth(derived.stored?).filter(|cell| *cell != UNSTREAMED)
}

fn need<'r>(derived: &Derived, row: &'r Row) -> Need<'r> {
    if let Some(stored) = stored_value(derived, row) {
        return Need::Nothing(stored);
    }
    let inputs = row.pick(&derived.inputs);
    if !inputs.is_whole() {
        Need::Nothing(Cell::Keep)
    } else if inputs.cells().all(Cell::is_utf8) {
        Need::Evaluation(inputs)
    } else {
        Need::Impossible
    }
}

/// The indexes of the cells that go to the target.
fn written_indexes(layout: &Layout) -> Vec<usize> {
    layout.indexes().filter(|&index| !layout.columns[index].hidden).collect()
}

pub fn output_layout(input: &Layout) -> Layout {
    let mut output = input.narrowed(&written_indexes(input));
    output.columns.extend(input.derived.iter().map(|derived| derived.column.clone()));
    output
}

/// The questions for each computed column in turn. Within a column, the rows are in the order in which
/// [`Computer::apply`] takes their answers.
pub fn questions<'a>(layout: &'a Layout, ops: &[SourceOp]) -> Vec<Question<'a>> {
    let mut questions = Vec::new();
    for derived in &layout.derived {
        // A keyless row is found by its computed cells too, and any other by its key alone.
        let rows =
            ops.iter().flat_map(|SourceOp { op, .. }| [op.old_row().filter(|_| layout.key.is_empty()), op.new_row()]);
        let inputs = rows.flatten().filter_map(|row| match need(derived, row) {
            Need::Evaluation(inputs) => Some(inputs),
            Need::Nothing(_) | Need::Impossible => None,
        });
        questions.extend(Question::about(&derived.expression, Some(derived.column.id), inputs));
    }
    questions
}

/// The keys of the rows whose true values only the source has: what is computed may differ from what is stored there,
/// or the row may have changed one input while it lacks another.
pub fn stale_keys(layout: &Layout, ops: &[SourceOp]) -> Vec<Row> {
    let is_stale = |derived: &Derived, row: &Row| {
        let inputs = row.pick(&derived.inputs);
        let is_partial = !inputs.is_whole() && inputs.cells().any(|cell| cell != Cell::Keep);
        stored_value(derived, row).is_none() && (derived.is_provisional || is_partial)
    };
    let rows = ops.iter().filter(|_| !layout.appends()).filter_map(|source| source.op.new_row());
    rows.filter(|row| layout.derived.iter().any(|derived| is_stale(derived, row)))
        .map(|row| layout.key_of(row))
        .collect()
}

pub fn outline(layout: &Layout, op: &Op) -> Op {
    let written = written_indexes(layout);
    let outline = |row: &Row| {
        let computed = layout.derived.iter().map(|derived| match need(derived, row) {
            Need::Nothing(cell) => cell,
            Need::Evaluation(_) | Need::Impossible => Cell::Null,
        });
        row.pick(&written).cells().chain(computed).collect()
    };
    match op {
        Op::Insert(new) => Op::Insert(outline(new)),
        Op::Update { old, new } => Op::Update { old: old.as_ref().map(outline), new: outline(new) },
        Op::Delete(old) => Op::Delete(outline(old)),
        Op::Clear => Op::Clear,
    }
}

/// Takes operations to the output layout, using up the source's answers as it goes.
pub struct Computer<'a> {
    layout: &'a Layout,
    written: Vec<usize>,
    /// For each computed column, the answers that are left.
    answers: Vec<VecDeque<Answer>>,
}

impl<'a> Computer<'a> {
    pub fn new(layout: &'a Layout, answered: Vec<Answered>) -> Self {
        let mut answers: Vec<_> = layout.derived.iter().map(|_| VecDeque::new()).collect();
        for part in answered {
            let index = layout.derived.iter().position(|derived| Some(derived.column.id) == part.column);
            answers[index.expect("it answers a question about this layout")].extend(part.answers);
        }
        Self { layout, written: written_indexes(layout), answers }
    }

    pub fn apply(&mut self, op: Op) -> Op {
        let is_keyless = self.layout.key.is_empty();
        match op {
            _ if self.layout.derived.is_empty() && self.written.len() == self.layout.columns.len() => op,
            Op::Insert(new) => Op::Insert(self.complete(&new, true)),
            Op::Update { old, new } => {
                let old = old.map(|old| self.complete(&old, is_keyless));
                Op::Update { old, new: self.complete(&new, true) }
            }
            Op::Delete(old) => Op::Delete(self.complete(&old, is_keyless)),
            Op::Clear => Op::Clear,
        }
    }

    /// `row` with its computed cells. Unless it `was_asked` about, those that need evaluating are [`Cell::Keep`].
    fn complete(&mut self, row: &Row, was_asked: bool) -> Row {
        let mut cells = Vec::new();
        for (derived, answers) in self.layout.derived.iter().zip(&mut self.answers) {
            let answer = match need(derived, row) {
                Need::Nothing(cell) => Err(cell),
                Need::Evaluation(_) => was_asked.then(|| answers.pop_front()).flatten().ok_or(Cell::Keep),
                Need::Impossible => {
                    Ok(Answer::Raised { state: "22021".into(), message: "an input is not UTF-8".into() })
                }
            };
            cells.push(answer.map(|answer| cell_text(self.layout, derived, answer)));
        }
        let computed =
            cells.iter().map(|cell| cell.as_ref().map_or_else(|known| *known, |text| Cell::of(text.as_deref())));
        row.pick(&self.written).cells().chain(computed).collect()
    }
}

/// The text of a computed cell. If the expression raised, that is a marker and the reason, for the screen to find.
fn cell_text(layout: &Layout, derived: &Derived, answer: Answer) -> Option<String> {
    let marker = char::from(RAISED);
    let takes_null = !layout.table.columns[derived.column.target].not_null;
    match answer {
        Answer::Value(value) => value,
        Answer::Raised { .. } if derived.is_provisional && takes_null => None,
        Answer::Raised { state, .. } if derived.is_private => Some(format!("{marker}{RAISES} SQLSTATE {state}")),
        Answer::Raised { message, .. } => Some(format!("{marker}{RAISES}: {message}")),
    }
}
