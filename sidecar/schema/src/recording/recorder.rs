//! Writes a sync's new shapes, and keeps this transaction's change rows equal to its net changes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::assign::{TrackedTable, assign};
use super::live::{Live, add_expressions};
use super::rotation::{former_parents, note_absorbed};
use super::{Journal, NewShape, Statement, joining};
use crate::shape::ReplicaIdentity;
use crate::{
    Change, ColumnState, Detached, Facts, Name, NewChange, NewPartitionRow, Settings, Shape, Stored, SyncTable,
    TableId, TableState, diff, forecast,
};

pub struct Recorder<'a> {
    pub catalog: &'a dyn Stored,
    pub live: &'a dyn Live,
    pub journal: &'a dyn Journal,
    pub settings: &'a Settings,
    pub cause: Cause<'a>,
}

/// Why tables are being recorded.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// A trigger has seen this statement.
    Statement(&'a Statement),
    /// They are compared with their last shapes. The capture of these statements has failed since.
    Comparison(&'a [Statement]),
    /// This role has named the table's key.
    NewKey(&'a str),
}

impl Cause<'_> {
    fn is_unseen(self) -> bool {
        matches!(self, Self::Comparison(_))
    }

    fn rekeys(self) -> bool {
        matches!(self, Self::NewKey(_))
    }

    fn statements(&self) -> &[Statement] {
        match self {
            Self::Statement(statement) => std::slice::from_ref(statement),
            Self::Comparison(suspects) => suspects,
            Self::NewKey(_) => &[],
        }
    }
}

/// A synced table whose shape was recorded, with the changes that are new or read differently now.
pub struct Recorded {
    pub sync_table: SyncTable,
    pub xid: u64,
    pub fresh: Vec<i64>,
}

impl Recorder<'_> {
    /// Compares `sync_tables` with the live catalog, and adds those of `relids` whose schema the sync follows.
    pub fn record(&self, sync_tables: Vec<SyncTable>, relids: &[u32]) -> Vec<Recorded> {
        let mut tracked_tables: Vec<TrackedTable> =
            sync_tables.into_iter().filter_map(|sync_table| self.track(sync_table)).collect();
        let given: BTreeSet<u32> = relids.iter().copied().collect();
        let mut wanted = given.clone();
        for tracked in tracked_tables.iter().filter(|tracked| !tracked.sync_table.removed) {
            wanted.extend(tracked.before.iter().chain(&tracked.previous).map(|shape| shape.oid));
            wanted.extend(tracked.claims_name().and_then(|name| self.live.relation_named(name)));
        }
        // A relation that one of these tables may take or give up can belong to yet another.
        let known: BTreeSet<TableId> = tracked_tables.iter().map(|tracked| tracked.sync_table.id).collect();
        let others = wanted.difference(&given).flat_map(|&relid| self.catalog.concerned(relid, None));
        let others: BTreeSet<TableId> =
            others.filter(|(sync, id)| *sync == self.settings.id && !known.contains(id)).map(|(_, id)| id).collect();
        for tracked in others.into_iter().filter_map(|id| self.track(self.catalog.sync_table(id)?)) {
            wanted.extend(
                tracked
                    .own_relation()
                    .into_iter()
                    .chain(tracked.claims_name().and_then(|name| self.live.relation_named(name))),
            );
            tracked_tables.push(tracked);
        }

        let mut tables = self.live.tables(&wanted);
        tables.values_mut().for_each(|table| table.is_passed_over |= self.settings.excepts(&table.shape.name));
        for table in tables.values_mut().filter(|table| table.logged && !self.cause.rekeys()) {
            let Some(obstacle) = &table.obstacle else { continue };
            table.logged = false;
            let held =
                |tracked: &TrackedTable| tracked.previous.as_ref().map(|shape| (shape.oid, tracked.sync_table.removed));
            let is_wanted = match tracked_tables.iter().filter_map(held).find(|(oid, _)| *oid == table.shape.oid) {
                Some((_, removed)) => !removed,
                None => table.ancestors.is_empty(),
            };
            if is_wanted && !self.cause.is_unseen() {
                self.journal.warn(obstacle);
            }
        }
        let (holders, arrivals) =
            assign(&tracked_tables, &tables, |schema| self.catalog.followers(schema).contains(&self.settings.id));
        note_absorbed(&mut tracked_tables, &holders, &arrivals, &tables);
        let parents = former_parents(&tracked_tables, &arrivals, &tables);
        let mut shape = |oid: Option<u32>| tables.remove(&oid?).map(|table| table.shape);
        let mut recorded = Vec::new();
        for (tracked, holder) in
            tracked_tables.into_iter().zip(holders).filter(|(tracked, _)| !tracked.sync_table.removed)
        {
            recorded.extend(self.advance(tracked, shape(holder)));
        }
        for after in arrivals.into_iter().filter_map(|oid| shape(Some(oid))) {
            let mapping = joining::inherited(self.catalog, self.settings, &after);
            let sync_table = self.journal.add_table(self.settings.id, mapping.as_ref());
            let detached = parents.get(&after.oid).map(|&parent| Detached { parent, earlier: self.returning(&after) });
            let facts = Facts { listed: !self.settings.recording, detached, ..Facts::default() };
            let tracked = TrackedTable {
                sync_table,
                before: None,
                previous: None,
                facts,
                name: after.name.clone(),
                is_new: true,
                stale: false,
                rejected: false,
            };
            recorded.extend(self.advance(tracked, Some(after)));
        }
        recorded
    }

    fn track(&self, sync_table: SyncTable) -> Option<TrackedTable> {
        let partitions = self.catalog.new_partitions(sync_table.id);
        if let Some(own) = self.journal.xid().and_then(|xid| self.catalog.last_shape_of(xid, sync_table.id)) {
            // With no shape before, the synced table is new, unless an earlier transaction dropped its table.
            let older = own
                .before
                .is_none()
                .then(|| self.catalog.shapes(sync_table.id).into_iter().rfind(|row| row.xid != own.xid));
            let is_new = matches!(older, Some(None));
            let name = older.flatten().map_or_else(|| own.name(), |row| row.name());
            let rejected = own.after.is_none() && sync_table.followed && self.is_rejected(&sync_table);
            return Some(TrackedTable {
                sync_table,
                name,
                before: own.before,
                previous: with_partitions(own.after, partitions.iter().filter(|row| row.id > own.id)),
                facts: own.facts,
                is_new,
                stale: false,
                rejected,
            });
        }
        let mut last = self.catalog.last_shape(sync_table.id)?;
        let plan = self
            .catalog
            .table_plan(sync_table.id)
            .filter(|plan| plan.shape_id >= last.id && !plan.dropped && last.after.is_some());
        plan.iter().for_each(|plan| last.add_planned(plan));
        let name = last.name();
        let planned = plan.map(|plan| plan.shape);
        let stale = planned.is_some() && planned != last.after;
        let (own, others): (Vec<_>, Vec<_>) =
            partitions.iter().filter(|row| row.id > last.id).partition(|row| Some(row.xid) == self.journal.xid());
        let before = with_partitions(planned.or(last.after), others);
        let rejected = before.is_none() && sync_table.followed && self.is_rejected(&sync_table);
        let previous = with_partitions(before.clone(), own);
        let facts = Facts::default();
        Some(TrackedTable { sync_table, name, previous, before, facts, is_new: false, stale, rejected })
    }

    /// The synced table that a relation last was, if the target has only its own rows and columns in that one's table.
    fn returning(&self, shape: &Shape) -> Option<TableId> {
        let ids = self
            .catalog
            .concerned(shape.oid, Some(&shape.name))
            .into_iter()
            .filter(|(sync, _)| *sync == self.settings.id);
        let earlier = self.catalog.sync_table(ids.map(|(_, id)| id).max()?)?;
        let plan = forecast::final_plan(self.catalog, self.settings, &earlier)?;
        let keeps_more = plan.surplus.is_some() || plan.columns_in(ColumnState::Retained).next().is_some();
        (plan.shape.oid == shape.oid && !keeps_more).then_some(earlier.id)
    }

    fn is_rejected(&self, sync_table: &SyncTable) -> bool {
        forecast::final_plan(self.catalog, self.settings, sync_table)
            .is_some_and(|plan| plan.state == TableState::Excluded)
    }

    /// Records the shape that a synced table has `after` the statement, and its changes, if there is anything new.
    fn advance(&self, tracked: TrackedTable, mut after: Option<Shape>) -> Option<Recorded> {
        let TrackedTable { sync_table, before, previous, name, .. } = &tracked;
        if after.is_none() && tracked.is_new && sync_table.followed {
            self.journal.forget_table(sync_table);
            return None;
        }
        if let Some(shape) = &mut after {
            let earlier = previous.as_ref().or(before.as_ref()).filter(|_| !self.cause.rekeys());
            earlier.into_iter().for_each(|earlier| shape.keep_key(earlier));
            let joins =
                self.cause.rekeys() || !self.settings.recording || before.as_ref().is_none_or(|it| it.oid != shape.oid);
            if joins {
                joining::give_key(shape, sync_table.key.as_deref().filter(|_| earlier.is_none()));
            }
        }
        let unchanged = Facts { unseen: self.cause.is_unseen(), ..tracked.facts.clone() };
        let facts = self.facts(unchanged.clone(), previous.as_ref(), after.as_mut());
        // A shape that changes nothing would hide one that another transaction is recording, and which has the same news.
        let is_worth_it = || {
            (tracked.stale || has_news(previous.as_ref(), after.as_ref()))
                && !self.journal.has_other_recorder(sync_table.id)
        };
        if after == *previous && facts == unchanged && !is_worth_it() {
            return None;
        }
        if let Some(shape) = &mut after {
            add_expressions(self.live, shape, previous.as_ref());
            if previous.as_ref().is_none_or(|previous| previous.leaves != shape.leaves) {
                self.journal.partitions_changed();
            }
        }

        let name = after.as_ref().map_or(name, |shape| &shape.name);
        self.journal.add_shape(&NewShape {
            sync_id: sync_table.sync_id,
            table_id: sync_table.id,
            relid: after.as_ref().map(|shape| shape.oid),
            schema_name: &name.schema,
            table_name: &name.name,
            before: before.as_ref(),
            after: after.as_ref(),
            facts: &facts,
        });

        let xid = self.journal.xid().filter(|_| self.settings.recording)?;
        let mut changes = diff(before.as_ref(), after.as_ref(), &facts, sync_table.followed);
        if self.cause.is_unseen() {
            // The sidecar has met these in the stream. If there is more to one, it records that when it gets here.
            let open = self.catalog.open_changes(sync_table.sync_id, Some(sync_table.id));
            changes.retain(|change| !open.iter().any(|row| row.unseen && row.reached && row.body.matches(change)));
        }
        let fresh = self.replace_changes(sync_table, xid, name, &changes);
        Some(Recorded { sync_table: tracked.sync_table, xid, fresh })
    }

    /// `facts` with what the cause did to take a table from `previous` to `after`.
    fn facts(&self, mut facts: Facts, previous: Option<&Shape>, mut after: Option<&mut Shape>) -> Facts {
        let mut using = Vec::new();
        for statement in self.cause.statements() {
            let Some(shape) = after.as_mut().filter(|shape| statement.altered.contains(&shape.oid)) else { continue };
            using.extend(statement.using.iter().cloned());
            // Any column that the transaction has altered may have had a clause. Its traces may tell more.
            for version in shape.storage.columns.iter_mut().filter(|version| statement.is_opaque && version.is_own) {
                version.is_own = false;
                facts.doubted.insert(version.id);
            }
        }
        facts.note(previous, after.as_deref(), &using, |leaf| self.live.has_rows(leaf));
        facts.doubted.retain(|column_id| !facts.rewritten.contains(column_id));
        facts.grown.retain(|_| self.settings.dialect().capabilities().can_rewrite);
        facts
    }

    /// A change keeps its id through the transaction, and its decision for as long as it reads the same.
    fn replace_changes(&self, sync_table: &SyncTable, xid: u64, name: &Name, changes: &[Change]) -> Vec<i64> {
        let mut earlier = self.journal.take_changes(sync_table);
        let (text, role) = match self.cause {
            Cause::Statement(statement) => (statement.text.as_deref(), Some(statement.role.as_str())),
            Cause::NewKey(role) => (None, Some(role)),
            Cause::Comparison(_) => (None, None),
        };
        let mut fresh = Vec::new();
        for change in changes {
            let table = if let Change::RenameTable { from, .. } = change { from } else { name };
            let mut row = json!(NewChange::new(sync_table, xid, table, change, self.cause.is_unseen()));
            let is_same =
                |old: &Value| serde_json::from_value(old["body"].clone()).is_ok_and(|old: Change| old.matches(change));
            let old = earlier.iter().position(is_same).map(|index| earlier.swap_remove(index)).unwrap_or_default();
            let is_fresh = old["summary"] != row["summary"];
            if is_fresh {
                row["id"] = old["id"].clone();
                row["statement"] = json!(text);
                row["changed_by"] = json!(role);
            } else {
                let body = row["body"].take();
                row = old;
                row["body"] = body;
            }
            fresh.extend(Some(self.journal.add_change(row)).filter(|_| is_fresh));
        }
        fresh
    }
}

fn with_partitions<'a>(shape: Option<Shape>, rows: impl IntoIterator<Item = &'a NewPartitionRow>) -> Option<Shape> {
    let mut shape = shape?;
    rows.into_iter().for_each(|row| shape.add_partition(&row.body));
    Some(shape)
}

/// Whether a shape that equals the `recorded` one is worth recording even so: for the indexes that a hint may propose as
/// its key, to learn which of its expressions can drift, or for its storage or identity.
fn has_news(recorded: Option<&Shape>, live: Option<&Shape>) -> bool {
    recorded.zip(live).is_some_and(|(recorded, live)| {
        let mut expressions = recorded.columns.iter().filter_map(|column| column.expression.as_ref());
        (live.key.is_empty() && recorded.unique != live.unique)
            || expressions.any(|it| it.drifts.is_none())
            || live.storage.outdates(&recorded.storage)
            || (live.identity == ReplicaIdentity::Index) != (recorded.identity == ReplicaIdentity::Index)
    })
}
