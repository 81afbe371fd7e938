//! Fits a plan to the target as it stands: tables and columns that arrive there, and those that go.

use super::columns::cannot_hold;
use super::{Draft, MayAlter, Misfit, Planner};
use crate::name::{Name, ident};
use crate::plan::{ColumnPlan, ColumnState, JobKind, Scope, Surplus, TablePlan, TableState};
use crate::records::{Decision, Policy};
use crate::shape::Shape;
use crate::sync_table::SyncTable;
use crate::target::{Alter, TargetColumn, TargetTable};
use crate::types::Type;

impl Planner<'_> {
    /// Plans for a table that a person listed. With a [`Misfit`], the plan is only fit to be shown.
    pub fn join(&mut self, sync_table: &SyncTable, shape: &Shape) -> (TablePlan, Result<(), Misfit>) {
        let mut plan = TablePlan::blank(sync_table.id, shape);
        let result = self.with_draft(sync_table, &Decision::default(), &mut plan, |planner, draft| {
            (draft.plan.target, draft.plan.mapped_table) =
                (planner.default_table(sync_table, &shape.name), sync_table.target.clone());
            for column in &shape.columns {
                let mapping = sync_table.mapping_like(shape.oid, column);
                draft.plan.mapped.extend(mapping.map(|name| (column.number, name.clone())));
                let target = draft.default_name(column);
                draft.plan.columns.push(ColumnPlan { target, ..ColumnPlan::new(column, ColumnState::Missing) });
            }
            draft.plan.state = TableState::Missing;
            draft.plan.surplus = sync_table.retains.then_some(Surplus::Retained);
            planner.take_selection(draft);
            planner.take_derivations(draft);
            planner.start_carrying(draft, false);
            planner.check_fit(draft, draft.absent)
        });
        (plan, result)
    }

    /// Gives up the target tables of a table that has been removed from the sync.
    pub fn release_claims(&mut self, plan: &TablePlan) {
        self.view
            .reclaim(plan.claims().map(|(name, _)| name.clone()).collect(), &TablePlan::blank(plan.id, &plan.shape));
    }

    /// Carries what has appeared at the target, and forgets retained things that have gone from it.
    pub fn fit_to_additions(&mut self, sync_table: &SyncTable, plan: &mut TablePlan) -> Result<(), Misfit> {
        self.with_draft(sync_table, &Decision::default(), plan, |planner, draft| {
            planner.take_mappings(draft);
            let is_kept = |name: &Name| {
                planner.view.table(name).is_some() && planner.view.claim(name).is_none_or(|claim| !claim.live)
            };
            draft.plan.retired.retain(is_kept);
            match draft.plan.state {
                TableState::Retained if !is_kept(&draft.plan.target) => draft.plan.state = TableState::Gone,
                TableState::Missing => planner.start_carrying(draft, false),
                TableState::Carried => planner.gain_columns(draft),
                _ => {}
            }
            planner.check_fit(draft, false)
        })
    }

    /// Stops writing what the target no longer has, or can no longer hold.
    pub fn fit_to_losses(&mut self, sync_table: &SyncTable, plan: &mut TablePlan) -> Result<(), Misfit> {
        if plan.state != TableState::Carried {
            return Ok(());
        }
        self.with_draft(sync_table, &Decision::default(), plan, |planner, draft| {
            let mut lost = false;
            for index in 0..draft.plan.columns.len() {
                let column = &draft.plan.columns[index];
                let state = match (column.state, planner.target_column(draft, &column.target)) {
                    (ColumnState::Synced | ColumnState::Derived, Some(theirs)) if theirs.generated => {
                        ColumnState::Derived
                    }
                    (ColumnState::Synced, Some(theirs))
                        if planner.dialect.holds(&theirs.ty, &column.source.ty).is_some() =>
                    {
                        continue;
                    }
                    (ColumnState::Derived, _) if column.source.is_unstreamed() => ColumnState::Unstreamed,
                    (ColumnState::Synced | ColumnState::Derived, _) => ColumnState::Lost,
                    _ => continue,
                };
                lost |= state == ColumnState::Lost;
                (draft.plan.columns[index].state, draft.plan.columns[index].seam) = (state, None);
            }
            let theirs = planner.view.table(&draft.plan.target);
            // Another sync's rows are not this one's to delete, should the table come back.
            let is_taken = theirs.as_ref().is_some_and(|theirs| theirs.objection().is_some());
            if theirs.is_none() || is_taken || !draft.has_key() {
                let written = draft.plan.written.filter(|_| draft.plan.surplus.is_none() && !is_taken);
                let retained = draft.plan.surplus.filter(|surplus| *surplus == Surplus::Retained);
                planner.end_lineage(draft);
                draft.leave_missing();
                (draft.plan.written, draft.plan.surplus) = (written, retained);
            }
            planner.check_fit(draft, lost)
        })
    }

    /// The error, if the plan has a misfit, or something `absent` that the policy doesn't allow.
    fn check_fit(&self, draft: &Draft, absent: bool) -> Result<(), Misfit> {
        let (source, target) = (&draft.plan.shape.name, &draft.plan.target);
        if let Some(refusal) = draft.refusal.as_ref().filter(|_| absent && self.settings.policy == Policy::Fail) {
            return Err(Misfit(refusal.to_string()));
        }
        let missing =
            draft.plan.columns.iter().find(|column| matches!(column.state, ColumnState::Missing | ColumnState::Lost));
        let problem = match (&draft.misfit, missing) {
            (Some(misfit), _) => format!("{source} doesn't fit {target}: {misfit}"),
            _ if !absent || self.settings.policy != Policy::Fail => return Ok(()),
            (_, Some(column)) if self.view.table(target).is_some() => {
                format!(
                    "column {source}.{} is missing from {target}, and the policy is fail",
                    ident(&column.source.name)
                )
            }
            _ => format!("target table {target} is missing, and the policy is fail"),
        };
        let retyped = draft.alters.iter().find_map(|alter| match alter {
            Alter::Retype { column, .. } => draft.plan.holder(usize::MAX, column),
            _ => None,
        });
        if let Some(column) = retyped {
            return Err(Misfit(format!("{problem}. {}", self.another_column(draft.plan, column))));
        }
        let fix = match self.dialect.script(&draft.alters) {
            script if script.is_empty() => {
                format!("Run datasync.target_ddl({}) at the target.", crate::literal(&self.settings.name))
            }
            script => format!("Run this at the target: {}", script.join(" ")),
        };
        Err(Misfit(format!("{problem}. {fix}")))
    }

    /// The target's column of that name, if the table is carried.
    pub(super) fn target_column(&self, draft: &Draft, name: &str) -> Option<TargetColumn> {
        self.view.table(&draft.plan.target).filter(|_| draft.plan.state == TableState::Carried)?.column(name).cloned()
    }

    /// What it takes for `theirs` to hold every value of `ty` and lose none of its own.
    pub(super) fn alters_to_hold(&self, table: &Name, theirs: &TargetColumn, ty: &Type) -> Option<Vec<Alter>> {
        let widen = || vec![Alter::Widen { table: table.clone(), column: theirs.name.clone(), ty: ty.clone() }];
        self.dialect.holds(&theirs.ty, ty).or_else(|| theirs.ty.widens_to(ty).then(widen))
    }

    /// An identity column can neither hold NULL nor take just any type.
    pub(super) fn drop_identity(table: &Name, theirs: &TargetColumn) -> Option<Alter> {
        theirs.identity.map(|_| Alter::DropIdentity { table: table.clone(), column: theirs.name.clone() })
    }

    /// What it takes for `theirs` to hold NULL.
    pub(super) fn alters_to_allow_null(table: &Name, theirs: &TargetColumn) -> Vec<Alter> {
        let (column, ty) = (theirs.name.clone(), theirs.ty.clone());
        let column = theirs.not_null.then(|| Alter::DropNotNull { table: table.clone(), column, ty });
        let domains = theirs.ty.not_null_domains().into_iter().map(|domain| Alter::RelaxDomain(domain.bare.clone()));
        Self::drop_identity(table, theirs).into_iter().chain(column).chain(domains).collect()
    }

    /// Brings an accepted column to the target, as far as that is allowed.
    pub(super) fn carry(&mut self, draft: &mut Draft, index: usize) {
        let ColumnPlan { source, target, .. } = draft.plan.columns[index].clone();
        let table = draft.plan.target.clone();
        if let Some(refusal) = self.column_refusal(draft.plan, index).filter(|_| !source.is_unstreamed()) {
            (draft.refusal, draft.absent) = (Some(refusal), true);
            return draft.plan.columns[index].state = ColumnState::Missing;
        }
        let actual = self.target_column(draft, &target);
        if let Some(theirs) = &actual {
            // The target's own letter case.
            draft.plan.columns[index].target = theirs.name.clone();
        }
        draft.plan.columns[index].state = match actual {
            Some(theirs) if theirs.generated => ColumnState::Derived,
            _ if source.is_unstreamed() => ColumnState::Unstreamed,
            _ if draft.leaving || draft.plan.state != TableState::Carried => ColumnState::Missing,
            Some(theirs) => {
                let room = self.alters_to_hold(&table, &theirs, &source.ty);
                let fits = room.as_ref().is_some_and(|alters| alters.iter().all(|alter| self.may_run(draft, alter)));
                if !fits && room.as_ref().is_none_or(|alters| alters.iter().any(|alter| alter.table().is_some())) {
                    draft.misfit = Some(cannot_hold(&target, &theirs.ty, &source.ty));
                }
                match room {
                    Some(alters) => self.require_alters(draft, alters),
                    None => {
                        let (ty, alters) = self.dialect.column_type(&source.ty, &|bare| self.view.ty(bare));
                        draft.alters.extend(alters.into_iter().chain([Alter::Retype {
                            table: table.clone(),
                            column: target,
                            ty,
                        }]));
                        draft.unmet = true;
                    }
                }
                if !source.refuses_null() && !draft.plan.shape.key.contains(&source.number) {
                    self.require_alters(draft, Self::alters_to_allow_null(&table, &theirs));
                }
                ColumnState::Synced
            }
            None => {
                let (ty, mut alters) = self.dialect.column_type(&source.ty, &|bare| self.view.ty(bare));
                alters.push(Alter::AddColumn { table, column: target, ty });
                if self.create_if_allowed(draft, alters) { ColumnState::Synced } else { ColumnState::Missing }
            }
        };
    }

    fn gain_columns(&mut self, draft: &mut Draft) {
        let Some(table) = self.view.table(&draft.plan.target) else {
            if draft.may_alter == MayAlter::Everything {
                draft.leave_missing();
                self.start_carrying(draft, false);
            }
            return;
        };
        draft.plan.written = table.oid;
        draft
            .plan
            .columns
            .retain(|column| column.state != ColumnState::Retained || table.column(&column.target).is_some());
        for index in 0..draft.plan.columns.len() {
            let column = &draft.plan.columns[index];
            let theirs = table.column(&column.target);
            let fits = |theirs: &TargetColumn| {
                let room = self.alters_to_hold(&table.name, theirs, &column.source.ty);
                theirs.generated
                    || room.is_some_and(|alters| alters.is_empty() || draft.may_alter == MayAlter::Everything)
            };
            let arrives = match column.state {
                ColumnState::Missing => theirs.is_none_or(fits),
                ColumnState::Lost => theirs.map_or(draft.may_alter == MayAlter::Everything, fits),
                ColumnState::Unstreamed => theirs.is_some_and(|theirs| theirs.generated),
                // `target_ddl` mends all that differs, whether or not the sidecar has noticed it yet.
                ColumnState::Synced => draft.may_alter == MayAlter::Everything && theirs.is_none_or(fits),
                _ => false,
            };
            if arrives {
                self.carry(draft, index);
                self.open_seam(draft, index, true);
            } else if self.settings.auto_backfill && column.seam.is_some_and(|seam| !seam.handled) {
                self.open_seam(draft, index, true);
            }
        }
    }

    /// Starts to carry a missing table, if the target has it or may get it. To `adopt` it is to replace its rows.
    pub(super) fn start_carrying(&mut self, draft: &mut Draft, adopt: bool) {
        let mut key = draft.plan.shape.key.iter().filter_map(|&number| draft.plan.index_of(number));
        let refusal =
            self.table_refusal(draft.plan).or_else(|| key.find_map(|index| self.column_refusal(draft.plan, index)));
        draft.plan.displaced = self.objection_to_move(draft.plan, &draft.plan.target).is_some();
        if refusal.is_some() {
            (draft.refusal, draft.absent) = (refusal, true);
            return draft.leave_missing();
        }
        let Some(theirs) = self.view.table(&draft.plan.target).or_else(|| self.create_table(draft)) else {
            return draft.leave_missing();
        };
        draft.plan.target = theirs.name.clone();
        let key: Vec<String> = draft.plan.target_key().into_iter().map(str::to_owned).collect();
        let key: Vec<&str> = key.iter().map(String::as_str).collect();
        let has_key = key.iter().all(|name| theirs.column(name).is_some());
        draft.plan.state = TableState::Carried;
        let is_filled = |name: &&str| theirs.name.is_flat() || theirs.column(name).is_some_and(|c| c.not_null);
        let keyed = has_key && theirs.enforces(&key) && key.iter().all(is_filled);
        let empties = adopt && !key.is_empty() && !keyed;
        if empties {
            // Its rows can't be found by the new key.
            self.add_alter(draft, Alter::Empty { table: theirs.name.clone(), partitioned: theirs.partitioned });
        }
        for index in 0..draft.plan.columns.len() {
            let column = &draft.plan.columns[index];
            match (column.state, theirs.column(&column.target)) {
                (ColumnState::Retained, Some(kept)) if !kept.generated => {
                    self.require_alters(draft, Self::alters_to_allow_null(&theirs.name, kept))
                }
                (state, _) if state.is_accepted() || state == ColumnState::Unstreamed => self.carry(draft, index),
                _ => {}
            }
        }
        if !draft.has_key() {
            draft.unmet |= adopt;
            return draft.leave_missing();
        }
        let has_rows = theirs.has_rows.0 && !empties;
        // A table that comes back has missed the source's deletes.
        let is_back = theirs.oid.is_some() && theirs.oid == draft.plan.written;
        let is_ours = adopt || is_back;
        (draft.plan.surplus, draft.plan.written) =
            ((has_rows && !is_ours).then(|| draft.plan.surplus.unwrap_or(Surplus::Found)), theirs.oid);
        // A keyless table's copy owns the whole target if it starts out empty, so a repeat can replace what it wrote.
        let prune = if key.is_empty() { is_ours || !has_rows } else { is_ours && !empties };
        self.queue(draft, JobKind::Copy, Scope { prune, ..Scope::default() });
    }

    fn create_table(&mut self, draft: &mut Draft) -> Option<std::sync::Arc<TargetTable>> {
        let key = draft.plan.target_key();
        let (mut alters, mut columns) = (Vec::new(), Vec::new());
        for (index, column) in draft.plan.columns.iter().enumerate() {
            if !column.state.is_accepted()
                || column.source.is_unstreamed()
                || self.column_refusal(draft.plan, index).is_some()
            {
                continue;
            }
            let (ty, first) = self.dialect.column_type(&column.source.ty, &|bare| self.view.ty(bare));
            alters.extend(first);
            let is_key = key.contains(&column.target.as_str());
            let ty = if is_key { self.dialect.key_type(ty) } else { ty };
            columns.push(TargetColumn { not_null: is_key, ..TargetColumn::plain(&column.target, ty) });
        }
        let unique = (!key.is_empty()).then(|| key.iter().map(|&name| name.to_owned()).collect()).into_iter().collect();
        let name = draft.plan.target.clone();
        alters.push(Alter::CreateTable(TargetTable { name, columns, unique, ..TargetTable::default() }));
        self.create_if_allowed(draft, alters).then(|| self.view.table(&draft.plan.target)).flatten()
    }
}

impl Draft<'_> {
    fn has_key(&self) -> bool {
        self.plan
            .shape
            .key
            .iter()
            .all(|&key| self.plan.column(key).is_some_and(|column| column.state == ColumnState::Synced))
    }

    pub(super) fn leave_missing(&mut self) {
        self.plan.state = TableState::Missing;
        for column in self.plan.columns.iter_mut().filter(|column| column.state.is_accepted()) {
            column.state = if column.source.is_unstreamed() { ColumnState::Unstreamed } else { ColumnState::Missing };
        }
    }
}
