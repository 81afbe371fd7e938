//! Matches a restored sync's tables with the live ones, by name.

use datasync_schema::{Derivation, Rematch, Settings, Shape, SyncTable, TablePlanRow};
use serde_json::{Value, json};

use crate::pg::scan::Latest;
use crate::pg::{self, lookup, spi};
use crate::{live, seal};

/// For each synced table: the shape that it starts from, its plan, and its mappings.
pub fn sync_tables(latest: &Latest, settings: &Settings) -> Vec<Value> {
    latest.sync_tables(settings.id).into_iter().map(|sync_table| rematch(latest, settings, sync_table)).collect()
}

fn rematch(latest: &Latest, settings: &Settings, mut sync_table: SyncTable) -> Value {
    let rows = latest.first_shapes(sync_table.id);
    let mut plan = latest.table_plan(sync_table.id);
    let last = rows.last().filter(|row| !row.table_name.is_empty()).and_then(|row| row.after.as_ref());
    let live = last.and_then(|last| live_like(latest, last));
    let rematch = Rematch { pair: last.zip(live.as_ref()), planned: plan.as_ref().map(|plan| plan.shape.oid) };
    rematch.sync_table(&mut sync_table);
    sync_table.derived.iter_mut().for_each(reseal);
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

fn live_like(latest: &Latest, last: &Shape) -> Option<Shape> {
    let relid = lookup::relation_named(&last.name)?;
    let mut shape = live::tables([relid]).remove(&relid)?.shape;
    shape.keep_key(&Shape { oid: 0, ..last.clone() });
    crate::expression::add_all(latest, &mut shape);
    Some(shape)
}

/// An author or a type that isn't here gets no OID, and the expression then raises.
fn reseal(rule: &mut Derivation) {
    let oid = |sql, name: &str| pg::with_plain_output(|| spi::read(sql, &[name])).and_then(|oid| oid.parse().ok());
    rule.expression.role = oid("SELECT oid FROM pg_roles WHERE rolname = $1::name", &rule.author).unwrap_or(0);
    let ty = oid("SELECT to_regtype($1)::oid", &rule.ty.bare);
    rule.expression.ty.0 = ty.unwrap_or(0);
    if let Some(ty) = ty {
        rule.ty = live::ty(ty, rule.ty.typmod);
    }
    seal::apply(&mut rule.expression);
}
