//! The gate: decides whether a transaction may pass, and under which plan.
//!
//! Nothing of a transaction is written before all of it has been judged, and all before it has been committed. So if
//! it may not pass, the sink is exactly at the transaction before, and the sync only has to stop reading. Shapes come
//! from the stream and decisions from the catalog, and the gate works the changes out itself: a change row only
//! holds the decision, and is made here if capture didn't make it.

mod ddl;

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{
    Change, ChangeRow, Class, ColumnState, JobKind, MayAlter, NewChange, NewJob, Planner, Policy, Route, Scope, Status,
    SyncTable, TableId, TablePlan, TableState, Verdict,
};

use self::ddl::TableDdl;
pub use self::ddl::{TransactionDdl, needs_judging, unexplained};
use crate::catalog::{ChangeCatalog, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Outcome, Plan};
use crate::tables::Tables;

/// What the gate makes of a transaction.
pub enum Judgement {
    Pass(Plan),
    /// With what `status` should say.
    Park(String),
    /// A change has been reopened or recorded, so the gate must look again.
    Again,
}

pub struct Gate<'a> {
    pub catalog: &'a dyn ChangeCatalog,
    pub config: &'a Config,
    pub tables: &'a Tables,
    /// The transaction to judge. With none, the plans are only fitted to the settings and the target.
    pub ddl: Option<&'a TransactionDdl>,
    /// Whether to fit every table to the target, and not just those of `ddl`.
    pub everything: bool,
    /// Whether the target may be altered for tables and columns that are missing.
    pub may_fit: bool,
    /// The number of the plan that it would pass under.
    pub number: i64,
}

