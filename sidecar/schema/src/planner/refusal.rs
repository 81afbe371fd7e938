//! What a sink can't take until a person maps it, and the call that does.

use serde::Serialize;

use super::Planner;
use super::mapping::{new_columns, new_table};
use crate::name::{Name, ident, list, literal, versions};
use crate::plan::{ColumnState, TablePlan, TableState};
use crate::sync_table::SyncTable;
use crate::target::{Rival, TargetTable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refusal {
    /// `target`, `key`, `barred` for a key that is kept out, `writer`, `width`, `column` or `derived`.
    pub about: &'static str,
    pub problem: String,
    /// The statement that mends it, or advice where no statement is sure to.
    pub fix: String,
    /// The name of the column that it is about, and of any that is in its way.
    pub columns: Vec<String>,
}

impl Refusal {
    pub fn statement(&self) -> Option<&String> {
        Some(&self.fix).filter(|fix| fix.ends_with(';'))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. To mend it: {}", self.problem, self.fix)
    }
}

/// Names that are like `name`, and that every sink allows.
fn suggestions(name: &str) -> impl Iterator<Item = String> {
    let plain: String = name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let plain = if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("x{plain}") };
    let later = versions(&plain);
    std::iter::once(plain).chain(later)
}

impl Planner<'_> {
    pub(super) fn call(&self, function: &str, plan: &TablePlan, rest: &str) -> String {
        let (sync, table) = (literal(&self.settings.name), literal(&plan.shape.name.to_string()));
        format!("SELECT datasync.{function}({sync}, {table}{rest});")
    }

    /// The sink's rule that a column of this name would break.
    pub(super) fn broken_rule(&self, name: &str) -> Option<String> {
        self.dialect.column_rule(name).map(|rule| format!("on {}, {rule}", self.dialect.name()))
    }

    pub(super) fn broken_table_rule(&self, name: &Name) -> Option<String> {
        self.dialect.table_rule(&name.name).map(|rule| format!("on {}, {rule}", self.dialect.name()))
    }

    /// All that keeps the table, a column of it or a mapping from the target.
    pub fn refusals(&self, sync_table: &SyncTable, plan: &TablePlan) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        if plan.state == TableState::Missing {
            refusals.extend(self.table_refusal(plan));
        }
        if let Some(name) = new_table(sync_table, plan) {
            refusals.extend(self.objection_to_move(plan, name).map(|reason| self.misnamed_table(plan, name, &reason)));
        }
        for (number, name) in new_columns(sync_table, plan) {
            let Some(index) = plan.index_of(number) else { continue };
            let objection = self.objection_to_name(plan, index, name);
            refusals.extend(objection.map(|reason| self.misnamed_column(plan, index, name, &reason)));
        }
        refusals.extend(self.refused_derivations(sync_table, plan).into_iter().map(|(rule, reason)| Refusal {
            about: "derived",
            problem: format!("{} can't have derived column {}, as {reason}", plan.shape.name, ident(&rule.name)),
            fix: self.call("derive_column", plan, &format!(", {}, NULL", literal(&rule.name))),
            columns: vec![rule.name.clone()],
        }));
        let missing = (0..plan.columns.len()).filter(|&index| plan.columns[index].state == ColumnState::Missing);
        refusals.extend(missing.filter_map(|index| self.column_refusal(plan, index)));
        refusals
    }

    /// Why a table that isn't carried yet can't be.
    pub(super) fn table_refusal(&self, plan: &TablePlan) -> Option<Refusal> {
        let (table, sink, bounds) = (&plan.shape.name, self.dialect.name(), self.dialect.bounds());
        if let Some(reason) = self.objection_to_move(plan, &plan.target) {
            return Some(self.misnamed_table(plan, &plan.target, &reason));
        }
        let key = plan.target_key();
        let theirs = self.view.table(&plan.target);
        if let Some(reason) = theirs.as_ref().and_then(|theirs| theirs.objection()) {
            let mut refusal = Refusal { about: "writer", ..self.misnamed_table(plan, &plan.target, &reason) };
            if matches!(theirs?.rival, Some(Rival::Writer(_))) {
                refusal.problem += " (datasync.take_over makes this sync its writer)";
            }
            return Some(refusal);
        }
        let rekey = |problem| {
            let fix = match self.proven_key(plan, theirs.as_deref()) {
                Some(names) => self.call("alter_table", plan, &format!(", key => ARRAY[{}]", list(names, ", "))),
                None => "Give it a primary key or a NOT NULL unique index that suits the target. If you know of \
                         columns in which no two rows are equal, name those as key in datasync.alter_table()."
                    .into(),
            };
            Refusal { about: "key", problem, fix, columns: Vec::new() }
        };
        let width = plan.columns.iter().filter(|column| column.state.is_accepted()).count();
        if let Some(column) = plan.shape.key_columns().find(|column| plan.bars(column.number)) {
            let (how, fix) = match plan.denied.get(&column.number) {
                Some(pattern) => (format!("denied by {pattern}"), self.call("remove_table", plan, "")),
                None => ("excluded".to_owned(), self.call("alter_table", plan, ", include => '{}', exclude => '{}'")),
            };
            let problem = format!("{table}.{} can't be {how}, as it is in the key", ident(&column.name));
            Some(Refusal { about: "barred", problem, fix, columns: Vec::new() })
        } else if key.is_empty() && self.dialect.needs_key() {
            Some(rekey(format!("{table} has no key, and {sink} needs columns that identify a row")))
        } else if key.len() > bounds.key_columns {
            let problem =
                format!("{table} has a key of {} columns, and {sink} takes {}", key.len(), bounds.key_columns);
            Some(rekey(problem))
        } else if width > bounds.columns {
            let problem = format!("{table} has {width} columns, and {sink} takes {}", bounds.columns);
            Some(Refusal { about: "width", problem, fix: self.call("remove_table", plan, ""), columns: Vec::new() })
        } else {
            let objection = self.dialect.objection_to_key(theirs.as_ref()?, &key)?;
            Some(rekey(format!("{table} can't go to target table {}, as {objection}", plan.target)))
        }
    }

    /// The quoted names of columns that an index proves to be a key, and that the target takes: its own key, if it has one.
    fn proven_key(&self, plan: &TablePlan, theirs: Option<&TargetTable>) -> Option<Vec<String>> {
        let number = |name: &String| Some(plan.holder(usize::MAX, name)?.source.number);
        let key: Vec<i16> = match theirs.and_then(|theirs| theirs.unique.first()) {
            Some(primary) => primary.iter().map(number).collect::<Option<_>>()?,
            None => plan.shape.unique.0.iter().min_by_key(|index| index.len())?.clone(),
        };
        let suits = plan.shape.proves(&key) && key.len() <= self.dialect.bounds().key_columns;
        key.iter().map(|&number| Some(literal(&plan.shape.column(number).filter(|_| suits)?.name))).collect()
    }

    /// How to end the sharing of a target table.
    pub(super) fn sole_writer(&self, plan: &TablePlan) -> String {
        format!("To make this sync its one writer: {}", self.call("take_over", plan, ", confirm => true"))
    }

    /// Why a column can't be written under its name. Of two with one name, it is the one that came later.
    pub(super) fn column_refusal(&self, plan: &TablePlan, index: usize) -> Option<Refusal> {
        let name = &plan.columns[index].target;
        if let Some(rule) = self.broken_rule(name) {
            return Some(self.misnamed_column(plan, index, name, &rule));
        }
        let (_, rival) = plan.columns.iter().enumerate().find(|(other, rival)| {
            plan.target.same_column(&rival.target, name)
                && if *other < index {
                    rival.state.is_accepted()
                } else {
                    *other > index && rival.state == ColumnState::Synced
                }
        })?;
        let reason = format!("it is written from {}", ident(&rival.source.name));
        let mut refusal = self.misnamed_column(plan, index, name, &reason);
        refusal.columns.push(rival.source.name.clone());
        Some(refusal)
    }

    fn misnamed_table(&self, plan: &TablePlan, name: &Name, reason: &str) -> Refusal {
        let is_free = |other: &Name| {
            let is_taken = self.view.table(other).is_some_and(|theirs| theirs.rival.is_some() || theirs.has_rows.0);
            other != name
                && !is_taken
                && self.view.claim(other).is_none()
                && self.dialect.table_rule(&other.name).is_none()
        };
        let other = suggestions(&name.name).map(|other| Name::new(name.schema.clone(), other)).find(is_free);
        let other = literal(&other.unwrap_or_default().to_string());
        Refusal {
            about: "target",
            problem: format!("{} can't go to target table {name}, as {reason}", plan.shape.name),
            fix: self.call("alter_table", plan, &format!(", target => {other}")),
            columns: Vec::new(),
        }
    }

    fn misnamed_column(&self, plan: &TablePlan, index: usize, name: &str, reason: &str) -> Refusal {
        let source = &plan.columns[index].source;
        let is_free = |other: &String| other != name && plan.holder(index, other).is_none();
        let other = match plan.columns[index].state {
            ColumnState::Synced if plan.shape.key.contains(&source.number) => Some(plan.columns[index].target.clone()),
            _ => suggestions(name).find(is_free),
        };
        let column = format!("{}.{}", plan.shape.name, ident(&source.name));
        let rest = format!(", {}, {}", literal(&source.name), literal(&other.unwrap_or_default()));
        Refusal {
            about: "column",
            problem: format!("{column} can't go to target column {}, as {reason}", ident(name)),
            fix: self.call("map_column", plan, &rest),
            columns: vec![source.name.clone()],
        }
    }
}
