//! A source with one table, `plant (id integer PRIMARY KEY, version text, ...)`: its history, its stream and its chunks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::{BufMut, Bytes};
use datasync_schema::{Cell, Column, ColumnId, Facts, Lsn, Name, Row, Shape, Type, copy, oid};
use datasync_sink::Durable;
use datasync_source::{Assembler, Event, Snapshot};
use tokio::time::{Instant, sleep};

use super::world::{State, World};
use crate::copier::{Attempt, Body, Query, Read, Rows, TableSource, Wanted};
use crate::environment::TransactionStream;
use crate::error::Result;

const TABLE: u32 = 16_400;
pub const SHAPE_TABLE: u32 = 16_384;

/// Each row's values by its key, and then by their columns' names. NULLs are left out.
pub type Table = BTreeMap<i32, Values>;
pub type Values = BTreeMap<String, String>;

pub struct Source {
    pub shape: Shape,
    pub rows: Table,
    initial_rows: Table,
    history: Vec<Committed>,
    pub wal_end: Lsn,
    /// The slot's confirmed position, once it is made.
    pub confirmed: Option<Lsn>,
    is_published: bool,
    /// How many values have been written. Each is different, so a repeat can be told.
    versions: u32,
}

/// A transaction in the WAL. Its id is its index there, from 1.
struct Committed {
    lsn: Lsn,
    at: SystemTime,
    streams_at: Instant,
    /// In pgoutput's format, with a Relation before the table's rows.
    messages: Vec<Bytes>,
    rows_after: Table,
}

fn column(attnum: i16, name: &str, ty: Type) -> Column {
    let id = ColumnId::Attnum(attnum);
    let not_null = attnum == 1;
    Column { id, name: name.into(), ty, collation: 0, not_null, generated: false, defaulted: false, expression: None }
}

/// A pgoutput message about `relation` that ends with one row.
fn row_message(tag: u8, relation: u32, marker: u8, cells: &[Option<String>]) -> Bytes {
    let mut message = vec![tag];
    message.put_u32(relation);
    message.put_u8(marker);
    message.put_u16(cells.len() as u16);
    for cell in cells {
        message.put_u8(if cell.is_some() { b't' } else { b'n' });
        if let Some(text) = cell {
            message.put_u32(text.len() as u32);
            message.put_slice(text.as_bytes());
        }
    }
    message.into()
}

impl Source {
    pub fn new(rows: i32) -> Self {
        let columns =
            vec![column(1, "id", Type::builtin(oid::INT4, "integer", -1)), column(2, "version", Type::text())];
        let key = vec![columns[0].id];
        let mut source = Self {
            shape: Shape { oid: TABLE, name: Name::new("public", "plant"), columns, key, ..Shape::default() },
            rows: Table::new(),
            initial_rows: Table::new(),
            history: Vec::new(),
            wal_end: Lsn(100),
            confirmed: None,
            is_published: false,
            versions: 0,
        };
        source.initial_rows = (0..rows).map(|id| (id, source.new_values(id))).collect();
        source.rows = source.initial_rows.clone();
        source
    }

    /// The table with all the transactions that committed before `lsn`.
    pub fn rows_at(&self, lsn: Lsn) -> &Table {
        self.history.iter().rfind(|committed| committed.lsn < lsn).map_or(&self.initial_rows, |it| &it.rows_after)
    }

    pub fn next_xid(&self) -> u64 {
        self.history.len() as u64 + 1
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::parse(&format!("{0}:{0}:", self.next_xid())).expect("it is well formed")
    }

    /// Writes WAL that has nothing for the sync, and gives its end.
    pub fn write_other_wal(&mut self) -> Lsn {
        self.wal_end.0 += 1;
        self.wal_end
    }

    fn new_values(&mut self, id: i32) -> Values {
        self.versions += 1;
        let value = |column: &Column| if column.name == "id" { id.to_string() } else { format!("v{}", self.versions) };
        self.shape.columns.iter().map(|column| (column.name.clone(), value(column))).collect()
    }

    fn cells(&self, values: &Values) -> Vec<Option<String>> {
        self.shape.columns.iter().map(|column| values.get(&column.name).cloned()).collect()
    }

