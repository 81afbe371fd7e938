//! A table's plan as rows of the catalog. SQL reads these columns, and never looks into `body`.

use serde::Serialize;

use crate::ids::{ColumnId, TableId};
use crate::name::Name;
use crate::plan::{ColumnPlan, ColumnState, Surplus, TablePlan, TableState};

/// A row of `datasync.table_plan` with the rows that belong to it, as `datasync._store_table_plans` takes them.
#[derive(Serialize)]
pub struct TablePlanRow<'a> {
    table_id: TableId,
    shape_id: i64,
    state: TableState,
    relid: u32,
    relations: Vec<u32>,
    schema_name: &'a str,
    table_name: &'a str,
    target: &'a Name,
    retains: bool,
    selected: i64,
    body: &'a TablePlan,
    claims: Vec<ClaimRow>,
    columns: Vec<ColumnPlanRow<'a>>,
}

/// A row of `datasync.claim`.
#[derive(Serialize)]
struct ClaimRow {
    target: String,
    live: bool,
}

/// A row of `datasync.column_plan`.
#[derive(Serialize)]
struct ColumnPlanRow<'a> {
    column_id: ColumnId,
    name: &'a str,
    is_derived: bool,
    target: &'a str,
    state: ColumnState,
    is_unlisted: bool,
    denied_by: Option<&'a String>,
}

impl<'a> From<&'a TablePlan> for TablePlanRow<'a> {
    fn from(plan: &'a TablePlan) -> Self {
        let column = |column: &'a ColumnPlan| ColumnPlanRow {
            column_id: column.source.id,
            name: &column.source.name,
            is_derived: column.source.is_added(),
            target: &column.target,
            state: column.state,
            is_unlisted: plan.unlisted.contains(&column.source.id),
            denied_by: plan.denied.get(&column.source.id),
        };
        Self {
            table_id: plan.id,
            shape_id: plan.shape_id,
            state: plan.state,
            relid: plan.shape.oid,
            relations: plan.shape.relations().collect(),
            schema_name: &plan.shape.name.schema,
            table_name: &plan.shape.name.name,
            target: &plan.target,
            retains: plan.surplus == Some(Surplus::Retained),
            selected: plan.selected,
            body: plan,
            claims: plan.claims().map(|(name, live)| ClaimRow { target: name.key(), live }).collect(),
            columns: plan.columns.iter().map(column).collect(),
        }
    }
}
