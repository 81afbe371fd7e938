//! Changes to a table that has never reached the target. Nothing is there to keep or to destroy, so they need no decision.

use super::{Draft, Planner};
use crate::change::Change;
use crate::plan::{ColumnPlan, ColumnState, TableState};
use crate::records::{ChangeRow, Status};
use crate::settings::NewColumns;
use crate::shape::Shape;

impl Planner<'_> {
    fn is_unreached(&self, draft: &Draft) -> bool {
        let plan = &*draft.plan;
        let is_absent =
            plan.displaced || self.view.table(&plan.target).is_none_or(|theirs| theirs.why_not_writable().is_some());
        plan.state == TableState::Missing && plan.written.is_none() && self.view.base.is_described() && is_absent
    }

    /// Takes in a change to such a table, unless a person has to see it even so. Says whether it did.
    pub(super) fn take_unreached(&mut self, draft: &mut Draft, row: &ChangeRow) -> bool {
        let is_named = row.decision.target_column.is_some() || row.decision.target_table.is_some();
        if !self.is_unreached(draft) || row.decision.status == Status::Rejected || is_named || row.held {
            return false;
        }
        let index = row.body.column().and_then(|column| draft.plan.index_of(column.id));
        match (&row.body, index) {
            (Change::AddColumn { column, .. }, Some(index)) => {
                if self.new_columns(draft.sync_table) == NewColumns::RequireApproval {
                    return false;
                }
                let state = if column.is_unstreamed() { ColumnState::Unstreamed } else { ColumnState::Missing };
                draft.plan.columns[index] =
                    ColumnPlan { target: draft.default_name(column), ..ColumnPlan::new(column, state) };
            }
            (Change::DropColumn { .. }, Some(index)) => drop(draft.plan.columns.remove(index)),
            (Change::RenameColumn { from, column }, Some(index)) => {
                if draft.plan.columns[index].target == draft.default_name(from) {
                    draft.plan.columns[index].target = draft.default_name(column);
                }
                draft.plan.columns[index].take_source(column);
            }
            (change, Some(index)) => {
                change.column().into_iter().for_each(|column| draft.plan.columns[index].take_source(column))
            }
            (Change::RenameTable { from, to }, _) => {
                let name = self.default_table(draft.sync_table, to);
                if draft.plan.target == self.default_table(draft.sync_table, from) && name != draft.plan.target {
                    if self.view.claim(&name).is_some() {
                        return false;
                    }
                    draft.plan.target = name;
                }
                draft.plan.shape.name = to.clone();
            }
            (Change::DropTable { .. }, _) => draft.plan.state = TableState::Gone,
            (Change::ChangeKey { shape, .. } | Change::ReplaceTable { shape }, _) => {
                if !shape.chosen && has_hidden_key(draft, shape) {
                    return false;
                }
                let name = draft.plan.target.clone();
                self.begin_lineage(
                    draft,
                    shape,
                    name,
                    super::lineage::Start::Empty,
                    matches!(row.body, Change::ReplaceTable { .. }),
                );
            }
            _ => {}
        }
        true
    }
}

/// Whether the key of `shape` has a column that is left out.
fn has_hidden_key(draft: &Draft, shape: &Shape) -> bool {
    let mut left_out = draft
        .plan
        .columns
        .iter()
        .filter(|column| matches!(column.state, ColumnState::Excluded | ColumnState::Withheld));
    left_out.any(|hidden| shape.key_columns().any(|key| key.id == hidden.source.id || key.name == hidden.source.name))
}
