//! Matches a restored sync's tables with the live ones, by name.

use serde_json::{Value, json};

use super::live::{Live, add_expressions};
use crate::rematch::Rematch;
use crate::{Settings, Shape, Stored, SyncTable, TablePlanRow};

/// For each synced table: the shape that it starts from, its plan, and its mappings, as `datasync._settle` takes them.
pub fn restored_tables(catalog: &dyn Stored, live: &dyn Live, settings: &Settings) -> Vec<Value> {
    catalog
        .sync_tables(settings.id)
        .into_iter()
        .map(|sync_table| rematch(catalog, live, settings, sync_table))
        .collect()
}

fn rematch(catalog: &dyn Stored, live: &dyn Live, settings: &Settings, mut sync_table: SyncTable) -> Value {
    let mut rows = catalog.shapes(sync_table.id);
    let mut plan = catalog.table_plan(sync_table.id);
    rows.last_mut().zip(plan.as_ref()).into_iter().for_each(|(last, plan)| last.add_planned(plan));
    let last = rows.last().filter(|row| !row.table_name.is_empty()).and_then(|row| row.after.as_ref());
    let live = last.and_then(|last| live_like(live, last));
    let rematch = Rematch { pair: last.zip(live.as_ref()), planned: plan.as_ref().map(|plan| plan.shape.oid) };
    rematch.sync_table(&mut sync_table);
    plan.iter_mut().for_each(|plan| rematch.plan(&sync_table, plan));
    // Only the last shape row stays.
    if let Some((plan, row)) = plan.as_mut().zip(rows.last()) {
        plan.shape_id = row.id;
    }
    let is_listed = !settings.recording || rows.iter().any(|row| row.facts.listed);
    let shape = match &plan {
        Some(plan) if !sync_table.removed => (!plan.dropped).then_some(&plan.shape),
        // A table whose arrival was still to be approved arrives again.
        _ => live.as_ref().filter(|_| is_listed || sync_table.removed),
    };
    json!({
        "id": sync_table.id, "shape": shape, "plan": plan.as_ref().map(TablePlanRow::from),
        "relid": shape.map(|shape| shape.oid), "schema_name": shape.map(|shape| &shape.name.schema),
        "table_name": shape.map(|shape| &shape.name.name),
        "columns": sync_table.columns, "selection": sync_table.selection, "derived": sync_table.derived,
    })
}

fn live_like(live: &dyn Live, last: &Shape) -> Option<Shape> {
    let relid = live.relation_named(&last.name)?;
    let mut shape = live.tables(&[relid].into()).remove(&relid)?.shape;
    shape.keep_key(&Shape { oid: 0, ..last.clone() });
    add_expressions(live, &mut shape, None);
    Some(shape)
}
