//! All that makes source and target differ, as `datasync.status` says it.

use super::columns::cannot_hold;
use super::{MayAlter, Planner, TargetView};
use crate::finding::Severity;
use crate::name::{Name, ident, literal, some_of};
use crate::plan::{ColumnState, Surplus, TablePlan, TableState};
use crate::settings::Settings;
use crate::sync_table::SyncTable;
use crate::target::{Rival, TargetTable};

/// The most sentences that one status holds.
const MOST: usize = 10;

pub struct Warnings {
    /// What a person should mend, with the way to do it. The most serious comes first.
    pub warning: Option<String>,
    /// The statement that mends the first, if one does.
    pub next_step: Option<String>,
    /// What they have chosen to live with.
    pub remark: Option<String>,
}

/// How much of the source a problem keeps from the target, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Table,
    /// All that is written to a table is at risk.
    Writes,
    Column,
    Rows,
    OlderValues,
    ExtraRows,
}

struct Problem {
    extent: Extent,
    text: String,
    step: Option<String>,
}

struct Inspector<'a> {
    planner: Planner<'a>,
    problems: Vec<Problem>,
    remarks: Vec<String>,
}

pub fn warnings<'p>(
    settings: &Settings,
    view: &dyn TargetView,
    plans: impl Iterator<Item = (&'p SyncTable, &'p TablePlan)>,
) -> Warnings {
    let planner = Planner::new(settings, view, MayAlter::Nothing, 0);
    let mut inspector = Inspector { planner, problems: Vec::new(), remarks: Vec::new() };
    let mut missing = Vec::new();
    for (sync_table, plan) in plans {
        inspector.inspect_retained(plan);
        if !plan.is_accepted() {
            continue;
        }
        let blockers = inspector.planner.blockers(sync_table, plan);
        let extent = if plan.state == TableState::Missing { Extent::Table } else { Extent::Column };
        for blocker in &blockers {
            inspector.note(extent, blocker.to_string(), blocker.fix.call.as_ref().map(ToString::to_string));
        }
        if let Some(theirs) = view.table(&plan.target).filter(|_| plan.state == TableState::Carried) {
            let blocked: Vec<&String> = blockers.iter().filter_map(|blocker| blocker.columns.first()).collect();
            inspector.inspect_columns(sync_table, plan, &theirs, &blocked);
            inspector.inspect_table(sync_table, plan, &theirs);
        } else if plan.state == TableState::Missing && blockers.is_empty() {
            missing.push((sync_table, plan));
        }
        for leaf in plan.shape.leaves().iter().filter(|leaf| !leaf.streams) {
            let text = format!("Partition {} is unlogged or foreign, so its changes aren't carried.", leaf.name);
            inspector.note(Extent::Rows, text, None);
        }
    }
    inspector.note_missing_tables(&missing);

    let Inspector { mut problems, remarks, .. } = inspector;
    problems.sort_by_key(|problem| problem.extent);
    let next_step = problems.first().and_then(|problem| problem.step.clone());
    let texts: Vec<String> = problems.into_iter().map(|problem| problem.text).collect();
    Warnings { warning: join(&texts), next_step, remark: join(&remarks) }
}

