//! Keeping a source column's name from a target column that is no longer written, by setting that one aside.
//!
//! A person may run the DDL of `set_aside` before the stream has reached its change. The name that it leaves has the
//! change's id in it, so the plan [follows](Planner::follow_asides) it there, and the change later finds its work done.

use super::route::Choices;
use super::{Draft, Planner};
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind, Call};
use crate::change::Change;
use crate::ids::ColumnId;
use crate::name::{before, ident, literal};
use crate::plan::{ColumnPlan, ColumnState, TablePlan, TableState};
use crate::records::{Action, Decision, OpenChange};
use crate::shape::Column;
use crate::sync_table::SyncTable;
use crate::types::Form;

/// What has a name at the target.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    Retained,
    /// A column that the sync knows nothing of.
    Stranger,
    /// A column that is written, under a name that nobody has chosen for it.
    Written,
    /// One that a person has mapped or derived, or that the sink can't rename.
    Fixed,
}

impl Planner<'_> {
    /// Takes a plan to the columns and tables that a person has set aside for its open `changes`.
    pub fn follow_asides(&mut self, sync_table: &SyncTable, plan: &mut TablePlan, changes: &[OpenChange]) {
        if matches!(plan.state, TableState::Carried | TableState::Retained) {
            self.with_draft(sync_table, &Decision::default(), plan, |planner, draft| {
                for change in changes {
                    draft.change_id = change.id;
                    planner.follow_table_aside(draft, change);
                    planner.follow_column_aside(draft, change);
                }
            });
        }
    }

    fn follow_column_aside(&self, draft: &mut Draft, change: &OpenChange) {
        let Some(table) = self.view.table(&draft.plan.target) else { return };
        let suffix = format!("_before_{}", change.id);
        for aside in table.columns.iter().map(|column| &column.name).filter(|name| name.ends_with(&suffix)) {
            let is_moved = |column: &ColumnPlan| {
                before(&column.target, change.id) == *aside
                    && (column.state.is_accepted() || column.state == ColumnState::Retained)
            };
            if let Some(index) =
                draft.plan.columns.iter().position(is_moved).filter(|_| draft.plan.any_holder(aside).is_none())
            {
                draft.plan.columns[index].target = aside.clone();
            }
        }
        // The same statement has given the renamed column its new name.
        if let Some(Change::RenameColumn { from, column }) = &change.rename
            && from.id == column.id
            && let Some(index) = draft.plan.index_of(column.id)
            && self.is_column_aside(draft, &draft.default_name(column))
        {
            draft.plan.columns[index].target = draft.default_name(column);
        }
    }

    fn can_rename(&self, draft: &Draft, name: &str) -> bool {
        let table = self.view.table(&draft.plan.target).unwrap_or_default();
        self.dialect.can_rename_column(&table, name) && table.column(name).is_none_or(|theirs| !theirs.inherited)
    }

    /// What has the `name`, besides the column at `index`.
    fn holder(&self, draft: &Draft, index: usize, name: &str) -> Holder {
        let is_own = draft.plan.columns[index].state.is_accepted()
            && draft.plan.target.same_column(&draft.plan.columns[index].target, name);
        match draft.plan.holder(index, name) {
            None if is_own || self.target_column(draft, name).is_none() => Holder::Nobody,
            _ if !self.can_rename(draft, name) => Holder::Fixed,
            None => Holder::Stranger,
            Some(holder) if holder.state == ColumnState::Retained => Holder::Retained,
            Some(holder) if holder.source.is_added() || draft.plan.mapped.contains_key(&holder.source.id) => {
                Holder::Fixed
            }
            Some(_) => Holder::Written,
        }
    }

    fn is_column_aside(&self, draft: &Draft, name: &str) -> bool {
        self.target_column(draft, &before(name, draft.change_id)).is_some()
    }

    /// The name that a column is to have at the target after a change that sets aside.
    fn wanted_column(&self, draft: &Draft, index: usize, change: &Change) -> String {
        let planned = &draft.plan.columns[index];
        let own =
            draft.default_name(if let Change::RenameColumn { column, .. } = change { column } else { &planned.source });
        let is_left = !matches!(change, Change::AddColumn { .. } | Change::RenameColumn { .. });
        let is_known = is_left && (!self.settings.follows_names() || matches!(change, Change::DropColumn { .. }));
        match planned.target.strip_suffix(&format!("_before_{}", draft.change_id)) {
            _ if !is_known || before(&own, draft.change_id) == planned.target => own,
            stem => stem.unwrap_or(&planned.target).to_owned(),
        }
    }

    /// Adds `set_aside` to the `usual` choices where it is possible, and leaves no default that would make a name stale.
    pub(super) fn mind_column_names(&self, draft: &Draft, change: &Change, usual: Choices) -> Choices {
        if draft.leaving || draft.decision.target_column.is_some() {
            return usual;
        }
        let follows = self.settings.follows_names();
        let index = draft.index(change);
        let planned = &draft.plan.columns[index];
        let wanted = self.wanted_column(draft, index, change);
        let holder = self.holder(draft, index, &wanted);
        let is_aside = self.is_column_aside(draft, &wanted);
        let is_there = planned.state.is_accepted() && self.target_column(draft, &planned.target).is_some();
        // If the target lacks it, `target_ddl` may yet make it for an earlier change.
        let is_retained =
            |name: &str| draft.plan.holder(index, name).is_some_and(|it| it.state == ColumnState::Retained);
        let is_movable =
            matches!(holder, Holder::Retained | Holder::Stranger) || (follows && holder == Holder::Written);
        let is_named = |other: &ColumnPlan| {
            other.state.is_accepted()
                && draft.plan.target.same_column(&draft.default_name(&other.source), &planned.target)
        };
        let (is_stale, is_possible) = match change {
            Change::RenameColumn { .. }
                if draft.plan.target.same_column(&wanted, &planned.target) && !follows && !is_aside =>
            {
                return usual;
            }
            Change::RenameColumn { column, .. } if draft.plan.mapped.contains_key(&column.id) => return usual,
            Change::RenameColumn { from, column } => {
                let is_likeness = from.id != column.id && usual.actions.contains(&Action::NewColumn);
                let can_move = !is_there || self.can_rename(draft, &planned.target);
                let is_legal = self.broken_rule(&wanted).is_none();
                if follows && is_legal && !is_likeness && !is_aside {
                    if !can_move || (holder == Holder::Fixed && !self.can_rename(draft, &wanted)) {
                        return usual.with_default(Action::SetAside);
                    } else if holder != Holder::Fixed {
                        return usual.with_default(Action::Rename);
                    }
                }
                // With only the new name there, a person has renamed it already.
                let is_renamed = holder == Holder::Stranger && !is_there;
                (is_retained(&wanted), is_legal && is_movable && !is_renamed && (can_move || is_likeness))
            }
            Change::DropColumn { .. } => {
                let is_stale =
                    is_there && draft.plan.columns.iter().enumerate().any(|(other, it)| other != index && is_named(it));
                (is_stale, is_stale && self.can_rename(draft, &planned.target))
            }
            _ if !usual.actions.contains(&Action::NewColumn) => (false, false),
            Change::AddColumn { .. } => (is_retained(&wanted), is_movable),
            _ => {
                let is_stale = (is_there && draft.plan.columns.iter().any(is_named))
                    || is_retained(&draft.default_name(&planned.source));
                let leaves_name = !draft.plan.target.same_column(&wanted, &planned.target);
                let is_possible = if leaves_name {
                    is_movable || holder == Holder::Nobody
                } else {
                    is_there && self.can_rename(draft, &wanted)
                };
                (is_stale, is_possible)
            }
        };
        let is_inexact = follows
            && usual.actions[0] == Action::Keep
            && matches!(change, Change::ChangeType { .. })
            && !self.has_type(draft, index, change);
        let is_first = is_aside || (is_possible && is_inexact);
        let leaves_stale = is_stale
            && (usual.actions[0] == Action::NewColumn
                || matches!(change, Change::RenameColumn { .. } | Change::DropColumn { .. }));
        let stale = leaves_stale.then(|| format!("target column {}", ident(&wanted)));
        self.with_set_aside(draft, usual, is_possible || is_aside, is_first, stale)
    }

    /// Whether the column has the type at the target that a new one would get. An enum is as good as another with its labels.
    fn has_type(&self, draft: &Draft, index: usize, change: &Change) -> bool {
        let theirs = self.target_column(draft, &draft.plan.columns[index].target);
        let Some((theirs, column)) = theirs.zip(change.column()) else { return true };
        let planned = self.column_type(draft, column).0;
        let are_enums = [&theirs.ty, &column.ty].iter().all(|ty| matches!(ty.scalar().form, Form::Enum(_)));
        are_enums || planned.sql == theirs.ty.sql
    }

    /// Gives `set_aside` its place among the `usual` choices, if it `is_possible`. `stale` is what their default would leave stale.
    pub(super) fn with_set_aside(
        &self,
        draft: &Draft,
        mut usual: Choices,
        is_possible: bool,
        is_first: bool,
        stale: Option<String>,
    ) -> Choices {
        let follows = self.settings.follows_names();
        let is_usual = follows || self.dialect.capabilities().can_rewrite;
        let is_possible = is_possible && self.settings.source_id.is_none();
        let would_version = matches!(usual.actions[0], Action::NewColumn | Action::NewTable);
        if is_possible && (is_first || (is_usual && stale.is_some()) || (follows && would_version)) {
            return usual.with_default(Action::SetAside);
        } else if is_possible {
            let after = usual.actions.iter().position(|action| matches!(action, Action::NewColumn | Action::NewTable));
            usual.actions.insert(after.map_or(usual.actions.len(), |index| index + 1), Action::SetAside);
        }
        usual.no_default = stale.map(|stale| {
            let arguments = format!("{}, action => {}", draft.change_id, literal(&usual.actions[0].to_string()));
            let message = format!("{stale} would keep a name of the source's and no longer be written");
            Blocker::new(BlockerKind::StaleName, message)
                .with_advice("To accept that:")
                .with_call(Call { function: "approve", arguments })
        });
        usual
    }

    /// Frees a `name` for the column at `index`. Gives the renaming that sets its holder aside, if the target has yet to have that.
    fn vacate_column(&mut self, draft: &mut Draft, index: usize, name: &str) -> Option<Alter> {
        let table = draft.plan.target.clone();
        let aside = before(name, draft.change_id);
        let renaming =
            |to: &str| Alter::RenameColumn { table: table.clone(), column: name.to_owned(), to: to.to_owned() };
        let holds = |(other, column): (usize, &ColumnPlan)| {
            other != index
                && table.same_column(&column.target, name)
                && (column.state.is_accepted() || column.state == ColumnState::Retained)
        };
        let held = draft.plan.columns.iter().enumerate().position(holds);
        let theirs = self.target_column(draft, name);
        if let Some(other) = held.filter(|&other| draft.plan.columns[other].state.is_accepted()) {
            // It goes on being written: under its own name, or under this one until its own change renames it.
            let own = draft.default_name(&draft.plan.columns[other].source);
            let is_free = draft.plan.any_holder(&own).is_none() && self.target_column(draft, &own).is_none();
            let to = if is_free && self.broken_rule(&own).is_none() { own } else { aside };
            theirs.iter().for_each(|_| self.add_alter(draft, renaming(&to)));
            draft.plan.columns[other].target = to;
            return None;
        }
        let is_aside = self.is_column_aside(draft, name);
        let other = held.or_else(|| {
            let stranger = theirs.as_ref().filter(|_| !is_aside)?;
            let id = ColumnId::new_placeholder(draft.plan.columns.iter().map(|column| column.source.id));
            let source = Column {
                id,
                name: name.to_owned(),
                ty: stranger.ty.clone(),
                ..draft.plan.columns[index].source.clone()
            };
            draft
                .plan
                .columns
                .push(ColumnPlan::new(&Column { generated: false, expression: None, ..source }, ColumnState::Missing));
            let other = draft.plan.columns.len() - 1;
            self.retain_column(draft, other);
            Some(other)
        })?;
        draft.plan.columns[other].target.clone_from(&aside);
        (theirs.is_some() && !is_aside).then(|| renaming(&aside))
    }

    /// Moves the column at `index` to the name `to`. Gives the alteration that does so at the target, and what that does.
    pub(super) fn rename_column(&mut self, draft: &mut Draft, index: usize, to: String) -> (Option<Alter>, String) {
        let old = draft.plan.columns[index].target.clone();
        let mut effect = format!("renames target column {} to {}", ident(&old), ident(&to));
        let is_there = self.target_column(draft, &old).is_some();
        let mut alter = None;
        if !draft.plan.target.same_column(&old, &to) || (old != to && draft.plan.target.has_schema()) {
            let table = draft.plan.target.clone();
            alter = is_there.then(|| Alter::RenameColumn { table, column: old, to: to.clone() });
            // If only the new name is there, a person has renamed it already.
            let is_taken = is_there || draft.plan.holder(index, &to).is_some();
            if let Some(renaming) = is_taken.then(|| self.vacate_column(draft, index, &to)).flatten() {
                alter = Some(Alter::SetAside { renaming: Box::new(renaming), successor: alter.map(Box::new) });
                effect = format!("{} and {effect}", aside_effect(&to, draft.change_id));
            }
        }
        draft.plan.columns[index].target = to;
        (alter, effect)
    }

    /// Takes `set_aside`, and says what it does. `column` is the column after the change.
    pub(super) fn set_column_aside(&mut self, draft: &mut Draft, change: &Change, column: &Column) -> String {
        let mut index = draft.index(change);
        let wanted = self.wanted_column(draft, index, change);
        match change {
            Change::RenameColumn { from, .. } if from.id == column.id || draft.plan.shape.key.contains(&from.id) => {
                let names = [draft.plan.columns[index].target.clone(), wanted.clone()];
                draft.plan.columns[index].take_source(column);
                if names.iter().any(|name| self.target_column(draft, name).is_some() && !self.can_rename(draft, name)) {
                    return self.replace_table_as_planned(draft);
                }
                let (alter, effect) = self.rename_column(draft, index, wanted);
                self.require_alters(draft, alter.into_iter().collect());
                if from.id != column.id {
                    self.open_seam(draft, index, true);
                }
                return effect;
            }
            Change::AddColumn { .. } => {}
            _ => {
                self.retain_column(draft, index);
                draft.plan.columns.push(ColumnPlan::new(column, ColumnState::Excluded));
                index = draft.plan.columns.len() - 1;
            }
        }
        let renaming = self.vacate_column(draft, index, &wanted).map(Box::new);
        let aside = renaming.as_ref().map(|_| aside_effect(&wanted, draft.change_id));
        if matches!(change, Change::DropColumn { .. }) {
            draft.plan.columns.remove(index);
            self.require_alters(
                draft,
                renaming.map(|renaming| Alter::SetAside { renaming, successor: None }).into_iter().collect(),
            );
            return aside_effect(&wanted, draft.change_id);
        }
        if let Some(renaming) = renaming {
            let (ty, mut alters) = self.column_type(draft, column);
            let addition = Alter::AddColumn { table: draft.plan.target.clone(), column: wanted.clone(), ty };
            alters.push(Alter::SetAside { renaming, successor: (!column.is_unstreamed()).then(|| Box::new(addition)) });
            self.require_alters(draft, alters);
        }
        let effect = self.carry_as(draft, index, column, wanted.clone());
        self.open_seam(draft, index, true);
        aside.map_or(effect, |aside| format!("{aside} and adds a new {}", ident(&wanted)))
    }
}

fn aside_effect(name: &str, change: i64) -> String {
    format!("sets target column {} aside as {}", ident(name), ident(&before(name, change)))
}
