//! All that makes source and target differ, as `datasync.status` says it.

use super::columns::cannot_hold;
use super::{MayAlter, Planner, TargetView};
use crate::finding::Severity;
use crate::name::{ident, literal};
use crate::plan::{ColumnState, Surplus, TablePlan, TableState};
use crate::settings::Settings;
use crate::sync_table::SyncTable;
use crate::target::Rival;

/// The most sentences that one status holds.
const MOST: usize = 10;

pub struct Warnings {
    /// What a person should mend, with the way to do it.
    pub warning: Option<String>,
    /// The first of those statements.
    pub next_step: Option<String>,
    /// What they have chosen to live with.
    pub remark: Option<String>,
}

pub fn warnings<'p>(
    settings: &Settings,
    view: &dyn TargetView,
    plans: impl Iterator<Item = (&'p SyncTable, &'p TablePlan)>,
) -> Warnings {
    let mut warnings = Vec::new();
    let mut remarks = Vec::new();
    let mut next_step = None;
    let mut advise = |statement: String| {
        next_step.get_or_insert_with(|| statement.clone());
        statement
    };
    let sync = literal(&settings.name);
    let judge = Planner::new(settings, view, MayAlter::Nothing, 0);
    for (sync_table, plan) in plans.filter(|(_, plan)| plan.is_accepted()) {
        let blockers = judge.blockers(sync_table, plan);
        let is_blocked = |name| blockers.iter().any(|blocker| blocker.columns.first() == Some(name));
        warnings.extend(blockers.iter().map(ToString::to_string));
        if let Some(call) = blockers.iter().find_map(|blocker| blocker.fix.call.as_ref()) {
            advise(call.to_string());
        }
        let table = &plan.shape.name;
        let target = &plan.target;
        let call = |function, rest: &str| judge.call(function, plan, rest).to_string();
        let theirs = view.table(target);
        let mut missing = plan.state == TableState::Missing && blockers.is_empty();
        if missing {
            warnings.push(format!("{table} is missing at the target."));
        }
        for column in plan.columns.iter().filter(|_| plan.state == TableState::Carried) {
            let name = || format!("{table}.{}", ident(&column.source.name));
            match (column.state, theirs.as_ref().and_then(|theirs| theirs.column(&column.target))) {
                (ColumnState::Missing, _) if is_blocked(&column.source.name) => {}
                (ColumnState::Missing | ColumnState::Lost, theirs) => {
                    missing = true;
                    warnings.push(match theirs {
                        Some(theirs) => format!(
                            "{} is missing, as {}.",
                            name(),
                            cannot_hold(&theirs.name, &theirs.ty, &column.source.ty)
                        ),
                        None => format!("{} is missing at the target.", name()),
                    });
                }
                (ColumnState::Unstreamed, _) => warnings.push(format!(
                    "{} is generated from what the stream lacks; give {target} the same generated column.",
                    name()
                )),
                _ if column.seam.is_some() => {
                    let columns = format!(", columns => ARRAY[{}]", literal(&column.source.name));
                    warnings.push(format!(
                        "{} has a seam, which a backfill closes: {}",
                        name(),
                        advise(call("backfill", &columns))
                    ));
                }
                _ => {}
            }
        }
        if missing && warnings.len() <= MOST {
            advise(format!("SELECT datasync.target_ddl({sync});"));
            let mut planner = Planner::new(settings, view, MayAlter::Everything, 0);
            let mended = planner.fit_to_additions(sync_table, &mut plan.clone());
            let script = planner.dialect.script(&planner.alters);
            let fix = (!script.is_empty()).then(|| format!("Run this at the target: {}", script.join(" ")));
            if let (Some(last), Some(fix)) =
                (warnings.last_mut(), mended.err().map(|blocker| blocker.to_string()).or(fix))
            {
                *last = format!("{last} {fix}");
            }
        }
        if let Some(theirs) = theirs.as_ref().filter(|_| plan.state == TableState::Carried) {
            for finding in theirs.findings.iter().filter(|finding| finding.severity == Severity::Error) {
                warnings.push(format!("In {}, {}. {}", finding.object, finding.problem, finding.fix));
            }
            if let Some(Rival::Sharer(other)) = &theirs.rival {
                let fix = judge.sole_writer(plan);
                warnings
                    .push(format!("{target} is written by {other} too, and each can delete the other's rows. {fix}"));
            }
        }
        if plan.gap.is_some() {
            warnings
                .push(format!("{target} lacks the rows of an attached partition: {}", advise(call("backfill", ""))));
        }
        for leaf in plan.shape.leaves().iter().filter(|leaf| !leaf.streams) {
            warnings.push(format!("Partition {} is unlogged or foreign, so its changes aren't carried.", leaf.name));
        }
        // A resync would delete the rows of a sync that shares the table.
        let is_shared = theirs.is_some_and(|theirs| theirs.rival.is_some());
        match plan.surplus.filter(|_| plan.state == TableState::Carried && !is_shared) {
            Some(Surplus::Found) => warnings.push(format!(
                "{target} had rows before its first copy, and keeps any that the source lacks: {}",
                advise(call("resync", ", confirm => true"))
            )),
            Some(Surplus::Retained) => remarks.push(format!("{target} retains rows that the source has removed.")),
            None => {}
        }
    }
    Warnings { warning: join(&warnings), next_step, remark: join(&remarks) }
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
