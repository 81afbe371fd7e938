//! What this session knows of its tables' keys. BigQuery enforces no key, so a row is inserted unseen only on these grounds:
//!
//! - The table was empty when a first copy began, and neither the stream nor that copy has written the key since.
//! - The source has inserted the row, the engine vouches that the table has no key which the source lacks, and nobody
//!   else has been seen to change the number of its rows.

use datasync_schema::Alter;
use foldhash::{HashMap, HashSet};

use crate::table::Table;

/// The bytes of a table's written keys, past which its copy goes back to looking for them.
const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Known {
    watched: HashMap<String, Written>,
    /// How many rows each table had when we left it.
    row_counts: HashMap<String, Option<u64>>,
    /// The tables that someone else writes too.
    shared: HashSet<String>,
}

/// The [identities](crate::step::identity) of the keys that the stream has given a row.
#[derive(Default)]
pub struct Written {
    keys: HashSet<Box<str>>,
    bytes: usize,
}

impl Written {
    pub fn add(&mut self, key: &str) {
        if self.bytes <= MOST_BYTES && self.keys.insert(key.into()) {
            self.bytes += key.len() + 40;
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains(key)
    }
}

impl Known {
    pub fn watch(&mut self, table: &str) {
        self.watched.insert(table.into(), Written::default());
    }

    pub fn end_watch(&mut self, table: &str) {
        self.watched.remove(table);
    }

    /// `None` unless they are all known.
    pub fn written(&mut self, table: &str) -> Option<&mut Written> {
        self.watched.get_mut(table).filter(|written| written.bytes <= MOST_BYTES)
    }

    /// Whether a table, as it is before we write it, has only been written by us.
    pub fn is_ours_alone(&mut self, table: &Table) -> bool {
        if self.row_counts.get(table.name()).is_some_and(|&count| count != table.row_count) || table.row_count.is_none()
        {
            self.shared.insert(table.name().into());
        }
        !self.shared.contains(table.name())
    }

    /// Takes in a table as it is after we have written it.
    pub fn note_count(&mut self, table: &Table) {
        self.row_counts.insert(table.name().into(), table.row_count);
    }

    pub fn note_alters(&mut self, alters: &[Alter]) {
        for alter in alters.iter().flat_map(Alter::steps) {
            match alter {
                Alter::RenameTable { table, to, .. } => {
                    self.row_counts.retain(|name, _| *name != table.name && *name != to.name)
                }
                Alter::Empty { table, .. } | Alter::DropTable { table } => drop(self.row_counts.remove(&table.name)),
                _ => {}
            }
        }
    }
}
