//! Gives rows the sync's own columns, and makes of each operation what the table's mode asks.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::BufMut;

use crate::copy::{self, Format};
use crate::expression::RAISED;
use crate::ids::OwnColumn;
use crate::layout::Layout;
use crate::op::{Op, Stamp};
use crate::row::{Cell, Row};

/// The microseconds from 1970 to 2000, where PostgreSQL's binary timestamps begin.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

fn microseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

/// A time, and its text as the source would print it.
#[derive(Clone)]
struct Timestamp {
    time: SystemTime,
    text: String,
}

impl Timestamp {
    const UNUSED: Self = Self { time: UNIX_EPOCH, text: String::new() };
    /// The length of the text up to its seconds.
    const WHOLE: usize = "2000-01-01 00:00:00".len();

    fn new(time: SystemTime) -> Self {
        let parsed = jiff::Timestamp::from_microsecond(microseconds(time)).unwrap_or_default();
        Self { time, text: parsed.strftime("%Y-%m-%d %H:%M:%S%.f+00").to_string() }
    }

    /// Thousands of transactions can commit in one second, and only their fractions are printed anew.
    fn set(&mut self, time: SystemTime) {
        let [was, now] = [self.time, time].map(microseconds);
        if was / 1_000_000 != now / 1_000_000 {
            *self = Self::new(time);
            return;
        }
        self.time = time;
        self.text.truncate(Self::WHOLE);
        write!(self.text, ".{:06}", now % 1_000_000).expect("a string takes any text");
        self.text.truncate(self.text.trim_end_matches('0').trim_end_matches('.').len());
        self.text += "+00";
    }
}

/// Marks a run of operations. Their rows are in the output layout, but for its last columns.
pub struct Marker<'a> {
    layout: &'a Layout,
    own: Vec<OwnColumn>,
    /// The indexes of the source's key.
    key: Vec<usize>,
    era: i64,
    synced_at: Timestamp,
    committed_at: Timestamp,
    /// The own cells of a row that is there, for as long as `committed_at` stays.
    tail: Option<Row>,
    /// The keys of rows that have moved without all their values.
    pub stale_keys: Vec<Row>,
}

impl<'a> Marker<'a> {
    /// `layout` is the output, and its last `count` columns are to be added.
    pub fn new(layout: &'a Layout, count: usize, era: i64) -> Self {
        let own = layout.columns[layout.columns.len() - count..].iter().filter_map(|column| column.id.own()).collect();
        let index = |name: &String| {
            layout.indexes().find(|&index| layout.table.name.same_column(&layout.target(index).name, name))
        };
        let key = match &layout.scope.versions {
            Some(versions) => versions.key.iter().filter_map(index).collect(),
            None => layout.source_key().to_vec(),
        };
        let synced_at = if count > 0 { Timestamp::new(SystemTime::now()) } else { Timestamp::UNUSED };
        let committed_at = synced_at.clone();
        Self { layout, own, key, era, committed_at, synced_at, tail: None, stale_keys: Vec::new() }
    }

    fn note_time(&mut self, stamp: Stamp) {
        if self.committed_at.time != stamp.committed_at && self.own.contains(&OwnColumn::CommittedAt) {
            self.committed_at.set(stamp.committed_at);
            self.tail = None;
        }
    }

    fn cells(&self, op: &str, position: &str) -> Row {
        let text = |own: &OwnColumn| match own {
            OwnColumn::Source => self.layout.scope.source.as_ref().map(|(_, id)| id.as_str()),
            OwnColumn::Deleted => Some(if op == "delete" { "t" } else { "f" }),
            OwnColumn::Op => Some(op),
            OwnColumn::Position => Some(position),
            OwnColumn::CommittedAt => Some(self.committed_at.text.as_str()),
            OwnColumn::SyncedAt => Some(self.synced_at.text.as_str()),
        };
        self.own.iter().map(|own| Cell::of(text(own))).collect()
    }

    fn marked(&mut self, row: &Row) -> Row {
        let tail = self.tail.take().unwrap_or_else(|| self.cells("", ""));
        row.joined(self.tail.insert(tail))
    }