impl Inspector<'_> {
    fn note(&mut self, extent: Extent, text: String, step: Option<String>) {
        self.problems.push(Problem { extent, text, step });
    }

    /// Notes a problem that a call of `function` mends. `rest` is as for [`Planner::call`].
    fn note_with_call(&mut self, extent: Extent, text: &str, plan: &TablePlan, function: &'static str, rest: &str) {
        let call = self.planner.call(function, plan, rest).to_string();
        self.note(extent, format!("{text}: {call}"), Some(call));
    }

    /// Notes that the target lacks something of a table, with what mends that.
    fn note_missing(&mut self, extent: Extent, text: String, sync_table: &SyncTable, plan: &TablePlan) {
        let Planner { settings, view, .. } = &self.planner;
        let step = Some(format!("SELECT datasync.target_ddl({});", literal(&settings.name)));
        if self.problems.iter().filter(|problem| problem.extent <= extent).count() >= MOST {
            return self.note(extent, text, step);
        }
        let mut planner = Planner::new(settings, view.base, MayAlter::Everything, 0);
        let fix = match planner.fit_to_additions(sync_table, &mut plan.clone()) {
            Err(blocker) => format!(" {blocker}"),
            Ok(()) if planner.alters.is_empty() => String::new(),
            Ok(()) if planner.alters.iter().any(|alter| alter.steps() != [alter]) => {
                format!(" {}", planner.run_target_ddl())
            }
            Ok(()) => format!(" Run this at the target: {}", planner.dialect.script(&planner.alters).join(" ")),
        };
        self.note(extent, text + &fix, step);
    }

    fn note_missing_tables(&mut self, missing: &[(&SyncTable, &TablePlan)]) {
        let names: Vec<_> = missing.iter().map(|(_, plan)| &plan.shape.name).collect();
        match missing {
            [] => {}
            [(sync_table, plan)] => {
                self.note_missing(Extent::Table, format!("{} is missing at the target.", names[0]), sync_table, plan)
            }
            _ => {
                let text = format!("{} are missing at the target. {}", some_of(&names), self.planner.run_target_ddl());
                let step = format!("SELECT datasync.target_ddl({});", literal(&self.planner.settings.name));
                self.note(Extent::Table, text, Some(step));
            }
        }
    }

    /// Names what a hold has left incomplete, for as long as it is retained.
    fn inspect_retained(&mut self, plan: &TablePlan) {
        let is_retained = |name: &&Name| {
            plan.claims()
                .any(|(claimed, is_live)| claimed == *name && (!is_live || plan.surplus == Some(Surplus::Retained)))
        };
        let tables = plan.incomplete.iter().filter(is_retained).map(|name| format!("The retained rows of {name}"));
        let columns = plan.columns_in(ColumnState::Retained).filter(|column| column.incomplete && plan.is_accepted());
        let columns = columns.map(|column| format!("Retained column {}.{}", plan.target, ident(&column.target)));
        let remark = |what| format!("{what} may lack what was written while the table was held.");
        self.remarks.extend(tables.chain(columns).map(remark));
    }

    /// The columns that are `blocked` have been noted already.
    fn inspect_columns(&mut self, sync_table: &SyncTable, plan: &TablePlan, theirs: &TargetTable, blocked: &[&String]) {
        let table = &plan.shape.name;
        let mut missing = Vec::new();
        for column in &plan.columns {
            let name = || format!("{table}.{}", ident(&column.source.name));
            match (column.state, theirs.column(&column.target)) {
                (ColumnState::Missing, _) if blocked.contains(&&column.source.name) => {}
                (ColumnState::Missing | ColumnState::Lost, Some(theirs)) => {
                    missing.push(format!(
                        "{} is missing, as {}.",
                        name(),
                        cannot_hold(&theirs.name, &theirs.ty, &column.source.ty)
                    ));
                }
                (ColumnState::Missing | ColumnState::Lost, None) => {
                    missing.push(format!("{} is missing at the target.", name()))
                }
                (ColumnState::Unstreamed, _) => {
                    let text = format!(
                        "{} is generated from what the stream lacks; give {} the same generated column.",
                        name(),
                        plan.target
                    );
                    self.note(Extent::Column, text, None);
                }
                (ColumnState::Retained, Some(theirs)) if plan.shape.column_named(&theirs.name).is_some() => {
                    let stale = format!("{}.{}", plan.target, ident(&theirs.name));
                    self.remarks.push(format!("{stale} has the name of a source column, and is no longer written."));
                }
                _ if column.seam.is_some() => {
                    let columns = format!(", columns => ARRAY[{}]", literal(&column.source.name));
                    let text = format!("{} has a seam, which a backfill closes", name());
                    self.note_with_call(Extent::OlderValues, &text, plan, "backfill", &columns);
                }
                _ => {}
            }
        }
        if !missing.is_empty() {
            self.note_missing(Extent::Column, join(&missing).unwrap_or_default(), sync_table, plan);
        }
    }

    fn inspect_table(&mut self, sync_table: &SyncTable, plan: &TablePlan, theirs: &TargetTable) {
        let target = &plan.target;
        for finding in theirs.findings.iter().filter(|finding| finding.severity == Severity::Error) {
            self.note(Extent::Writes, format!("In {}, {}. {}", finding.object, finding.problem, finding.fix), None);
        }
        if let Some(Rival::Sharer(other)) = &theirs.rival {
            let fix = self.planner.sole_writer(plan);
            let text = format!("{target} is written by {other} too, and each can delete the other's rows. {fix}");
            self.note(Extent::Writes, text, None);
        }
        if plan.gap.is_some() {
            self.note_with_call(
                Extent::Rows,
                &format!("{target} lacks the rows of an attached partition"),
                plan,
                "backfill",
                "",
            );
        }
        // A resync would delete the rows of a sync that shares the table.
        match plan.surplus.filter(|_| theirs.rival.is_none()) {
            Some(Surplus::Found) => {
                let text = format!("{target} had rows before its first copy, and keeps any that the source lacks");
                self.note_with_call(Extent::ExtraRows, &text, plan, "resync", ", confirm => true");
            }
            Some(Surplus::Retained) => self.remarks.push(format!("{target} retains rows that the source has removed.")),
            None => {}
        }
        let own = self.planner.default_table(sync_table, &plan.shape.name);
        let view = &self.planner.view;
        if view.claim(&own).is_some_and(|claim| !claim.live) && view.table(&own).is_some() {
            self.remarks.push(format!("{own} has the name of a source table, and is no longer written."));
        }
    }
}

fn join(sentences: &[String]) -> Option<String> {
    let shown = sentences[..sentences.len().min(MOST)].join(" ");
    match sentences.len() {
        0 => None,
        count if count > MOST => {
            Some(format!("{shown} There are {} more: see datasync.tables and datasync.columns.", count - MOST))
        }
        _ => Some(shown),
    }
}
