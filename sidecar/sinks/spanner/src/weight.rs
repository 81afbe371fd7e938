//! What a change counts toward Spanner's limits on a commit, 80,000 mutations and 100 MiB, indexes included.

use datasync_schema::{Cell, Row};
use datasync_sink::{Capacity, Op, Weight};

use crate::catalog::Table;

/// The rest of the mutations are for the checkpoint. The bytes are bounded by memory, where a commit is several times.
pub const CAPACITY: Capacity =
    Capacity { usual: Weight { cells: 20_000, bytes: 4 << 20 }, most: Weight { cells: 79_900, bytes: 24 << 20 } };

/// The most bytes of an index's key.
const KEY_BYTES: usize = 8 << 10;
/// A guess at a value that moves with its row, unseen. The commit is refused when they turn out too large.
const UNSEEN_BYTES: usize = 8 << 10;

pub fn of(table: &Table, op: &Op) -> Weight {
    let delete = |old: &Row| Weight { cells: of_delete(table), bytes: old.size() * (1 + table.indexes.len()) };
    match op {
        Op::Insert(new) | Op::Update { old: None, new } => of_write(table, new),
        Op::Update { old: Some(old), new } => {
            let unseen = new.cells().filter(|cell| *cell == Cell::Keep).count();
            delete(old) + of_write(table, new) + Weight { cells: 0, bytes: unseen * UNSEEN_BYTES }
        }
        Op::Delete(old) => delete(old),
        // Its index entries are counted when it commits.
        Op::Clear => Weight { cells: 1, bytes: 0 },
    }
}

pub fn of_delete(table: &Table) -> usize {
    1 + table.indexes.len()
}

/// Any write may come to set every column, and to replace the row's entry in every index.
pub fn of_write(table: &Table, row: &Row) -> Weight {
    // Spanner counts a column that it may compute once more, and with any such column the key's too.
    let computed = table.shape.columns.iter().filter(|column| column.defaulted || column.generated).count();
    let recounted = if computed > 0 { computed + table.key.len() } else { 0 };
    let own = Weight { cells: table.shape.columns.len() + recounted, bytes: size_of::<Op>() + row.size() };
    table.indexes.values().fold(own, |weight, index| {
        let stored = if index.stores { row.size() } else { 0 };
        weight + Weight { cells: 1 + index.columns + table.key.len(), bytes: 2 * row.size().min(KEY_BYTES) + stored }
    })
}
