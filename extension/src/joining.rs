//! What a table joins a sync with: the mappings of an earlier table of its name, and its key.

use datasync_schema::ColumnId;
use datasync_schema::{Name, Settings, Shape, SyncTable, TableId};
use serde::Serialize;

use crate::pg::scan::Latest;
use crate::{expression, forecast, live};

/// A table that is about to join a sync, as `datasync._enlist` reads it.
#[derive(Serialize)]
pub struct Newcomer {
    relid: u32,
    schema_name: String,
    table_name: String,
    has_key: bool,
    shape: Shape,
    mapping: Option<SyncTable>,
}

/// Tables that a person adds, in the order of their names.
pub fn newcomers(latest: &Latest, settings: &Settings, relids: impl Iterator<Item = u32>) -> Vec<Newcomer> {
    let mut shapes: Vec<_> = live::tables(relids).into_values().map(|table| table.shape).collect();
    shapes.sort_by(|a, b| a.name.cmp(&b.name));
    let newcomer = |mut shape: Shape| {
        let mapping = inherited(latest, settings, &shape);
        give_key(&mut shape, mapping.as_ref().and_then(|mapping| mapping.key.as_deref()));
        expression::add_all(latest, &mut shape);
        let Name { schema: schema_name, name: table_name } = shape.name.clone();
        Newcomer { relid: shape.oid, schema_name, table_name, has_key: !shape.key.is_empty(), shape, mapping }
    };
    shapes.into_iter().map(newcomer).collect()
}

/// Gives a table the key that a person has `chosen`, or else its own, or else that of a unique index.
pub fn give_key(shape: &mut Shape, chosen: Option<&[String]>) {
    if let Some(names) = chosen {
        shape.choose_key(names);
    }
    shape.take_index_as_key();
}

/// A synced table's mappings, as a later table would take them over.
pub fn inheritable(latest: &Latest, settings: &Settings, sync_table: &SyncTable) -> SyncTable {
    let shape = latest.last_shape(sync_table.id).and_then(|row| row.after.or(row.before));
    let plan = forecast::final_plan(latest, settings, sync_table);
    match shape.as_ref().or(plan.as_ref().map(|plan| &plan.shape)) {
        Some(shape) if !sync_table.removed => sync_table.inheritable(settings, shape, plan.as_ref()),
        _ => sync_table.clone(),
    }
}

/// The mappings of the last synced table that was this table or had its name, if it had any.
pub fn inherited(latest: &Latest, settings: &Settings, shape: &Shape) -> Option<SyncTable> {
    let of_sync = |(sync, table_id): (i32, TableId)| (sync == settings.id).then_some(table_id);
    let itself = latest.concerned(shape.oid, None).into_iter().filter_map(of_sync).max();
    let namesake = || {
        let recent = latest.concerned(0, Some(&shape.name)).into_iter().filter_map(of_sync);
        recent.chain(latest.former_holder(settings.id, &shape.name)).max()
    };
    let earlier = latest.sync_table(itself.or_else(namesake)?)?;
    let mut mapping = inheritable(latest, settings, &earlier);
    let lives_on = !earlier.removed && latest.last_shape(earlier.id).is_some_and(|row| row.after.is_some());
    if lives_on {
        mapping.target = None;
        mapping.retains = false;
    }
    // Another table's rows may well share a key that nothing proves.
    let is_proven = |names: &Vec<String>| {
        let column_ids: Vec<ColumnId> = names.iter().filter_map(|name| Some(shape.column_named(name)?.id)).collect();
        itself.is_some()
            || shape.proves(&column_ids)
            || shape.key.is_empty() && settings.dialect().capabilities().needs_key
    };
    mapping.key = mapping.key.filter(is_proven);
    mapping.bind(shape);
    mapping.has_mappings().then_some(mapping)
}
