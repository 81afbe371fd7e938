//! Fits a plan to the target as it stands: tables and columns that arrive there, and those that go.

use super::columns::cannot_hold;
use super::{Draft, MayAlter, Planner};
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind};
use crate::ids::ColumnId;
use crate::name::{Name, ident, literal};
use crate::plan::{ColumnPlan, ColumnState, JobKind, Scope, Surplus, TablePlan, TableState};
use crate::records::{Action, Decision};
use crate::settings::{Mode, Policy};
use crate::shape::Shape;
use crate::sync_table::SyncTable;
use crate::target::{TargetColumn, TargetTable};
use crate::types::Type;

impl Planner<'_> {
    /// Plans for a table that a person listed. With a [`Blocker`], the plan is only fit to be shown.
    pub fn join(&mut self, sync_table: &SyncTable, shape: &Shape) -> (TablePlan, Result<(), Blocker>) {
        let mut plan = TablePlan::blank(sync_table.id, shape);
        let result = self.with_draft(sync_table, &Decision::default(), &mut plan, |planner, draft| {
            draft.plan.target = planner.default_table(sync_table, &shape.name);
            draft.plan.mapped_table = sync_table.target.clone();
            for column in &shape.columns {
                let mapping = sync_table.mapping_like(shape.oid, column);
                draft.plan.mapped.extend(mapping.map(|name| (column.id, name.clone())));
                let target = draft.default_name(column);
                draft.plan.columns.push(ColumnPlan { target, ..ColumnPlan::new(column, ColumnState::Missing) });
            }
            draft.plan.state = TableState::Missing;
            draft.plan.surplus = sync_table.retains.then_some(Surplus::Retained);
            planner.take_selection(draft);
            planner.take_additions(draft);
            planner.start_carrying(draft, false);
            planner.check_fit(draft, draft.leaves_missing)
        });
        (plan, result)
    }

    /// Gives up the target tables of a table that has been removed from the sync.
    pub fn release_claims(&mut self, plan: &TablePlan) {
        self.view
            .reclaim(plan.claims().map(|(name, _)| name.clone()).collect(), &TablePlan::blank(plan.id, &plan.shape));
    }

    /// Carries what has appeared at the target, and forgets retained things that have gone from it.
    pub fn fit_to_additions(&mut self, sync_table: &SyncTable, plan: &mut TablePlan) -> Result<(), Blocker> {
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
    pub fn fit_to_losses(&mut self, sync_table: &SyncTable, plan: &mut TablePlan) -> Result<(), Blocker> {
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
            let is_taken = theirs.as_ref().is_some_and(|theirs| theirs.why_not_writable().is_some());
            if theirs.is_none() || is_taken || !draft.has_key() {
                let written = draft.plan.written.filter(|_| draft.plan.surplus.is_none() && !is_taken);
                let retained = draft.plan.surplus.filter(|surplus| *surplus == Surplus::Retained);
                planner.end_lineage(draft);
                draft.leave_missing();
                draft.plan.written = written;
                draft.plan.surplus = retained;
            }
            planner.check_fit(draft, lost)
        })
    }

    /// Fails if a target column can't hold its values, or if the policy is `fail` and something `is_missing`.
    fn check_fit(&self, draft: &Draft, is_missing: bool) -> Result<(), Blocker> {
        let source = &draft.plan.shape.name;
        let target = &draft.plan.target;
        let must_fail = is_missing && self.settings.policy == Policy::Fail;
        if let Some(blocker) = draft.mapping_blocker().filter(|_| must_fail) {
            return Err(blocker.clone());
        }
        let missing =
            draft.plan.columns.iter().find(|column| matches!(column.state, ColumnState::Missing | ColumnState::Lost));
        let blocker = if let Some(readers) = draft.blocker(BlockerKind::Readers) {
            return Err(Blocker {
                message: format!("{source} doesn't fit {target} yet, as {}", readers.message),
                ..readers.clone()
            });
        } else if let Some(mismatch) = draft.blocker(BlockerKind::Type) {
            Blocker::new(BlockerKind::Type, format!("{source} doesn't fit {target}: {}", mismatch.message))
        } else if !must_fail {
            return Ok(());
        } else if let Some(column) = missing.filter(|_| self.view.table(target).is_some()) {
            let column = ident(&column.source.name);
            Blocker::new(
                BlockerKind::Missing,
                format!("column {source}.{column} is missing from {target}, and the policy is fail"),
            )
        } else {
            Blocker::new(BlockerKind::Missing, format!("target table {target} is missing, and the policy is fail"))
        };
        let retyped = draft.alters.iter().find_map(|alter| match alter {
            Alter::Retype { column, .. } => draft.plan.any_holder(column),
            _ => None,
        });
        let script = self.dialect.outline(&draft.alters);
        Err(blocker.with_advice(match retyped {
            Some(column) => self.another_column(draft.plan, column),
            None if script.is_empty() => {
                format!("Run datasync.target_ddl({}) at the target.", literal(&self.settings.name))
            }
            None => format!("Run this at the target: {}", script.join(" ")),
        }))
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
        let column = theirs.name.clone();
        let ty = theirs.ty.clone();
        let column = theirs.not_null.then(|| Alter::DropNotNull { table: table.clone(), column, ty });
        let domains = theirs.ty.not_null_domains().into_iter().map(|domain| Alter::RelaxDomain(domain.bare.clone()));
        Self::drop_identity(table, theirs).into_iter().chain(column).chain(domains).collect()
    }

    /// Brings an accepted column to the target, as far as that is allowed.
    pub(super) fn carry(&mut self, draft: &mut Draft, index: usize) {
        let ColumnPlan { source, target, .. } = draft.plan.columns[index].clone();
        let table = draft.plan.target.clone();
        if let Some(blocker) = self.column_blocker(draft.plan, index).filter(|_| !source.is_unstreamed()) {
            draft.leave_out(blocker);
            draft.plan.columns[index].state = ColumnState::Missing;
            return;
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
                    draft.blockers.push(Blocker::new(BlockerKind::Type, cannot_hold(&target, &theirs.ty, &source.ty)));
                }
                match room {
                    Some(alters) => self.require_alters(draft, alters),
                    None => {
                        let (ty, mut alters) = self.column_type(draft, &source);
                        alters.push(Alter::Retype { table: table.clone(), column: target, ty });
                        // The table's later changes are judged as they will be once a person has run these.
                        if draft.decision.action == Some(Action::Adopt) {
                            alters.iter().for_each(|alter| self.take_for_done(alter));
                        }
                        draft.alters.extend(alters);
                        draft.awaits_ddl = true;
                    }
                }
                // A truncation's version has no values.
                let is_versioned = draft.plan.mode() == Mode::Append && source.id.own().is_none();
                if is_versioned || (!source.refuses_null() && !draft.plan.shape.key.contains(&source.id)) {
                    self.require_alters(draft, Self::alters_to_allow_null(&table, &theirs));
                }
                ColumnState::Synced
            }
            None => {
                let (ty, mut alters) = self.column_type(draft, &source);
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
        let mends_shared =
            self.settings.source_id.is_some() && self.settings.evolve_schema && draft.may_alter != MayAlter::Nothing;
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
                ColumnState::Synced if draft.may_alter == MayAlter::Everything => theirs.is_none_or(fits),
                // Of two sources that create a table at once, one finds it as the other would have it.
                ColumnState::Synced if mends_shared => theirs.is_none_or(|theirs| {
                    let room = self.alters_to_hold(&table.name, theirs, &column.source.ty).unwrap_or_default();
                    !theirs.generated && !room.is_empty() && room.iter().all(|alter| self.may_run(draft, alter))
                }),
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
        let blocker = self.table_blocker(draft.sync_table, draft.plan).or_else(|| {
            let mut needed = draft.plan.needed_columns().filter_map(|column_id| draft.plan.index_of(column_id));
            needed.find_map(|index| self.column_blocker(draft.plan, index))
        });
        draft.plan.displaced = self.why_not_table_name(draft.plan, &draft.plan.target).is_some();
        if let Some(blocker) = blocker {
            draft.leave_out(blocker);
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
        let is_filled = |name: &&str| {
            !self.dialect.capabilities().has_unique_indexes || theirs.column(name).is_some_and(|c| c.not_null)
        };
        let keyed = has_key && theirs.enforces(&key) && key.iter().all(is_filled);
        let appends = draft.plan.mode() == Mode::Append;
        let empties = adopt && !key.is_empty() && !keyed && !appends && self.settings.source_id.is_none();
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
            draft.awaits_ddl |= adopt;
            return draft.leave_missing();
        }
        let has_rows = theirs.has_rows && !empties;
        // A table that comes back has missed the source's deletes.
        let is_back = theirs.oid.is_some() && theirs.oid == draft.plan.written;
        let is_ours = adopt || is_back;
        draft.plan.surplus = (has_rows && !is_ours && !appends).then(|| draft.plan.surplus.unwrap_or(Surplus::Found));
        draft.plan.written = theirs.oid;
        // A keyless table's copy owns the whole target if it starts out empty, so a repeat can replace what it wrote.
        let prune = if key.is_empty() { is_ours || !has_rows } else { is_ours && !empties };
        self.queue(draft, JobKind::Copy, Scope { prune: prune || appends, ..Scope::default() });
    }

    fn create_table(&mut self, draft: &mut Draft) -> Option<std::sync::Arc<TargetTable>> {
        let alters = self.creation(draft);
        self.create_if_allowed(draft, alters).then(|| self.view.table(&draft.plan.target)).flatten()
    }

    /// What makes the plan's target table. Its types come first.
    pub(super) fn creation(&self, draft: &Draft) -> Vec<Alter> {
        let key = draft.plan.target_key();
        let mut alters = Vec::new();
        let mut columns = Vec::new();
        for (index, column) in draft.plan.columns.iter().enumerate() {
            if !column.state.is_accepted()
                || column.source.is_unstreamed()
                || self.column_blocker(draft.plan, index).is_some()
            {
                continue;
            }
            let (ty, first) = self.column_type(draft, &column.source);
            alters.extend(first);
            let is_key = key.contains(&column.target.as_str());
            let ty = if is_key { self.dialect.key_type(ty) } else { ty };
            columns.push(TargetColumn { not_null: is_key, ..TargetColumn::plain(&column.target, ty) });
        }
        let unique = (!key.is_empty()).then(|| key.iter().map(|&name| name.to_owned()).collect()).into_iter().collect();
        let name = draft.plan.target.clone();
        let partition_by = self.partition_column(draft.sync_table, draft.plan).ok().flatten().map(str::to_owned);
        alters.push(Alter::CreateTable(TargetTable { name, columns, unique, partition_by, ..TargetTable::default() }));
        alters
    }
}

impl TablePlan {
    /// The columns without which no row can be written: the key's, and those of the sync's own that are no stamps.
    fn needed_columns(&self) -> impl Iterator<Item = ColumnId> {
        let present = self.columns.iter().filter(|column| column.state != ColumnState::Retained);
        let own = present.map(|column| column.source.id).filter(|id| id.own().is_some_and(|own| !own.is_stamp()));
        self.shape.key.iter().copied().chain(own)
    }
}

impl Draft<'_> {
    /// Whether every [needed](TablePlan::needed_columns) column is written.
    fn has_key(&self) -> bool {
        self.plan
            .needed_columns()
            .all(|id| self.plan.column(id).is_some_and(|column| column.state == ColumnState::Synced))
    }

    pub(super) fn leave_missing(&mut self) {
        self.plan.state = TableState::Missing;
        for column in self.plan.columns.iter_mut().filter(|column| column.state.is_accepted()) {
            column.state = if column.source.is_unstreamed() { ColumnState::Unstreamed } else { ColumnState::Missing };
        }
    }
}
