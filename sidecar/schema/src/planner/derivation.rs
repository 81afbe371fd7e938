//! The columns that a person derives, and the changes that would pull their inputs away.

use super::{Draft, Planner};
use crate::blocker::{Blocker, BlockerKind, Call};
use crate::change::Change;
use crate::expression::Expression;
use crate::ids::ColumnId;
use crate::name::{ident, list, literal};
use crate::plan::{ColumnPlan, ColumnState, TablePlan};
use crate::shape::{Column, Shape};
use crate::sync_table::{Derivation, SyncTable};

impl TablePlan {
    /// The derived columns that are in force, with their indexes.
    fn derivations(&self) -> impl Iterator<Item = (usize, &ColumnPlan, &Expression)> {
        let present = self.columns.iter().enumerate().filter(|(_, column)| column.state != ColumnState::Retained);
        let derived = present.filter(|(_, column)| column.source.is_derived());
        derived.filter_map(|(index, column)| Some((index, column, column.source.expression.as_ref()?)))
    }

    fn index_of_derived(&self, name: &str) -> Option<usize> {
        self.derivations().find(|(_, column, _)| column.source.name == name).map(|(index, ..)| index)
    }

    /// Whether `rule` is the one in force for its column.
    fn follows(&self, rule: &Derivation) -> bool {
        let index = self.index_of_derived(&rule.name);
        index.is_some_and(|index| self.derived.get(&self.columns[index].source.id) == Some(&rule.version))
    }

    /// `expression` over the present columns, found by id if it was written for this `relid` and else by name.
    fn bind(&self, expression: &Expression, relid: u32) -> Result<Expression, String> {
        let present =
            || self.columns.iter().filter(|column| column.state != ColumnState::Retained).map(|it| &it.source);
        let bound = expression.bound(|input| match relid == self.shape.oid {
            true => present().find(|column| column.id == input.id),
            false => present().find(|column| column.name == input.name),
        });
        let bound = bound.map_err(|input| format!("column {} is gone or has another type", ident(&input.name)))?;
        let is_secret =
            |column: &&ColumnPlan| column.state == ColumnState::Withheld || self.denied.contains_key(&column.source.id);
        match self.columns.iter().filter(is_secret).find(|column| bound.reads(column.source.id)) {
            Some(secret) => Err(format!("column {} is denied or withheld", ident(&secret.source.name))),
            None => Ok(bound),
        }
    }
}

