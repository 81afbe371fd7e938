//! Columns that are computed from the others: generated ones, which the stream may lack, and those that a person derives.
//!
//! A generated column's stored value is the truth, and is used wherever it is at hand: in all that a job reads, and in
//! the stream from PostgreSQL 18 on. Elsewhere it is computed, and if that can give another value, the row is read again.
//!
//! The source computes them, for many rows at a time, so they mean just what PostgreSQL takes them to. This module
//! words the questions and reads the answers; the sidecar and `dry_run` each put them to `datasync._derive`.

use serde::{Deserialize, Serialize};

use crate::layout::{Layout, LayoutColumn};
use crate::name::{ident, list};
use crate::row::{Cell, Row};
use crate::shape::Column;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expression {
    /// It needs nothing on the search path, and calls its inputs by their names here, whatever they are now.
    pub sql: String,
    pub inputs: Vec<Input>,
    /// The OID and modifier of its result's type.
    pub ty: (u32, i32),
    /// The role that it runs as, unless `owner_of` is a table that still has an owner.
    pub role: u32,
    pub owner_of: u32,
    /// The source's mark on all of the above but the inputs' numbers. It computes nothing without one.
    pub seal: String,
    /// Whether it may give another value now than when the row was written, or in another session. `None` if nobody has looked.
    #[serde(default)]
    pub drifts: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub number: i16,
    pub name: String,
    /// The type's OID and modifier.
    pub ty: (u32, i32),
    pub collation: Option<String>,
}

impl Input {
    pub fn fits(&self, column: &Column) -> bool {
        !column.generated && self.ty == (column.ty.oid, column.ty.typmod)
    }
}

impl Expression {
    /// The query that takes [`arguments`](Derived::arguments) as `$1`, and gives a JSON array of the values' texts.
    pub fn query(&self, type_name: impl Fn((u32, i32)) -> String) -> String {
        let input = |(n, input): (usize, &Input)| {
            let collation = input.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            format!("(e.r ->> {n})::{}{collation} AS {}", type_name(input.ty), ident(&input.name))
        };
        format!(
            "SELECT json_agg(CASE WHEN num_nulls(v) = 0 THEN format('%s', v) END ORDER BY n) FROM ( \
                 SELECT e.n, (SELECT ({})::{} FROM (SELECT {}) t) AS v \
                 FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY e (r, n) OFFSET 0) computed",
            self.sql,
            type_name(self.ty),
            list(self.inputs.iter().enumerate().map(input), ", ")
        )
    }

    pub fn may_drift(&self) -> bool {
        self.drifts != Some(false)
    }

    pub fn reads(&self, number: i16) -> bool {
        self.inputs.iter().any(|input| input.number == number)
    }

    /// The same over the columns that `find` gives for its inputs. The error is the first that is gone or retyped.
    pub fn bound<'c>(&self, find: impl Fn(&Input) -> Option<&'c Column>) -> Result<Self, &Input> {
        let mut bound = self.clone();
        for (input, was) in bound.inputs.iter_mut().zip(&self.inputs) {
            input.number = find(was).filter(|column| was.fits(column)).ok_or(was)?.number;
        }
        Ok(bound)
    }
}

/// A computed column of a [`Layout`].
#[derive(Clone, Debug, PartialEq)]
pub struct Derived {
    pub column: LayoutColumn,
    pub expression: Expression,
    /// The indexes of its inputs.
    pub inputs: Vec<usize>,
    /// It reads a column that isn't carried, whose values an error's message could quote.
    pub is_private: bool,
    /// The index of a generated column's stored value, or of [`UNSTREAMED`].
    pub stored: Option<usize>,
    /// What is computed only stands in until the row has been read again.
    pub is_provisional: bool,
}

/// What the source makes of one row.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Answer {
    Value(Option<String>),
    Raised { state: String, message: String },
}

impl Answer {
    /// Whether the expression has a name that means nothing any more.
    pub fn names_nothing(&self) -> bool {
        matches!(self, Self::Raised { state, .. } if matches!(state.as_str(), "3F000" | "42704" | "42883"))
    }
}

/// Starts a cell that holds why its expression raised. No value's text has this byte.
const RAISED: u8 = 0;