    fn relation(&self) -> Bytes {
        let mut message = vec![b'R'];
        message.put_u32(TABLE);
        message.put_slice(b"public\0plant\0d");
        message.put_u16(self.shape.columns.len() as u16);
        for column in &self.shape.columns {
            message.put_u8(self.shape.key.contains(&column.id).into());
            message.put_slice(column.name.as_bytes());
            message.put_u8(0);
            message.put_u32(column.ty.oid);
            message.put_i32(column.ty.typmod);
        }
        message.into()
    }

    /// Inserts or updates the row `id`, or deletes it if `deletes` and it is there. Gives what streams of that.
    fn change_row(&mut self, id: i32, deletes: bool) -> Vec<Bytes> {
        let message = if deletes && self.rows.remove(&id).is_some() {
            row_message(b'D', TABLE, b'K', &self.cells(&[("id".into(), id.to_string())].into()))
        } else {
            let values = self.new_values(id);
            let cells = self.cells(&values);
            row_message(if self.rows.insert(id, values).is_some() { b'U' } else { b'I' }, TABLE, b'N', &cells)
        };
        if self.is_published { vec![self.relation(), message] } else { Vec::new() }
    }
}

/// What the application does. Each is one transaction, and gives the position of its commit.
impl World {
    /// Inserts, updates and deletes so many rows at random.
    pub fn write(&self, rows: usize) -> Lsn {
        let state = &mut *self.state();
        let messages = self.change_rows(state, rows);
        self.commit(state, messages)
    }

    /// Adds a column between some writes, and captures that as the extension would.
    pub fn add_column(&self, rows: usize) -> Lsn {
        let state = &mut *self.state();
        let mut messages = self.change_rows(state, rows);
        let before = state.source.shape.clone();
        let attnum = before.columns.len() as i16 + 1;
        state.source.shape.columns.push(column(attnum, &format!("extra{attnum}"), Type::text()));
        let after = &state.source.shape;
        let mut facts = Facts::default();
        facts.note(Some(&before), Some(after), &[], |_| true);
        let row = state.catalog.capture(state.source.next_xid(), before, after.clone(), facts);
        let json = |value: serde_json::Result<String>| Some(value.expect("it can be JSON"));
        let cells = [
            Some(row.id.to_string()),
            Some(row.sync_id.to_string()),
            Some(row.table_id.0.to_string()),
            Some(row.xid.to_string()),
            Some(TABLE.to_string()),
            Some(row.schema_name),
            Some(row.table_name),
            json(serde_json::to_string(&row.before)),
            json(serde_json::to_string(&row.after)),
            json(serde_json::to_string(&row.facts)),
        ];
        messages.push(row_message(b'I', SHAPE_TABLE, b'N', &cells));
        messages.extend(self.change_rows(state, rows));
        self.commit(state, messages)
    }

    fn change_rows(&self, State { source, rng, .. }: &mut State, rows: usize) -> Vec<Bytes> {
        (0..rows).flat_map(|_| source.change_row(rng.i32(0..self.setup.rows + 10), rng.u8(..4) == 0)).collect()
    }

    fn commit(&self, State { source, rng, .. }: &mut State, messages: Vec<Bytes>) -> Lsn {
        let lsn = source.write_other_wal();
        let streams_at = Instant::now() + Duration::from_millis(rng.u64(..=self.setup.stream_ms));
        source.history.push(Committed {
            lsn,
            at: SystemTime::now(),
            streams_at,
            messages,
            rows_after: source.rows.clone(),
        });
        source.write_other_wal();
        lsn
    }
}

#[async_trait]
impl TableSource for World {
    async fn publish(&self, _: &Shape) -> Result<bool> {
        self.call().await;
        self.state().source.is_published = true;
        Ok(true)
    }

    async fn open_writers(&self, _: &[u32], _: Option<&[String]>) -> Result<Vec<String>> {
        self.call().await;
        Ok(Vec::new())
    }

