//! The actions on a column: which are possible, and what each does.

use std::mem::discriminant;

use super::route::Choices;
use super::{Draft, Planner};
use crate::alter::Alter;
use crate::change::Change;
use crate::name::{ident, versions};
use crate::plan::{ColumnPlan, ColumnState};
use crate::records::Action;
use crate::shape::Column;
use crate::target::TargetColumn;
use crate::types::{Type, oid};

impl Draft<'_> {
    /// The index in the plan of the column that `change` is about, which [`Planner::skip_if_uncarried`] has made sure of.
    pub(super) fn index(&self, change: &Change) -> usize {
        change.column().and_then(|column| self.plan.index_of(column.id)).expect("a routed column is in the plan")
    }

    fn adoptable(&self, column: &Column) -> String {
        self.decision.target_column.clone().unwrap_or_else(|| self.default_name(column))
    }

    fn may_adopt(&self, index: usize, column: &Column) -> bool {
        self.plan.holder(index, &self.adoptable(column)).is_none_or(|holder| holder.state == ColumnState::Retained)
    }
}

impl Planner<'_> {
    /// The type of the column at the target, or the one that it will get if it is missing.
    fn target_type(&self, draft: &Draft, index: usize) -> Type {
        let column = &draft.plan.columns[index];
        let planned = || self.column_type(draft, &column.source).0;
        self.target_column(draft, &column.target).map_or_else(planned, |theirs| theirs.ty)
    }

    /// Why `column` can't be written under `name`.
    fn why_not_writable_as(&self, draft: &Draft, index: usize, name: &str, column: &Column) -> Option<String> {
        let target = ident(name);
        match (draft.plan.holder(index, name), self.target_column(draft, name)) {
            (Some(holder), _) if holder.state == ColumnState::Retained => {
                Some(format!("target column {target} holds the retained data of an earlier column"))
            }
            (Some(holder), _) => Some(format!("target column {target} is written from {}", ident(&holder.source.name))),
            (None, Some(theirs))
                if !theirs.generated && self.alters_to_hold(&draft.plan.target, &theirs, &column.ty).is_none() =>
            {
                Some(cannot_hold(name, &theirs.ty, &column.ty))
            }
            _ => None,
        }
    }

    /// Where columns can't be rewritten, no DDL would let a sync that has adopted one of another kind go on.
    pub(super) fn can_be_made_to_hold(&self, theirs: &TargetColumn, ty: &Type) -> bool {
        self.dialect.capabilities().can_rewrite
            || theirs.generated
            || self.dialect.holds_all(&theirs.ty, ty)
            || is_same_kind(&theirs.ty, &self.dialect.column_type(ty, &|_| None).0)
            || self.dialect.native_type(ty).is_some_and(|native| native.native() == theirs.ty.native())
    }

    fn can_adopt(&self, draft: &Draft, index: usize, column: &Column) -> bool {
        let theirs = self.target_column(draft, &draft.adoptable(column));
        // Other sources' rows are in it too.
        let can_take = |theirs: &TargetColumn| self.alters_to_hold(&draft.plan.target, theirs, &column.ty).is_some();
        let is_spared = self.settings.source_id.is_none() || theirs.as_ref().is_none_or(can_take);
        is_spared
            && draft.may_adopt(index, column)
            && theirs.is_none_or(|theirs| self.can_be_made_to_hold(&theirs, &column.ty))
    }

    /// Says that a column is too narrow, and how a person can widen it where the sink lets them.
    fn outgrown(&self, draft: &Draft, name: &str, theirs: &Type, ours: &Column) -> String {
        let problem = cannot_hold(name, theirs, &ours.ty);
        let ty = self.column_type(draft, ours).0;
        if !is_same_kind(theirs, &ty) {
            return problem;
        }
        let widen = self.dialect.ddl(&Alter::Widen { table: draft.plan.target.clone(), column: name.to_owned(), ty });
        format!("{problem} (until you run this at the target: {})", widen.join(" "))
    }

    pub(super) fn column_choices(&self, draft: &Draft, change: &Change) -> Choices {
        self.mind_column_names(
            draft,
            change,
            self.spare_other_sources(change, self.usual_column_choices(draft, change)),
        )
    }

    fn usual_column_choices(&self, draft: &Draft, change: &Change) -> Choices {
        let index = draft.index(change);
        let planned = &draft.plan.columns[index];
        let theirs = self.target_type(draft, index);
        // A column that the target has yet to get will be made to fit.
        let is_unmade = self.view.base.is_described()
            && planned.state == ColumnState::Missing
            && self.view.table(&draft.plan.target).is_none_or(|table| table.column(&planned.target).is_none());
        let holds = |column: &Column| is_unmade || self.holds_enough(draft.sync_table, draft.plan, &theirs, column);
        let conflict = |reason, column: &Column| {
            Choices::of([(Action::NewColumn, true), (Action::Adopt, self.can_adopt(draft, index, column))])
                .with_conflict(reason)
        };
        match change {
            Change::AddColumn { .. } => {
                let column = &planned.source;
                let reason = self
                    .why_not_writable_as(draft, index, &draft.default_name(column), column)
                    .filter(|_| !draft.leaving);
                reason.map_or(Choices::only(Action::Add), |reason| conflict(reason, column))
            }
            Change::DropColumn { .. } => Choices::of([(Action::Retain, true), (Action::Drop, true)]),
            Change::RenameColumn { from, column } => {
                let name = draft.decision.target_column.as_deref().unwrap_or(&column.name);
                let old_there = self.target_column(draft, &planned.target).is_some();
                let new_there = self.target_column(draft, name).is_some();
                let table = self.view.table(&draft.plan.target).unwrap_or_default();
                let renames = self.dialect.can_rename_column(&table, &planned.target)
                    && self.broken_rule(name).is_none()
                    && draft.plan.holder(index, name).is_none()
                    && (name == planned.target || !(old_there && new_there));
                let is_key = draft.plan.shape.key.contains(&from.id) && !draft.leaving;
                let mut choices =
                    Choices::of([(Action::Keep, true), (Action::Rename, renames), (Action::NewColumn, !is_key)]);
                if from.id != column.id && !is_key {
                    // A mere likeness must not write over the old column by default.
                    choices.actions.rotate_right(1);
                } else if renames && new_there && !old_there {
                    choices.actions.swap(0, 1);
                }
                choices
            }
            Change::WidenType { column, .. } | Change::AddEnumValue { column }
                if !holds(column) && !theirs.widens_to(&column.ty) && !draft.plan.shape.key.contains(&column.id) =>
            {
                conflict(self.outgrown(draft, &planned.target, &theirs, column), column)
            }
            // A key can't move to a new column. It may go on with the values that fit.
            Change::WidenType { column, .. } if !holds(column) && theirs.native().is_some() => {
                Choices::only(Action::Widen).with_conflict(self.outgrown(draft, &planned.target, &theirs, column))
            }
            Change::WidenType { .. } => Choices::only(Action::Widen),
            // Any other change to a column of the key is one of the key.
            Change::ChangeType { column, .. } if draft.plan.shape.key.contains(&column.id) && !draft.leaving => {
                Choices::only(Action::Widen)
            }
            Change::ChangeType { from, column } => Choices::of([
                (
                    Action::Widen,
                    self.dialect.capabilities().can_rewrite
                        && from.grows_to(&column.ty)
                        && (holds(column) || theirs.grows_to(&column.ty)),
                ),
                (Action::Keep, holds(column)),
                (Action::NewColumn, true),
                (Action::Retype, self.dialect.capabilities().can_rewrite),
                (Action::Adopt, self.can_adopt(draft, index, column)),
            ]),
            Change::ChangeValues { column, .. } => {
                Choices::of([(Action::Keep, holds(column)), (Action::NewColumn, true)])
            }
            Change::DropNotNull { .. } => Choices::only(Action::Relax),
            _ => Choices::only(Action::Add),
        }
    }

    /// Takes `action`, and says what it does.
    pub(super) fn perform_on_column(&mut self, draft: &mut Draft, change: &Change, action: Action) -> String {
        let index = draft.index(change);
        let planned = draft.plan.columns[index].clone();
        let column = match change {
            // A withheld column may have changed since it was added.
            Change::AddColumn { .. } => &planned.source,
            Change::RenameColumn { column, .. } => column,
            _ => change.column().unwrap_or(&planned.source),
        };
        let table = draft.plan.target.clone();
        let old = ident(&planned.target);
        let actual = self.target_column(draft, &planned.target);
        let is_new = matches!(change, Change::AddColumn { .. });
        let reread = match change {
            Change::RenameColumn { from, .. } => from.id != column.id,
            _ => true,
        };
        if action == Action::SetAside {
            return self.set_column_aside(draft, change, column);
        } else if !matches!(action, Action::NewColumn | Action::Adopt) {
            draft.plan.columns[index].take_source(column);
        }
        match (action, change) {
            (Action::Add, Change::AddColumn { required, filled, .. }) => {
                let name = self.name_for(draft, index, column, false);
                let theirs = self.target_column(draft, &name);
                let effect = self.carry_as(draft, index, column, name);
                let late = planned.state == ColumnState::Withheld;
                if *required
                    || *filled
                    || late
                    || theirs.is_some_and(|theirs| theirs.defaulted)
                    || draft.decision.backfill == Some(true)
                {
                    self.open_seam(draft, index, *required || late);
                }
                effect
            }
            (Action::NewColumn | Action::Adopt, _) => {
                self.move_column(draft, index, column, action == Action::Adopt, is_new)
            }
            (Action::Retain, _) => {
                self.retain_column(draft, index);
                format!("keeps target column {old} and its data; new rows get NULL there")
            }
            (Action::Drop, _) => {
                draft.plan.columns.remove(index);
                if actual.is_some() {
                    self.add_alter(draft, Alter::DropColumn { table, column: planned.target.clone() });
                }
                format!("drops target column {old} and its data")
            }
            (Action::Rename, _) => {
                let to = draft.decision.target_column.clone().unwrap_or_else(|| column.name.clone());
                let (alter, effect) = self.rename_column(draft, index, to);
                alter.into_iter().for_each(|alter| self.add_alter(draft, alter));
                if reread || draft.decision.backfill == Some(true) {
                    self.open_seam(draft, index, true);
                }
                effect
            }
            (Action::Retype, _) => {
                let (ty, alters) = self.column_type(draft, column);
                let effect = format!("empties target column {old} and makes it {}", ty.sql);
                if let Some(theirs) = actual {
                    let first = Self::drop_identity(&table, &theirs);
                    let retype = Alter::Retype { table, column: planned.target.clone(), ty };
                    alters.into_iter().chain(first).chain([retype]).for_each(|alter| self.add_alter(draft, alter));
                }
                self.open_seam(draft, index, true);
                effect
            }
            (Action::Relax, _) => {
                self.require_alters(
                    draft,
                    actual.map(|theirs| Self::alters_to_allow_null(&table, &theirs)).unwrap_or_default(),
                );
                format!("lets target column {old} hold NULL")
            }
            _ => {
                let room = actual.as_ref().map(|theirs| match change {
                    Change::ChangeType { .. } if action == Action::Widen && theirs.ty.grows_to(&column.ty) => {
                        Some(vec![Alter::Widen {
                            table: table.clone(),
                            column: theirs.name.clone(),
                            ty: column.ty.clone(),
                        }])
                    }
                    _ => self.alters_to_hold(&table, theirs, &column.ty),
                });
                match room
                    .filter(|_| planned.state == ColumnState::Synced && !matches!(change, Change::RenameColumn { .. }))
                {
                    Some(Some(alters)) => self.require_alters(draft, alters),
                    Some(None) => self.carry(draft, index),
                    None => {}
                }

                let differs = match change {
                    Change::WidenType { from, unseen, .. } => {
                        *unseen || actual.is_some_and(|theirs| reads_differently(&theirs.ty, from))
                    }
                    Change::AddEnumValue { .. } => false,
                    _ => reread,
                };
                if differs || draft.decision.backfill == Some(true) {
                    self.open_seam(draft, index, true);
                }
                match action {
                    Action::Keep => format!("keeps writing to target column {old}"),
                    _ => format!("makes room in target column {old} for every value of {}", column.ty.sql),
                }
            }
        }
    }

    /// The name that a person gave, or else the source's own, or its first free version if it must be `fresh`.
    pub(super) fn name_for(&self, draft: &mut Draft, index: usize, column: &Column, fresh: bool) -> String {
        if let Some(given) = &draft.decision.target_column {
            match self.why_not_writable_as(draft, index, given, column).or_else(|| self.broken_rule(given)) {
                None => return given.clone(),
                Some(reason) => draft.block_action(reason),
            }
        }
        let own = draft.default_name(column);
        let mut names = std::iter::once(own.clone()).chain(versions(&own));
        let is_free = |name: &String| {
            // A version must not take the name of another source column, which may want it later.
            let is_spare = *name == own || draft.plan.columns.iter().all(|other| other.source.name != *name);
            !fresh || (is_spare && self.why_not_writable_as(draft, index, name, column).is_none())
        };
        names.find(is_free).unwrap_or_default()
    }

    /// Writes the column to another target column, and retains the one that it had.
    fn move_column(&mut self, draft: &mut Draft, index: usize, column: &Column, adopt: bool, is_new: bool) -> String {
        let old = draft.plan.columns[index].target.clone();
        let adopted = adopt.then(|| draft.adoptable(column));
        if let Some(rule) = draft.decision.target_column.as_ref().and_then(|given| self.broken_rule(given)) {
            draft.block_action(rule);
        }
        let stays = is_new || adopted.as_ref().is_some_and(|name| draft.plan.target.same_column(name, &old));
        // A column that never reached the target still keeps its name from the new one, as `target_ddl` may make it.
        let retains = !stays && self.retain_column(draft, index);
        if stays {
            draft.plan.columns.remove(index);
        }
        if let Some(name) = &adopted {
            let table = draft.plan.target.clone();
            draft
                .plan
                .columns
                .retain(|other| other.state != ColumnState::Retained || !table.same_column(&other.target, name));
        }
        draft.plan.columns.push(ColumnPlan::new(column, ColumnState::Missing));
        let index = draft.plan.columns.len() - 1;
        let name = adopted.unwrap_or_else(|| self.name_for(draft, index, column, true));
        let mut effect = match adopt {
            true => format!("writes over target column {}", ident(&name)),
            false => String::new(),
        };
        let carries = self.carry_as(draft, index, column, name);
        self.open_seam(draft, index, true);
        if !adopt {
            effect = carries;
        }
        if retains { format!("keeps the data of target column {} and {effect}", ident(&old)) } else { effect }
    }

    pub(super) fn carry_as(&mut self, draft: &mut Draft, index: usize, column: &Column, name: String) -> String {
        let exists = self.target_column(draft, &name).is_some();
        draft.plan.columns[index] =
            ColumnPlan { target: name.clone(), ..ColumnPlan::new(column, ColumnState::Missing) };
        self.carry(draft, index);
        match draft.plan.columns[index].state {
            ColumnState::Unstreamed => "leaves the column out, as its values can't be computed from the stream".into(),
            ColumnState::Missing if draft.mapping_blocker().is_some() => {
                "leaves the column out until it is mapped".into()
            }
            ColumnState::Missing if !draft.leaving => {
                format!("writes to target column {} once that exists", ident(&name))
            }
            _ if exists => format!("writes to the existing target column {}", ident(&name)),
            _ => format!("adds target column {}", ident(&name)),
        }
    }

    /// Stops writing a column, and says whether the target has it.
    pub(super) fn retain_column(&mut self, draft: &mut Draft, index: usize) -> bool {
        let column = &mut draft.plan.columns[index];
        column.state = ColumnState::Retained;
        column.seam = None;
        let Some(theirs) = self.target_column(draft, &draft.plan.columns[index].target) else { return false };
        if !theirs.generated {
            self.require_alters(draft, Self::alters_to_allow_null(&draft.plan.target.clone(), &theirs));
        }
        true
    }

    pub(super) fn reject_column(&mut self, draft: &mut Draft, column: &Column) -> String {
        if let Some(index) = draft.plan.index_of(column.id) {
            if draft.plan.columns[index].state.is_accepted() {
                self.retain_column(draft, index);
                draft.plan.columns.push(ColumnPlan::new(column, ColumnState::Excluded));
            } else {
                draft.plan.columns[index].state = ColumnState::Excluded;
            }
        }
        format!("leaves column {} out", ident(&column.name))
    }
}

/// Whether widening `from` changes the text that was written to `theirs`, as with a `real` or a padded element.
fn reads_differently(theirs: &Type, from: &Type) -> bool {
    match from.scalar().oid {
        oid::FLOAT4 => !theirs.is_floating(),
        oid::BPCHAR => from.is_array() && !theirs.is_array(),
        _ => false,
    }
}

pub(super) fn cannot_hold(column: &str, theirs: &Type, ours: &Type) -> String {
    format!("target column {} is {}, which can't hold every value of {}", ident(column), theirs.sql, ours.sql)
}

fn is_same_kind(one: &Type, other: &Type) -> bool {
    one.native().zip(other.native()).is_some_and(|(one, other)| discriminant(one) == discriminant(other))
}
