//! Tables that become partitions of a synced table, and partitions that become tables, as when partitions are rotated.

use std::collections::HashMap;

use super::assign::TrackedTable;
use super::live::LiveTable;
use crate::TableId;

/// Notes which synced tables have lost their relation because it is now below one of the `holders` or the `arrivals`.
pub fn note_absorbed(
    tracked_tables: &mut [TrackedTable],
    holders: &[Option<u32>],
    arrivals: &[u32],
    tables: &HashMap<u32, LiveTable>,
) {
    let is_synced = |root: &u32| holders.contains(&Some(*root)) || arrivals.contains(root);
    for (tracked, holder) in tracked_tables.iter_mut().zip(holders) {
        let own = tracked.own_relation().filter(|_| holder.is_none()).and_then(|relid| tables.get(&relid));
        tracked.facts.absorbed = own.is_some_and(|table| table.ancestors.iter().any(is_synced));
    }
}

/// For each of the `arrivals` that was a partition, the synced table that had its rows.
pub fn former_parents(
    tracked_tables: &[TrackedTable],
    arrivals: &[u32],
    tables: &HashMap<u32, LiveTable>,
) -> HashMap<u32, TableId> {
    let parent = |relid: &u32| {
        let arrival = &tables.get(relid)?.shape;
        let had_it = |tracked: &&TrackedTable| {
            let mut earlier = tracked.before.iter().chain(&tracked.previous);
            earlier.any(|shape| {
                shape.storage.leaving.contains(relid) || arrival.relations().any(|relid| shape.leaf(relid).is_some())
            })
        };
        Some((*relid, tracked_tables.iter().find(had_it)?.sync_table.id))
    };
    arrivals.iter().filter_map(parent).collect()
}