impl Planner<'_> {
    pub(super) fn bind(&self, plan: &TablePlan, expression: &Expression, relid: u32) -> Result<Expression, String> {
        let bound = plan.bind(expression, relid)?;
        let mut inputs = bound.inputs.iter().filter_map(|input| plan.column(input.id));
        match inputs.find(|column| self.settings.denial(&plan.shape.name, &column.source.name).is_some()) {
            Some(denied) => Err(format!("column {} is denied", ident(&denied.source.name))),
            None => Ok(bound),
        }
    }

    /// The column that `rule` makes, or why the plan can't have it.
    fn derive(&self, plan: &TablePlan, rule: &Derivation) -> Result<Column, String> {
        let expression = self.bind(plan, &rule.expression, rule.relid)?;
        let index = plan.index_of_derived(&rule.name);
        // It may write over what an earlier expression left.
        let holder = index.map_or_else(|| plan.any_holder(&rule.name), |index| plan.holder(index, &rule.name));
        let holder = holder.filter(|holder| holder.state != ColumnState::Retained || !holder.source.is_derived());
        let taken = holder.map(|holder| format!("that target column is for {}", ident(&holder.source.name)));
        let mismatch = self.view.table(&plan.target).and_then(|table| {
            let theirs = table
                .column(&rule.name)
                .filter(|theirs| self.alters_to_hold(&table.name, theirs, &rule.ty).is_none())?;
            Some(super::columns::cannot_hold(&theirs.name, &theirs.ty, &rule.ty))
        });
        if let Some(reason) = self.broken_rule(&rule.name).or(taken).or(mismatch) {
            return Err(reason);
        }
        let is_free = |column_id: &ColumnId| plan.columns.iter().all(|column| column.source.id != *column_id);
        let column_id = index.map(|index| plan.columns[index].source.id).or(ColumnId::derived().find(is_free));
        Ok(Column {
            id: column_id.ok_or("the table has too many derived columns")?,
            name: rule.name.clone(),
            ty: rule.ty.clone(),
            collation: 0,
            not_null: false,
            generated: true,
            defaulted: true,
            expression: Some(expression),
        })
    }

    pub(super) fn take_derivations(&mut self, draft: &mut Draft) {
        for rule in draft.sync_table.derivations().filter(|rule| !draft.plan.follows(rule)).collect::<Vec<_>>() {
            let Ok(column) = self.derive(draft.plan, rule) else { continue };
            let table = draft.plan.target.clone();
            draft
                .plan
                .columns
                .retain(|other| !other.source.is_derived() || !table.same_column(&other.target, &rule.name));
            draft.plan.derived.insert(column.id, rule.version);
            draft.plan.columns.push(ColumnPlan::new(&column, ColumnState::Missing));
            self.start_writing(draft, draft.plan.columns.len() - 1);
        }
        let has_ended = |(_, column, expression): &(usize, &ColumnPlan, &Expression)| {
            draft.sync_table.derived.iter().all(|rule| rule.name != column.source.name)
                || self.bind(draft.plan, expression, draft.plan.shape.oid).is_err()
        };
        for index in draft.plan.derivations().filter(has_ended).map(|(index, ..)| index).collect::<Vec<_>>() {
            draft.plan.derived.remove(&draft.plan.columns[index].source.id);
            self.retain_column(draft, index);
        }
    }

    /// The rules that aren't in force and can't be, each with why. One that replaces another waits for its change.
    pub(super) fn blocked_derivations<'m>(
        &self,
        sync_table: &'m SyncTable,
        plan: &TablePlan,
    ) -> Vec<(&'m Derivation, String)> {
        let waits = |rule: &Derivation| {
            let is_unbound = rule.expression.bound(|input| Some(&plan.column(input.id)?.source)).is_err();
            is_unbound && plan.index_of_derived(&rule.name).is_some()
        };
        let new = sync_table.derivations().filter(|rule| !plan.follows(rule) && !waits(rule));
        new.filter_map(|rule| Some((rule, self.derive(plan, rule).err()?))).collect()
    }

    /// The derived columns that go on into a new lineage of `shape`.
    pub(super) fn inherited_derivations(plan: &TablePlan, shape: &Shape) -> Vec<ColumnPlan> {
        let inherit = |(_, column, expression): (usize, &ColumnPlan, &Expression)| {
            let source = Column { expression: Some(rebound(plan, expression, shape)?), ..column.source.clone() };
            Some(ColumnPlan::new(&source, ColumnState::Missing))
        };
        plan.derivations().filter_map(inherit).collect()
    }

    /// Why `change` can't pass until a person has seen to the derived columns that it would break.
    pub(super) fn dependents(&self, draft: &Draft, change: &Change) -> Option<Blocker> {
        let is_unmended =
            |name: &String| draft.sync_table.derived.iter().any(|rule| rule.name == *name && draft.plan.follows(rule));
        let broken = draft.plan.derivations().filter(|(.., expression)| breaks(draft.plan, change, expression));
        let names: Vec<_> = broken.map(|(_, column, _)| &column.source.name).filter(|name| is_unmended(name)).collect();
        let table = change.new_lineage().unwrap_or(&draft.plan.shape).name.to_string();
        let sync = literal(&self.settings.name);
        let first = literal(names.first()?);
        let names = list(names.iter().map(|name| ident(name)), ", ");
        let table = literal(&table);
        let blocker =
            Blocker::new(BlockerKind::Dependents, format!("these derived columns depend on what it changes: {names}"));
        let call = Call { function: "derive_column", arguments: format!("{sync}, {table}, {first}, NULL") };
        Some(blocker.with_advice("Give each a new expression, or remove it as in:").with_call(call))
    }

    /// Backfills the computed columns whose input has new values.
    pub(super) fn recompute(&mut self, draft: &mut Draft, change: &Change) {
        let (Change::WidenType { column, .. }
        | Change::ChangeType { column, .. }
        | Change::ChangeValues { column, .. }) = change
        else {
            return;
        };
        for index in 0..draft.plan.columns.len() {
            if draft.plan.columns[index].source.expression.as_ref().is_some_and(|it| it.reads(column.id)) {
                self.open_seam(draft, index, true);
            }
        }
    }
}

/// Whether `change` takes an input of `expression` away, or gives it another type.
pub(super) fn breaks(plan: &TablePlan, change: &Change, expression: &Expression) -> bool {
    match (change, change.new_lineage()) {
        (_, Some(shape)) => rebound(plan, expression, shape).is_none(),
        (Change::DropColumn { column }, _) => expression.reads(column.id),
        (Change::RenameColumn { from, column }, _) => from.id != column.id && expression.reads(from.id),
        (Change::WidenType { column, .. } | Change::ChangeType { column, .. }, _) => {
            expression.inputs.iter().any(|input| input.id == column.id && !input.fits(column))
        }
        _ => false,
    }
}

/// `expression` over the columns of `shape` that succeed its inputs, if they all have their types.
pub(super) fn rebound(plan: &TablePlan, expression: &Expression, shape: &Shape) -> Option<Expression> {
    let successor = |column_id| match shape.oid == plan.shape.oid {
        true => shape.column(column_id),
        false => shape.column_named(&plan.column(column_id)?.source.name),
    };
    expression.bound(|input| successor(input.id)).ok()
}
