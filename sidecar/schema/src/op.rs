//! Operations on rows, as the source reports them and as a sink gets them.

use std::time::SystemTime;

use crate::ids::Lsn;
use crate::row::Row;

/// Where in the stream an operation happened, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Its transaction's commit. For a row that a job has read, the position of its chunk.
    pub lsn: Lsn,
    /// How many rows and truncations come before it in that transaction.
    pub ordinal: i64,
    /// When its transaction committed, or when the job read the row.
    pub committed_at: SystemTime,
    /// A job has read it, and it comes before the transaction that commits at `lsn`.
    pub is_read: bool,
}

impl Stamp {
    /// The stamp of rows that have just been read from a table, and are as it is at `lsn`.
    pub fn read_at(lsn: Lsn) -> Self {
        Self { lsn, ordinal: 0, committed_at: SystemTime::now(), is_read: true }
    }
}

/// An operation on its way to the [`Transform`](crate::Transform).
#[derive(Clone, Debug)]
pub struct SourceOp {
    pub op: Op,
    pub stamp: Stamp,
}

/// One change to a row, with its cells in the order of a [`Layout`](crate::Layout).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Replaces a row of the same key, if there is one.
    Insert(Row),
    /// `old` comes if the key changed or there is none, and for a `where_clause` wherever the stream has it. A missing row is inserted if `new` is whole.
    Update {
        old: Option<Row>,
        new: Row,
    },
    Delete(Row),
    Clear,
}

impl Op {
    /// The row as the operation leaves it, if it leaves one.
    pub fn new_row(&self) -> Option<&Row> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            Self::Delete(_) | Self::Clear => None,
        }
    }

    /// The row as it was before, if the operation has that.
    pub fn old_row(&self) -> Option<&Row> {
        match self {
            Self::Update { old, .. } => old.as_ref(),
            Self::Delete(old) => Some(old),
            Self::Insert(_) | Self::Clear => None,
        }
    }

    /// A copy that doesn't keep the stream's buffers alive.
    #[must_use]
    pub fn detached(&self) -> Self {
        match self {
            Self::Insert(new) => Self::Insert(new.detached()),
            Self::Update { old, new } => Self::Update { old: old.as_ref().map(Row::detached), new: new.detached() },
            Self::Delete(old) => Self::Delete(old.detached()),
            Self::Clear => Self::Clear,
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Insert(row) | Self::Delete(row) => row.size(),
                Self::Update { old, new } => old.as_ref().map_or(0, Row::size) + new.size(),
                Self::Clear => 0,
            }
    }
}
