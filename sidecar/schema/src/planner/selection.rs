//! Which columns are kept from the target by a table's `include` and `exclude`, and by the sync's `deny_columns`.
//!
//! A plan notes what it keeps out and why, so a column stays out through a rename and a swap, and comes back only when
//! that reason goes.

use super::{Draft, Planner};
use crate::ids::ColumnId;
use crate::plan::{ColumnState, TablePlan, TableState};
use crate::settings::NewColumns;
use crate::shape::Column;

impl TablePlan {
    pub(super) fn bars(&self, column_id: ColumnId) -> bool {
        self.unlisted.contains(&column_id) || self.denied.contains_key(&column_id)
    }
}

impl Planner<'_> {
    /// Notes what keeps out a column that is new to the plan, and says whether anything does.
    pub(super) fn note_exclusion(&self, draft: &mut Draft, column: &Column) -> bool {
        let selection = &draft.sync_table.selection;
        let shape = &draft.plan.shape;
        // One that takes the name of an excluded column is likely to hold the same.
        let has_name = selection.exclude.iter().any(|named| named.name == column.name);
        let is_unlisted = selection.bars(shape.oid, column) || (has_name && !selection.includes(shape.oid, column));
        let pattern = self.settings.denial(&shape.name, &column.name);
        let is_barred = is_unlisted || pattern.is_some();
        // Otherwise, lifting the bar would carry a column that nobody has approved.
        if self.new_columns(draft.sync_table) == NewColumns::Include || draft.plan.shape.key.contains(&column.id) {
            draft.plan.unlisted.extend(is_unlisted.then_some(column.id));
            draft.plan.denied.extend(pattern.map(|pattern| (column.id, pattern.clone())));
        }
        is_barred
    }

    pub(super) fn take_selection(&mut self, draft: &mut Draft) {
        let selection = &draft.sync_table.selection;
        let is_new = std::mem::replace(&mut draft.plan.selected, selection.version) != selection.version;
        if !is_new && self.settings.deny_columns.is_empty() && draft.plan.denied.is_empty() {
            return;
        }
        let present = draft.plan.columns.iter().filter(|column| column.state != ColumnState::Retained);
        let present: Vec<Column> = present.map(|column| column.source.clone()).collect();
        for column in present.iter().filter(|column| !column.is_added()) {
            let column_id = column.id;
            let relid = draft.plan.shape.oid;
            let Some(index) = draft.plan.index_of(column_id) else { continue };
            let was_barred = draft.plan.bars(column_id);
            let is_out = draft.plan.columns[index].state == ColumnState::Excluded;
            let still =
                draft.plan.denied.remove(&column_id).filter(|pattern| self.settings.deny_columns.contains(pattern));
            let pattern = still.or_else(|| self.settings.denial(&draft.plan.shape.name, &column.name).cloned());
            let is_unlisted =
                draft.plan.unlisted.remove(&column_id) && !is_new || is_new && selection.bars(relid, column);
            if pattern.is_none() && !is_unlisted {
                if is_out && (was_barred || (is_new && selection.includes(relid, column))) {
                    self.resume_writing(draft, index);
                }
            } else if was_barred || !is_out {
                // A withheld column that is barred counts as rejected.
                if draft.plan.columns[index].state != ColumnState::Withheld {
                    draft.plan.unlisted.extend(is_unlisted.then_some(column_id));
                    draft.plan.denied.extend(pattern.map(|pattern| (column_id, pattern)));
                }
                self.keep_out(draft, index, column);
            }
        }
    }

    fn keep_out(&mut self, draft: &mut Draft, index: usize, column: &Column) {
        if draft.plan.shape.key.contains(&column.id) && draft.plan.state == TableState::Carried {
            self.end_lineage(draft);
            draft.leave_missing();
        }
        if matches!(draft.plan.columns[index].state, ColumnState::Synced | ColumnState::Derived) {
            self.reject_column(draft, column);
        } else {
            draft.plan.columns[index].state = ColumnState::Excluded;
        }
    }

    /// Carries a column again: in the target column that it had, if its type is still the same.
    fn resume_writing(&mut self, draft: &mut Draft, index: usize) {
        let mut column = draft.plan.columns.remove(index);
        let own = draft.plan.columns.iter().rposition(|was| {
            was.source.id == column.source.id
                && was.source.ty.is(&column.source.ty)
                && was.state == ColumnState::Retained
        });
        let own = own.map(|own| draft.plan.columns.remove(own).target);
        let source = column.source.clone();
        let index = draft.plan.columns.len();
        column.state = ColumnState::Missing;
        draft.plan.columns.push(column);
        draft.plan.columns[index].target = own.unwrap_or_else(|| self.name_for(draft, index, &source, true));
        self.start_writing(draft, index);
    }
}
