//! What a job's reader needs of the source's tables.

use async_trait::async_trait;
use datasync_schema::copy::Format;
use datasync_schema::{Layout, Row, Scope, Shape, TableId};
use datasync_source::{Snapshot, Spool};

use super::report::Body;
use super::throttle::Throttle;
use crate::catalog::Cursor;
use crate::error::Result;

#[async_trait]
pub trait TableSource: Send + Sync {
    /// Adds a table to the sync's publication, so that its rows stream. Gives false if a lock was in the way.
    async fn publish(&self, shape: &Shape) -> Result<bool>;

    /// The open transactions that may have written to `relations`; only those `among` some, if given.
    async fn open_writers(&self, relations: &[u32], among: Option<&[String]>) -> Result<Vec<String>>;

    /// Reads one chunk under one snapshot, unless that would hold up one of the application's statements.
    async fn read(&self, query: &Query<'_>, wanted: Wanted<'_>) -> Result<Attempt>;

    /// Closes the connections that are kept between chunks.
    fn close_idle(&self);
}

/// Which part of a table to read, and how.
pub struct Query<'a> {
    pub table_id: TableId,
    pub shape: &'a Shape,
    pub scope: &'a Scope,
    /// The table's `where_clause`, as SQL on `t`.
    pub condition: Option<&'a str>,
    pub layout: &'a Layout,
    pub format: Format,
    pub cursor: &'a Cursor,
    /// About how many rows to read.
    pub rows: u64,
    /// Into how many ranges of keys to cut the rest of the table, if it is large.
    pub ranges: usize,
    pub throttle: &'a Throttle,
}

pub enum Wanted<'a> {
    /// The rows that follow the cursor, in this spool.
    Rows(Spool),
    /// Those of the target's keys that the source lacks.
    Absent(&'a [Row]),
}

/// What came of one try at a chunk.
pub enum Attempt {
    Read(Read),
    /// With what the job is waiting for.
    Later(&'static str),
}

impl Attempt {
    /// What each has read, or else what one of them is waiting for.
    pub fn all(attempts: Vec<Self>) -> std::result::Result<Vec<Read>, &'static str> {
        let read = |attempt| match attempt {
            Self::Read(read) => Ok(read),
            Self::Later(reason) => Err(reason),
        };
        attempts.into_iter().map(read).collect()
    }
}

pub struct Read {
    pub body: Body,
    pub count: u64,
    /// The last key that it covers. `None` if it goes to the end of the cursor's range.
    pub through: Option<Vec<String>>,
    /// The keys at which to cut the rest.
    pub bounds: Vec<Vec<String>>,
    pub snapshot: Snapshot,
}

impl Read {
    /// Adds the rows of another range.
    pub fn append(&mut self, other: Self) -> std::io::Result<()> {
        self.count += other.count;
        self.snapshot = self.snapshot.intersection(&other.snapshot);
        self.body.append(other.body)
    }
}
