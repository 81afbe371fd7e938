//! Keeps a target table to one writer, and syncs out of rings.
//!
//! **One writer.** The target has one record of which sync holds each table, and it is only ever replaced as a whole and
//! by its version. A sync records a table before it stores the plan that writes it, so of two that race, one finds the
//! other there. To the planner, a table that another holds has a [`Rival`]. A sync that takes a table from another then
//! interrupts that one's session, and the next session reads the record before it writes. Syncs that each have a
//! `source_id` of their own write different rows, and are no rivals.
//!
//! **No ring.** A hold lists the syncs through which the table's rows have come. If one of those has its slot in the
//! target's database and reads the very table that we would write, rows would go round for ever. Such a table isn't
//! begun. Should two links close a ring at the same time, each hears of the other, and the younger gives way.

mod record;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use datasync_schema::{Name, Rival, TablePlan, TableState, TargetTable, TargetView};
use datasync_sink::{Sink, WriterRecord};

use self::record::{Hold, Hop, Record, Writer, names_of};
use crate::catalog::{Identity, Standing, WriterCatalog};
use crate::error::Result;
use crate::tables::Tables;

/// Owns what this sync knows of the target's record of writers.
pub struct Writers {
    catalog: Arc<dyn WriterCatalog>,
    sync: Identity,
    source_id: Option<String>,
    standing: Standing,
    /// The target's record as it was last read or stored, and what it says. `None` if that may be out of date.
    stored: Option<WriterRecord>,
    record: Record,
    /// The source's own record.
    upstream: Record,
}

impl Writers {
    pub fn new(catalog: Arc<dyn WriterCatalog>, sync: Identity, source_id: Option<String>) -> Self {
        Self {
            catalog,
            sync,
            source_id,
            standing: Standing::default(),
            stored: None,
            record: Record::default(),
            upstream: Record::default(),
        }
    }

    /// Brings what is known up to date.
    pub async fn read(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.read_source().await?;
        // A sync that is alone hears of a newcomer that concerns it: it is interrupted, or its next replacement fails.
        let is_alone =
            self.record.syncs.keys().all(|slot| *slot == self.sync.slot_name) && self.upstream.syncs.is_empty();
        if self.stored.is_none() || !is_alone {
            let stored = sink.writers().await?;
            self.record = Record::parse(&stored.text)?;
            self.stored = Some(stored);
        }
        Ok(())
    }

    /// Says whether the source's own record has changed.
    async fn read_source(&mut self) -> Result<bool> {
        let standing = self.catalog.standing().await?;
        let has_changed = standing.record != self.standing.record;
        if has_changed {
            self.upstream = Record::parse(standing.record.as_deref().unwrap_or_default())?;
        }
        self.standing = standing;
        Ok(has_changed)
    }

    /// Whether an entry is this sync's, now or before a `recover`.
    fn is_ours(&self, slot: &String) -> bool {
        *slot == self.sync.slot_name || self.standing.former_slots.contains(slot)
    }

    /// Whether an entry is that of another sync, which may still exist. One of our own database is known not to, but
    /// shards that were cloned from one server look like one database.
    fn is_others(&self, slot: &String, writer: &Writer) -> bool {
        let may_exist = writer.database != self.standing.database || self.standing.other_slots.contains(slot);
        !self.is_ours(slot) && (may_exist || self.has_other_rows(writer))
    }

    fn has_other_rows(&self, writer: &Writer) -> bool {
        self.source_id.as_ref().zip(writer.source_id.as_ref()).is_some_and(|(ours, theirs)| ours != theirs)
    }

    fn own_hold(&self, name: &str) -> Option<&Hold> {
        let own = self.record.syncs.iter().filter(|(slot, _)| self.is_ours(slot));
        own.filter_map(|(_, writer)| writer.tables.get(name)).next()
    }

