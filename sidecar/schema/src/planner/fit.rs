//! Fits a plan to the target as it stands: tables and columns that arrive there, and those that go.

use super::columns::cannot_hold;
use super::{Draft, Misfit, Planner, Reach};
use crate::member::Member;
use crate::name::{Name, ident};
use crate::plan::{ColumnPlan, ColumnState, JobKind, Scope, Surplus, TablePlan, TableState};
use crate::records::{Decision, Policy};
use crate::shape::Shape;
use crate::target::{Alter, TargetColumn, TargetTable};
use crate::types::Type;

impl Planner<'_> {
    /// Plans for a table that a person listed. With a [`Misfit`], the plan is only fit to be shown.
    pub fn join(&mut self, member: &Member, shape: &Shape) -> (TablePlan, Result<(), Misfit>) {
        let mut plan = TablePlan::blank(member.id, shape);
        let result = self.draft(member, &Decision::default(), &mut plan, |planner, d| {
            (d.plan.target, d.plan.mapped_table) = (planner.own_table(member, &shape.name), member.target.clone());
            for column in &shape.columns {
                let mapping = member.mapping_like(shape.oid, column);
                d.plan.mapped.extend(mapping.map(|name| (column.number, name.clone())));
                let target = d.own_name(column);
                d.plan.columns.push(ColumnPlan { target, ..ColumnPlan::new(column, ColumnState::Missing) });
            }
            d.plan.state = TableState::Missing;
            d.plan.surplus = member.retains.then_some(Surplus::Retained);
            planner.take_selection(d);
            planner.take_derivations(d);
            planner.arrive(d, false);
            planner.outcome(d, d.absent)
        });
        (plan, result)
    }

    /// Gives up the target tables of a table that has been removed from the sync.
    pub fn release(&mut self, plan: &TablePlan) {
        self.world
            .reclaim(plan.claims().map(|(name, _)| name.clone()).collect(), &TablePlan::blank(plan.id, &plan.shape));
    }

    /// Carries what has appeared at the target, and forgets retained things that have gone from it.
    pub fn gain(&mut self, member: &Member, plan: &mut TablePlan) -> Result<(), Misfit> {
        self.draft(member, &Decision::default(), plan, |planner, d| {
            planner.take_mappings(d);
            let is_kept = |name: &Name| {
                planner.world.table(name).is_some() && planner.world.claim(name).is_none_or(|claim| !claim.live)
            };
            d.plan.retired.retain(is_kept);
            match d.plan.state {
                TableState::Retained if !is_kept(&d.plan.target) => d.plan.state = TableState::Gone,
                TableState::Missing => planner.arrive(d, false),
                TableState::Carried => planner.gain_columns(d),
                _ => {}
            }
            planner.outcome(d, false)
        })
    }

    /// Stops writing what the target no longer has, or can no longer hold.
    pub fn lose(&mut self, member: &Member, plan: &mut TablePlan) -> Result<(), Misfit> {
        if plan.state != TableState::Carried {
            return Ok(());
        }
        self.draft(member, &Decision::default(), plan, |planner, d| {
            let mut lost = false;
            for place in 0..d.plan.columns.len() {
                let column = &d.plan.columns[place];
                let state = match (column.state, planner.actual(d, &column.target)) {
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
                (d.plan.columns[place].state, d.plan.columns[place].seam) = (state, None);
            }
            let theirs = planner.world.table(&d.plan.target);
            // Another sync's rows are not this one's to delete, should the table come back.
            let is_taken = theirs.as_ref().is_some_and(|theirs| theirs.objection().is_some());
            if theirs.is_none() || is_taken || !d.has_key() {
                let written = d.plan.written.filter(|_| d.plan.surplus.is_none() && !is_taken);
                let retained = d.plan.surplus.filter(|surplus| *surplus == Surplus::Retained);
                planner.end_lineage(d);
                d.leave_missing();
                (d.plan.written, d.plan.surplus) = (written, retained);
            }
            planner.outcome(d, lost)
        })
    }

    /// The error, if the plan has a misfit, or something `absent` that the policy doesn't allow.
    fn outcome(&self, d: &Draft, absent: bool) -> Result<(), Misfit> {
        let (source, target) = (&d.plan.shape.name, &d.plan.target);
        if let Some(refusal) = d.refusal.as_ref().filter(|_| absent && self.settings.policy == Policy::Fail) {
            return Err(Misfit(refusal.to_string()));
        }
        let missing =
            d.plan.columns.iter().find(|column| matches!(column.state, ColumnState::Missing | ColumnState::Lost));
        let problem = match (&d.misfit, missing) {
            (Some(misfit), _) => format!("{source} doesn't fit {target}: {misfit}"),
            _ if !absent || self.settings.policy != Policy::Fail => return Ok(()),
            (_, Some(column)) if self.world.table(target).is_some() => {
                format!(
                    "column {source}.{} is missing from {target}, and the policy is fail",
                    ident(&column.source.name)
                )
            }
            _ => format!("target table {target} is missing, and the policy is fail"),
        };
        let retyped = d.alters.iter().find_map(|alter| match alter {
            Alter::Retype { column, .. } => d.plan.holder(usize::MAX, column),
            _ => None,
        });
        if let Some(column) = retyped {
            return Err(Misfit(format!("{problem}. {}", self.another_column(d.plan, column))));
        }
        let fix = match self.dialect.script(&d.alters) {
            script if script.is_empty() => {
                format!("Run datasync.target_ddl({}) at the target.", crate::literal(&self.settings.name))
            }
            script => format!("Run this at the target: {}", script.join(" ")),
        };
        Err(Misfit(format!("{problem}. {fix}")))
    }

    /// The target's column of that name, if the table is carried.
    pub(super) fn actual(&self, d: &Draft, name: &str) -> Option<TargetColumn> {
        self.world.table(&d.plan.target).filter(|_| d.plan.state == TableState::Carried)?.column(name).cloned()
    }

    /// What it takes for `theirs` to hold every value of `ty` and lose none of its own.
    pub(super) fn room(&self, table: &Name, theirs: &TargetColumn, ty: &Type) -> Option<Vec<Alter>> {
        let widen = || vec![Alter::Widen { table: table.clone(), column: theirs.name.clone(), ty: ty.clone() }];
        self.dialect.holds(&theirs.ty, ty).or_else(|| theirs.ty.widens_to(ty).then(widen))
    }

    /// An identity column can neither hold NULL nor take just any type.
    pub(super) fn unnumbering(table: &Name, theirs: &TargetColumn) -> Option<Alter> {
        theirs.identity.map(|_| Alter::DropIdentity { table: table.clone(), column: theirs.name.clone() })
    }

    /// What it takes for `theirs` to hold NULL.
    pub(super) fn relaxing(table: &Name, theirs: &TargetColumn) -> Vec<Alter> {
        let (column, ty) = (theirs.name.clone(), theirs.ty.clone());
        let column = theirs.not_null.then(|| Alter::DropNotNull { table: table.clone(), column, ty });
        let domains = theirs.ty.not_null_domains().into_iter().map(|domain| Alter::RelaxDomain(domain.bare.clone()));
        Self::unnumbering(table, theirs).into_iter().chain(column).chain(domains).collect()
    }

    /// Brings an accepted column to the target, as far as that is allowed.
    pub(super) fn carry(&mut self, d: &mut Draft, place: usize) {
        let ColumnPlan { source, target, .. } = d.plan.columns[place].clone();
        let table = d.plan.target.clone();
        if let Some(refusal) = self.column_refusal(d.plan, place).filter(|_| !source.is_unstreamed()) {
            (d.refusal, d.absent) = (Some(refusal), true);
            return d.plan.columns[place].state = ColumnState::Missing;
        }
        let actual = self.actual(d, &target);
        if let Some(theirs) = &actual {
            // The target's own letter case.
            d.plan.columns[place].target = theirs.name.clone();
        }
        d.plan.columns[place].state = match actual {
            Some(theirs) if theirs.generated => ColumnState::Derived,
            _ if source.is_unstreamed() => ColumnState::Unstreamed,
            _ if d.leaving || d.plan.state != TableState::Carried => ColumnState::Missing,
            Some(theirs) => {
                let room = self.room(&table, &theirs, &source.ty);
                let fits = room.as_ref().is_some_and(|alters| alters.iter().all(|alter| self.permits(d, alter)));
                if !fits && room.as_ref().is_none_or(|alters| alters.iter().any(|alter| alter.table().is_some())) {
                    d.misfit = Some(cannot_hold(&target, &theirs.ty, &source.ty));
                }
                match room {
                    Some(alters) => self.need(d, alters),
                    None => {
                        let (ty, alters) = self.dialect.column_type(&source.ty, &|bare| self.world.ty(bare));
                        d.alters.extend(alters.into_iter().chain([Alter::Retype {
                            table: table.clone(),
                            column: target,
                            ty,
                        }]));
                        d.unmet = true;
                    }
                }
                if !source.refuses_null() && !d.plan.shape.key.contains(&source.number) {
                    self.need(d, Self::relaxing(&table, &theirs));
                }
                ColumnState::Synced
            }
            None => {
                let (ty, mut alters) = self.dialect.column_type(&source.ty, &|bare| self.world.ty(bare));
                alters.push(Alter::AddColumn { table, column: target, ty });
                if self.create(d, alters) { ColumnState::Synced } else { ColumnState::Missing }
            }
        };
    }

    fn gain_columns(&mut self, d: &mut Draft) {
        let Some(table) = self.world.table(&d.plan.target) else {
            if d.reach == Reach::Everything {
                d.leave_missing();
                self.arrive(d, false);
            }
            return;
        };
        d.plan.written = table.oid;
        d.plan.columns.retain(|column| column.state != ColumnState::Retained || table.column(&column.target).is_some());
        for place in 0..d.plan.columns.len() {
            let column = &d.plan.columns[place];
            let theirs = table.column(&column.target);
            let fits = |theirs: &TargetColumn| {
                let room = self.room(&table.name, theirs, &column.source.ty);
                theirs.generated || room.is_some_and(|alters| alters.is_empty() || d.reach == Reach::Everything)
            };
            let arrives = match column.state {
                ColumnState::Missing => theirs.is_none_or(fits),
                ColumnState::Lost => theirs.map_or(d.reach == Reach::Everything, fits),
                ColumnState::Unstreamed => theirs.is_some_and(|theirs| theirs.generated),
                // `target_ddl` mends all that differs, whether or not the sidecar has noticed it yet.
                ColumnState::Synced => d.reach == Reach::Everything && theirs.is_none_or(fits),
                _ => false,
            };
            if arrives {
                self.carry(d, place);
                self.open_seam(d, place, true);
            } else if self.settings.auto_backfill && column.seam.is_some_and(|seam| !seam.handled) {
                self.open_seam(d, place, true);
            }
        }
    }

    /// Starts to carry a missing table, if the target has it or may get it. To `adopt` it is to replace its rows.
    pub(super) fn arrive(&mut self, d: &mut Draft, adopt: bool) {
        let mut key = d.plan.shape.key.iter().filter_map(|&number| d.plan.place_of(number));
        let refusal = self.table_refusal(d.plan).or_else(|| key.find_map(|place| self.column_refusal(d.plan, place)));
        d.plan.displaced = self.objection_to_move(d.plan, &d.plan.target).is_some();
        if refusal.is_some() {
            (d.refusal, d.absent) = (refusal, true);
            return d.leave_missing();
        }
        let Some(theirs) = self.world.table(&d.plan.target).or_else(|| self.create_table(d)) else {
            return d.leave_missing();
        };
        d.plan.target = theirs.name.clone();
        let key: Vec<String> = d.plan.target_key().into_iter().map(str::to_owned).collect();
        let key: Vec<&str> = key.iter().map(String::as_str).collect();
        let has_key = key.iter().all(|name| theirs.column(name).is_some());
        d.plan.state = TableState::Carried;
        let is_filled = |name: &&str| theirs.name.is_flat() || theirs.column(name).is_some_and(|c| c.not_null);
        let keyed = has_key && theirs.enforces(&key) && key.iter().all(is_filled);
        let empties = adopt && !key.is_empty() && !keyed;
        if empties {
            // Its rows can't be found by the new key.
            self.run(d, Alter::Empty { table: theirs.name.clone(), partitioned: theirs.partitioned });
        }
        for place in 0..d.plan.columns.len() {
            let column = &d.plan.columns[place];
            match (column.state, theirs.column(&column.target)) {
                (ColumnState::Retained, Some(kept)) if !kept.generated => {
                    self.need(d, Self::relaxing(&theirs.name, kept))
                }
                (state, _) if state.is_accepted() || state == ColumnState::Unstreamed => self.carry(d, place),
                _ => {}
            }
        }
        if !d.has_key() {
            d.unmet |= adopt;
            return d.leave_missing();
        }
        let has_rows = theirs.has_rows.0 && !empties;
        // A table that comes back has missed the source's deletes.
        let is_back = theirs.oid.is_some() && theirs.oid == d.plan.written;
        let is_ours = adopt || is_back;
        (d.plan.surplus, d.plan.written) =
            ((has_rows && !is_ours).then(|| d.plan.surplus.unwrap_or(Surplus::Found)), theirs.oid);
        // A keyless table's copy owns the whole target if it starts out empty, so a repeat can replace what it wrote.
        let prune = if key.is_empty() { is_ours || !has_rows } else { is_ours && !empties };
        self.queue(d, JobKind::Copy, Scope { prune, ..Scope::default() });
    }

    fn create_table(&mut self, d: &mut Draft) -> Option<std::sync::Arc<TargetTable>> {
        let key = d.plan.target_key();
        let (mut alters, mut columns) = (Vec::new(), Vec::new());
        for (place, column) in d.plan.columns.iter().enumerate() {
            if !column.state.is_accepted()
                || column.source.is_unstreamed()
                || self.column_refusal(d.plan, place).is_some()
            {
                continue;
            }
            let (ty, first) = self.dialect.column_type(&column.source.ty, &|bare| self.world.ty(bare));
            alters.extend(first);
            let is_key = key.contains(&column.target.as_str());
            let ty = if is_key { self.dialect.key_type(ty) } else { ty };
            columns.push(TargetColumn { not_null: is_key, ..TargetColumn::plain(&column.target, ty) });
        }
        let unique = (!key.is_empty()).then(|| key.iter().map(|&name| name.to_owned()).collect()).into_iter().collect();
        let name = d.plan.target.clone();
        alters.push(Alter::CreateTable(TargetTable { name, columns, unique, ..TargetTable::default() }));
        self.create(d, alters).then(|| self.world.table(&d.plan.target)).flatten()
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