    /// The own cells of rows that a job has read, as they end a row of `COPY`. The mode isn't `append`.
    pub fn copy_tail(&mut self, stamp: Stamp, format: Format) -> Vec<u8> {
        self.note_time(stamp);
        let cells = self.cells("", "");
        let mut tail = Vec::new();
        if format == Format::Text {
            copy::put_text(&cells, &mut tail);
            return tail;
        }
        for (own, text) in self.own.iter().zip(cells.texts()) {
            let field = match own {
                OwnColumn::Deleted => vec![0],
                OwnColumn::CommittedAt => {
                    (microseconds(self.committed_at.time) - POSTGRES_EPOCH).to_be_bytes().to_vec()
                }
                OwnColumn::SyncedAt => (microseconds(self.synced_at.time) - POSTGRES_EPOCH).to_be_bytes().to_vec(),
                _ => text.into_bytes(),
            };
            tail.put_u32(field.len() as u32);
            tail.put_slice(&field);
        }
        tail
    }

    /// Gives `emit` what becomes of `op`.
    pub fn apply(&mut self, op: Op, stamp: Stamp, mut emit: impl FnMut(Op)) {
        if self.own.is_empty() {
            return emit(op);
        }
        self.note_time(stamp);
        if self.own.contains(&OwnColumn::Position) {
            return self.append(op, stamp, emit);
        }
        let is_soft = self.own.contains(&OwnColumn::Deleted);
        match op {
            Op::Delete(old) if is_soft => emit(self.soft_delete(&old)),
            Op::Update { old: Some(old), new } if is_soft => {
                emit(self.soft_delete(&old));
                // The values that the stream lacks stay with the old key.
                if new.is_whole() {
                    emit(Op::Insert(self.marked(&new)));
                } else {
                    self.stale_keys.push(new.pick(&self.key));
                }
            }
            Op::Insert(new) => emit(Op::Insert(self.marked(&new))),
            Op::Update { old, new } => {
                emit(Op::Update { old: old.map(|old| self.marked(&old)), new: self.marked(&new) })
            }
            Op::Delete(old) => emit(Op::Delete(self.marked(&old))),
            Op::Clear => emit(Op::Clear),
        }
    }

    fn soft_delete(&self, old: &Row) -> Op {
        let key =
            old.cells().enumerate().map(|(index, cell)| if self.key.contains(&index) { cell } else { Cell::Keep });
        Op::Update { old: None, new: key.collect::<Row>().joined(&self.cells("delete", "")) }
    }

    fn append(&self, op: Op, stamp: Stamp, mut emit: impl FnMut(Op)) {
        // Digits of a fixed width sort alike under every collation. An operation has two numbers, for its two rows.
        let position = |second: bool| {
            let number = stamp.ordinal * 2 + i64::from(second);
            format!("{:010}-{:020}-{}{number:012}", self.era, stamp.lsn.0, u8::from(!stamp.is_read))
        };
        let mut add =
            |row: &Row, op: &str, second: bool| emit(Op::Insert(whole(row).joined(&self.cells(op, &position(second)))));
        match op {
            Op::Insert(new) => add(&new, if stamp.is_read { "copy" } else { "insert" }, false),
            Op::Update { old: Some(old), new } if self.key.is_empty() || self.has_moved(&old, &new) => {
                add(&old, "delete", false);
                add(&new, "insert", true);
            }
            Op::Update { new, .. } => add(&new, "update", false),
            Op::Delete(old) => add(&old, "delete", false),
            Op::Clear => {
                let width = self.layout.columns.len() - self.own.len();
                add(&std::iter::repeat_n(Cell::Null, width).collect(), "truncate", false);
            }
        }
    }

    fn has_moved(&self, old: &Row, new: &Row) -> bool {
        old.pick(&self.key) != new.pick(&self.key)
    }
}

/// A version can't keep a value from an earlier one, so one that the stream lacks is a bad value.
fn whole(row: &Row) -> Row {
    if row.is_whole() {
        return row.clone();
    }
    let lacking = format!("{}the stream lacks it, since the table's replica identity wasn't FULL", char::from(RAISED));
    row.cells().map(|cell| if cell == Cell::Keep { Cell::of(Some(&lacking)) } else { cell }).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_timestamp_that_is_set_reads_like_a_new_one() {
        let mut timestamp = Timestamp::new(UNIX_EPOCH);
        for microseconds in [10_000_000, 10_000_001, 10_120_000, 10_000_000, 10_999_999, 11_000_000, 10_500_000] {
            let time = UNIX_EPOCH + Duration::from_micros(microseconds);
            timestamp.set(time);
            assert_eq!(timestamp.text, Timestamp::new(time).text);
        }
    }
}
