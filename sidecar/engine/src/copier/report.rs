//! What a reader sends to the session: chunks, requests for the target's keys, and errors.

use std::sync::Arc;

use bytes::Bytes;
use datasync_schema::copy::Format;
use datasync_schema::{ColumnId, Row, Stamp};
use datasync_sink::{Blocks, Layout};
use datasync_source::{Snapshot, Spool};
use tokio::sync::oneshot;

use crate::catalog::Cursor;
use crate::error::Error;

pub enum Report {
    Chunk(Box<Chunk>),
    /// Asks for the target's next keys.
    Scan {
        layout: Arc<Layout>,
        after: Option<Vec<String>>,
        limit: usize,
        reply: oneshot::Sender<Vec<Row>>,
    },
    Error(Error),
}

/// What a reader has read under one snapshot, or under one for each range of keys.
pub struct Chunk {
    pub body: Body,
    /// The rows that were read.
    pub count: u64,
    /// How many ranges they are from.
    pub ranges: usize,
    /// It sees only what all of those snapshots did.
    pub snapshot: Snapshot,
    /// Its position is after all that any of them saw.
    pub stamp: Stamp,
    /// The last key before it.
    pub after: Option<Vec<String>>,
    /// Where the job is once this is written.
    pub cursor: Cursor,
    pub last: bool,
    /// The target is expected to have none of its rows.
    pub fresh: bool,
    /// The ids of the columns that the job names, if it does, and of those that are computed from them.
    pub named: Option<Vec<ColumnId>>,
}

pub enum Body {
    Rows {
        rows: Rows,
        format: Format,
    },
    Absent {
        /// The keys of target rows that the source doesn't have.
        keys: Vec<Row>,
        /// Those that it has lost since. The stream doesn't see to them: a batch nets a row that came and went to nothing,
        /// and so leaves an older one of that key.
        lost: Vec<Row>,
        /// All the keys that were looked for.
        scanned: Vec<Row>,
    },
}

pub struct Rows(pub Spool);

impl Body {
    /// Adds what has been read next.
    pub fn append(&mut self, next: Self) -> std::io::Result<()> {
        match (self, next) {
            (Self::Rows { rows, .. }, Self::Rows { rows: more, .. }) => {
                more.read().try_for_each(|block| rows.0.push(block?))?
            }
            (Self::Absent { keys, scanned, .. }, Self::Absent { keys: more, scanned: more_scanned, .. }) => {
                keys.extend(more);
                scanned.extend(more_scanned);
            }
            _ => unreachable!("a chunk ends with the last of the target's keys"),
        }
        Ok(())
    }
}

impl Blocks for Rows {
    fn read(&self) -> Box<dyn Iterator<Item = std::io::Result<Bytes>> + Send> {
        let mut reader = self.0.read();
        Box::new(std::iter::from_fn(move || reader.next().transpose()))
    }
}
