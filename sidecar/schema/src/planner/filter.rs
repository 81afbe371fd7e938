//! A table's `where_clause`, and the changes that would pull its columns away.

use super::derivation::{breaks, rebound};
use super::{Draft, Planner};
use crate::blocker::{Blocker, BlockerKind, Call};
use crate::change::Change;
use crate::name::literal;
use crate::plan::{JobKind, RowFilter, Scope, TablePlan, TableState};
use crate::shape::Shape;
use crate::sync_table::SyncTable;

/// Whether the plan has the table's `where_clause`, or neither has one.
fn follows(sync_table: &SyncTable, plan: &TablePlan) -> bool {
    sync_table.filter().map(|rule| rule.version) == plan.filter.as_ref().map(|filter| filter.version)
}

impl Planner<'_> {
    /// Takes in a new `where_clause`, unless it is over columns that the stream has yet to reach.
    pub(super) fn take_filter(&mut self, draft: &mut Draft) {
        if follows(draft.sync_table, draft.plan) {
            return;
        }
        let was_broken = draft.plan.has_broken_filter();
        draft.plan.filter = match draft.sync_table.filter() {
            None => None,
            Some(rule) => match self.bind(draft.plan, &rule.expression, rule.relid) {
                Ok(expression) => Some(RowFilter { version: rule.version, expression }),
                Err(_) => return,
            },
        };
        self.select_again(draft, draft.plan.filter.is_some() || was_broken);
    }

    /// Queues the job that brings the rows which now meet the condition, and may delete those that don't.
    fn select_again(&mut self, draft: &mut Draft, prune: bool) {
        if draft.plan.state == TableState::Carried {
            let kind = if prune { JobKind::Resync } else { JobKind::Backfill };
            self.queue(draft, kind, Scope { prune, ..Scope::default() });
        }
    }

    /// Reads the table again if `change` gives a column of its `where_clause` other values.
    pub(super) fn refilter(&mut self, draft: &mut Draft, change: &Change) {
        if let Change::ChangeValues { column, .. }
        | Change::ChangeType { column, .. }
        | Change::WidenType { column, .. } = change
            && let Some(RowFilter { expression, .. }) = &draft.plan.filter
            && expression.reads(column.id)
            && !breaks(draft.plan, change, expression)
        {
            self.select_again(draft, true);
        }
    }

    /// The `where_clause` for a new lineage of `shape`. Without one, the table waits until its own can be used.
    pub(super) fn inherited_filter(plan: &TablePlan, shape: &Shape) -> Option<RowFilter> {
        let filter = plan.filter.as_ref()?;
        Some(RowFilter { version: filter.version, expression: rebound(plan, &filter.expression, shape)? })
    }

    /// Why the table's `where_clause` isn't in force.
    pub(super) fn filter_blocker(&self, sync_table: &SyncTable, plan: &TablePlan) -> Option<Blocker> {
        let rule = sync_table.filter().filter(|_| !follows(sync_table, plan) || plan.has_broken_filter())?;
        let reason = self.bind(plan, &rule.expression, rule.relid).err()?;
        let message = format!("the where_clause of {} can't be used, as {reason}", plan.shape.name);
        Some(Blocker::new(BlockerKind::Filter, message).with_advice(ADVICE))
    }

    /// Why `change` can't pass until a person has seen to the `where_clause`.
    pub(super) fn filter_dependent(&self, draft: &Draft, change: &Change) -> Option<Blocker> {
        let filter = draft.plan.filter.as_ref().filter(|_| follows(draft.sync_table, draft.plan))?;
        if !breaks(draft.plan, change, &filter.expression) {
            return None;
        }
        let blocker =
            Blocker::new(BlockerKind::Dependents, "the table's where_clause depends on what it changes".into());
        let table = change.new_lineage().unwrap_or(&draft.plan.shape);
        let text = draft.sync_table.filter()?.text.as_deref().unwrap_or_default();
        // The same words may do for the column's new type. To remove the condition would let rows out, so no call offers that.
        let has_columns =
            |name: &String| table.column_named(name).is_some() && !matches!(change, Change::DropColumn { .. });
        if !filter.expression.inputs.iter().all(|input| has_columns(&input.name)) {
            return Some(blocker.with_advice(ADVICE));
        }
        let names = [&self.settings.name, &table.name.to_string()].map(|name| literal(name)).join(", ");
        let call = Call { function: "alter_table", arguments: format!("{names}, where_clause => {}", literal(text)) };
        Some(blocker.with_advice("Give it a new one, or the same again:").with_call(call))
    }
}

const ADVICE: &str = "Give it another where_clause with datasync.alter_table(), or '' to send every row.";