impl Gate<'_> {
    /// Judges the transaction. It fails if the policy is `fail` and the target doesn't fit.
    pub async fn judge(&self) -> Result<Judgement> {
        let Some(changes) = self.change_rows().await? else { return Ok(Judgement::Again) };
        let (plan, verdicts) = self.plan(&changes);
        let blocked = || verdicts.iter().filter(|(_, verdict)| verdict.route.blocks());
        if let Some((change, verdict)) = blocked()
            .find(|(change, verdict)| verdict.route == Route::Reopen && change.decision.status == Status::Approved)
        {
            let reason = verdict.blocker.as_ref().map_or("", |blocker| &blocker.message);
            self.catalog.note_failure(change.id, reason, true).await?;
            return Ok(Judgement::Again);
        }
        let text = |(change, verdict): &(&ChangeRow, Verdict)| {
            format!("{} ({}): {}. {}", change.id, change.body.class(), change.summary, verdict.detail)
        };
        if let Some(failing) = blocked().find(|(_, verdict)| verdict.route == Route::Fail) {
            return Err(Error::new(
                ErrorKind::Blocked,
                format!("the policy is fail, and the target doesn't fit change {}", text(failing)),
            ));
        }
        if let Some(first) = blocked().min_by_key(|(change, verdict)| (verdict.route != Route::Wait, change.id)) {
            let advice = match first.1.route {
                _ if first.1.action.is_none() => String::new(),
                Route::Wait
                    if !first.1.awaits_ddl
                        || first.0.body.class() == Class::Breaking
                        || self.config.settings.policy == Policy::Approve =>
                {
                    format!(" To decide it: SELECT datasync.approve({});", first.0.id)
                }
                _ => String::new(),
            };
            return Ok(Judgement::Park(format!("Parked at change {}{advice}", text(first))));
        }
        plan.map(Judgement::Pass)
    }

    /// For each synced table, the rows of the changes that are to be judged. `None` if the catalog first had to be mended.
    async fn change_rows(&self) -> Result<Option<BTreeMap<TableId, Vec<ChangeRow>>>> {
        let xid = self.ddl.map_or(0, |ddl| ddl.xid);
        let mut stored: BTreeMap<TableId, Vec<ChangeRow>> = BTreeMap::new();
        for row in self.catalog.changes(xid).await? {
            stored.entry(row.table_id).or_default().push(row);
        }
        let mut judged = BTreeMap::new();
        let mut whole = true;
        for (id, sync_table) in &self.config.sync_tables {
            let mut rows = stored.remove(id).unwrap_or_default();
            let mut ours: Vec<ChangeRow> = rows.extract_if(.., |row| row.held).collect();
            whole &= self.record_withheld(sync_table, &ours).await?;
            if let Some(table_ddl) = self.ddl.and_then(|ddl| ddl.tables.get(id)) {
                for change in table_ddl.changes(sync_table) {
                    let found = |is_own: bool| {
                        rows.iter().position(|row| row.body.matches(&change) && (row.xid == xid) == is_own)
                    };
                    match (found(true), found(false).filter(|_| table_ddl.facts.unseen)) {
                        (Some(index), twin) => {
                            // A comparison with the live catalog has found it at the same time.
                            let is_repeat = |twin: &&ChangeRow| {
                                twin.summary == rows[index].summary && twin.decision.status == Status::Pending
                            };
                            if let Some(twin) = twin.map(|twin| &rows[twin]).filter(is_repeat) {
                                self.catalog.delete_change(twin.id).await?;
                            }
                            ours.push(ChangeRow { body: change, ..rows.remove(index) });
                            continue;
                        }
                        (None, Some(index)) => self.catalog.backdate(rows.remove(index).id, xid).await?,
                        (None, None) => {
                            let Some(shape) = table_ddl.after().or(table_ddl.before()) else { continue };
                            let unseen = !matches!(change, Change::Truncate { removed: false, .. });
                            self.catalog
                                .record(&NewChange {
                                    reached: true,
                                    ..NewChange::new(sync_table, xid, &shape.name, &change, unseen)
                                })
                                .await?;
                        }
                    }
                    whole = false;
                }
            }
            for row in rows.iter().filter(|row| row.xid == xid) {
                self.catalog.delete_change(row.id).await?;
            }
            judged.insert(*id, ours);
        }
        Ok(whole.then_some(judged))
    }

    /// Gives each withheld column that came with a replacement table a change to approve. True if none needed one.
    async fn record_withheld(&self, sync_table: &SyncTable, held: &[ChangeRow]) -> Result<bool> {
        let Some(plan) = self.tables.plan(sync_table.id).filter(|plan| plan.is_accepted()) else { return Ok(true) };
        let mut whole = true;
        for column in plan.columns_in(ColumnState::Withheld) {
            let change = Change::AddColumn { column: column.source.clone(), required: false, filled: true };
            if !held.iter().any(|row| row.body.matches(&change)) {
                self.catalog
                    .record(&NewChange {
                        held: true,
                        ..NewChange::new(sync_table, 0, &plan.shape.name, &change, false)
                    })
                    .await?;
                whole = false;
            }
        }
        Ok(whole)
    }

    /// The next plan, unless the target can't take it, and the verdict on each change.
    fn plan<'c>(
        &self,
        changes: &'c BTreeMap<TableId, Vec<ChangeRow>>,
    ) -> (Result<Plan>, Vec<(&'c ChangeRow, Verdict)>) {
        let Config { settings, sync_tables, .. } = self.config;
        let fitting = if self.may_fit { MayAlter::PerSettings } else { MayAlter::Nothing };
        let mut planner = Planner::new(settings, self.tables, fitting, self.number);
        let mut plan = Plan { number: self.number, xid: self.ddl.map(|ddl| ddl.xid), ..Plan::default() };
        for removed in self.tables.plans().filter(|table| !sync_tables.contains_key(&table.id)) {
            planner.release_claims(removed);
            plan.removed.push(removed.id);
        }

        let mut verdicts = Vec::new();
        let mut fits = Ok(());
        for (id, sync_table) in sync_tables {
            let table_ddl = self.ddl.and_then(|ddl| ddl.tables.get(id));
            let rows = &changes[id];
            if table_ddl.is_none() && !self.everything {
                continue;
            }
            let old = self.tables.plan(*id);
            let mut table = match (old, table_ddl.and_then(|table_ddl| table_ddl.after())) {
                (Some(old), _) => TablePlan::clone(old),
                (None, Some(shape)) if rows.is_empty() => {
                    let (table, joined) = planner.join(sync_table, shape);
                    fits = fits.and(joined);
                    table
                }
                (None, Some(shape)) => TablePlan::blank(*id, shape),
                (None, None) => continue,
            };
            planner.follow_asides(sync_table, &mut table, self.config.open_changes.get(id).map_or(&[], Vec::as_slice));
            table
                .former_parent
                .and_then(|id| sync_tables.get(&id))
                .into_iter()
                .for_each(|parent| planner.note_parent(parent));
            // A blocker now may be just what the changes are about, so only the one after them counts.
            if !rows.is_empty() {
                planner.fit_to_additions(sync_table, &mut table).ok();
            }
            planner.may_alter = MayAlter::PerSettings;
            let (held, arriving): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.held);
            for group in [held, arriving] {
                for (id, verdict) in planner.judge(sync_table, &mut table, group.clone()) {
                    verdicts.extend(group.iter().find(|row| row.id == id).map(|&row| (row, verdict)));
                }
            }
            planner.may_alter = fitting;
            if let Some(table_ddl) = table_ddl {
                table.update_shape(table_ddl.after());
                table.shape_id = table_ddl.shape_id;
            }
            fits = fits
                .and(planner.fit_to_additions(sync_table, &mut table))
                .and(planner.fit_to_losses(sync_table, &mut table));
            if table_ddl.is_some_and(TableDdl::needs_resync)
                && table.state == TableState::Carried
                && !planner.ended.contains(id)
            {
                let scope = Scope { prune: table.surplus.is_none(), ..Scope::default() };
                planner.jobs.push(NewJob { table_id: *id, kind: JobKind::Resync, scope });
            }
            if table_ddl.is_some() || old.is_none_or(|old| **old != table) {
                plan.tables.push(table);
            }
        }

        for (id, name) in &planner.released {
            if plan.tables.iter().all(|table| table.id != *id) && sync_tables.contains_key(id) {
                plan.tables.extend(self.tables.plan(*id).map(|table| TablePlan::clone(table)));
            }
            plan.tables.iter_mut().filter(|table| table.id == *id).for_each(|table| table.release(name));
        }

        let blame = |index| verdicts.iter().find(|(_, verdict)| verdict.alters.contains(&index)).map(|(row, _)| row.id);
        plan.alters = planner.alters.into_iter().enumerate().map(|(index, alter)| (alter, blame(index))).collect();
        plan.jobs = planner.jobs;
        plan.cleared = planner.cleared;
        plan.ended = planner.ended.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        // The stream is past a withheld column, so one that can't be carried yet holds nothing up.
        verdicts.retain(|(row, verdict)| !row.held || verdict.route != Route::Withhold);
        plan.outcomes = (verdicts.iter())
            .map(|(row, Verdict { route, fit, action, detail, has_standing_approval, .. })| Outcome {
                id: row.id,
                route: *route,
                fit: *fit,
                action: *action,
                approved_by: settings.auto_approved_by.clone().filter(|_| *has_standing_approval),
                summary: row.summary.clone(),
                detail: detail.clone(),
            })
            .collect();
        (fits.map(|()| plan).map_err(Error::from), verdicts)
    }
}
