//! The next plan in the making: the planner, and what it has made of each table so far.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{
    Action, Blocker, Change, ChangeRow, JobKind, Lsn, MayAlter, NewJob, Planner, Route, Scope, Shape, SyncTable,
    TableId, TablePlan, TableState, Verdict,
};
use foldhash::HashSet;

use crate::catalog::Config;
use crate::plan::{Outcome, Plan, Retention};
use crate::tables::Tables;

/// What a transaction does to a table's shape.
pub struct Passage<'a> {
    /// Where it committed.
    pub lsn: Lsn,
    pub after: Option<&'a Shape>,
    pub shape_id: i64,
    pub needs_resync: bool,
}

pub struct Draft<'a> {
    config: &'a Config,
    tables: &'a Tables,
    catching_up: &'a HashSet<TableId>,
    pub planner: Planner<'a>,
    /// How far the target may be altered for tables and columns that are missing.
    fitting: MayAlter,
    /// The plans that differ from those in force.
    changed: BTreeMap<TableId, TablePlan>,
    pub verdicts: Vec<(ChangeRow, Verdict)>,
    retained: Vec<Retention>,
    /// The first table that the target can't take.
    pub misfit: Option<(TableId, Blocker)>,
}

impl<'a> Draft<'a> {
    pub fn new(
        config: &'a Config,
        tables: &'a Tables,
        catching_up: &'a HashSet<TableId>,
        fitting: MayAlter,
        number: i64,
    ) -> Self {
        let planner = Planner::new(&config.settings, tables, fitting, number);
        Self {
            config,
            tables,
            catching_up,
            planner,
            fitting,
            changed: BTreeMap::new(),
            verdicts: Vec::new(),
            retained: Vec::new(),
            misfit: None,
        }
    }

    /// The table's plan so far.
    pub fn plan(&self, id: TableId) -> Option<&TablePlan> {
        self.changed.get(&id).or_else(|| self.tables.plan(id).map(|plan| &**plan))
    }

    /// The changes that the stream can't pass, with the one that a person should see first at the front.
    pub fn blocked(&self) -> Vec<&(ChangeRow, Verdict)> {
        let mut blocked: Vec<_> = self.verdicts.iter().filter(|(_, verdict)| verdict.route.blocks()).collect();
        blocked.sort_by_key(|(change, verdict)| (verdict.route != Route::Wait, change.deferred, change.id));
        blocked
    }

    /// Takes a table past a transaction's changes, if there is one, and fits it to the settings and the target.
    pub fn advance(&mut self, sync_table: &SyncTable, passage: Option<Passage>, rows: &[ChangeRow]) {
        let id = sync_table.id;
        let old = self.plan(id).cloned();
        let mut fits = Ok(());
        let mut table = match (old.clone(), passage.as_ref().and_then(|passage| passage.after)) {
            (Some(old), _) => old,
            (None, Some(shape)) if rows.is_empty() => {
                let (table, joined) = self.planner.join(sync_table, shape);
                fits = joined;
                table
            }
            (None, Some(shape)) => TablePlan::blank(id, shape),
            (None, None) => return,
        };
        if !self.changed.contains_key(&id) {
            self.follow_asides(sync_table, &mut table);
        }
        let first_verdict = self.verdicts.len();
        let endings = self.planner.ended.len();
        self.judge(sync_table, &mut table, rows);
        let retentions = self.retained.len();
        if let Some(passage) = &passage {
            self.retained.extend(self.verdicts[first_verdict..].iter().filter_map(|it| retention(it, passage.lsn)));
            table.update_shape(passage.after);
            table.shape_id = passage.shape_id;
        }
        let has_ended = self.planner.ended.len() > endings;
        if let Some(old) = old.as_ref().filter(|old| old.state == TableState::Carried && passage.is_some())
            && (self.tables.hold(id).is_some_and(|hold| hold.has_writes) || self.catching_up.contains(&id))
        {
            table.note_incomplete(old, has_ended, self.retained.len() > retentions);
        }

        let fits = fits
            .and(self.planner.fit_to_additions(sync_table, &mut table))
            .and(self.planner.fit_to_losses(sync_table, &mut table));
        self.misfit = self.misfit.take().or(fits.err().map(|blocker| (id, blocker)));
        if passage.as_ref().is_some_and(|passage| passage.needs_resync) && !self.planner.ended.contains(&id) {
            self.planner.jobs.extend(rereading(&table));
        }
        if passage.is_some() || old.as_ref() != Some(&table) {
            self.changed.insert(id, table);
        }
    }

