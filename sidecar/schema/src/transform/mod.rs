//! The one step from an operation at the source to the operation that a sink gets.
//!
//! The stream, jobs that copy, `verify` and `dry_run` all take their rows through a [`Transform`], so they can't
//! disagree about what the target should hold. It does two things, in this order:
//!
//! 1. `compute` adds the generated and derived columns, and drops the cells that were only their inputs.
//! 2. `screen` finds the values that the target can't hold, and gives the operation without them.
//!
//! It does no I/O. The source evaluates the expressions, so a caller takes the [questions](Transform::questions) there,
//! and brings the answers to [`apply`](Transform::apply).

mod compute;
mod screen;

use std::sync::Arc;

pub use self::compute::{Answered, Question};
pub use self::screen::Problem;
use self::screen::Screen;
use crate::dialect::Dialect;
use crate::layout::Layout;
use crate::op::{Op, SourceOp};
use crate::row::Row;

/// Transforms the operations of one table, for as long as its layout stays the same.
pub struct Transform {
    input: Arc<Layout>,
    screen: Screen,
}

/// What [`Transform::apply`] makes of some operations.
pub struct Output {
    /// One for each operation, in their order.
    pub ops: Vec<Transformed>,
    /// The keys of rows with a computed value that may be wrong until the row is read again.
    pub stale_keys: Vec<Row>,
}

/// An operation in the [output](Transform::output) layout.
#[derive(Debug, PartialEq, Eq)]
pub enum Transformed {
    Fits(Op),
    Unfit(Box<Unfit>),
}

/// An operation with a value that the target can't hold.
#[derive(Debug, PartialEq, Eq)]
pub struct Unfit {
    /// The operation with all its values.
    pub wanted: Op,
    /// Those of its new row that don't fit. There are none if only its old row has such values.
    pub problems: Vec<Problem>,
    /// What can be written instead: NULL in their cells, and nothing of a row whose key doesn't fit.
    pub possible: Option<Op>,
}

impl Transformed {
    /// The operation with all its values, whether or not they fit.
    pub fn wanted(&self) -> &Op {
        match self {
            Self::Fits(op) => op,
            Self::Unfit(unfit) => &unfit.wanted,
        }
    }

    /// The values of its new row that don't fit.
    pub fn problems(&self) -> &[Problem] {
        match self {
            Self::Fits(_) => &[],
            Self::Unfit(unfit) => &unfit.problems,
        }
    }

    /// The operation that the sink gets, if any.
    pub fn into_sink_op(self) -> Option<Op> {
        match self {
            Self::Fits(op) => Some(op),
            Self::Unfit(unfit) => unfit.possible,
        }
    }
}

impl Transform {
    /// Whether every operation of `layout` would come out as it went in, so that a caller can skip the transform.
    pub fn is_identity(layout: &Layout) -> bool {
        layout.derived.is_empty() && !screen::may_have_problems(layout)
    }

    pub fn new(input: &Arc<Layout>, dialect: &dyn Dialect) -> Self {
        let output = if input.derived.is_empty() { input.clone() } else { Arc::new(compute::output_layout(input)) };
        Self { input: input.clone(), screen: Screen::new(output, dialect) }
    }

    /// The layout of the operations that go in.
    pub fn input(&self) -> &Arc<Layout> {
        &self.input
    }

    /// The layout that the sink gets: without the cells that are only inputs, and with the computed ones last.
    pub fn output(&self) -> &Arc<Layout> {
        self.screen.layout()
    }

    /// Makes a problem of every cell whose target column doesn't take its type at all. A sync writes no such column,
    /// but a dry run shows it.
    #[must_use]
    pub fn checking_types(mut self, dialect: &dyn Dialect) -> Self {
        self.screen.check_types(dialect);
        self
    }

    /// What the source must evaluate before `ops` can be transformed.
    pub fn questions(&self, ops: &[SourceOp]) -> Vec<Question<'_>> {
        compute::questions(&self.input, ops)
    }

    /// Transforms `ops`, given the answer to each of their [questions](Self::questions), in the same order.
    pub fn apply(&self, ops: Vec<SourceOp>, answers: Vec<Answered>) -> Output {
        let stale_keys = compute::stale_keys(&self.input, &ops);
        let mut computer = compute::Computer::new(&self.input, answers);
        let ops = ops.into_iter().map(|source| self.screen.apply(computer.apply(source.op))).collect();
        Output { ops, stale_keys }
    }

    /// `op` in the output layout with NULL for what has yet to be computed, for estimating its size.
    pub fn outline(&self, op: &Op) -> Op {
        compute::outline(&self.input, op)
    }

    /// The cells of a row of the output layout that the target can't hold.
    pub fn problems(&self, row: &Row) -> Vec<Problem> {
        self.screen.problems(row)
    }
}
