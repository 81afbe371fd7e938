//! What a sink can't take until a person maps it, and the call that does.

use super::Planner;
use super::mapping::{new_columns, new_table};
use crate::blocker::{Blocker, BlockerKind, Call};
use crate::ids::ColumnId;
use crate::name::{Name, ident, list, literal, versions};
use crate::plan::{ColumnState, TablePlan, TableState};
use crate::settings::Mode;
use crate::sync_table::SyncTable;
use crate::target::{Rival, TargetTable};

/// Names that are like `name`, and that every sink allows.
fn suggestions(name: &str) -> impl Iterator<Item = String> {
    let plain: String = name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let plain = if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("x{plain}") };
    let later = versions(&plain);
    std::iter::once(plain).chain(later)
}

impl Planner<'_> {
    /// A call of `function` for the plan's table. `rest` is its further arguments, each after a comma.
    pub(super) fn call(&self, function: &'static str, plan: &TablePlan, rest: &str) -> Call {
        let sync = literal(&self.settings.name);
        let table = literal(&plan.shape.name.to_string());
        Call { function, arguments: format!("{sync}, {table}{rest}") }
    }

    /// The sink's rule that a column of this name would break.
    pub(super) fn broken_rule(&self, name: &str) -> Option<String> {
        self.dialect.column_rule(name).map(|rule| format!("on {}, {rule}", self.dialect.name()))
    }

    pub(super) fn broken_table_rule(&self, name: &Name) -> Option<String> {
        self.dialect.table_rule(&name.name).map(|rule| format!("on {}, {rule}", self.dialect.name()))
    }

    /// All that keeps the table, a column of it or a mapping from the target.
    pub fn blockers(&self, sync_table: &SyncTable, plan: &TablePlan) -> Vec<Blocker> {
        let mut blockers = Vec::new();
        if plan.state == TableState::Missing {
            blockers.extend(self.table_blocker(sync_table, plan));
        } else {
            blockers.extend(self.mode_blocker(sync_table, plan));
            blockers.extend(self.filter_blocker(sync_table, plan));
        }
        if !sync_table.columns.is_empty() {
            blockers.extend(plan.columns.iter().filter_map(|column| self.type_blocker(sync_table, plan, column)));
        }
        if let Some(name) = new_table(sync_table, plan) {
            blockers
                .extend(self.why_not_table_name(plan, name).map(|reason| self.table_name_blocker(plan, name, &reason)));
        }
        for (column_id, name) in new_columns(sync_table, plan) {
            let Some(index) = plan.index_of(column_id) else { continue };
            let reason = self.why_not_column_name(plan, index, name);
            blockers.extend(reason.map(|reason| self.column_name_blocker(plan, index, name, &reason)));
        }
        for (rule, reason) in self.blocked_derivations(sync_table, plan) {
            let message = format!("{} can't have derived column {}, as {reason}", plan.shape.name, ident(&rule.name));
            let call = self.call("derive_column", plan, &format!(", {}, NULL", literal(&rule.name)));
            blockers.push(Blocker::new(BlockerKind::Derivation, message).with_call(call).about_column(&rule.name));
        }
        let missing = (0..plan.columns.len()).filter(|&index| plan.columns[index].state == ColumnState::Missing);
        blockers.extend(missing.filter_map(|index| self.column_blocker(plan, index)));
        blockers
    }

    /// Why a table that isn't carried yet can't be.
    pub(super) fn table_blocker(&self, sync_table: &SyncTable, plan: &TablePlan) -> Option<Blocker> {
        let table = &plan.shape.name;
        let sink = self.dialect.name();
        let bounds = self.dialect.bounds();
        if let Some(reason) = self.why_not_table_name(plan, &plan.target) {
            return Some(self.table_name_blocker(plan, &plan.target, &reason));
        }
        let key = plan.target_key();
        let theirs = self.view.table(&plan.target);
        if let Some(reason) = theirs.as_ref().and_then(|theirs| theirs.why_not_writable()) {
            let mut blocker =
                Blocker { kind: BlockerKind::OtherWriter, ..self.table_name_blocker(plan, &plan.target, &reason) };
            if matches!(theirs?.rival, Some(Rival::Writer(_))) {
                blocker.message += " (datasync.take_over makes this sync its writer)";
            }
            return Some(blocker);
        }
        if let Some(reason) = theirs.as_ref().and_then(|theirs| self.why_not_structure(plan, theirs)) {
            return Some(Blocker {
                kind: BlockerKind::Structure,
                ..self.table_name_blocker(plan, &plan.target, &reason)
            });
        }
        let unpartitioned = || self.partition_column(sync_table, plan).err().filter(|_| theirs.is_none());
        if let Some(blocker) = self.filter_blocker(sync_table, plan).or_else(unpartitioned) {
            return Some(blocker);
        }
        let rekey =
            |message| {
                let blocker = Blocker::new(BlockerKind::Key, message);
                match self.proven_key(plan, theirs.as_deref()) {
Some(names) => blocker.with_call(self.call("alter_table", plan, &format!(", key => ARRAY[{}]", list(names, ", ")))),
None => blocker.with_advice(
                    "Give it a primary key or a NOT NULL unique index that suits the target. If you know of columns \
                     in which no two rows are equal, name those as key in datasync.alter_table().",
                ),
}
            };
        let width = plan.columns.iter().filter(|column| column.state.is_accepted()).count();
        if let Some(column) = plan.shape.key_columns().find(|column| plan.bars(column.id)) {
            let (how, call) = match plan.denied.get(&column.id) {
                Some(pattern) => (format!("denied by {pattern}"), self.call("remove_table", plan, "")),
                None => ("excluded".to_owned(), self.call("alter_table", plan, ", include => '{}', exclude => '{}'")),
            };
            let message = format!("{table}.{} can't be {how}, as it is in the key", ident(&column.name));
            Some(Blocker::new(BlockerKind::ExcludedKey, message).with_call(call))
        } else if key.is_empty() && self.dialect.capabilities().needs_key {
            Some(rekey(format!("{table} has no key, and {sink} needs columns that identify a row")))
        } else if key.is_empty() && plan.mode() == Mode::SoftDelete {
            Some(self.keyless_blocker(plan))
        } else if key.len() > bounds.key_columns {
            let message =
                format!("{table} has a key of {} columns, and {sink} takes {}", key.len(), bounds.key_columns);
            Some(rekey(message))
        } else if width > bounds.columns {
            let message = format!("{table} has {width} columns, and {sink} takes {}", bounds.columns);
            Some(Blocker::new(BlockerKind::Width, message).with_call(self.call("remove_table", plan, "")))
        } else {
            let reason = self.dialect.why_not_key(theirs.as_ref()?, &key)?;
            Some(rekey(format!("{table} can't go to target table {}, as {reason}", plan.target)))
        }
    }

    /// The quoted names of columns that an index proves to be a key, and that the target takes: its own key, if it has one.
    fn proven_key(&self, plan: &TablePlan, theirs: Option<&TargetTable>) -> Option<Vec<String>> {
        let column_id = |name: &String| Some(plan.any_holder(name)?.source.id);
        let key: Vec<ColumnId> = match theirs.and_then(|theirs| theirs.unique.first()) {
            Some(primary) => primary.iter().map(column_id).collect::<Option<_>>()?,
            None => plan.shape.unique.iter().min_by_key(|index| index.len())?.clone(),
        };
        let suits = plan.shape.proves(&key) && key.len() <= self.dialect.bounds().key_columns;
        key.iter().map(|&column_id| Some(literal(&plan.shape.column(column_id).filter(|_| suits)?.name))).collect()
    }

    /// How to end the sharing of a target table.
    pub(super) fn sole_writer(&self, plan: &TablePlan) -> String {
        format!("To make this sync its one writer: {}", self.call("take_over", plan, ", confirm => true"))
    }

    /// Why a column can't be written under its name. Of two with one name, it is the one that came later.
    pub(super) fn column_blocker(&self, plan: &TablePlan, index: usize) -> Option<Blocker> {
        let name = &plan.columns[index].target;
        if let Some(rule) = self.broken_rule(name) {
            return Some(self.column_name_blocker(plan, index, name, &rule));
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
        let mut blocker = self.column_name_blocker(plan, index, name, &reason);
        blocker.columns.push(rival.source.name.clone());
        Some(blocker)
    }

    /// A free name for a target table that is like `name`, as an SQL string.
    pub(super) fn other_table(&self, name: &Name) -> String {
        let is_free = |other: &Name| {
            let is_taken = self.view.table(other).is_some_and(|theirs| theirs.rival.is_some() || theirs.has_rows);
            other != name
                && !is_taken
                && self.view.claim(other).is_none()
                && self.dialect.table_rule(&other.name).is_none()
        };
        let other = suggestions(&name.name).map(|other| Name::new(name.schema.clone(), other)).find(is_free);
        literal(&other.unwrap_or_default().to_string())
    }

    fn table_name_blocker(&self, plan: &TablePlan, name: &Name, reason: &str) -> Blocker {
        let other = self.other_table(name);
        let message = format!("{} can't go to target table {name}, as {reason}", plan.shape.name);
        Blocker::new(BlockerKind::TableName, message).with_call(self.call(
            "alter_table",
            plan,
            &format!(", target => {other}"),
        ))
    }

    fn column_name_blocker(&self, plan: &TablePlan, index: usize, name: &str, reason: &str) -> Blocker {
        let source = &plan.columns[index].source;
        let is_free = |other: &String| other != name && plan.holder(index, other).is_none();
        let other = match plan.columns[index].state {
            ColumnState::Synced if plan.shape.key.contains(&source.id) => Some(plan.columns[index].target.clone()),
            _ => suggestions(name).find(is_free),
        };
        let column = format!("{}.{}", plan.shape.name, ident(&source.name));
        // The sync's own columns keep their names, so it is the other that must move.
        if let Some(rival) = plan.holder(index, name).filter(|_| source.id.own().is_some()) {
            let rest = format!(", {}, {}", literal(&rival.source.name), literal(&other.unwrap_or_default()));
            let message = format!("{} can't have the sync's own column {name}, as {reason}", plan.target);
            return Blocker::new(BlockerKind::ColumnName, message)
                .with_call(self.call("map_column", plan, &rest))
                .about_column(name);
        }
        let rest = format!(", {}, {}", literal(&source.name), literal(&other.unwrap_or_default()));
        let message = format!("{column} can't go to target column {}, as {reason}", ident(name));
        Blocker::new(BlockerKind::ColumnName, message)
            .with_call(self.call("map_column", plan, &rest))
            .about_column(&source.name)
    }
}
