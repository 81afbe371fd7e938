//! Which relation holds each place in a sync.
//!
//! A place goes to the table that has the name that it had when the transaction began, so that a swap keeps the
//! mapping. If no table has that name, it stays with its relation, which makes a rename. Both go by the state at the
//! end of the latest statement, so the order of a migration's renames doesn't matter.

use std::collections::{HashMap, HashSet};

use datasync_schema::{Facts, Member, Name, Shape};

use crate::live::Table;

/// A place in a sync, as this transaction found it and as its last statement left it.
pub struct Place {
    pub member: Member,
    pub before: Option<Shape>,
    pub previous: Option<Shape>,
    pub facts: Facts,
    /// The table's name, or the last that it had.
    pub name: Name,
    /// This transaction made the place.
    pub is_new: bool,
    /// The last shape row is out of date, as the sidecar has learned more from the stream.
    pub stale: bool,
    /// A person has rejected its table.
    pub rejected: bool,
}

impl Place {
    /// The name by which a table can take the place. In a followed schema, a table with a dropped one's name is new.
    pub fn claims_name(&self) -> Option<&Name> {
        match &self.before {
            Some(before) => Some(&before.name),
            None => (!self.member.followed && !self.is_new).then_some(&self.name),
        }
    }

    /// The relation that stays in the place unless another takes it.
    pub fn own_relation(&self) -> Option<u32> {
        self.before.as_ref().or(self.previous.as_ref().filter(|_| self.is_new)).map(|shape| shape.oid)
    }
}

/// For each place its relation, and the tables that need a new place.
pub fn assign(
    places: &[Place],
    tables: &HashMap<u32, Table>,
    follows: impl Fn(&str) -> bool,
) -> (Vec<Option<u32>>, Vec<u32>) {
    let removed = || places.iter().filter(|place| place.member.removed);
    let kept_out: HashSet<u32> = removed().filter_map(|place| Some(place.previous.as_ref()?.oid)).collect();
    let left_out = places.iter().filter(|place| place.member.removed || (place.rejected && place.before.is_none()));
    let names_kept_out: HashSet<&Name> = left_out.map(|place| &place.name).collect();
    let is_followed = |table: &Table| {
        let Shape { oid, name, .. } = &table.shape;
        table.logged
            && !table.in_extension
            && table.ancestors.is_empty()
            && !kept_out.contains(oid)
            && !names_kept_out.contains(name)
            && follows(&name.schema)
    };
    let by_name: HashMap<&Name, u32> = tables.values().map(|table| (&table.shape.name, table.shape.oid)).collect();
    let active = || places.iter().enumerate().filter(|(_, place)| !place.member.removed);
    let named = |place: &Place| by_name.get(place.claims_name()?).copied();
    let roots: HashSet<u32> = active().filter_map(|(_, place)| named(place).or(place.own_relation())).collect();
    // A partition's rows are its root's, if that is synced.
    let is_eligible = |oid: &u32| {
        let is_synced = |root: &u32| roots.contains(root) || tables.get(root).is_some_and(is_followed);
        tables.get(oid).is_some_and(|table| table.logged && !table.ancestors.iter().any(is_synced))
    };

    let (mut holders, mut taken) = (vec![None; places.len()], HashSet::new());
    let by_live_name = |place: &Place| named(place).filter(|_| place.before.is_some());
    let by_relation = |place: &Place| {
        let stays = |oid: &u32| !(place.is_new && place.member.followed) || tables.get(oid).is_some_and(is_followed);
        place.own_relation().filter(stays)
    };
    for round in [&by_live_name as &dyn Fn(&Place) -> Option<u32>, &by_relation, &named] {
        for (index, place) in active() {
            holders[index] =
                holders[index].or_else(|| round(place).filter(is_eligible).filter(|&oid| taken.insert(oid)));
        }
    }
    let mut arrivals: Vec<u32> =
        tables.iter().filter(|(oid, table)| !taken.contains(*oid) && is_followed(table)).map(|(&oid, _)| oid).collect();
    arrivals.sort_unstable();
    (holders, arrivals)
}
