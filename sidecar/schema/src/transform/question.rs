//! What the source is asked to evaluate. It does so for many rows at a time, and so an expression means just what
//! PostgreSQL takes it to.

use crate::expression::{Answer, Expression};
use crate::ids::ColumnId;
use crate::row::Row;

/// The most rows, and about the most bytes of inputs, in one question.
const ROWS: usize = 5_000;
const BYTES: usize = 2 << 20;

/// One call of `datasync._derive`: an expression, and the inputs of some rows.
pub struct Question<'a> {
    pub expression: &'a Expression,
    /// The column that it computes, unless it is a `where_clause`.
    pub column: Option<ColumnId>,
    /// A JSON array with an array of texts for each row.
    pub arguments: String,
}

/// The source's answers to one [`Question`].
pub struct Answered {
    pub(super) column: Option<ColumnId>,
    pub(super) answers: Vec<Answer>,
}

impl<'a> Question<'a> {
    /// As many questions as it takes for the rows with these `inputs`.
    pub(super) fn about(
        expression: &'a Expression,
        column: Option<ColumnId>,
        mut inputs: impl Iterator<Item = Row>,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let mut arguments = Vec::new();
            let mut size = 0;
            while arguments.len() < ROWS
                && size < BYTES
                && let Some(row) = inputs.next()
            {
                size += row.size();
                arguments.push(row.to_json());
            }
            (!arguments.is_empty()).then(|| Self {
                expression,
                column,
                arguments: serde_json::Value::from(arguments).to_string(),
            })
        })
    }

    /// Pairs the question with what `datasync._derive` gave: one answer for each row.
    pub fn answered(self, answers: Vec<Answer>) -> Answered {
        Answered { column: self.column, answers }
    }
}
