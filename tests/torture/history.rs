//! What the source has committed, in order. Each transaction inserts its number, from 1, into table `tick`.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use datasync_tests::{Row, Session};

use crate::schema::{ColumnId, Table, TableId};

pub type Transaction = Vec<Step>;
pub type Value = Option<Rc<str>>;

pub enum Step {
    /// An insert, an update or a delete: the row's `id` before, and the row after.
    Write(TableId, Option<i64>, Option<Image>),
    Change(Box<Change>),
    Resync(TableId),
    /// A new, empty partition for a range of keys, which is no change.
    Partition(TableId, u32),
    /// A call of `hold_table`, with whether `release_table` has yet to be called.
    Hold(TableId, Rc<Cell<bool>>),
}

impl Step {
    pub fn table(&self) -> TableId {
        match self {
            Self::Write(table, ..) | Self::Resync(table) | Self::Partition(table, _) | Self::Hold(table, _) => *table,
            Self::Change(change) => change.table.id,
        }
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Change(change) if change.gated && change.decision.is_none())
    }
}

pub struct Image {
    pub id: i64,
    pub cells: HashMap<ColumnId, Value>,
}

pub struct Change {
    /// As `datasync.changes` must name it.
    pub kind: &'static str,
    pub subject: Subject,
    /// Whether it must wait for a decision.
    pub gated: bool,
    /// Whether the sync has `target_names => 'follow'`.
    pub follows: bool,
    /// The table and its rows just after it.
    pub table: Table,
    pub rows: Vec<Image>,
    /// Its id in the catalog. A TRUNCATE gets one only once the sidecar has found it, and so does any without the library.
    pub id: Option<i64>,
    /// The transaction that it will be recorded for, if the sidecar is to record it from an observation.
    pub observed_in: Option<String>,
    /// Seeds the choice among its actions.
    pub taste: u64,
    pub decision: Option<Decision>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Table,
    Column(ColumnId),
    Range(u32),
}

#[derive(Debug)]
pub struct Decision {
    pub action: String,
    pub target: Option<String>,
}

pub fn changes(steps: &mut [Step]) -> impl Iterator<Item = &mut Change> {
    steps.iter_mut().filter_map(|step| if let Step::Change(change) = step { Some(&mut **change) } else { None })
}

/// A number without the zeros that a wider column gives it.
pub fn value(text: Option<&str>) -> Value {
    let is_decimal = |text: &str| text.contains('.') && text.bytes().all(|byte| b"-.0123456789".contains(&byte));
    text.map(|text| if is_decimal(text) { text.trim_end_matches('0').trim_end_matches('.') } else { text }.into())
}

pub fn id(row: &Row) -> i64 {
    row[0].as_deref().and_then(|id| id.parse().ok()).expect("a row starts with its id")
}

/// Runs a statement that gives all of the table's columns.
pub fn images(session: &mut Session, table: &Table, sql: &str) -> Vec<Image> {
    let image = |row: &Row| Image {
        id: id(row),
        cells: table.columns.iter().zip(row).map(|(column, text)| (column.id, value(text.as_deref()))).collect(),
    };
    session.rows(sql).iter().map(image).collect()
}

pub fn contents(session: &mut Session, table: &Table) -> Vec<Image> {
    images(session, table, &format!("SELECT {} FROM {}", table.names(), table.name))
}
