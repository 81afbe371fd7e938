//! Keeping a source table's name from a target table that is no longer written, by setting that one aside.

use super::lineage::Start;
use super::route::Choices;
use super::{Draft, Planner};
use crate::alter::Alter;
use crate::change::Change;
use crate::name::{Name, versions};
use crate::plan::{ColumnState, TablePlan, TableState};
use crate::records::{Action, OpenChange};
use crate::shape::Shape;

impl Planner<'_> {
    /// Takes the plan to the name that its table has if a person has run the change's `set_aside`.
    pub(super) fn follow_table_aside(&self, draft: &mut Draft, change: &OpenChange) {
        let aside = draft.plan.target.before(change.id);
        if let Some(Change::RenameTable { to, .. }) = &change.rename {
            let wanted = self.default_table(draft.sync_table, to);
            if self.is_table_aside(draft, &wanted) && self.view.claim(&wanted).is_none_or(|claim| !claim.live) {
                draft.plan.target = wanted;
            }
        } else if self.view.table(&aside).is_some() && self.view.claim(&aside).is_none() {
            draft.plan.target = aside;
        }
    }

    /// Whether the target has a table of that name which is the sync's to move, as nothing writes it after this change.
    fn is_movable(&self, draft: &Draft, name: &Name) -> bool {
        let is_written = self.view.claim(name).is_some_and(|claim| claim.live && claim.table_id != draft.plan.id);
        let is_free =
            |theirs: std::sync::Arc<crate::TargetTable>| theirs.rival.is_none() && theirs.ancestors.is_empty();
        self.dialect.capabilities().can_rename && !is_written && self.view.table(name).is_some_and(is_free)
    }

    fn is_retained(&self, name: &Name) -> bool {
        self.view.claim(name).is_some_and(|claim| !claim.live) && self.view.table(name).is_some()
    }

    /// Whether a person has already set the table of that name aside for this change.
    fn is_table_aside(&self, draft: &Draft, name: &Name) -> bool {
        self.view.table(&name.before(draft.change_id)).is_some()
    }

    /// Whether the plan's target has the name of another source table, which had to go to a version of that name.
    fn has_others_name(&self, plan: &TablePlan) -> bool {
        let mut others = versions(&plan.target.name).take(9).map(|name| Name::new(plan.target.schema.clone(), name));
        plan.target != self.dialect.table_name(&plan.shape.name)
            && others.any(|name| self.view.claim(&name).is_some_and(|claim| claim.live && claim.table_id != plan.id))
    }

    /// The name that a table is to have at the target after a change that sets aside.
    fn wanted_table(&self, draft: &Draft, change: &Change) -> Name {
        let own = self.default_table(draft.sync_table, change.new_name().unwrap_or(&draft.plan.shape.name));
        let is_known = matches!(draft.plan.state, TableState::Carried | TableState::Retained)
            && !matches!(change, Change::RenameTable { .. })
            && !self.settings.follows_names()
            && !self.is_retained(&own)
            && !self.is_table_aside(draft, &own);
        match draft.plan.target.name.strip_suffix(&format!("_before_{}", draft.change_id)) {
            _ if !is_known => own,
            Some(_) if own.before(draft.change_id) == draft.plan.target => own,
            Some(stem) => Name::new(draft.plan.target.schema.clone(), stem),
            None => draft.plan.target.clone(),
        }
    }

    /// Adds `set_aside` to the `usual` choices where it is possible, and leaves no default that would make a name stale.
    pub(super) fn mind_table_names(&self, draft: &Draft, change: &Change, usual: Choices) -> Choices {
        let follows = self.settings.follows_names();
        let target = &draft.plan.target;
        let wanted = self.wanted_table(draft, change);
        let is_aside = self.is_table_aside(draft, &wanted);
        let is_there =
            matches!(draft.plan.state, TableState::Carried | TableState::Retained) && self.view.table(target).is_some();
        let (is_stale, is_possible) = match change {
            _ if draft.decision.target_table.is_some() => return usual,
            Change::RenameTable { .. } if (wanted == *target && !is_aside) || draft.sync_table.target.is_some() => {
                return usual;
            }
            Change::RenameTable { .. } => {
                let is_movable = self.is_movable(draft, &wanted) && is_there;
                if follows && !is_aside && (is_movable || usual.actions.contains(&Action::Rename)) {
                    return usual.with_default(Action::Rename);
                }
                (self.is_retained(&wanted), is_movable)
            }
            Change::DropTable { absorbed: false } if is_there && self.has_others_name(draft.plan) => {
                (true, self.is_movable(draft, target))
            }
            _ if usual.actions.contains(&Action::NewTable) => {
                let own = self.default_table(draft.sync_table, change.new_name().unwrap_or(&draft.plan.shape.name));
                let is_stale =
                    self.is_retained(&own) || (is_there && (*target == own || self.has_others_name(draft.plan)));
                let is_vacant = follows && self.view.table(&wanted).is_none() && self.view.claim(&wanted).is_none();
                (is_stale, self.is_movable(draft, &wanted) || (is_vacant && is_there))
            }
            _ => (false, false),
        };
        self.with_set_aside(
            draft,
            usual,
            is_possible || is_aside,
            is_aside,
            is_stale.then(|| format!("target table {wanted}")),
        )
    }

    /// Takes a retained table's name from the table that has kept it.
    pub(super) fn take_claim(&mut self, draft: &Draft, name: &Name) {
        let other = self.view.claim(name).filter(|claim| !claim.live && claim.table_id != draft.plan.id);
        self.released.extend(other.map(|claim| (claim.table_id, name.clone())));
    }

    /// Retains whatever has the `name` under another, and gives the renaming, if the target has yet to have that.
    fn vacate_table(&mut self, draft: &mut Draft, name: &Name) -> Option<Alter> {
        let aside = name.before(draft.change_id);
        let is_aside = self.is_table_aside(draft, name);
        if !is_aside && self.view.table(name).is_none() {
            return None;
        }
        self.take_claim(draft, name);
        draft.plan.retired.retain(|retired| retired != name && *retired != aside);
        let is_own = matches!(draft.plan.state, TableState::Carried | TableState::Retained)
            && (draft.plan.target == *name || draft.plan.target == aside);
        if is_own {
            draft.plan.target = aside.clone();
        } else {
            draft.plan.retired.push(aside.clone());
        }
        (!is_aside).then(|| Alter::RenameTable { table: name.clone(), to: aside, key: Vec::new() })
    }

    /// Moves the plan to the name `to`. Gives the alteration that does so at the target, and what that does.
    pub(super) fn rename_table(&mut self, draft: &mut Draft, to: Name) -> (Option<Alter>, String) {
        let table = draft.plan.target.clone();
        let theirs = self.view.table(&table).filter(|_| draft.plan.state == TableState::Carried && table != to);
        let key = |theirs: &crate::TargetTable| theirs.unique.first().cloned().unwrap_or_default();
        let mut alter =
            theirs.map(|theirs| Alter::RenameTable { table: table.clone(), to: to.clone(), key: key(&theirs) });
        let mut effect = format!("renames target table {table} to {to}");
        if self.is_table_aside(draft, &to) {
            self.take_claim(draft, &to);
            let aside = to.before(draft.change_id);
            draft.plan.retired.retain(|retired| *retired != to && *retired != aside);
            draft.plan.retired.push(aside);
        } else if alter.is_some()
            && let Some(renaming) = self.vacate_table(draft, &to)
        {
            alter = Some(Alter::SetAside { renaming: Box::new(renaming), successor: alter.map(Box::new) });
            effect = format!("sets target table {to} aside as {} and {effect}", to.before(draft.change_id));
        }
        draft.plan.target = to;
        (alter, effect)
    }

    /// Takes `set_aside`, and says what it does.
    pub(super) fn set_table_aside(&mut self, draft: &mut Draft, change: &Change) -> String {
        let wanted = self.wanted_table(draft, change);
        if let Change::RenameTable { to, .. } = change {
            draft.plan.shape.name = to.clone();
            let (alter, effect) = self.rename_table(draft, wanted);
            alter.into_iter().for_each(|alter| self.require_alter(draft, alter));
            return effect;
        }
        let Some(shape) = change.new_lineage() else {
            let table = draft.plan.target.clone();
            self.perform_on_table(draft, change, Action::Retain);
            if let Some(renaming) = self.vacate_table(draft, &table) {
                self.require_alter(draft, Alter::SetAside { renaming: Box::new(renaming), successor: None });
            }
            return format!("keeps target table {table} and its rows as {}", draft.plan.target);
        };
        self.replace_table(draft, shape, wanted, matches!(change, Change::ReplaceTable { .. }))
    }

    /// Copies the table afresh to the name `wanted`, from which it sets any other aside.
    fn replace_table(&mut self, draft: &mut Draft, shape: &Shape, wanted: Name, replaces: bool) -> String {
        // Until the sidecar has noticed what a person has done, it writes the earlier table's rows to the new one.
        let has_rows =
            self.is_table_aside(draft, &wanted) && self.view.table(&wanted).is_some_and(|theirs| theirs.has_rows);
        let start = match self.vacate_table(draft, &wanted) {
            Some(renaming) => Start::InPlaceOf(Box::new(renaming)),
            None if has_rows => Start::Adopted,
            None => Start::Empty,
        };
        let is_in_place = matches!(start, Start::InPlaceOf(_));
        let effect = self.begin_lineage(draft, shape, wanted.clone(), start, replaces);
        let Some((_, rest)) = effect.split_once("copies the table to").filter(|_| is_in_place) else { return effect };
        format!(
            "sets target table {wanted} aside as {} and copies the table to a new{rest}",
            wanted.before(draft.change_id)
        )
    }

    /// The same with the columns as they are planned by now, for a new name that the sink can't give a column in place.
    pub(super) fn replace_table_as_planned(&mut self, draft: &mut Draft) -> String {
        let present = draft
            .plan
            .columns
            .iter()
            .filter(|column| column.state != ColumnState::Retained && !column.source.is_added());
        let shape =
            Shape { columns: present.map(|column| column.source.clone()).collect(), ..draft.plan.shape.clone() };
        let wanted = self.default_table(draft.sync_table, &shape.name);
        self.replace_table(draft, &shape, wanted, false)
    }

    /// Has the plan's target made together with the `renaming` that frees its name. Gives false if it can't be made yet.
    pub(super) fn create_in_place(&mut self, draft: &mut Draft, renaming: Box<Alter>) -> bool {
        let is_keyless = draft.plan.target_key().is_empty() && self.dialect.capabilities().needs_key;
        if draft.plan.shape.key.iter().any(|&column_id| draft.plan.bars(column_id)) {
            draft.blockers.extend(self.table_blocker(draft.sync_table, draft.plan));
            draft.awaits_ddl = true;
            return false;
        }
        // A key can be named only later in the stream, so the name stays free until then.
        let mut alters = if is_keyless { Vec::new() } else { self.creation(draft) };
        let successor = alters.pop().map(Box::new);
        alters.push(Alter::SetAside { renaming, successor });
        self.require_alters(draft, alters);
        true
    }
}