    fn other_holder(&self, names: &[String]) -> Option<&Writer> {
        let others = self.record.syncs.iter().filter(|(slot, writer)| self.is_others(slot, writer));
        others
            .map(|(_, writer)| writer)
            .find(|writer| !self.has_other_rows(writer) && writer.holds_on(names).next().is_some())
    }

    fn may_share(&self, name: &Name, tables: &Tables) -> bool {
        let plan = tables.claim(name).filter(|claim| claim.live).and_then(|claim| tables.plan(claim.table_id));
        self.own_hold(&name.key()).is_some()
            || (self.standing.may_share && plan.is_some_and(|plan| plan.state == TableState::Carried))
    }

    /// The other sync that bears on whether this one may write `table`.
    pub fn rival(&self, table: &TargetTable, tables: &Tables) -> Option<Rival> {
        let names = names_of(table);
        if let Some(other) = self.ring(table, &names) {
            return Some(Rival::Ring(other));
        }
        let other = self.other_holder(&names)?.name.clone();
        Some(if self.may_share(&table.name, tables) { Rival::Sharer(other) } else { Rival::Writer(other) })
    }

    /// The sync that takes the rows of `table` towards our source, if writing it would close a ring.
    fn ring(&self, table: &TargetTable, names: &[String]) -> Option<String> {
        let slots = &self.stored.as_ref().filter(|stored| !stored.slots.is_empty())?.slots;
        let mut sources = self.standing.routes.iter().filter(|(_, target)| *target == table.name);
        sources.find_map(|(source, _)| {
            let hops = self.upstream.upstream(&source.key());
            let first = hops.iter().find(|hop| slots.contains(&hop.slot) && names.contains(&hop.table))?;
            let ours = self.own_hold(&names[0]).map(|hold| (hold.since, &self.sync.slot_name));
            let is_youngest = ours.is_none_or(|ours| hops.iter().all(|hop| (hop.since, &hop.slot) <= ours));
            is_youngest.then(|| format!("the target's own sync with slot {}", first.slot))
        })
    }

