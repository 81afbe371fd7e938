//! Decides whether a held table may go on, and gives the plans that take it there one by one.
//!
//! Nothing is applied while any of its steps needs a person, so that it stays whole until then. After the steps comes a
//! plan that fits it to the settings and the target, if it needs one, and then the plan that ends the hold.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{Change, ChangeRow, JobKind, Name, NewJob, Route, Scope, TableId, TableState};

use super::draft::{Draft, Passage, rereading};
use super::{Gate, Judgement, Prospect};
use crate::error::Result;
use crate::hold::{Cause, Hold, Step};
use crate::plan::Plan;

/// The steps of one transaction.
type Round<'a> = Vec<(TableId, &'a Step)>;

impl Gate<'_> {
    /// The next plan for the tables that are held, which is empty if none may go on.
    pub async fn release(&self) -> Result<Judgement> {
        let rows: BTreeMap<i64, ChangeRow> =
            self.catalog.changes_of_held().await?.into_iter().map(|row| (row.id, row)).collect();
        for group in self.rival_groups() {
            let prospect = match group.iter().find(|hold| hold.cause != Cause::Change) {
                Some(_) => Prospect::Stay(Vec::new(), "a change that comes after those of another held table.".into()),
                None => self.prospect_of_held(&group, &rows),
            };
            match prospect {
                Prospect::Go(plan) => return Ok(Judgement::Pass(plan)),
                Prospect::Reopen(id, reason) => return self.reopen(id, &reason).await,
                Prospect::Stay(_, detail) => {
                    for hold in group.iter().filter(|hold| hold.cause == Cause::Change) {
                        self.catalog.set_hold_detail(hold.table_id, &detail).await?;
                    }
                }
            }
        }
        Ok(Judgement::Pass(Box::default()))
    }

    /// The held tables, with those together that have had the same [name](Hold::names).
    fn rival_groups(&self) -> Vec<Vec<&Hold>> {
        let mut groups: Vec<(BTreeSet<&Name>, Vec<&Hold>)> = Vec::new();
        for hold in self.tables.holds().filter(|hold| self.config.sync_tables.contains_key(&hold.table_id)) {
            let own: BTreeSet<_> = hold.names(self.tables.plan(hold.table_id).map(|plan| &**plan)).collect();
            let mut joined = (own.clone(), vec![hold]);
            for (names, holds) in groups.extract_if(.., |(names, _)| !names.is_disjoint(&own)) {
                joined.0.extend(names);
                joined.1.extend(holds);
            }
            groups.push(joined);
        }
        groups.into_iter().map(|(_, holds)| holds).collect()
    }

    fn prospect_of_held(&self, group: &[&Hold], rows: &BTreeMap<i64, ChangeRow>) -> Prospect {
        // Rows are deleted under the plan that is in force, so that one must know what has been set aside by hand.
        let mut asides = self.draft();
        group.iter().for_each(|hold| asides.follow(&self.config.sync_tables[&hold.table_id]));
        let asides = asides.finish(Plan { number: self.number, ..Plan::default() });
        if !asides.is_empty() {
            return Prospect::Go(Box::new(asides));
        }

        let mut rounds: BTreeMap<i64, Round> = BTreeMap::new();
        for (hold, step) in group.iter().flat_map(|hold| hold.steps.iter().map(move |step| (hold, step))) {
            rounds.entry(step.number).or_default().push((hold.table_id, step));
        }

        // A trial of them all finds how many may go in one plan: the first, or all up to one that alters or ends a table.
        let mut trial = self.draft();
        let mut count = 0;
        let mut has_changed_plan = false;
        let mut has_steps_to_apply = false;
        for (index, round) in rounds.values().enumerate() {
            let may_go_on = trial.blocked().is_empty();
            has_steps_to_apply |= may_go_on && (has_changed_plan || !trial.planner.alters.is_empty());
            self.take_round(&mut trial, round, rows);
            let mut changes = round.iter().flat_map(|(_, step)| &step.changes);
            has_changed_plan |= changes.any(|(_, change)| !matches!(change, Change::Truncate { .. }));
            let is_plain = trial.planner.alters.is_empty() && trial.planner.ended.is_empty();
            count += usize::from(count == index && trial.blocked().is_empty() && (is_plain || index == 0));
        }
        // The DDL that a person is to run may need what the sidecar alters for earlier steps, or undo what they need. So
        // those can't wait for it.
        let mut blocked = trial.blocked();
        blocked.retain(|(_, verdict)| verdict.route != Route::AwaitTarget || !has_steps_to_apply);
        if let Some(obstacle) = self.obstacle(&blocked) {
            return obstacle;
        }

        let mut draft = self.draft();
        let mut plan = Plan { number: self.number, ..Plan::default() };
        rounds.values().take(count).for_each(|round| self.take_round(&mut draft, round, rows));
        let next = rounds.keys().nth(count).copied().unwrap_or(i64::MAX);
        for Hold { table_id, steps, .. } in group {
            if rounds.is_empty() {
                let withheld: Vec<_> =
                    rows.values().filter(|row| row.table_id == *table_id && row.held).cloned().collect();
                draft.advance(&self.config.sync_tables[table_id], None, &withheld);
            } else {
                plan.steps.push((*table_id, steps.iter().filter(|step| step.number >= next).cloned().collect()));
            }
        }
        if let Some(obstacle) = self.obstacle(&draft.blocked()) {
            return obstacle;
        } else if let Some((table_id, blocker)) = &draft.misfit {
            return Prospect::Stay(vec![*table_id], format!("a difference from its target: {blocker}"));
        }
        let mut plan = draft.finish(plan);
        if plan.is_empty() {
            plan.released = group.iter().map(|hold| hold.table_id).collect();
            plan.jobs = group.iter().filter_map(|hold| self.catch_up_job(hold)).collect();
        }
        Prospect::Go(Box::new(plan))
    }

    fn take_round(&self, draft: &mut Draft, round: &Round, rows: &BTreeMap<i64, ChangeRow>) {
        for (table_id, step) in round {
            let decided = |(id, body): &(i64, _)| Some(ChangeRow { body: Clone::clone(body), ..rows.get(id)?.clone() });
            let changes: Vec<_> = step.changes.iter().filter_map(decided).collect();
            let shape = step
                .shape
                .as_ref()
                .or(draft.plan(*table_id).map(|plan| &plan.shape))
                .filter(|_| !step.is_dropped)
                .cloned();
            let passage = Passage {
                lsn: step.lsn,
                after: shape.as_ref(),
                shape_id: step.shape_id,
                needs_resync: step.needs_resync,
            };
            draft.advance(&self.config.sync_tables[table_id], Some(passage), &changes);
        }
    }

    /// The job that brings the rows which a table has missed.
    fn catch_up_job(&self, hold: &Hold) -> Option<NewJob> {
        let plan =
            self.tables.plan(hold.table_id).filter(|plan| hold.has_writes && plan.state == TableState::Carried)?;
        let scope = Scope { keys: Some(Vec::new()), ..Scope::default() };
        if hold.has_overflowed {
            rereading(plan).map(|job| NewJob { scope: Scope { after_hold: true, ..job.scope }, ..job })
        } else {
            Some(NewJob { table_id: plan.id, kind: JobKind::CatchUp, scope })
        }
    }
}
