//! The type that a new target column gets, and the column by which a new table is partitioned.

use super::{Draft, Planner};
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind};
use crate::name::{ident, literal, versions};
use crate::plan::{ColumnPlan, TablePlan, TableState};
use crate::settings::Types;
use crate::shape::Column;
use crate::sync_table::{ChosenType, SyncTable};
use crate::types::{Native, Type};

impl ChosenType {
    fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::Described(ty) => &ty.sql,
        }
    }
}

fn chosen_for<'t>(sync_table: &'t SyncTable, plan: &TablePlan, column: &Column) -> Option<&'t ChosenType> {
    sync_table.rule_like(plan.shape.oid, column)?.chosen_type.as_ref()
}

impl Planner<'_> {
    /// The type that a person has chosen for `column`, or why it can't have that.
    fn resolve(&self, chosen: &ChosenType, plan: &TablePlan, column: &Column) -> Result<Type, String> {
        let ty = match chosen {
            ChosenType::Named(name) => self.dialect.named_type(name),
            ChosenType::Described(ty) => Some(ty.clone()),
        };
        let ty = ty.ok_or_else(|| {
            format!("that is none of the types that a new column can have on {}", self.dialect.name())
        })?;
        if self.dialect.holds(&ty, &column.ty).is_none() {
            Err(format!("that doesn't take {}", column.ty.sql))
        } else if plan.shape.key.contains(&column.id)
            && matches!(ty.native(), Some(Native::Json | Native::Array { .. }))
        {
            Err("a key can't be of that".into())
        } else {
            Ok(ty)
        }
    }

    /// The type of a new target column for `column`, and what must be made first.
    pub(super) fn new_type(&self, sync_table: &SyncTable, plan: &TablePlan, column: &Column) -> (Type, Vec<Alter>) {
        let chosen = chosen_for(sync_table, plan, column).and_then(|chosen| self.resolve(chosen, plan, column).ok());
        let is_native = self.settings.types == Types::Native && !plan.shape.key.contains(&column.id);
        match chosen.or_else(|| self.dialect.native_type(&column.ty).filter(|_| is_native)) {
            Some(ty) => (ty, Vec::new()),
            None => self.dialect.column_type(&column.ty, &|bare| self.view.ty(bare)),
        }
    }

    pub(super) fn column_type(&self, draft: &Draft, column: &Column) -> (Type, Vec<Alter>) {
        self.new_type(draft.sync_table, draft.plan, column)
    }

    /// Whether `theirs` holds every value of `column`, or else as many as a new column would.
    pub(super) fn holds_enough(
        &self,
        sync_table: &SyncTable,
        plan: &TablePlan,
        theirs: &Type,
        column: &Column,
    ) -> bool {
        self.dialect.holds_all(theirs, &column.ty)
            || theirs.native().is_some_and(|native| self.new_type(sync_table, plan, column).0.native() == Some(native))
    }

    /// Why a column doesn't have the type that a person has chosen.
    pub(super) fn type_blocker(
        &self,
        sync_table: &SyncTable,
        plan: &TablePlan,
        column: &ColumnPlan,
    ) -> Option<Blocker> {
        let source = &column.source;
        let chosen = chosen_for(sync_table, plan, source).filter(|_| column.state.is_accepted())?;
        let name = literal(&source.name);
        let (reason, call) = match self.resolve(chosen, plan, source) {
            Err(reason) => (reason, self.call("map_column", plan, &format!(", {name}, type => ''"))),
            Ok(ty) => {
                let table = self.view.table(&plan.target).filter(|_| plan.state == TableState::Carried)?;
                let is_other =
                    |theirs: &Type| ty.native().map_or(!theirs.is(&ty), |native| theirs.native() != Some(native));
                let theirs = table.column(&column.target).filter(|theirs| is_other(&theirs.ty))?;
                let is_free = |name: &String| plan.any_holder(name).is_none() && table.column(name).is_none();
                let free = literal(&versions(&column.target).find(is_free).unwrap_or_default());
                let call = match plan.shape.key.contains(&source.id) {
                    true => self.call("alter_table", plan, &format!(", target => {}", self.other_table(&plan.target))),
                    false => {
                        self.call("map_column", plan, &format!(", {name}, {free}, type => {}", literal(chosen.name())))
                    }
                };
                (format!("target column {} is {} already", ident(&theirs.name), theirs.ty.sql), call)
            }
        };
        let message =
            format!("{}.{} can't have type {}, as {reason}", plan.shape.name, ident(&source.name), chosen.name());
        Some(Blocker::new(BlockerKind::ChosenType, message).with_call(call).about_column(&source.name))
    }

    /// The target column by which a new table is partitioned, or why it can't be.
    pub(super) fn partition_column<'p>(
        &self,
        sync_table: &SyncTable,
        plan: &'p TablePlan,
    ) -> Result<Option<&'p str>, Blocker> {
        let Some(name) = &sync_table.partition_by else { return Ok(None) };
        let is_time = |column: &&ColumnPlan| {
            let ty = self.new_type(sync_table, plan, &column.source).0;
            matches!(ty.native(), Some(Native::Date | Native::Datetime | Native::Timestamp))
        };
        let column = plan.columns.iter().find(|column| column.source.name == *name && column.state.is_accepted());
        column.filter(is_time).map(|column| Some(column.target.as_str())).ok_or_else(|| {
            let table = &plan.shape.name;
            let message = format!(
                "{table} can't be partitioned by {}, as that is no date or timestamp that is carried",
                ident(name)
            );
            Blocker::new(BlockerKind::Structure, message).with_call(self.call(
                "alter_table",
                plan,
                ", partition_by => ''",
            ))
        })
    }
}