    /// The holds that `plans` need and may have, and the tables among those that no longer exist for their holder.
    fn wanted<'p>(
        &self,
        plans: impl Iterator<Item = &'p TablePlan>,
        tables: &Tables,
        can_be_source: bool,
    ) -> (BTreeMap<String, Hold>, Vec<Name>) {
        let mut holds = BTreeMap::new();
        let mut vacant = Vec::new();
        for plan in plans {
            for (name, is_live) in plan.claims().filter(|(_, is_live)| !is_live || plan.state == TableState::Carried) {
                let table = tables.table(name);
                let names = table.as_deref().map_or_else(|| vec![name.key()], names_of);
                if self.other_holder(&names).is_some() && !self.may_share(name, tables) {
                    if !is_live || table.is_some() {
                        continue;
                    }
                    vacant.push(name.clone());
                }
                let since = self.own_hold(&names[0]).map_or_else(now, |hold| hold.since);
                let mut hold = Hold { since, above: names[1..].to_vec(), ..Hold::default() };
                if is_live && can_be_source {
                    let source = plan.shape.name.key();
                    hold.from = self.upstream.upstream(&source);
                    hold.from.retain(|hop| hop.slot != self.sync.slot_name || hop.table != source);
                    hold.from.insert(Hop { since, slot: self.sync.slot_name.clone(), table: source });
                }
                holds.insert(name.key(), hold);
            }
        }
        (holds, vacant)
    }

    /// Makes the record say what `plans` write and retain. Gives false if it has turned out to be otherwise than they
    /// assumed, so that the target must be described and the plans made again.
    pub async fn hold<'p>(
        &mut self,
        sink: &mut dyn Sink,
        plans: impl Iterator<Item = &'p TablePlan>,
        tables: &Tables,
    ) -> Result<bool> {
        let (holds, vacant) = self.wanted(plans, tables, sink.dialect().capabilities().can_be_source);
        let version = self.stored.as_ref().map(|stored| stored.version);
        if !self.replace(sink, holds, &vacant, tables).await? {
            return Ok(false);
        }
        if std::mem::take(&mut self.standing.may_share) {
            self.catalog.end_sharing().await?;
        }
        // Of two links that close a ring at once, each has written before it reads, so one sees the other.
        Ok(version == self.stored.as_ref().map(|stored| stored.version) || !self.read_source().await?)
    }

    /// Gives this sync's entry its present slot after a `recover`, and makes it the one holder of the tables `taken`.
    pub async fn take_over(&mut self, sink: &mut dyn Sink, taken: &[Name], tables: &Tables) -> Result<()> {
        loop {
            self.read(sink).await?;
            let own = self.record.syncs.iter().filter(|(slot, _)| self.is_ours(slot));
            let mut holds: BTreeMap<_, _> = own.flat_map(|(_, writer)| writer.tables.clone()).collect();
            for name in taken {
                holds.entry(name.key()).or_insert_with(|| Hold { since: now(), ..Hold::default() });
            }
            if self.replace(sink, holds, taken, tables).await? {
                return Ok(());
            }
        }
    }

    /// Stores the record with these `holds` as ours, and with nobody else's on the tables `taken`, if it is still the latest.
    async fn replace(
        &mut self,
        sink: &mut dyn Sink,
        holds: BTreeMap<String, Hold>,
        taken: &[Name],
        tables: &Tables,
    ) -> Result<bool> {
        let Some(mut stored) = self.stored.take() else { return Ok(false) };
        let is_new = |name: &String| self.own_hold(name).is_none();
        let joins_another =
            holds.keys().any(|name| is_new(name) && self.other_holder(std::slice::from_ref(name)).is_some());
        let mut next = Record::default();
        for (slot, writer) in self.record.syncs.iter().filter(|(slot, writer)| self.is_others(slot, writer)) {
            let mut writer = writer.clone();
            let is_rival = !self.has_other_rows(&writer);
            for name in taken.iter().filter(|_| is_rival) {
                let names = tables.table(name).as_deref().map_or_else(|| vec![name.key()], names_of);
                let held: Vec<String> = writer.holds_on(&names).map(|(name, _)| name.clone()).collect();
                writer.tables.retain(|name, _| !held.contains(name));
            }
            next.syncs.insert(slot.clone(), writer);
        }
        if !holds.is_empty() {
            let name = format!("sync \"{}\" of database \"{}\"", self.sync.name, self.standing.database_name);
            next.syncs.insert(
                self.sync.slot_name.clone(),
                Writer {
                    name,
                    database: self.standing.database.clone(),
                    source_id: self.source_id.clone(),
                    tables: holds,
                },
            );
        }
        if next != self.record {
            if !sink.replace_writers(stored.version, &next.to_text()?).await? {
                return Ok(false);
            }
            stored.version += 1;
        }
        // All of them, as after a crash at this point the record no longer says which has lost a table.
        for slot in
            next.syncs.keys().filter(|slot| (joins_another || !taken.is_empty()) && **slot != self.sync.slot_name)
        {
            sink.interrupt(slot).await?;
        }
        self.stored = Some(stored);
        self.record = next;
        Ok(true)
    }
}

/// Takes the syncs that had these `slots` out of the record, which goes too if that leaves it empty.
pub async fn release(sink: &mut dyn Sink, slots: &[String]) -> Result<()> {
    loop {
        let stored = sink.writers().await?;
        let mut record = Record::parse(&stored.text)?;
        let count = record.syncs.len();
        record.syncs.retain(|slot, _| !slots.contains(slot));
        if record.syncs.len() < count {
            sink.replace_writers(stored.version, &record.to_text()?).await?;
        } else if count == 0 && stored.version > 0 {
            return Ok(sink.drop_writers(stored.version).await?);
        } else {
            return Ok(());
        }
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
