//! What a sync would store after `target_ddl` and `start`, had its target been empty.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    Alter, Claim, MayAlter, Name, Numbered, Planner, Settings, Stored, TablePlanRow, TargetTable, TargetView, Type,
};

struct Empty;

impl TargetView for Empty {
    fn is_described(&self) -> bool {
        true
    }

    fn table(&self, _: &Name) -> Option<Arc<TargetTable>> {
        None
    }

    fn ty(&self, _: &str) -> Option<Type> {
        None
    }

    fn claim(&self, _: &Name) -> Option<Claim> {
        None
    }
}

/// Its plans and its rows of `datasync.target`, as `datasync._store_rehearsal` takes them.
pub fn rehearsal(catalog: &dyn Stored, settings: &Settings) -> Value {
    let mut planner = Planner::new(settings, &Empty, MayAlter::Everything, 0);
    let mut plans = Vec::new();
    for sync_table in catalog.sync_tables(settings.id).iter().filter(|sync_table| !sync_table.removed) {
        let shape = catalog.last_shape(sync_table.id).and_then(|row| row.after);
        plans.extend(shape.map(|shape| planner.join(sync_table, &shape).0));
    }
    let mut target = BTreeMap::new();
    for alter in &planner.alters {
        match alter {
            Alter::CreateTable(table) => drop(target.insert(("table", table.name.key()), json!(Numbered::new(table)))),
            Alter::CreateType(ty) => {
                let names = ty.name_in_extension().into_iter().chain([ty.bare.clone()]);
                target.extend(names.map(|name| (("type", name), json!(Numbered::new(ty)))));
            }
            _ => {}
        }
    }
    let target = target.into_iter().map(|((kind, name), body)| json!({ "kind": kind, "name": name, "body": body }));
    json!({ "plans": plans.iter().map(TablePlanRow::from).collect::<Vec<_>>(), "target": target.collect::<Value>() })
}
