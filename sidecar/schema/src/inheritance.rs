//! The mappings that a table leaves to a later one of its name, or to itself when it is added to the sync again.
//!
//! A plan knows columns that are left out by a decision or a setting, and by names that they no longer have. A new
//! synced table has a new plan, so all those become exclusions.

use crate::plan::{ColumnState, Surplus, TablePlan, TableState};
use crate::settings::Settings;
use crate::shape::Shape;
use crate::sync_table::{Named, Selection, SyncTable};

impl SyncTable {
    /// The mappings by their columns' latest names. `shape` is the table's last, and `plan` is past all its changes.
    #[must_use]
    pub fn inheritable(&self, settings: &Settings, shape: &Shape, plan: Option<&TablePlan>) -> Self {
        let mut inheritable = self.clone();
        let rules = inheritable.columns.iter_mut().map(|rule| &mut rule.column);
        for named in rules.chain(&mut inheritable.selection.include).filter(|named| named.relid == shape.oid) {
            if let Some(column) = shape.column(named.id) {
                named.name.clone_from(&column.name);
            }
        }
        // An exclusion keeps its earlier name too.
        let is_left_out = |column_id| {
            let state = plan.and_then(|plan| plan.column(column_id)).map(|column| column.state);
            matches!(state, Some(ColumnState::Excluded | ColumnState::Withheld))
        };
        for column in &shape.columns {
            let is_excluded = self.selection.exclude.iter().any(|named| named.is(shape.oid, column));
            let stays_out_anyway =
                self.selection.bars(shape.oid, column) || settings.denial(&shape.name, &column.name).is_some();
            let named = Named::new(shape.oid, column);
            if (is_excluded || (is_left_out(column.id) && !stays_out_anyway))
                && !inheritable.selection.exclude.contains(&named)
            {
                inheritable.selection.exclude.push(named);
                // A plan that has taken in no selection has version zero.
                inheritable.selection.version = inheritable.selection.version.max(1);
            }
        }
        if let Some(plan) = plan {
            inheritable.retains = plan.surplus == Some(Surplus::Retained) || plan.state == TableState::Retained;
        }
        inheritable
    }

    /// What a person has said of this table since it joined, over the mappings that it has `inherited`.
    #[must_use]
    pub fn over(self, inherited: Self) -> Self {
        let mut columns = inherited.columns;
        columns.retain(|old| {
            self.columns.iter().all(|own| (own.column.relid, own.column.id) != (old.column.relid, old.column.id))
        });
        let mut derived = inherited.derived;
        derived.retain(|old| self.derived.iter().all(|own| own.name != old.name));
        let list = |own: Vec<Named>, inherited| if own.is_empty() { inherited } else { own };
        Self {
            target: self.target.or(inherited.target),
            key: self.key.or(inherited.key),
            columns: [columns, self.columns].concat(),
            selection: Selection {
                version: self.selection.version.max(inherited.selection.version),
                include: list(self.selection.include, inherited.selection.include),
                exclude: list(self.selection.exclude, inherited.selection.exclude),
                ..Selection::default()
            },
            derived: [derived, self.derived].concat(),
            new_columns: self.new_columns.or(inherited.new_columns),
            on_truncate: self.on_truncate.or(inherited.on_truncate),
            auto_create_table: self.auto_create_table.or(inherited.auto_create_table),
            mode: self.mode.or(inherited.mode),
            partition_by: self.partition_by.or(inherited.partition_by),
            retains: inherited.retains,
            ..self
        }
    }

    /// Whether it has anything that a new synced table would lack.
    pub fn has_mappings(&self) -> bool {
        let Self { id, sync_id, followed, removed, takes_over, .. } = *self;
        *self != Self { id, sync_id, followed, removed, takes_over, ..Self::default() }
    }

    /// Ties each mapping to the column of `shape` that it means, so that it follows that through a rename.
    pub fn bind(&mut self, shape: &Shape) {
        let rules = self.columns.iter_mut().map(|rule| &mut rule.column);
        for named in rules.chain(&mut self.selection.include).chain(&mut self.selection.exclude) {
            if let Some(column) = shape.columns.iter().find(|column| named.is(shape.oid, column)) {
                *named = Named::new(shape.oid, column);
            }
        }
    }
}
