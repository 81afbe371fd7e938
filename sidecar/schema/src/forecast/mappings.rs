//! Where each table and column goes.

use serde::Serialize;

use super::first_plan;
use crate::stored::{Stored, StoredTarget};
use crate::{ColumnPlan, ColumnState, MayAlter, Name, Planner, Settings, TableId, TableState, TargetView};

/// A row of `datasync.tables`, with its rows of `datasync.columns`.
#[derive(Serialize)]
pub struct Mapping {
    id: TableId,
    source: Name,
    target: Option<Name>,
    state: TableState,
    columns: Vec<ColumnMapping>,
}

#[derive(Serialize)]
struct ColumnMapping {
    column_name: String,
    source_type: String,
    target_column: Option<String>,
    target_type: Option<String>,
    state: ColumnState,
    seam: bool,
    expression: Option<String>,
}

pub fn mappings(catalog: &dyn Stored, settings: &Settings) -> Vec<Mapping> {
    let view = StoredTarget::new(catalog, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let mut mappings = Vec::new();
    for sync_table in catalog.sync_tables(settings.id).iter().filter(|sync_table| !sync_table.removed) {
        let Some(mut plan) = first_plan(catalog, settings, &mut planner, sync_table) else { continue };
        planner.remap(sync_table, &mut plan);
        let mapping =
            |target, state, columns| Mapping { id: plan.id, source: plan.shape.name.clone(), target, state, columns };
        mappings.extend(plan.retired.iter().map(|name| mapping(Some(name.clone()), TableState::Retained, Vec::new())));
        let theirs = view.table(&plan.target);
        let column = |column: &ColumnPlan| {
            let state = match column.state {
                _ if plan.state == TableState::Retained && column.state == ColumnState::Synced => ColumnState::Retained,
                ColumnState::Synced if column.source.generated || column.source.is_added() => ColumnState::Derived,
                ColumnState::Lost => ColumnState::Missing,
                ColumnState::Unstreamed => ColumnState::Excluded,
                state => state,
            };
            let target = (state.is_accepted() || state == ColumnState::Retained).then_some(&column.target);
            ColumnMapping {
                column_name: column.source.name.clone(),
                source_type: column.source.ty.sql.clone(),
                target_column: target.cloned(),
                target_type: target.and_then(|name| Some(theirs.as_ref()?.column(name)?.ty.sql.clone())),
                state,
                seam: column.seam.is_some(),
                expression: column.source.expression.as_ref().map(|expression| expression.sql.clone()),
            }
        };
        if plan.state != TableState::Gone {
            let target = (plan.state != TableState::Excluded).then(|| plan.target.clone());
            mappings.push(mapping(target, plan.state, plan.columns.iter().map(column).collect()));
        }
    }
    mappings
}
