//! The one step from an operation at the source to the operation that a sink gets.
//!
//! The stream, jobs that copy, `verify` and `dry_run` all take their rows through a [`Transform`], so they can't
//! disagree about what the target should hold. It does four things, in this order:
//!
//! 1. `filter` leaves out the rows that don't meet the table's `where_clause`.
//! 2. `compute` adds the generated and derived columns, and drops the cells that were only inputs.
//! 3. `mark` adds the sync's own columns, and turns deletes into marks or all changes into versions.
//! 4. `screen` finds the values that the target can't hold, and gives the operation without them.
//!
//! It does no I/O. The source evaluates the expressions, so a caller takes questions there and brings the answers: first
//! for [`select`](Transform::select), so that nothing is computed of a row that is left out, and then for [`apply`](Transform::apply).

mod compute;
mod filter;
mod mark;
mod question;
mod screen;

use std::sync::Arc;

pub use self::filter::{Raised, Selected};
use self::mark::Marker;
pub use self::question::{Answered, Question};
pub use self::screen::Problem;
use self::screen::Screen;
use crate::copy::Format;
use crate::dialect::Dialect;
use crate::layout::Layout;
use crate::op::{Op, SourceOp, Stamp};
use crate::row::Row;
use crate::settings::Settings;

/// Transforms the operations of one table, for as long as its layout stays the same.
pub struct Transform {
    input: Arc<Layout>,
    era: i64,
    screen: Screen,
}

/// What [`Transform::apply`] makes of some operations.
pub struct Output {
    /// In the order of the operations that they come of.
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
        is_output(layout) && !screen::may_have_problems(layout)
    }

    pub fn new(input: &Arc<Layout>, settings: &Settings) -> Self {
        let output = if is_output(input) { input.clone() } else { Arc::new(compute::output_layout(input).with_own()) };
        let may_raise = !input.derived.is_empty() || input.appends();
        Self { input: input.clone(), era: settings.era, screen: Screen::new(output, &*settings.dialect(), may_raise) }
    }

    /// Whether all that it does to the rows which a job reads is to give each the same [further cells](Self::copy_tail).
    pub fn only_extends(&self) -> bool {
        let Layout { columns, own, filter, .. } = &*self.input;
        let has_all = self.output().columns.len() == columns.len() + own.len();
        self.screen.is_idle() && filter.is_none() && has_all && !own.is_empty() && !columns.is_empty()
    }

    /// Those cells, for [`copy::extend`](crate::copy::extend).
    pub fn copy_tail(&self, stamp: Stamp, format: Format) -> Vec<u8> {
        self.marker().copy_tail(stamp, format)
    }

    fn marker(&self) -> Marker<'_> {
        Marker::new(self.output(), self.input.own.len(), self.era)
    }

    /// The layout of the operations that go in.
    pub fn input(&self) -> &Arc<Layout> {
        &self.input
    }

    /// The layout that the sink gets: without the cells that are only inputs, and with the computed ones and the sync's own last.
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

    /// What the source must evaluate to tell which of `ops` meet the `where_clause`.
    pub fn filter_questions(&self, ops: &[SourceOp]) -> Vec<Question<'_>> {
        filter::questions(&self.input, ops)
    }

    /// What the `where_clause` leaves of `ops`, given the answers to those questions in their order.
    pub fn select(&self, ops: Vec<SourceOp>, answers: Vec<Answered>) -> Result<Selected, Raised> {
        filter::select(&self.input, ops, answers)
    }

    /// What the source must evaluate before `ops`, which have been selected, can be transformed.
    pub fn questions(&self, ops: &[SourceOp]) -> Vec<Question<'_>> {
        compute::questions(&self.input, ops)
    }

    /// Transforms `ops`, given the answer to each of their [questions](Self::questions), in the same order.
    pub fn apply(&self, ops: Vec<SourceOp>, answers: Vec<Answered>) -> Output {
        let mut stale_keys = compute::stale_keys(&self.input, &ops);
        let mut computer = compute::Computer::new(&self.input, answers);
        let mut marker = self.marker();
        let mut transformed = Vec::with_capacity(ops.len());
        for SourceOp { op, stamp } in ops {
            marker.apply(computer.apply(op), stamp, |op| transformed.push(self.screen.apply(op)));
        }
        stale_keys.append(&mut marker.stale_keys);
        Output { ops: transformed, stale_keys }
    }

    /// The most that `op` comes to, with NULL for what has yet to be computed, for estimating its size.
    pub fn outline(&self, op: &Op) -> Vec<Op> {
        let mut ops = Vec::new();
        let mut marker = self.marker();
        let op = compute::outline(&self.input, op);
        marker.apply(op, Stamp::read_at(Default::default()), |op| ops.push(op));
        ops
    }

    /// The cells of a row of the output layout that the target can't hold.
    pub fn problems(&self, row: &Row) -> Vec<Problem> {
        self.screen.problems(row)
    }
}

/// Whether a sink can take rows of `layout`, if their values fit.
fn is_output(layout: &Layout) -> bool {
    let has_hidden = layout.columns.iter().any(|column| column.hidden);
    layout.derived.is_empty() && layout.own.is_empty() && layout.filter.is_none() && !has_hidden
}
