//! Takes a plan to what a person has said of its table and columns, their names first.
//!
//! A plan notes the names that it has taken in, so each mapping is acted on once, and decisions may move a column or
//! table on from there.

use super::{Draft, Planner};
use crate::ids::ColumnId;
use crate::name::{Name, ident};
use crate::plan::{ColumnPlan, ColumnState, TablePlan, TableState};
use crate::records::Decision;
use crate::shape::Column;
use crate::sync_table::SyncTable;
use crate::target::TargetColumn;

impl Draft<'_> {
    /// The name that a column has at the target unless something is in the way.
    pub(super) fn default_name(&self, column: &Column) -> String {
        self.plan.mapped.get(&column.id).unwrap_or(&column.name).clone()
    }
}

impl Planner<'_> {
    /// The same for a table.
    pub(super) fn default_table(&self, sync_table: &SyncTable, source: &Name) -> Name {
        sync_table.target.clone().unwrap_or_else(|| self.dialect.table_name(source))
    }

    /// Takes in the mappings that are new, as far as they are possible.
    pub fn remap(&mut self, sync_table: &SyncTable, plan: &mut TablePlan) {
        self.with_draft(sync_table, &Decision::default(), plan, Self::take_mappings);
    }

    pub(super) fn take_mappings(&mut self, draft: &mut Draft) {
        if !draft.plan.is_accepted() {
            return;
        }
        if let Some(name) =
            new_table(draft.sync_table, draft.plan).filter(|name| self.why_not_table_name(draft.plan, name).is_none())
        {
            draft.plan.mapped_table = Some(name.clone());
            if *name != draft.plan.target {
                self.move_table(draft, name);
            }
        }
        for (column_id, name) in new_columns(draft.sync_table, draft.plan) {
            let Some(index) = draft.plan.index_of(column_id) else { continue };
            if self.why_not_column_name(draft.plan, index, name).is_none() {
                draft.plan.mapped.insert(column_id, name.to_owned());
                self.rename_in_plan(draft, index, name);
            }
        }
        self.take_selection(draft);
        self.take_additions(draft);
    }

    /// Takes in the derived columns, the sync's own and the `where_clause`.
    pub(super) fn take_additions(&mut self, draft: &mut Draft) {
        self.take_derivations(draft);
        self.take_own_columns(draft);
        self.take_filter(draft);
    }

    /// Starts to write a missing column of a table that has rows, if the target can take it now.
    pub(super) fn start_writing(&mut self, draft: &mut Draft, index: usize) {
        let column = &draft.plan.columns[index];
        let fits = |theirs: TargetColumn| {
            let room = self.alters_to_hold(&draft.plan.target, &theirs, &column.source.ty);
            theirs.generated || room.is_some_and(|alters| alters.iter().all(|alter| self.may_run(draft, alter)))
        };
        if draft.plan.state == TableState::Carried && self.target_column(draft, &column.target).is_none_or(fits) {
            let is_key = draft.plan.shape.key.contains(&column.source.id);
            self.carry(draft, index);
            if !is_key {
                self.open_seam(draft, index, false);
            }
        }
    }

    /// Retains the table's target, and starts afresh in another.
    fn move_table(&mut self, draft: &mut Draft, name: &Name) {
        self.end_lineage(draft);
        let old = std::mem::replace(&mut draft.plan.target, name.clone());
        draft.plan.retired.retain(|retired| retired != name);
        draft.plan.retired.extend((draft.plan.state == TableState::Carried).then_some(old));
        draft.plan.columns.retain(|column| column.state != ColumnState::Retained);
        for index in 0..draft.plan.columns.len() {
            draft.plan.columns[index].target = draft.default_name(&draft.plan.columns[index].source);
        }
        draft.leave_missing();
    }

    fn rename_in_plan(&mut self, draft: &mut Draft, index: usize, name: &str) {
        let column = draft.plan.columns[index].clone();
        if draft.plan.target.same_column(&column.target, name) {
            return;
        }
        if !column.state.is_accepted() || draft.plan.state != TableState::Carried {
            draft.plan.columns[index].target = name.to_owned();
            return;
        }
        let moved = ColumnPlan { target: name.to_owned(), ..ColumnPlan::new(&column.source, ColumnState::Missing) };
        let is_key = draft.plan.shape.key.contains(&column.source.id);
        // A column that was missing only for its name holds no data of ours under it.
        let index = if !is_key && column.state == ColumnState::Synced && self.retain_column(draft, index) {
            draft.plan.columns.push(moved);
            draft.plan.columns.len() - 1
        } else {
            draft.plan.columns[index] = moved;
            index
        };
        self.start_writing(draft, index);
    }

    /// Why the table can't move to the target table `name`.
    pub(super) fn why_not_table_name(&self, plan: &TablePlan, name: &Name) -> Option<String> {
        let is_other = self.view.claim(name).is_some_and(|claim| claim.live && claim.table_id != plan.id);
        let is_taken = is_other || self.view.claim_above(name).is_some();
        self.broken_table_rule(name).or(is_taken.then(|| "another table is written there".to_owned()))
    }

    /// Why the column at `index` can't move to the target column `name`.
    pub(super) fn why_not_column_name(&self, plan: &TablePlan, index: usize, name: &str) -> Option<String> {
        let column = &plan.columns[index];
        if let Some(rule) = self.broken_rule(name) {
            return Some(rule);
        } else if let Some(holder) = plan.holder(index, name) {
            return Some(match holder.state {
                ColumnState::Retained => "it holds the retained data of an earlier column".to_owned(),
                _ => format!("it is written from {}", ident(&holder.source.name)),
            });
        }
        let table = self.view.table(&plan.target).filter(|_| plan.state == TableState::Carried)?;
        let is_renamed = table.column(name).is_some() && table.column(&column.target).is_none();
        match table.column(name) {
            _ if plan.target.same_column(&column.target, name) => None,
            _ if plan.shape.key.contains(&column.source.id) && !is_renamed => Some(
                "the target's rows are found by that column; rename it there first, or give the table another target"
                    .to_owned(),
            ),
            Some(theirs)
                if !theirs.generated && self.alters_to_hold(&table.name, theirs, &column.source.ty).is_none() =>
            {
                Some(super::columns::cannot_hold(name, &theirs.ty, &column.source.ty))
            }
            _ => None,
        }
    }
}

/// The table's mapping, if the plan has yet to take it in.
pub(super) fn new_table<'m>(sync_table: &'m SyncTable, plan: &TablePlan) -> Option<&'m Name> {
    sync_table.target.as_ref().filter(|name| plan.mapped_table.as_ref() != Some(name))
}

/// The same for its columns, by id.
pub(super) fn new_columns<'m>(sync_table: &'m SyncTable, plan: &TablePlan) -> Vec<(ColumnId, &'m str)> {
    let rules = sync_table.columns.iter().filter(|rule| rule.column.relid == plan.shape.oid);
    let names = rules.filter_map(|rule| Some((rule.column.id, rule.target.as_ref()?)));
    names.filter(|(id, name)| plan.mapped.get(id) != Some(name)).map(|(id, name)| (id, name.as_str())).collect()
}
