//! Decides which relation each synced table is after a DDL statement.
//!
//! A synced table goes with the name that it had when the transaction began, so that a swap keeps its mappings. If no
//! relation has that name, it stays with its relation, which makes a rename. Both go by the state at the end of the
//! latest statement, so the order of a migration's renames doesn't matter.

use std::collections::{HashMap, HashSet};

use super::live::LiveTable;
use crate::{Facts, Name, Shape, SyncTable};

/// A synced table, as this transaction found it and as its last statement left it.
pub struct TrackedTable {
    pub sync_table: SyncTable,
    pub before: Option<Shape>,
    pub previous: Option<Shape>,
    pub facts: Facts,
    /// The table's name, or the last that it had.
    pub name: Name,
    /// This transaction added it to the sync.
    pub is_new: bool,
    /// The last shape row is out of date, as the sidecar has learned more from the stream.
    pub stale: bool,
    /// A person has rejected its table.
    pub rejected: bool,
}

impl TrackedTable {
    /// The name by which a relation can become this synced table. In a followed schema, a table with a dropped one's name is new.
    pub fn claims_name(&self) -> Option<&Name> {
        match &self.before {
            Some(before) => Some(&before.name),
            None => (!self.sync_table.followed && !self.is_new).then_some(&self.name),
        }
    }

    /// The relation that it stays with unless another has its name.
    pub fn own_relation(&self) -> Option<u32> {
        self.before.as_ref().or(self.previous.as_ref().filter(|_| self.is_new)).map(|shape| shape.oid)
    }
}

/// Gives the relation of each synced table, and the relations that join the sync as new ones.
pub fn assign(
    tracked_tables: &[TrackedTable],
    tables: &HashMap<u32, LiveTable>,
    follows: impl Fn(&str) -> bool,
) -> (Vec<Option<u32>>, Vec<u32>) {
    let removed = || tracked_tables.iter().filter(|tracked| tracked.sync_table.removed);
    let kept_out: HashSet<u32> = removed().filter_map(|tracked| Some(tracked.previous.as_ref()?.oid)).collect();
    let left_out = tracked_tables
        .iter()
        .filter(|tracked| tracked.sync_table.removed || (tracked.rejected && tracked.before.is_none()));
    let names_kept_out: HashSet<&Name> = left_out.map(|tracked| &tracked.name).collect();
    let is_followed = |table: &LiveTable| {
        let Shape { oid, name, .. } = &table.shape;
        table.logged
            && !table.is_passed_over
            && table.ancestors.is_empty()
            && !kept_out.contains(oid)
            && !names_kept_out.contains(name)
            && follows(&name.schema)
    };
    let by_name: HashMap<&Name, u32> = tables.values().map(|table| (&table.shape.name, table.shape.oid)).collect();
    let active = || tracked_tables.iter().enumerate().filter(|(_, tracked)| !tracked.sync_table.removed);
    let named = |tracked: &TrackedTable| by_name.get(tracked.claims_name()?).copied();
    let roots: HashSet<u32> = active().filter_map(|(_, tracked)| named(tracked).or(tracked.own_relation())).collect();
    // A partition's rows are its root's, if that is synced.
    let is_eligible = |oid: &u32| {
        let is_synced = |root: &u32| roots.contains(root) || tables.get(root).is_some_and(is_followed);
        tables.get(oid).is_some_and(|table| table.logged && !table.ancestors.iter().any(is_synced))
    };

    let mut holders = vec![None; tracked_tables.len()];
    let mut taken = HashSet::new();
    let by_live_name = |tracked: &TrackedTable| named(tracked).filter(|_| tracked.before.is_some());
    let by_relation = |tracked: &TrackedTable| {
        let stays =
            |oid: &u32| !(tracked.is_new && tracked.sync_table.followed) || tables.get(oid).is_some_and(is_followed);
        tracked.own_relation().filter(stays)
    };
    for round in [&by_live_name as &dyn Fn(&TrackedTable) -> Option<u32>, &by_relation, &named] {
        for (index, tracked) in active() {
            holders[index] =
                holders[index].or_else(|| round(tracked).filter(is_eligible).filter(|&oid| taken.insert(oid)));
        }
    }
    let mut arrivals: Vec<u32> =
        tables.iter().filter(|(oid, table)| !taken.contains(*oid) && is_followed(table)).map(|(&oid, _)| oid).collect();
    arrivals.sort_unstable();
    (holders, arrivals)
}
