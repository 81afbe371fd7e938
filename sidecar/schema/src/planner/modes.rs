//! A table's mode, `metadata` and `source_id`: the columns that they add, and what they rule out.

use super::route::Choices;
use super::{Draft, Planner};
use crate::blocker::{Blocker, BlockerKind};
use crate::change::Change;
use crate::ids::{ColumnId, OwnColumn};
use crate::name::{ident, list, literal};
use crate::plan::{ColumnPlan, ColumnState, JobKind, Scope, TablePlan, TableState};
use crate::records::Action;
use crate::settings::Mode;
use crate::sync_table::SyncTable;
use crate::target::TargetTable;

impl Planner<'_> {
    /// The mode that the plan can have. Versions and current rows can't share a table.
    fn possible_mode(&self, sync_table: &SyncTable, plan: &TablePlan) -> Mode {
        let wanted = sync_table.mode(self.settings);
        let is_carried = plan.state == TableState::Carried;
        let is_keyless = plan.shape.key.is_empty() && wanted == Mode::SoftDelete;
        let stays = is_carried && (is_keyless || (wanted == Mode::Append) != (plan.mode() == Mode::Append));
        if stays { plan.mode() } else { wanted }
    }

    /// Gives the plan the sync's own columns that the settings call for, and retains any others.
    pub(super) fn take_own_columns(&mut self, draft: &mut Draft) {
        let mode = self.possible_mode(draft.sync_table, draft.plan);
        draft.plan.source_id.clone_from(&self.settings.source_id);
        for own in OwnColumn::ALL {
            let id = ColumnId::Own(own);
            let is_wanted = own.is_wanted(mode, self.settings.metadata, self.settings.source_id.is_some());
            match draft.plan.index_of(id) {
                None if is_wanted => {
                    draft.plan.columns.retain(|column| column.source.id != id);
                    draft.plan.columns.push(ColumnPlan::new(&own.column(), ColumnState::Missing));
                    self.start_writing(draft, draft.plan.columns.len() - 1);
                }
                Some(index) if !is_wanted => {
                    if draft.plan.columns[index].state != ColumnState::Synced || !self.retain_column(draft, index) {
                        draft.plan.columns.remove(index);
                    } else if own == OwnColumn::Deleted {
                        // The marked rows would pass for live ones.
                        self.queue(draft, JobKind::Resync, Scope { prune: true, ..Scope::default() });
                    }
                }
                _ => {}
            }
        }
    }

    /// Why a table that is carried stays in another mode than a person has given it.
    pub(super) fn mode_blocker(&self, sync_table: &SyncTable, plan: &TablePlan) -> Option<Blocker> {
        let wanted = sync_table.mode(self.settings);
        if self.possible_mode(sync_table, plan) == wanted {
            return None;
        } else if plan.shape.key.is_empty() && wanted == Mode::SoftDelete && plan.mode() != Mode::Append {
            return Some(self.keyless_blocker(plan));
        }
        let message =
            format!("{} stays in mode {}, as {} has its rows in that", plan.shape.name, plan.mode(), plan.target);
        let call = self.call("alter_table", plan, &format!(", target => {}", self.other_table(&plan.target)));
        Some(Blocker::new(BlockerKind::Structure, message).with_call(call))
    }

    pub(super) fn keyless_blocker(&self, plan: &TablePlan) -> Blocker {
        let message = format!("{} has no key, and soft_delete needs columns that identify a row", plan.shape.name);
        Blocker::new(BlockerKind::Key, message)
            .with_advice("Give it a primary key, or keep its deleted rows among its versions:")
            .with_call(self.call("alter_table", plan, &format!(", mode => {}", literal("append"))))
    }

    /// Why the rows that `theirs` has or takes don't go together with the plan's.
    pub(super) fn why_not_structure(&self, plan: &TablePlan, theirs: &TargetTable) -> Option<String> {
        [OwnColumn::Source, OwnColumn::Position].into_iter().find_map(|own| {
            let name = own.name();
            let lacks = |index: &&Vec<String>| !index.iter().any(|column| theirs.name.same_column(column, name));
            match (plan.own(own), theirs.column(name)) {
                // The source may be the target of another sync.
                (None, Some(_)) => {
                    plan.any_holder(name).is_none().then(|| format!("it has {name}, which this sync doesn't write"))
                }
                (Some(_), None) if theirs.has_rows => Some(format!("its rows have no {name}")),
                (Some(_), _) => {
                    let index = theirs.unique.iter().find(lacks)?;
                    Some(format!("its key ({}) leaves out {name}", list(index.iter().map(|it| ident(it)), ", ")))
                }
                (None, None) => None,
            }
        })
    }

    /// Takes away the actions that would rename, retype or drop what a sync with another `source_id` may write.
    pub(super) fn spare_other_sources(&self, change: &Change, mut choices: Choices) -> Choices {
        if self.settings.source_id.is_some() {
            let holds_theirs = match change {
                Change::ChangeType { from, column } => self.dialect.holds(&column.ty, from).is_some(),
                _ => true,
            };
            let may_widen = holds_theirs || choices.actions.len() == 1;
            choices.actions.retain(|action| match action {
                Action::Rename | Action::Drop | Action::Retype => false,
                Action::Widen => may_widen,
                _ => true,
            });
        }
        choices
    }
}
