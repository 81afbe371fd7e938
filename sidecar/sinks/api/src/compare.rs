//! How a target differs from rows of the source.

use datasync_schema::Row;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Which of the rows it is.
    pub row: usize,
    /// The cells that differ. `None` if the target has no row of its key.
    pub indexes: Option<Vec<usize>>,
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
