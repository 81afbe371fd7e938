//! What would stop a table or surprise a person, as `check_sync` lists it.

use super::Planner;
use super::columns::cannot_hold;
use crate::alter::Alter;
use crate::finding::{Finding, Severity};
use crate::name::{ident, list, literal, some_of};
use crate::plan::{ColumnPlan, ColumnState, Surplus, TablePlan, TableState};
use crate::settings::Mode;
use crate::sync_table::SyncTable;
use crate::target::{Rival, TargetColumn, TargetTable};

impl Planner<'_> {
    fn at_target(&self, alters: &[Alter]) -> String {
        format!("Run this at the target: {}", self.dialect.script(alters).join(" "))
    }

    /// What to do about a target column that can't hold the values of `column`, short of emptying it.
    pub(super) fn another_column(&self, plan: &TablePlan, column: &ColumnPlan) -> String {
        let theirs = self.view.table(&plan.target).unwrap_or_default();
        let is_free = |name: &String| plan.any_holder(name).is_none() && theirs.column(name).is_none();
        let free = crate::name::versions(&column.target).find(is_free).unwrap_or_default();
        let rest = format!(", {}, {}", literal(&column.source.name), literal(&free));
        format!("Change its type at the target, or write another column: {}", self.call("map_column", plan, &rest))
    }

    /// The findings on the generated columns of a table whose stream lacks them.
    pub fn check_generated(plan: &TablePlan) -> impl Iterator<Item = Finding> {
        let drifts = |column: &&ColumnPlan| {
            let may_drift = column.source.expression.as_ref().is_some_and(crate::Expression::may_drift);
            may_drift
                && !column.source.is_derived()
                && column.state != ColumnState::Derived
                && column.state.is_accepted()
        };
        plan.columns.iter().filter(|_| plan.shape.key.is_empty() || plan.mode() == Mode::Append).filter(drifts).map(|column| {
            let problem = "the stream lacks its stored value, and a row with no key or a version can't be read again, so it \
                           is computed and may differ";
            let fix = "Give the table a primary key, if it has none. verify finds such rows, and backfill mends them.";
            let object = format!("{}.{}", plan.shape.name, ident(&column.source.name));
            Finding::new(Severity::Warning, object, problem.into(), fix.into())
        })
    }

    /// One finding for all the tables that need DDL which only a person may run, each with that DDL.
    pub fn check_outstanding(&self, tables: &[(&TablePlan, &[Alter])]) -> Option<Finding> {
        let (object, problem, fix) = match tables {
            [] => return None,
            [(plan, outstanding)] => {
                let state = if self.view.table(&plan.target).is_some() { "doesn't fit" } else { "is missing" };
                let is_plain = outstanding.iter().all(|alter| alter.steps() == [alter]);
                let fix = if is_plain { self.at_target(outstanding) } else { self.run_target_ddl() };
                (plan.shape.name.to_string(), format!("target table {} {state}", plan.target), fix)
            }
            _ => {
                let names = some_of(&tables.iter().map(|(plan, _)| &plan.target).collect::<Vec<_>>());
                (
                    "target".into(),
                    format!("{} target tables are missing or don't fit ({names})", tables.len()),
                    self.run_target_ddl(),
                )
            }
        };
        Some(Finding::new(Severity::Error, object, format!("{problem}, and the sidecar may not mend that"), fix))
    }

    pub(super) fn run_target_ddl(&self) -> String {
        format!("Run at the target what this prints: SELECT datasync.target_ddl({});", literal(&self.settings.name))
    }

    /// The findings on a plan that this planner has made.
    pub fn check(&self, sync_table: &SyncTable, plan: &TablePlan) -> Vec<Finding> {
        let table = &plan.shape.name;
        let target = &plan.target;
        let mut found = Vec::new();
        for blocker in self.blockers(sync_table, plan) {
            let column = blocker.columns.first().map(|column| format!(".{}", ident(column))).unwrap_or_default();
            found.push(Finding::new(
                Severity::Error,
                format!("{table}{column}"),
                blocker.message,
                blocker.fix.to_string(),
            ));
        }
        if plan.shape.key.is_empty() && !self.dialect.capabilities().needs_key && plan.mode() == Mode::Mirror {
            let problem = "it has no key, so it gets REPLICA IDENTITY FULL, and is copied in one snapshot".into();
            found.push(Finding::new(
                Severity::Warning,
                table,
                problem,
                "Give it a primary key, or name one with datasync.alter_table().".into(),
            ));
        }
        for leaf in plan.shape.leaves().iter().filter(|leaf| !leaf.streams) {
            let problem = "it is unlogged or foreign, so its changes aren't carried".into();
            found.push(Finding::new(
                Severity::Error,
                &leaf.name,
                problem,
                format!("ALTER TABLE {} SET LOGGED;", leaf.name),
            ));
        }
        if let Some(theirs) = self.view.table(target).filter(|_| plan.state == TableState::Carried) {
            found.extend(
                plan.columns
                    .iter()
                    .filter_map(|column| self.check_column(sync_table, plan, column, theirs.column(&column.target))),
            );
            self.check_target(plan, &theirs, &mut found);
        }
        found
    }

    fn check_column(
        &self,
        sync_table: &SyncTable,
        plan: &TablePlan,
        column: &ColumnPlan,
        theirs: Option<&TargetColumn>,
    ) -> Option<Finding> {
        let ours = &column.source.ty;
        let object = format!("{}.{}", plan.shape.name, ident(&column.source.name));
        if column.state == ColumnState::Unstreamed {
            let problem = "it is generated from what the stream lacks, so it isn't carried".into();
            return Some(Finding::new(
                Severity::Warning,
                object,
                problem,
                "Give the target the same generated column.".into(),
            ));
        }
        let theirs = theirs.filter(|theirs| column.state.is_accepted() && !theirs.generated)?;
        let (severity, fix) = match self.alters_to_hold(&plan.target, theirs, ours) {
            None => (Severity::Error, self.another_column(plan, column)),
            Some(_)
                if !self.holds_enough(sync_table, plan, &theirs.ty, &column.source) && theirs.ty.native().is_some() =>
            {
                (
                    Severity::Warning,
                    "Change its type at the target, or let on_bad_value decide for each value that doesn't fit.".into(),
                )
            }
            Some(_) => return None,
        };
        Some(Finding::new(severity, object, cannot_hold(&theirs.name, &theirs.ty, ours), fix))
    }

    fn check_target(&self, plan: &TablePlan, theirs: &TargetTable, found: &mut Vec<Finding>) {
        let table = &plan.shape.name;
        let target = &plan.target;
        let key = plan.target_key();
        let is_needy = |column: &&TargetColumn| {
            let is_written = plan.any_holder(&column.name).is_some_and(|ours| ours.state.is_accepted());
            !is_written && column.not_null && !column.defaulted && !column.generated
        };
        for column in theirs.columns.iter().filter(is_needy) {
            let problem =
                format!("target column {} is NOT NULL, has no default, and isn't written", ident(&column.name));
            found.push(Finding::new(
                Severity::Error,
                table,
                problem,
                self.at_target(&Self::alters_to_allow_null(target, column)),
            ));
        }
        if self.dialect.capabilities().has_unique_indexes
            && !key.is_empty()
            && !theirs.enforces(&key)
            && plan.mode() != Mode::Append
        {
            let fix = format!(
                "Run this at the target: CREATE UNIQUE INDEX ON {target} ({});",
                list(key.iter().map(|it| ident(it)), ", ")
            );
            found.push(Finding::new(
                Severity::Warning,
                table,
                format!("{target} has no unique index on the key, so writing is slow"),
                fix,
            ));
        }
        let is_key = |index: &&Vec<String>| key.iter().all(|ours| index.iter().any(|it| target.same_column(it, ours)));
        for index in theirs.unique.iter().filter(|index| plan.mode() == Mode::SoftDelete && !is_key(index)) {
            let columns = list(index.iter().map(|it| ident(it)), ", ");
            let problem =
                format!("{target} is unique in ({columns}), so a row that is marked as deleted can refuse a new one");
            let fix = "Drop that index, or give it the condition: WHERE NOT datasync_deleted".into();
            found.push(Finding::new(Severity::Warning, table, problem, fix));
        }
        if plan.surplus == Some(Surplus::Found) {
            let fix = format!("To delete those once it is copied: {}", self.call("resync", plan, ", confirm => true"));
            found.push(Finding::new(
                Severity::Warning,
                table,
                format!("{target} has rows, and keeps any that the source lacks"),
                fix,
            ));
        }
        for parent in theirs.parents.iter().filter(|parent| self.view.claim(parent).is_none()) {
            let problem =
                format!("{target} has a foreign key to or is interleaved in {parent}, which the sync doesn't write");
            found.push(Finding::new(
                Severity::Warning,
                table,
                problem,
                format!("Sync the source of {parent} too, or keep its rows there yourself."),
            ));
        }
        if let Some(Rival::Sharer(other)) = &theirs.rival {
            found.push(Finding::new(
                Severity::Warning,
                table,
                format!("{other} writes {target} too"),
                self.sole_writer(plan),
            ));
        }
        found.extend(theirs.findings.iter().cloned());
    }
}