    /// Takes a table's plan to the names under which a person has set its target, or columns of that, aside.
    pub fn follow(&mut self, sync_table: &SyncTable) {
        let Some(old) = self.tables.plan(sync_table.id) else { return };
        let mut table = TablePlan::clone(old);
        self.follow_asides(sync_table, &mut table);
        if table != **old {
            self.changed.insert(sync_table.id, table);
        }
    }

    fn follow_asides(&mut self, sync_table: &SyncTable, table: &mut TablePlan) {
        let changes = self.config.open_changes.get(&sync_table.id).map_or(&[][..], Vec::as_slice);
        self.planner.follow_asides(sync_table, table, changes);
    }

    fn judge(&mut self, sync_table: &SyncTable, table: &mut TablePlan, rows: &[ChangeRow]) {
        let planner = &mut self.planner;
        if let Some(parent) = table.former_parent.and_then(|id| self.config.sync_tables.get(&id)) {
            planner.note_parent(parent);
        }
        // A blocker now may be just what the changes are about, so only the one after them counts.
        if !rows.is_empty() {
            planner.fit_to_additions(sync_table, table).ok();
        }
        planner.may_alter = MayAlter::PerSettings;
        let (withheld, arriving): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.held);
        for group in [withheld, arriving] {
            for (id, verdict) in planner.judge(sync_table, table, group.clone()) {
                self.verdicts.extend(group.iter().find(|row| row.id == id).map(|&row| (row.clone(), verdict)));
            }
        }
        planner.may_alter = self.fitting;
    }

    /// Fills in `plan`.
    pub fn finish(mut self, plan: Plan) -> Plan {
        for (id, name) in self.planner.released.iter().filter(|(id, _)| self.config.sync_tables.contains_key(id)) {
            let Some(mut table) =
                self.changed.remove(id).or_else(|| self.tables.plan(*id).map(|it| TablePlan::clone(it)))
            else {
                continue;
            };
            table.release(name);
            self.changed.insert(*id, table);
        }
        let Self { config, planner, changed, verdicts, retained, .. } = self;
        let blame = |index| verdicts.iter().find(|(_, verdict)| verdict.alters.contains(&index)).map(|(row, _)| row.id);
        let outcome = |(row, verdict): &(ChangeRow, Verdict)| Outcome {
            id: row.id,
            route: verdict.route,
            fit: verdict.fit,
            action: verdict.action,
            approved_by: config.settings.auto_approved_by.clone().filter(|_| verdict.has_standing_approval),
            summary: row.summary.clone(),
            detail: verdict.detail.clone(),
        };
        Plan {
            tables: changed.into_values().collect(),
            alters: planner.alters.into_iter().enumerate().map(|(index, alter)| (alter, blame(index))).collect(),
            jobs: planner.jobs,
            cleared: planner.cleared,
            retained,
            ended: planner.ended.into_iter().collect::<BTreeSet<_>>().into_iter().collect(),
            // The stream is past a withheld column, so one that can't be carried yet holds nothing up.
            outcomes: verdicts
                .iter()
                .filter(|(row, verdict)| !row.held || verdict.route != Route::Withhold)
                .map(outcome)
                .collect(),
            ..plan
        }
    }
}

/// The rows that a verdict keeps at the target, if it is on their removal at `lsn`.
fn retention((row, verdict): &(ChangeRow, Verdict), lsn: Lsn) -> Option<Retention> {
    let Change::Truncate { leaves, removed } = &row.body else { return None };
    let partitions = removed.then(|| leaves.iter().map(|leaf| leaf.oid).collect());
    (verdict.action == Some(Action::Retain)).then_some(Retention { table_id: row.table_id, lsn, partitions })
}

/// The job that reads all of a table again, if it is carried. It spares the rows that the target has besides the source's.
pub fn rereading(table: &TablePlan) -> Option<NewJob> {
    let scope = Scope { prune: table.surplus.is_none(), ..Scope::default() };
    (table.state == TableState::Carried).then_some(NewJob { table_id: table.id, kind: JobKind::Resync, scope })
}
