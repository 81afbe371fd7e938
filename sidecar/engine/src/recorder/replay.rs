//! Takes a copy of the catalog through a sync's observations, and then compares it with the live tables.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::describe;
use datasync_schema::recording::{
    self, Cause, Journal, Live, NewShape, Newcomer, Recorder, Statement, approve_ahead, inheritable, restored_tables,
};
use datasync_schema::{Facts, Settings, ShapeRow, Stored, SyncTable, TableId, forecast};
use serde::Deserialize;
use serde_json::Value;

use super::copy::CatalogCopy;
use super::journal::{CopyJournal, Origin, Recording};
use super::survey::{Survey, Surveyed};

/// What `datasync._backlog` gives.
#[derive(Deserialize)]
pub struct Backlog {
    observations: Vec<Observation>,
    has_more: bool,
    /// The synced tables whose joining or removal is among all the observations, and the relations of the first.
    joining: Vec<TableId>,
    leaving: Vec<TableId>,
    reserved: BTreeSet<u32>,
    /// For a comparison, the tables as they are now.
    relids: Option<Vec<u32>>,
    survey: Option<Survey>,
    pub basis: String,
    pub fingerprint: String,
    pub taken_at: String,
}

#[derive(Deserialize)]
struct Observation {
    id: i64,
    xid: u64,
    kind: Kind,
    recording: bool,
    table_ids: Vec<TableId>,
    relids: Vec<u32>,
    survey: Survey,
    statement: Statement,
    /// The key that a person has named.
    key: Option<Vec<String>>,
    observed_at: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Ddl,
    /// A call of `note_changes`.
    Note,
    Join,
    Rekey,
    Remove,
    /// The sync's first start.
    Start,
    /// What follows the start of a rehearsal.
    Rehearse,
    /// A `recover` in a restored dump.
    Restore,
}

pub struct Replayed {
    pub recording: Recording,
    /// No observation is left.
    pub is_whole: bool,
    /// The backlog's survey has been compared too.
    pub is_compared: bool,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.observations.is_empty()
    }

    /// Takes back what people have done to `copy` that is yet to be recorded, and gives the tables that are to join.
    pub fn rewind(&self, copy: &CatalogCopy) -> BTreeMap<TableId, SyncTable> {
        let mut rows = copy.rows.borrow_mut();
        for id in &self.leaving {
            rows.sync_tables.entry(*id).and_modify(|sync_table| sync_table.removed = false);
            for row in rows.shapes.remove(id).unwrap_or_default() {
                let name = row.after.as_ref().or(row.before.as_ref()).map(|shape| shape.name.name.clone());
                rows.add_shape(ShapeRow { table_name: name.unwrap_or(row.table_name), ..row });
            }
        }
        for id in &self.joining {
            rows.shapes.remove(id);
        }
        self.joining.iter().filter_map(|id| rows.sync_tables.remove_entry(id)).collect()
    }
}

/// Records the observations, up to the first after which SQL must have its turn.
pub fn replay(copy: &CatalogCopy, mut backlog: Backlog) -> Result<Replayed, describe::Error> {
    let joining = backlog.rewind(copy);
    let mut replay =
        Replay { copy, journal: CopyJournal::new(copy), live: Surveyed::new(copy), joining, outcome: Value::Null };
    let mut recorded = Vec::new();
    let mut is_whole = !backlog.has_more;
    for observation in backlog.observations {
        let kind = observation.kind;
        recorded.push(observation.id);
        if kind == Kind::Join {
            backlog.reserved.retain(|relid| !observation.relids.contains(relid));
        }
        replay.observation(observation, &backlog.reserved)?;
        if matches!(kind, Kind::Remove | Kind::Start | Kind::Rehearse | Kind::Restore) {
            is_whole = false;
            break;
        }
    }
    // A comparison has a transaction to itself, as its rows take effect where they are stored.
    let mut is_compared = false;
    if let Some((relids, survey)) = backlog.relids.zip(backlog.survey).filter(|_| recorded.is_empty()) {
        replay.live.add(&relids, survey, None, &backlog.reserved)?;
        replay.record(&copy.settings, Cause::Comparison(&[]), copy.sync_tables(copy.settings.id), &relids, None);
        if replay.live.lacks_expression.get() {
            return Ok(Replayed { recording: Recording::default(), is_whole, is_compared });
        }
        is_compared = true;
    }
    let recording = replay.journal.finish(recorded, replay.outcome);
    Ok(Replayed { recording, is_whole, is_compared })
}