    async fn read(&self, query: &Query<'_>, wanted: Wanted<'_>) -> Result<Attempt> {
        self.call().await;
        let source = &self.state().source;
        if source.shape != *query.shape {
            return Ok(Attempt::Later("waiting for the stream to reach a change to the table"));
        }
        let snapshot = source.snapshot();
        let mut spool = match wanted {
            Wanted::Rows(spool) => spool,
            Wanted::Absent(keys) => {
                let absent = keys.iter().filter(|key| !source.rows.contains_key(&id_of(&key.texts()))).cloned();
                let body = Body::Absent { keys: absent.collect(), lost: Vec::new(), scanned: keys.to_vec() };
                return Ok(Attempt::Read(Read {
                    body,
                    count: 0,
                    through: keys.last().map(Row::texts),
                    bounds: Vec::new(),
                    snapshot,
                }));
            }
        };
        let is_listed = |id| query.scope.keys.as_ref().is_none_or(|keys| keys.iter().any(|key| id_of(key) == id));
        let first = query.cursor.after.as_deref().map_or(i32::MIN, |key| id_of(key) + 1);
        let last = query.cursor.until.as_deref().map_or(i32::MAX, id_of);
        let rows: Vec<_> = source
            .rows
            .range(first..)
            .filter(|(id, _)| **id <= last && is_listed(**id))
            .take(query.rows as usize)
            .collect();
        for (_, values) in &rows {
            let cells = query.layout.columns.iter().map(|column| values.get(&column.source_name).map(String::as_str));
            let mut line = Vec::new();
            copy::put_text(&cells.map(Cell::of).collect(), &mut line);
            spool.push(line.into())?;
        }
        let count = rows.len() as u64;
        let through = rows.last().filter(|_| count == query.rows).map(|(id, _)| vec![id.to_string()]);
        let rest = through.iter().flat_map(|key| source.rows.range(id_of(key) + 1..));
        let bounds = rest.step_by(7).skip(1).take(query.ranges - 1).map(|(id, _)| vec![id.to_string()]).collect();
        Ok(Attempt::Read(Read {
            bounds,
            body: Body::Rows { rows: Rows(spool), format: query.format },
            count,
            through,
            snapshot,
        }))
    }

    fn close_idle(&self) {}
}

/// The key of a row of the table, from its text.
pub fn id_of(key: &[String]) -> i32 {
    key[0].parse().expect("a key is a number")
}

pub struct FakeStream {
    world: Arc<World>,
    assembler: Assembler,
    /// Every transaction that committed before this has been delivered.
    delivered: Lsn,
    wants_position: bool,
}

impl FakeStream {
    pub async fn open(world: Arc<World>, from: Lsn) -> Self {
        world.call().await;
        let delivered = from.max(world.state().source.confirmed.expect("the slot is made"));
        let assembler = Assembler::new(SHAPE_TABLE, std::env::temp_dir().into(), None);
        Self { world, assembler, delivered, wants_position: false }
    }
}

#[async_trait]
impl TransactionStream for FakeStream {
    async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.try_next()? {
                return Ok(event);
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    fn try_next(&mut self) -> Result<Option<Event>> {
        let source = &self.world.state().source;
        let index = source.history.partition_point(|committed| committed.lsn < self.delivered);
        let Some(committed) = source.history.get(index) else {
            let has_news = std::mem::take(&mut self.wants_position) || self.delivered < source.wal_end;
            self.delivered = source.wal_end;
            return Ok(has_news.then_some(Event::Position(source.wal_end)));
        };
        if committed.streams_at > Instant::now() {
            return Ok(None);
        }
        self.delivered = Lsn(committed.lsn.0 + 1);
        let begin = [&b"B"[..], &committed.lsn.0.to_be_bytes(), &[0; 8], &(index as u32 + 1).to_be_bytes()].concat();
        let commit = [&b"C\0"[..], &committed.lsn.0.to_be_bytes(), &self.delivered.0.to_be_bytes(), &[0; 8]].concat();
        for message in [begin.into()].into_iter().chain(committed.messages.iter().cloned()) {
            self.assembler.push(message)?;
        }
        let mut transaction = self.assembler.push(commit.into())?.expect("a Commit ends it");
        transaction.committed_at = committed.at;
        Ok(Some(Event::Transaction(transaction)))
    }

    fn confirm(&mut self, durable: Durable) {
        let state = &mut *self.world.state();
        assert!(durable.lsn <= state.target.durable.checkpoint.lsn, "the slot is confirmed past what is durable");
        let unfinished = state.catalog.unfinished_plan();
        assert!(
            unfinished.is_none_or(|number| number > durable.plan),
            "the slot is confirmed under an unfinished plan"
        );
        state.source.confirmed = state.source.confirmed.max(Some(durable.lsn));
    }

    fn request_position(&mut self) {
        self.wants_position = true;
    }

    async fn close(self: Box<Self>) {
        self.world.call().await;
    }
}
