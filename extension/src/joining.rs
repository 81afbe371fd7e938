//! What a table joins a sync with: the mappings of an earlier table of its name, and its key.

use datasync_schema::{Member, Settings, Shape};
use serde::Serialize;

use crate::pg::scan::Latest;
use crate::{expression, live, outlook};

#[derive(Serialize)]
pub struct Newcomer {
    shape: Shape,
    mapping: Option<Member>,
}

/// Tables that a person adds, in the order of their names.
pub fn newcomers(latest: &Latest, settings: &Settings, relids: impl Iterator<Item = u32>) -> Vec<Newcomer> {
    let mut shapes: Vec<_> = live::tables(relids).into_values().map(|table| table.shape).collect();
    shapes.sort_by(|a, b| a.name.cmp(&b.name));
    let newcomer = |mut shape: Shape| {
        let mapping = inherited(latest, settings, &shape);
        give_key(&mut shape, mapping.as_ref().and_then(|mapping| mapping.key.as_deref()));
        expression::add_all(latest, &mut shape);
        Newcomer { shape, mapping }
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

/// A member's mappings, as a later table would take them over.
pub fn legacy(latest: &Latest, settings: &Settings, member: &Member) -> Member {
    let shape = latest.last_shape(member.id).and_then(|row| row.after.or(row.before));
    let plan = outlook::final_plan(latest, settings, member);
    match shape.as_ref().or(plan.as_ref().map(|plan| &plan.shape)) {
        Some(shape) if !member.removed => member.legacy(settings, shape, plan.as_ref()),
        _ => member.clone(),
    }
}

/// The mappings of the last member that was this table or had its name, if it had any.
pub fn inherited(latest: &Latest, settings: &Settings, shape: &Shape) -> Option<Member> {
    let of_sync = |(sync, member): (i32, i32)| (sync == settings.id).then_some(member);
    let itself = latest.concerned(shape.oid, None).into_iter().filter_map(of_sync).max();
    let namesake = || {
        let recent = latest.concerned(0, Some(&shape.name)).into_iter().filter_map(of_sync);
        recent.chain(latest.former_holder(settings.id, &shape.name)).max()
    };
    let earlier = latest.member(itself.or_else(namesake)?)?;
    let mut mapping = legacy(latest, settings, &earlier);
    let lives_on = !earlier.removed && latest.last_shape(earlier.id).is_some_and(|row| row.after.is_some());
    if lives_on {
        (mapping.target, mapping.retains) = (None, false);
    }
    // Another table's rows may well share a key that nothing proves.
    let is_proven = |names: &Vec<String>| {
        let numbers: Vec<i16> = names.iter().filter_map(|name| Some(shape.column_named(name)?.number)).collect();
        itself.is_some() || shape.proves(&numbers) || shape.key.is_empty() && settings.dialect().needs_key()
    };
    mapping.key = mapping.key.filter(is_proven);
    mapping.bind(shape);
    mapping.has_mappings().then_some(mapping)
}
