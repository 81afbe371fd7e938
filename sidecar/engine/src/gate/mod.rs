//! The gate: decides whether a transaction may pass, and under which plan.
//!
//! Nothing of a transaction is written before all of it has been judged, and all before it has been committed. So if
//! it may not pass, the sink is exactly at the transaction before, and the sync only has to stop reading. Shapes come
//! from the stream and decisions from the catalog, and the gate works the changes out itself: a change row only
//! holds the decision, and is made here if capture didn't make it.

mod ddl;
mod draft;
mod release;

use std::collections::BTreeMap;

use datasync_schema::{
    Change, ChangeRow, Class, ColumnState, Lsn, MayAlter, NewChange, Policy, Route, Status, SyncTable, TableId, Verdict,
};
use foldhash::HashSet;

pub use self::ddl::{TransactionDdl, needs_judging, unexplained};
use self::draft::{Draft, Passage};
use crate::catalog::{Catalog, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Plan;
use crate::tables::Tables;

/// What the gate makes of a transaction.
pub enum Judgement {
    Pass(Box<Plan>),
    /// With what `status` should say.
    Park(String),
    /// A change has been reopened or recorded, or a table held, so the gate must look again.
    Again,
}

/// What the planner makes of some tables.
enum Prospect {
    Go(Box<Plan>),
    /// With the tables that block, and the words after "Parked at".
    Stay(Vec<TableId>, String),
    /// The action that a change was approved with isn't possible, for this reason.
    Reopen(i64, String),
}

pub struct Gate<'a> {
    pub catalog: &'a dyn Catalog,
    pub config: &'a Config,
    pub tables: &'a Tables,
    /// The tables that have yet to catch up after a hold.
    pub catching_up: &'a HashSet<TableId>,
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
        if let Some((table_id, detail)) = self.rival_of_held(&changes) {
            return self.park(&[table_id], &detail, true).await;
        }
        match self.prospect(&changes)? {
            Prospect::Go(plan) => Ok(Judgement::Pass(plan)),
            Prospect::Stay(table_ids, detail) => self.park(&table_ids, &detail, false).await,
            Prospect::Reopen(id, reason) => self.reopen(id, &reason).await,
        }
    }

    fn prospect(&self, changes: &BTreeMap<TableId, Vec<ChangeRow>>) -> Result<Prospect> {
        let (draft, plan) = self.plan(changes);
        let blocked = draft.blocked();
        if let Some(failing) = blocked.iter().find(|(_, verdict)| verdict.route == Route::Fail) {
            let message = format!("the policy is fail, and the target doesn't fit {}", self.worded(failing));
            return Err(Error::new(ErrorKind::Blocked, message).of_table(failing.0.table_id));
        }
        match (self.obstacle(&blocked), &draft.misfit) {
            (Some(obstacle), _) => Ok(obstacle),
            (None, Some((table_id, blocker))) => Err(Error::from(blocker.clone()).of_table(*table_id)),
            (None, None) => Ok(Prospect::Go(Box::new(draft.finish(plan)))),
        }
    }

    /// What comes of the changes that block, if there are any.
    fn obstacle(&self, blocked: &[&(ChangeRow, Verdict)]) -> Option<Prospect> {
        let is_void = |(change, verdict): &&&(ChangeRow, Verdict)| {
            verdict.route == Route::Reopen && change.decision.status == Status::Approved
        };
        Some(match blocked.iter().find(is_void) {
            Some((change, verdict)) => {
                Prospect::Reopen(change.id, verdict.blocker.iter().map(|blocker| &*blocker.message).collect())
            }
            None => Prospect::Stay(
                blocked.iter().map(|(change, _)| change.table_id).collect(),
                self.worded(blocked.first()?),
            ),
        })
    }

    /// Parks for the sake of some tables, unless it is time to hold them.
    async fn park(&self, table_ids: &[TableId], detail: &str, must_hold: bool) -> Result<Judgement> {
        if self.catalog.hold_blocking(table_ids, detail, must_hold).await? {
            tracing::warn!("holding a table at {detail}");
            return Ok(Judgement::Again);
        }
        Ok(Judgement::Park(format!("Parked at {detail}")))
    }

    async fn reopen(&self, id: i64, reason: &str) -> Result<Judgement> {
        self.catalog.note_failure(id, reason, true).await.map(|()| Judgement::Again)
    }

    /// A change that blocks, and what to do about it, as the words after "Parked at".
    fn worded(&self, (change, verdict): &(ChangeRow, Verdict)) -> String {
        let class = change.body.class();
        let needs_approval =
            !verdict.awaits_ddl || class == Class::Breaking || self.config.settings.policy == Policy::Approve;
        let mut text = format!("change {} ({class}): {}. {}", change.id, change.summary, verdict.detail);
        if verdict.route == Route::Wait && verdict.action.is_some() && needs_approval {
            text += &format!(" To decide it: SELECT datasync.approve({});", change.id);
        }
        text
    }

    /// A table that takes a name which a held one has had, and so can't go on before that one. With what to say of it.
    fn rival_of_held(&self, changes: &BTreeMap<TableId, Vec<ChangeRow>>) -> Option<(TableId, String)> {
        let is_held = |name| {
            self.tables
                .holds()
                .any(|hold| hold.names(self.tables.plan(hold.table_id).map(|plan| &**plan)).any(|it| it == name))
        };
        let mut free = changes.values().flatten().filter(|change| self.tables.hold(change.table_id).is_none());
        let change = free.find(|change| change.body.new_name().is_some_and(is_held))?;
        Some((
            change.table_id,
            format!("change {}: {}. A table that is held has had that name.", change.id, change.summary),
        ))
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
                            // A comparison with the live catalog has found it at the same time as the gate. Beside any other
                            // row, one that reads the same is a later change.
                            let is_repeat = |twin: &&ChangeRow| {
                                rows[index].reached
                                    && twin.summary == rows[index].summary
                                    && twin.decision.status == Status::Pending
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

    fn draft(&self) -> Draft<'_> {
        let fitting = if self.may_fit { MayAlter::PerSettings } else { MayAlter::Nothing };
        Draft::new(self.config, self.tables, self.catching_up, fitting, self.number)
    }

    /// What the planner makes of the tables that flow, and the rest of the next plan.
    fn plan(&self, changes: &BTreeMap<TableId, Vec<ChangeRow>>) -> (Draft<'_>, Plan) {
        let sync_tables = &self.config.sync_tables;
        let mut draft = self.draft();
        let mut plan = Plan { number: self.number, xid: self.ddl.map(|ddl| ddl.xid), ..Plan::default() };
        let lsn = self.ddl.map_or(Lsn::ZERO, |ddl| ddl.lsn);
        for removed in self.tables.plans().filter(|table| !sync_tables.contains_key(&table.id)) {
            draft.planner.release_claims(removed);
            plan.removed.push(removed.id);
        }
        for (id, sync_table) in sync_tables {
            let table_ddl = self.ddl.and_then(|ddl| ddl.tables.get(id));
            if let Some(hold) = self.tables.hold(*id) {
                plan.steps.extend(table_ddl.map(|it| (*id, hold.steps_with(it.step(self.number, lsn, &changes[id])))));
            } else if table_ddl.is_some() || self.everything {
                let passage = table_ddl.map(|it| Passage {
                    lsn,
                    after: it.after(),
                    shape_id: it.shape_id,
                    needs_resync: it.needs_resync(),
                });
                draft.advance(sync_table, passage, &changes[id]);
            }
        }
        (draft, plan)
    }
}
