//! The actions on a table: which are possible, and what each does.

use std::sync::Arc;

use super::lineage::{Start, predecessor};
use super::route::Choices;
use super::{Claim, Draft, Planner};
use crate::alter::Alter;
use crate::change::Change;
use crate::facts::Detached;
use crate::name::{Name, list, mentions, versions};
use crate::plan::{ColumnState, JobKind, Scope, Seam, Surplus, TableState};
use crate::records::Action;
use crate::settings::Mode;
use crate::shape::{Column, Leaf, Shape};
use crate::target::TargetTable;

impl Planner<'_> {
    /// Why a new lineage of `shape` can't go to the target table `name`.
    fn why_not_new_table(&self, draft: &Draft, name: &Name, shape: &Shape) -> Option<String> {
        if let Some(above) = self.view.claim_above(name) {
            return Some(format!("target table {name} is a partition of {above}"));
        }
        match self.view.claim(name) {
            Some(Claim { live: true, .. }) => return Some(format!("target table {name} is in use")),
            Some(_) if self.view.table(name).is_some() => {
                return Some(format!("target table {name} holds the retained rows of an earlier table"));
            }
            _ => {}
        }
        self.why_not_written(draft, name, shape)
    }

    /// Why the target table `name`, if there is one, can't take the rows of `shape`.
    fn why_not_written(&self, draft: &Draft, name: &Name, shape: &Shape) -> Option<String> {
        let theirs = self.view.table(name)?;
        if let Some(reason) = theirs.why_not_writable() {
            return Some(format!("target table {name} is in use, as {reason}"));
        }
        shape.columns.iter().find_map(|column| match theirs.column(&self.next_name(draft, shape, column)) {
            Some(theirs)
                if theirs.generated
                    || column.is_unstreamed()
                    || self.alters_to_hold(name, theirs, &column.ty).is_some() =>
            {
                None
            }
            Some(theirs) => {
                Some(format!("in {name}, {}", super::columns::cannot_hold(&theirs.name, &theirs.ty, &column.ty)))
            }
            None => None,
        })
    }

    /// The target table that `adopt` would take.
    fn adoptable(&self, draft: &Draft, shape: &Shape) -> Option<Name> {
        let is_free = |name: &Name| {
            let key: Vec<String> = shape.key_columns().map(|column| self.next_name(draft, shape, column)).collect();
            let key: Vec<&str> = key.iter().map(String::as_str).collect();
            let key = draft.plan.key_around(key);
            // A sink may trust a primary key that it doesn't enforce, so the new rows mustn't be able to break it.
            let keeps =
                |primary: &Vec<String>| key.iter().all(|ours| primary.iter().any(|it| name.same_column(it, ours)));
            let suits = |theirs: Arc<TargetTable>| {
                let is_carried = |column: &&Column| {
                    let was = predecessor(&draft.plan.columns, column, shape.oid != draft.plan.shape.oid);
                    was.is_none_or(|was| was.state != ColumnState::Excluded)
                };
                let can_hold = |column: &Column| {
                    let theirs = theirs.column(&self.next_name(draft, shape, column));
                    theirs.is_none_or(|theirs| self.can_be_made_to_hold(theirs, &column.ty))
                };
                theirs.why_not_writable().is_none()
                    && self.dialect.why_not_key(&theirs, &key).is_none()
                    && (self.settings.source_id.is_none() || key.is_empty() || theirs.enforces(&key))
                    && shape.columns.iter().filter(is_carried).all(can_hold)
                    && (self.dialect.capabilities().has_unique_indexes || theirs.unique.iter().all(keeps))
            };
            self.why_not_table_name(draft.plan, name).is_none() && self.view.table(name).is_none_or(suits)
        };
        if let Some(given) = draft.decision.target_table.as_ref().or(draft.sync_table.target.as_ref()) {
            return is_free(given).then(|| given.clone());
        }
        let own =
            Some(self.dialect.table_name(&shape.name)).filter(|own| is_free(own) && self.view.table(own).is_some());
        own.or(Some(draft.plan.target.clone()).filter(is_free))
    }

    /// The target table of a partition that was a synced table before it was attached, if it can go on there.
    fn former_table(&self, draft: &Draft, change: &Change) -> Option<Name> {
        let Change::AddTable { shape, detached: Some(Detached { earlier: Some(earlier), .. }) } = change else {
            return None;
        };
        let is_former = |name: &Name| self.view.claim(name) == Some(Claim { table_id: *earlier, live: false });
        let holds_all = |name: &Name| self.why_not_written(draft, name, shape).is_none();
        self.adoptable(draft, shape).filter(is_former).filter(holds_all)
    }

    pub(super) fn table_choices(&self, draft: &Draft, change: &Change) -> Choices {
        self.mind_table_names(draft, change, self.spare_other_sources(change, self.usual_table_choices(draft, change)))
    }

    fn usual_table_choices(&self, draft: &Draft, change: &Change) -> Choices {
        let afresh =
            |shape| Choices::of([(Action::NewTable, true), (Action::Adopt, self.adoptable(draft, shape).is_some())]);
        match change {
            Change::AddTable { .. } if self.former_table(draft, change).is_some() => Choices::only(Action::Add),
            Change::AddTable { shape, .. } => {
                match self.why_not_new_table(draft, &self.default_table(draft.sync_table, &shape.name), shape) {
                    None => Choices::only(Action::Add),
                    Some(reason) => afresh(shape).with_conflict(reason),
                }
            }
            Change::ChangeKey { shape, .. } | Change::ReplaceTable { shape } => afresh(shape),
            Change::RenameTable { to, .. } => {
                let to = &self.renamed_to(draft, to);
                let old_there = self.view.table(&draft.plan.target).is_some();
                let new_there = self.view.table(to).is_some();
                let renames = self.dialect.capabilities().can_rename
                    && self.broken_table_rule(to).is_none()
                    && (*to == draft.plan.target || (self.view.claim(to).is_none() && !(old_there && new_there)));
                let mut choices = Choices::of([(Action::Keep, true), (Action::Rename, renames)]);
                if renames && new_there && !old_there {
                    choices.actions.swap(0, 1);
                }
                choices
            }
            Change::DropTable { .. } => Choices::of([(Action::Retain, true), (Action::Drop, true)]),
            Change::Truncate { leaves, .. } => {
                // Without their bounds, these rows can't be told from those that were retained earlier.
                let leaves = emptied(draft, leaves);
                let is_bounded = leaves.is_empty() || self.bounds(draft, leaves).is_some();
                Choices::of([(Action::Retain, true), (Action::Mirror, is_bounded || draft.plan.surplus.is_none())])
            }
            _ => Choices::only(Action::Add),
        }
    }

    /// The name that `rename` gives the target of a table whose name is now `source`.
    pub(super) fn renamed_to(&self, draft: &Draft, source: &Name) -> Name {
        draft.decision.target_table.clone().unwrap_or_else(|| self.dialect.table_name(source))
    }

    /// Takes `action`, and says what it does.
    pub(super) fn perform_on_table(&mut self, draft: &mut Draft, change: &Change, action: Action) -> String {
        let table = draft.plan.target.clone();
        let carried = draft.plan.state == TableState::Carried;
        let exists = carried && self.view.table(&table).is_some();
        if let Change::AddTable { detached, .. } = change {
            draft.plan.former_parent = detached.map(|detached| detached.parent);
        }
        if action == Action::SetAside {
            return self.set_table_aside(draft, change);
        } else if let Some(shape) = change.new_lineage() {
            let adopted = match action {
                Action::Adopt => self.adoptable(draft, shape),
                _ => self.former_table(draft, change),
            };
            let (name, start) = match adopted {
                Some(name) => (name, Start::Adopted),
                None => (self.fresh_name(draft, shape, action), Start::Empty),
            };
            self.take_claim(draft, &name);
            return self.begin_lineage(draft, shape, name, start, matches!(change, Change::ReplaceTable { .. }));
        }
        match (change, action) {
            (Change::RenameTable { to, .. }, _) => {
                draft.plan.shape.name = to.clone();
                if action == Action::Keep {
                    return format!("keeps writing to target table {table}");
                }
                let (alter, effect) = self.rename_table(draft, self.renamed_to(draft, to));
                alter.into_iter().for_each(|alter| self.add_alter(draft, alter));
                effect
            }
            (Change::DropTable { .. }, Action::Drop) => {
                self.end_lineage(draft);
                draft.plan.state = TableState::Gone;
                if exists {
                    self.add_alter(draft, Alter::DropTable { table: table.clone() });
                }
                format!("drops target table {table} and its rows")
            }
            (Change::DropTable { .. }, _) => {
                // The transaction's earlier rows still go to the table.
                self.jobs.retain(|job| job.table_id != draft.plan.id);
                draft.plan.state = if exists { TableState::Retained } else { TableState::Gone };
                format!("keeps target table {table} and its rows")
            }
            (Change::Truncate { leaves, .. }, Action::Mirror) => {
                if carried {
                    self.mirror(draft, leaves);
                }
                match draft.plan.mode() {
                    Mode::Mirror => format!("deletes those rows from target table {table}"),
                    Mode::SoftDelete => format!("marks those rows as deleted in target table {table}"),
                    Mode::Append => format!("records in target table {table} that those rows are gone"),
                }
            }
            (Change::Truncate { .. }, _) => {
                if carried || draft.plan.written.take().is_some() {
                    draft.plan.surplus = Some(Surplus::Retained);
                    draft.plan.retained_in = Some(self.plan_number);
                }
                format!("keeps those rows in target table {table}")
            }
            (Change::AttachPartition { leaves }, _) if draft.decision.backfill != Some(false) => {
                for leaf in leaves.iter().filter(|_| carried) {
                    self.queue(draft, JobKind::Backfill, Scope { leaf: Some(leaf.oid), ..Scope::default() });
                }
                format!("copies those rows to target table {table}")
            }
            _ => {
                draft.plan.gap = carried.then_some(Seam { since: self.plan_number, handled: true });
                format!("leaves those rows out of target table {table} until a backfill")
            }
        }
    }

    /// Deletes the rows of `leaves` at the target, or all rows if there are none.
    fn mirror(&mut self, draft: &mut Draft, leaves: &[Leaf]) {
        let leaves = emptied(draft, leaves);
        if leaves.is_empty() {
            if draft.plan.mode() == Mode::SoftDelete {
                self.queue(draft, JobKind::Resync, Scope { prune: true, prune_only: true, ..Scope::default() });
            } else {
                self.cleared.push(draft.plan.id);
            }
            draft.plan.surplus = None;
            draft.plan.gap = None;
            return;
        }
        let names = draft.plan.shape.columns.iter().map(|column| (column.id, column.name.clone())).collect();
        let filter = self.bounds(draft, leaves);
        self.queue(draft, JobKind::Resync, Scope { filter, names, prune: true, prune_only: true, ..Scope::default() });
    }

    /// The condition that the rows of `leaves` meet, if the target's rows can be held against it: by their keys at the
    /// source, or at the target if they have none. Otherwise a prune has to look at all rows.
    fn bounds(&self, draft: &Draft, leaves: &[Leaf]) -> Option<String> {
        let bounds: Option<Vec<_>> =
            leaves.iter().map(|leaf| Some(format!("({})", leaf.constraint.as_ref()?))).collect();
        let bounds = list(bounds?, " OR ");
        let shape = &draft.plan.shape;
        // That of a hash partition names the table above it, which only the source has, and only until it is dropped.
        let is_hashed = bounds.contains("satisfies_hash_partition");
        let is_usable = if shape.key.is_empty() {
            let is_alike = |column: &Column| {
                let planned = draft.plan.column(column.id).filter(|it| it.state == ColumnState::Synced);
                let theirs = planned.and_then(|it| self.target_column(draft, &it.target));
                column.ty.is_builtin() && column.collation == 0 && theirs.is_some_and(|it| it.ty.oid == column.ty.oid)
            };
            let mut used = shape.columns.iter().filter(|column| mentions(&bounds, &column.name));
            !is_hashed && (draft.plan.surplus.is_some() || used.all(is_alike))
        } else {
            shape.is_on_key(&bounds) && (draft.plan.surplus.is_some() || !is_hashed)
        };
        is_usable.then_some(bounds)
    }

    fn fresh_name(&self, draft: &mut Draft, shape: &Shape, action: Action) -> Name {
        if let Some(given) = &draft.decision.target_table {
            let has_rows = self.view.table(given).is_some_and(|theirs| theirs.has_rows && action == Action::NewTable);
            let reason = has_rows.then(|| format!("target table {given} has rows"));
            match self.why_not_new_table(draft, given, shape).or(reason).or(self.broken_table_rule(given)) {
                None => return given.clone(),
                Some(reason) => draft.block_action(reason),
            }
        }
        let base = &self.default_table(draft.sync_table, &shape.name);
        // A table that never reached the target has left nothing there to keep.
        let is_own = |claim: Claim| claim.table_id == draft.plan.id;
        let is_vacant = self.view.base.is_described()
            && self.view.table(base).is_none()
            && self.view.claim(base).is_none_or(is_own);
        if action == Action::Add || (is_vacant && draft.plan.state != TableState::Carried) {
            return base.clone();
        }
        let has_key = |name: &Name| {
            let key: Vec<String> = shape.key_columns().map(|column| self.next_name(draft, shape, column)).collect();
            let key: Vec<&str> = key.iter().map(String::as_str).collect();
            let key = draft.plan.key_around(key);
            // A table left by an earlier try may have another key, which the new rows could break.
            self.view
                .table(name)
                .is_none_or(|theirs| !theirs.has_rows && (theirs.unique.is_empty() || theirs.enforces(&key)))
        };
        let is_free = |name: &Name| {
            self.view.claim(name).is_none() && has_key(name) && self.why_not_new_table(draft, name, shape).is_none()
        };
        versions(&base.name).map(|name| Name::new(base.schema.clone(), name)).find(is_free).unwrap_or_default()
    }

    pub(super) fn reject_table(&mut self, draft: &mut Draft) -> String {
        self.end_lineage(draft);
        if matches!(draft.plan.state, TableState::Carried | TableState::Retained) {
            draft.plan.retired.push(draft.plan.target.clone());
        }
        draft.plan.state = TableState::Excluded;
        draft.plan.columns.clear();
        "leaves the table out".into()
    }
}

/// The partitions whose rows a truncation of `leaves` takes; none if the target table can simply be cleared.
fn emptied<'a>(draft: &'a Draft, leaves: &'a [Leaf]) -> &'a [Leaf] {
    if leaves.is_empty() && draft.plan.surplus.is_some() { draft.plan.shape.leaves() } else { leaves }
}
