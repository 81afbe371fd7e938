//! What a table joins a sync with: the mappings of an earlier table of its name, and its key.

use serde::Serialize;

use super::live::{Live, add_expressions};
use crate::{ColumnId, Settings, Shape, Stored, SyncTable, TableId, forecast};

/// A table that a person adds to a sync.
#[derive(Serialize)]
pub struct Newcomer {
    pub shape: Shape,
    pub mapping: Option<SyncTable>,
}

pub fn newcomer(catalog: &dyn Stored, live: &dyn Live, settings: &Settings, mut shape: Shape) -> Newcomer {
    let mapping = inherited(catalog, settings, &shape);
    give_key(&mut shape, mapping.as_ref().and_then(|mapping| mapping.key.as_deref()));
    add_expressions(live, &mut shape, None);
    Newcomer { shape, mapping }
}

/// Gives a table the key that a person has `chosen`, or else its own, or else that of a unique index.
pub(super) fn give_key(shape: &mut Shape, chosen: Option<&[String]>) {
    if let Some(names) = chosen {
        shape.choose_key(names);
    }
    shape.take_index_as_key();
}

/// A synced table's mappings, as a later table would take them over.
pub fn inheritable(catalog: &dyn Stored, settings: &Settings, sync_table: &SyncTable) -> SyncTable {
    let shape = catalog.last_shape(sync_table.id).and_then(|row| row.after.or(row.before));
    let plan = forecast::final_plan(catalog, settings, sync_table);
    match shape.as_ref().or(plan.as_ref().map(|plan| &plan.shape)) {
        Some(shape) if !sync_table.removed => sync_table.inheritable(settings, shape, plan.as_ref()),
        _ => sync_table.clone(),
    }
}

/// The mappings of the last synced table that was this table or had its name, if it had any.
pub(super) fn inherited(catalog: &dyn Stored, settings: &Settings, shape: &Shape) -> Option<SyncTable> {
    let of_sync = |(sync, table_id): (i32, TableId)| (sync == settings.id).then_some(table_id);
    let itself = catalog.concerned(shape.oid, None).into_iter().filter_map(of_sync).max();
    let namesake = || {
        let recent = catalog.concerned(0, Some(&shape.name)).into_iter().filter_map(of_sync);
        recent.chain(catalog.former_holder(settings.id, &shape.name)).max()
    };
    let earlier = catalog.sync_table(itself.or_else(namesake)?)?;
    let mut mapping = inheritable(catalog, settings, &earlier);
    let lives_on = !earlier.removed && catalog.last_shape(earlier.id).is_some_and(|row| row.after.is_some());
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
