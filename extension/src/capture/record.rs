//! Writes a sync's new shapes, and keeps this transaction's change rows equal to its net changes.

use std::collections::BTreeSet;

use datasync_schema::{Change, Facts, Member, Name, NewChange, Settings, Shape, TableState, diff};
use serde_json::{Value, json};

use super::Statement;
use super::assign::{Place, assign};
use crate::pg::scan::Latest;
use crate::pg::{self, lookup, spi, text, version};
use crate::{identity, joining, live, outlook};

pub struct Recorder<'a> {
    pub latest: &'a Latest,
    pub settings: &'a Settings,
    /// The statement that is being captured, or, if `unseen`, those whose capture failed.
    pub statements: &'a [Statement],
    pub unseen: bool,
    /// A person has just named the key.
    pub rekeys: bool,
}

/// A member whose shape was recorded, with the changes that are new or read differently now.
pub struct Recorded {
    pub member: Member,
    pub xid: u64,
    pub fresh: Vec<i64>,
}

impl Recorder<'_> {
    /// Compares `members` with the live catalog, and gives a place to those of `relids` that the sync follows.
    pub fn record(&self, members: Vec<Member>, relids: &[u32]) -> Vec<Recorded> {
        let mut places: Vec<Place> = members.into_iter().filter_map(|member| self.place(member)).collect();
        let mut wanted: BTreeSet<u32> = relids.iter().copied().collect();
        for place in places.iter().filter(|place| !place.member.removed) {
            wanted.extend(place.before.iter().chain(&place.previous).map(|shape| shape.oid));
            wanted.extend(place.claims_name().and_then(lookup::relation_named));
        }
        // A relation that one of these places may take or give up can belong to yet another.
        let known: BTreeSet<i32> = places.iter().map(|place| place.member.id).collect();
        let others =
            wanted.iter().filter(|relid| !relids.contains(relid)).flat_map(|&relid| self.latest.concerned(relid, None));
        let others: BTreeSet<i32> =
            others.filter(|(sync, id)| *sync == self.settings.id && !known.contains(id)).map(|(_, id)| id).collect();
        for place in others.into_iter().filter_map(|id| self.place(self.latest.member(id)?)) {
            wanted.extend(place.own_relation().into_iter().chain(place.claims_name().and_then(lookup::relation_named)));
            places.push(place);
        }

        let mut tables = live::tables(wanted);
        for table in tables.values_mut().filter(|table| table.logged && !self.rekeys) {
            let Some(obstacle) = identity::obstacle(self.latest, &table.shape) else { continue };
            table.logged = false;
            let held = |place: &Place| place.previous.as_ref().map(|shape| (shape.oid, place.member.removed));
            let is_wanted = match places.iter().filter_map(held).find(|(oid, _)| *oid == table.shape.oid) {
                Some((_, removed)) => !removed,
                None => table.ancestors.is_empty(),
            };
            if is_wanted && !self.unseen {
                obstacle.warning();
            }
        }
        let (holders, arrivals) =
            assign(&places, &tables, |schema| self.latest.followers(schema).contains(&self.settings.id));
        let mut shape = |oid: Option<u32>| tables.remove(&oid?).map(|table| table.shape);
        let mut recorded = Vec::new();
        for (place, holder) in places.into_iter().zip(holders).filter(|(place, _)| !place.member.removed) {
            recorded.extend(self.advance(place, shape(holder)));
        }
        for after in arrivals.into_iter().filter_map(|oid| shape(Some(oid))) {
            const INSERT: &str = "SELECT to_json(datasync._new_member($1::int, true, $2::jsonb))";
            let mapping = text::to_json(&joining::inherited(self.latest, self.settings, &after));
            let member =
                text::from_json(&spi::write(INSERT, &[&self.settings.id.to_string(), &mapping]).unwrap_or_default());
            let facts = Facts { listed: !self.settings.recording, ..Facts::default() };
            let place = Place {
                member,
                before: None,
                previous: None,
                facts,
                name: after.name.clone(),
                is_new: true,
                stale: false,
                rejected: false,
            };
            recorded.extend(self.advance(place, Some(after)));
        }
        recorded
    }

    fn place(&self, member: Member) -> Option<Place> {
        if let Some(own) = pg::current_xid().and_then(|xid| self.latest.last_shape_of(xid, member.id)) {
            // With no shape before, the place is new, unless an earlier transaction dropped its table.
            let older = own
                .before
                .is_none()
                .then(|| self.latest.first_shapes(member.id).into_iter().rfind(|row| row.xid != own.xid));
            let is_new = matches!(older, Some(None));
            let name = older.flatten().map_or_else(|| own.name(), |row| row.name());
            let rejected = own.after.is_none() && member.followed && self.is_rejected(&member);
            return Some(Place {
                member,
                name,
                before: own.before,
                previous: own.after,
                facts: own.facts,
                is_new,
                stale: false,
                rejected,
            });
        }
        let last = self.latest.last_shape(member.id)?;
        let plan = self
            .latest
            .table_plan(member.id)
            .filter(|plan| plan.shape_id >= last.id && !plan.dropped && last.after.is_some());
        let (name, planned) = (last.name(), plan.map(|plan| plan.shape));
        let stale = planned.is_some() && planned != last.after;
        let before = planned.or(last.after);
        let rejected = before.is_none() && member.followed && self.is_rejected(&member);
        let (previous, facts) = (before.clone(), Facts::default());
        Some(Place { member, name, previous, before, facts, is_new: false, stale, rejected })
    }

    fn is_rejected(&self, member: &Member) -> bool {
        outlook::final_plan(self.latest, self.settings, member).is_some_and(|plan| plan.state == TableState::Excluded)
    }

    /// Takes a place to its shape `after` the statement.
    fn advance(&self, place: Place, mut after: Option<Shape>) -> Option<Recorded> {
        let Place { member, before, previous, name, .. } = &place;
        if let (None, true, Some(xid)) = (&after, place.is_new && member.followed, pg::current_xid()) {
            self.latest.forget(xid, member);
            return None;
        }
        if let Some(shape) = &mut after {
            let earlier = previous.as_ref().or(before.as_ref()).filter(|_| !self.rekeys);
            earlier.into_iter().for_each(|earlier| shape.keep_key(earlier));
            let joins = self.rekeys || !self.settings.recording || before.as_ref().is_none_or(|it| it.oid != shape.oid);
            if joins {
                joining::give_key(shape, member.key.as_deref().filter(|_| earlier.is_none()));
            }
            if self.rekeys {
                identity::require(self.latest, shape);
            }
        }
        let applies =
            |statement: &&Statement| after.as_ref().is_some_and(|shape| statement.altered.contains(&shape.oid));
        let using: Vec<_> =
            self.statements.iter().filter(applies).flat_map(|statement| statement.using.clone()).collect();
        let unchanged = Facts { unseen: self.unseen, ..place.facts.clone() };
        let mut facts = unchanged.clone();
        facts.note(previous.as_ref(), after.as_ref(), &using, live::has_rows);
        if after == *previous && facts == unchanged && !place.stale && !has_news(previous.as_ref(), after.as_ref()) {
            return None;
        }
        if let Some(shape) = &mut after {
            live::add_expressions(shape, previous.as_ref());
            if previous.as_ref().is_none_or(|previous| previous.leaves != shape.leaves) {
                version::partitions_changed();
            }
        }

        let name = after.as_ref().map_or(name, |shape| &shape.name);
        let row = json!({
            "sync_id": member.sync_id, "table_id": member.id, "relid": after.as_ref().map(|shape| shape.oid),
            "schema_name": name.schema, "table_name": name.name, "before": before, "after": after, "facts": facts,
        });
        const INSERT: &str = "
            INSERT INTO datasync.shape (sync_id, table_id, relid, schema_name, table_name, before, after, facts)
            SELECT sync_id, table_id, relid, schema_name, table_name, before, after, facts
            FROM json_populate_record(NULL::datasync.shape, $1::json)";
        spi::write(INSERT, &[&row.to_string()]);

        let xid = pg::current_xid().filter(|_| self.settings.recording)?;
        let changes = diff(before.as_ref(), after.as_ref(), &facts, member.followed);
        let fresh = self.replace_changes(member, xid, name, &changes);
        Some(Recorded { member: place.member, xid, fresh })
    }

    /// A change keeps its id through the transaction, and its decision for as long as it reads the same.
    fn replace_changes(&self, member: &Member, xid: u64, name: &Name, changes: &[Change]) -> Vec<i64> {
        let mut earlier = self.latest.take_changes(xid, member);
        let statement = self.statements.first().filter(|_| !self.unseen);
        let mut fresh = Vec::new();
        for change in changes {
            let table = if let Change::RenameTable { from, .. } = change { from } else { name };
            let mut row = json!(NewChange::new(member, xid, table, change, self.unseen));
            let is_same =
                |old: &Value| serde_json::from_value(old["body"].clone()).is_ok_and(|old: Change| old.matches(change));
            let old = earlier.iter().position(is_same).map(|place| earlier.swap_remove(place)).unwrap_or_default();
            let is_fresh = old["summary"] != row["summary"];
            if is_fresh {
                row["id"] = old["id"].clone();
                row["statement"] = json!(statement.map(|statement| &statement.text));
                row["changed_by"] = json!(statement.map(|statement| &statement.role));
            } else {
                let body = row["body"].take();
                row = old;
                row["body"] = body;
            }
            fresh.extend(Some(insert_change(&row)).filter(|_| is_fresh));
        }
        fresh
    }
}

/// Whether a shape that equals the `recorded` one is worth recording even so: for the indexes that a hint may propose as
/// its key, or to learn which of its expressions can drift.
fn has_news(recorded: Option<&Shape>, live: Option<&Shape>) -> bool {
    recorded.zip(live).is_some_and(|(recorded, live)| {
        let mut expressions = recorded.columns.iter().filter_map(|column| column.expression.0.as_ref());
        (live.key.is_empty() && recorded.unique.0 != live.unique.0) || expressions.any(|it| it.drifts.is_none())
    })
}

pub fn insert_change(row: &Value) -> i64 {
    text::from_json(&spi::write("SELECT datasync._record($1::jsonb)", &[&row.to_string()]).unwrap_or_default())
}
