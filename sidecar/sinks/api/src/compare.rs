//! How a target differs from rows of the source.

use datasync_schema::Row;

use crate::error::Error;

/// The bytes of rows that are compared at a time.
const PIECE: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Which of the rows it is.
    pub row: usize,
    /// The cells that differ. `None` if the target has no row of its key.
    pub indexes: Option<Vec<usize>>,
}

/// How a table with a key differs.
#[derive(Default)]
pub struct Comparison {
    pub missing: u64,
    pub changed: u64,
    /// Some of those rows, each with the [cells that differ](Difference::indexes).
    pub rows: Vec<(Row, Option<Vec<usize>>)>,
}

impl Comparison {
    pub(crate) fn add(&mut self, row: &Row, indexes: Option<Vec<usize>>, most: usize) {
        *if indexes.is_some() { &mut self.changed } else { &mut self.missing } += 1;
        if self.rows.len() < most {
            self.rows.push((row.clone(), indexes));
        }
    }
}

pub(crate) fn next_piece(blocks: &mut impl Iterator<Item = Result<Vec<Row>, Error>>) -> Result<Vec<Row>, Error> {
    let mut piece = Vec::new();
    let mut size = 0;
    while size < PIECE
        && let Some(rows) = blocks.next().transpose()?
    {
        size += rows.iter().map(Row::size).sum::<usize>();
        piece.extend(rows);
    }
    Ok(piece)
}

/// The rows whose keys are after one and up to another, in the target's own order.
#[derive(Clone, Copy)]
pub struct KeyRange<'a> {
    pub after: Option<&'a [String]>,
    pub through: Option<&'a [String]>,
    pub limit: usize,
}

/// How a keyless table differs, with duplicates counted.
#[derive(Default)]
pub struct Tally {
    pub missing: u64,
    pub extra: u64,
    /// Some of those rows, each with whether it is missing.
    pub rows: Vec<(Row, bool)>,
}