/// Stands for the stored value of a generated column that the stream doesn't have.
pub const UNSTREAMED: Cell = Cell::Text(&[RAISED]);

/// Why the cell couldn't be computed, if it couldn't.
pub fn raised(cell: Cell) -> Option<String> {
    let Cell::Text([RAISED, reason @ ..]) = cell else { return None };
    Some(String::from_utf8_lossy(reason).into_owned())
}

impl Derived {
    fn stored_in<'r>(&self, row: &'r Row) -> Option<Cell<'r>> {
        row.cells().nth(self.stored?).filter(|cell| *cell != UNSTREAMED)
    }

    /// The row's inputs, if it needs computing and has them all. The error says that one isn't text that the source takes.
    fn inputs_in(&self, row: &Row) -> Option<Result<Row, Answer>> {
        let inputs =
            Some(row.pick(&self.inputs)).filter(|inputs| inputs.is_whole() && self.stored_in(row).is_none())?;
        let raised = || Answer::Raised { state: "22021".into(), message: "an input is not UTF-8".into() };
        Some(if inputs.cells().all(Cell::is_utf8) { Ok(inputs) } else { Err(raised()) })
    }

    /// The inputs of each row that the source is to compute, as JSON. `None` if there is no such row.
    pub fn arguments(&self, rows: &[&Row]) -> Option<String> {
        let inputs: Vec<_> = rows.iter().filter_map(|row| Some(self.inputs_in(row)?.ok()?.to_json())).collect();
        (!inputs.is_empty()).then(|| serde_json::Value::from(inputs).to_string())
    }

    /// Whether only the source has the row's true value, so that it must be read again: what is computed may differ
    /// from it, or the row may have changed an input while it lacks another.
    pub fn is_stale_in(&self, row: &Row) -> bool {
        let inputs = row.pick(&self.inputs);
        let is_partial = !inputs.is_whole() && inputs.cells().any(|cell| cell != Cell::Keep);
        self.stored_in(row).is_none() && (self.is_provisional || is_partial)
    }

    fn text(&self, answer: Answer, takes_null: bool) -> Option<String> {
        let marker = char::from(RAISED);
        match answer {
            Answer::Value(value) => value,
            Answer::Raised { .. } if self.is_provisional && takes_null => None,
            Answer::Raised { state, .. } if self.is_private => {
                Some(format!("{marker}its expression raises SQLSTATE {state}"))
            }
            Answer::Raised { message, .. } => Some(format!("{marker}its expression raises: {message}")),
        }
    }
}

impl Layout {
    fn shown(&self) -> Vec<usize> {
        self.indexes().filter(|&index| !self.columns[index].hidden).collect()
    }

    /// The layout that the sink gets: without the cells that are only inputs, and with the computed ones last.
    #[must_use]
    pub fn output(&self) -> Self {
        let mut output = self.narrowed(&self.shown());
        output.columns.extend(self.derived.iter().map(|derived| derived.column.clone()));
        output
    }

    /// `rows` in the [`output`](Self::output) layout, given each computed column's answers. A cell without one is kept.
    pub fn complete(&self, rows: &[&Row], answers: Vec<Vec<Answer>>) -> Vec<Row> {
        let shown = self.shown();
        let mut answers: Vec<_> = answers.into_iter().map(Vec::into_iter).collect();
        answers.resize_with(self.derived.len(), Default::default);
        let complete = |row: &&Row| {
            let answer = |(derived, answers): (&Derived, &mut std::vec::IntoIter<Answer>)| {
                let answer = derived.inputs_in(row)?.map_or_else(Some, |_| answers.next())?;
                Some(derived.text(answer, !self.table.columns[derived.column.target].not_null))
            };
            let texts: Vec<_> = self.derived.iter().zip(&mut answers).map(answer).collect();
            let computed = self.derived.iter().zip(&texts).map(|(derived, text)| match text {
                Some(text) => Cell::of(text.as_deref()),
                None => derived.stored_in(row).unwrap_or(Cell::Keep),
            });
            row.pick(&shown).cells().chain(computed).collect()
        };
        rows.iter().map(complete).collect()
    }
}