struct Replay<'a> {
    copy: &'a CatalogCopy,
    journal: CopyJournal<'a>,
    live: Surveyed<'a>,
    joining: BTreeMap<TableId, SyncTable>,
    outcome: Value,
}

impl Replay<'_> {
    fn observation(&mut self, observation: Observation, reserved: &BTreeSet<u32>) -> Result<(), describe::Error> {
        let Observation { id, xid, kind, recording, table_ids, relids, survey, statement, key, observed_at } =
            observation;
        let copy = self.copy;
        if self.journal.xid() != Some(xid) {
            self.live = Surveyed::new(copy);
        }
        self.journal.origin = Some(Origin { id, xid, observed_at });
        // In a restored dump, what is recorded is of another database's transactions and OIDs.
        self.live.add(&relids, survey, (kind != Kind::Restore).then_some(xid), reserved)?;
        let settings = Settings { recording, ..copy.settings.clone() };
        let named = || table_ids.iter().filter_map(|&id| copy.sync_table(id));
        match kind {
            Kind::Ddl => {
                self.record(&settings, Cause::Statement(&statement), self.concerned(&relids), &relids, Some(&statement))
            }
            Kind::Note | Kind::Start => {
                self.record(
                    &settings,
                    Cause::Comparison(&[]),
                    copy.sync_tables(settings.id),
                    &relids,
                    Some(&statement),
                );
            }
            Kind::Join => table_ids.iter().zip(&relids).for_each(|(&id, &relid)| self.join(&settings, id, relid)),
            Kind::Rekey => {
                let rekeyed = named().map(|sync_table| SyncTable { key: key.clone(), ..sync_table }).collect();
                self.record(&settings, Cause::NewKey(&statement.role), rekeyed, &[], None);
            }
            Kind::Remove => {
                named().for_each(|sync_table| self.journal.remap(inheritable(copy, &settings, &sync_table)))
            }
            Kind::Rehearse => self.outcome = forecast::rehearsal(copy, &settings),
            Kind::Restore => self.outcome = restored_tables(copy, &self.live, &settings).into(),
        }
        Ok(())
    }

    /// The synced tables that have had one of these relations, or the name that one has now.
    fn concerned(&self, relids: &[u32]) -> Vec<SyncTable> {
        let tables = self.live.tables(&relids.iter().copied().collect());
        let found = relids
            .iter()
            .flat_map(|relid| self.copy.concerned(*relid, tables.get(relid).map(|table| &table.shape.name)));
        let ids: BTreeSet<TableId> = found.map(|(_, id)| id).collect();
        ids.into_iter().filter_map(|id| self.copy.sync_table(id)).collect()
    }

    /// Records `sync_tables`, and approves the changes that `approver` has asked to.
    fn record(
        &self,
        settings: &Settings,
        cause: Cause,
        sync_tables: Vec<SyncTable>,
        relids: &[u32],
        approver: Option<&Statement>,
    ) {
        let recorder = Recorder { catalog: self.copy, live: &self.live, journal: &self.journal, settings, cause };
        for recorded in recorder.record(sync_tables, relids) {
            approver.into_iter().for_each(|it| approve_ahead(self.copy, &self.journal, settings, it, &recorded));
        }
    }

    /// Gives a table that a person has added its first shape, and the mappings of an earlier one beneath its own.
    fn join(&mut self, settings: &Settings, id: TableId, relid: u32) {
        let Some(own) = self.joining.remove(&id) else { return };
        let Some(table) = self.live.tables(&[relid].into()).remove(&relid) else { return };
        let Newcomer { shape, mapping } = recording::newcomer(self.copy, &self.live, settings, table.shape);
        match mapping {
            Some(inherited) => self.journal.remap(own.over(inherited)),
            None => drop(self.copy.rows.borrow_mut().sync_tables.insert(id, own)),
        }
        self.journal.add_shape(&NewShape {
            sync_id: settings.id,
            table_id: id,
            relid: Some(relid),
            schema_name: &shape.name.schema,
            table_name: &shape.name.name,
            before: None,
            after: Some(&shape),
            facts: &Facts { listed: true, ..Facts::default() },
        });
    }
}
