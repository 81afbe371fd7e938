//! A held table, which stays at the target as it is while the stream goes on.
//!
//! Its plan stands still. What the stream brings for it is kept at the source instead, in two parts:
//!
//! - Each transaction with DDL on it is a [`Step`]. A step is stored with a plan, and so exactly once.
//! - Each key that changes is noted, and whether it was ever deleted, before any checkpoint passes it. Neither note is
//!   taken back by a later one, so a transaction that comes again after a crash does no harm.
//!
//! To release it, its steps are judged and carried out in order, and the deleted keys are deleted, all before any later
//! row is written. The target then differs from the source only in the noted keys, and a job reads those again.

use datasync_schema::{Change, FormatNumber, Lsn, Name, Shape, TableId, TablePlan};
use serde::{Deserialize, Serialize};

/// The most keys that are noted for a table. Past that, all of it is read again.
pub const MOST_KEYS: i64 = 1_000_000;
/// The bytes of the longest key that is noted, as the catalog has an index on them.
pub const LONGEST_KEY: usize = 2000;
/// How many noted keys are stored or read at a time.
pub const PAGE: usize = 10_000;

/// A row of `datasync.hold`.
#[derive(Clone, Debug, Deserialize)]
pub struct Hold {
    pub table_id: TableId,
    pub cause: Cause,
    /// It begins with the first transaction that commits after this.
    pub not_before: Lsn,
    pub steps: Vec<Step>,
    /// Some row has changed.
    pub has_writes: bool,
    /// Not all those rows' keys are noted.
    pub has_overflowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It ends as soon as the table's changes may pass. The others last until a person ends them.
    Change,
    Failure,
    Person,
}

/// What one transaction has done to a held table's schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    #[serde(default)]
    pub format: FormatNumber,
    /// The plan with which the stream passed it.
    pub number: i64,
    /// Where it committed.
    #[serde(default)]
    pub lsn: Lsn,
    /// The shape that it leaves, unless it recorded none.
    pub shape: Option<Shape>,
    pub is_dropped: bool,
    pub shape_id: i64,
    /// Each with the id of its row, which has the decision.
    pub changes: Vec<(i64, Change)>,
    pub needs_resync: bool,
}

impl Hold {
    /// The table's plan with the shape that it has at the stream's position, if a step has made that another.
    pub fn at_stream(&self, plan: Option<&TablePlan>) -> Option<TablePlan> {
        let last = self.steps.last()?;
        let shape = self.steps.iter().rev().find_map(|step| step.shape.as_ref()).or(plan.map(|plan| &plan.shape))?;
        let plan = plan.cloned().unwrap_or_else(|| TablePlan::blank(self.table_id, shape));
        Some(TablePlan { shape: shape.clone(), dropped: last.is_dropped, shape_id: last.shape_id, ..plan })
    }

    /// Its steps with one more. One that changed nothing gives way to it.
    pub fn steps_with(&self, mut next: Step) -> Vec<Step> {
        let mut steps = self.steps.clone();
        // The first may be the one in which the table joins.
        if steps.len() > 1
            && let Some(idle) = steps.pop_if(|last| last.changes.is_empty() && next.changes.is_empty())
        {
            next.shape = next.shape.or(idle.shape);
            next.needs_resync |= idle.needs_resync;
        }
        steps.push(next);
        steps
    }

    /// The names that the table has had since it was held, if it has steps. Another table that comes to have one of
    /// them competes with it for a target table, so their changes must be applied in the stream's order.
    pub fn names<'a>(&'a self, plan: Option<&'a TablePlan>) -> impl Iterator<Item = &'a Name> {
        let first = plan.filter(|_| !self.steps.is_empty()).map(|plan| &plan.shape);
        first.into_iter().chain(self.steps.iter().filter_map(|step| step.shape.as_ref())).map(|shape| &shape.name)
    }
}
