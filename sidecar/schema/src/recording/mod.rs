//! Recording: from the tables as a DDL statement left them to shape and change rows.
//!
//! It reads the [`Stored`](crate::Stored) catalog and the [`Live`] tables, and writes to a [`Journal`]. In the extension
//! all three are the statement's own transaction. In the sidecar they are a copy of the catalog, and what the event
//! triggers observed in that transaction.

mod approval;
mod assign;
mod joining;
mod live;
mod recorder;
mod restoring;
mod rotation;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::approval::approve_ahead;
pub use self::joining::{Newcomer, inheritable, newcomer};
pub use self::live::{Live, LiveTable, Obstacle};
pub use self::recorder::{Cause, Recorded, Recorder};
pub use self::restoring::restored_tables;
use crate::{Facts, NewPartition, Shape, SyncTable, TableId, Using};

/// What is known of a DDL statement.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Statement {
    /// The tables that it may have changed.
    pub relids: Vec<u32>,
    /// The table that an `ALTER TABLE` names and those that inherit from it, to which `using` applies.
    pub altered: Vec<u32>,
    pub using: Vec<Using>,
    /// A partition that it has made, with the synced tables to which it has done no more. Their relations aren't in `relids`.
    pub new_partition: Option<(NewPartition, Vec<TableId>)>,
    /// It rewrote the `altered` tables, and its clauses couldn't be read.
    pub is_opaque: bool,
    pub text: Option<String>,
    pub role: String,
    /// What `datasync.approve` lists, if the role may approve, and `datasync.note`.
    pub approved_kinds: Vec<String>,
    pub note: Option<String>,
}

/// A row of `datasync.shape`, as it is inserted.
#[derive(Serialize)]
pub struct NewShape<'a> {
    pub sync_id: i32,
    pub table_id: TableId,
    pub relid: Option<u32>,
    pub schema_name: &'a str,
    pub table_name: &'a str,
    pub before: Option<&'a Shape>,
    pub after: Option<&'a Shape>,
    pub facts: &'a Facts,
}

/// Where one transaction's shapes and changes are written. A change is the JSON that `datasync._record` takes.
pub trait Journal {
    /// The transaction's id, once it has written anything.
    fn xid(&self) -> Option<u64>;

    /// Adds a table of a followed schema, with the mappings that an earlier one has left to it.
    fn add_table(&self, sync: i32, mapping: Option<&SyncTable>) -> SyncTable;

    /// Deletes a synced table that this transaction added.
    fn forget_table(&self, sync_table: &SyncTable);

    /// Whether a transaction that this one can't see has recorded a shape of the table.
    fn has_other_recorder(&self, _table_id: TableId) -> bool {
        false
    }

    fn add_shape(&self, shape: &NewShape);

    /// Gives the change's id, which is new unless it has one.
    fn add_change(&self, change: Value) -> i64;

    /// The same for a change that `datasync.approve` has just approved, which goes in the audit log.
    fn add_approved_change(&self, change: Value);

    /// Deletes the changes that this transaction has recorded for a synced table, and gives them.
    fn take_changes(&self, sync_table: &SyncTable) -> Vec<Value>;

    /// Tells the statement's author that a table can't be synced, if they are there to be told.
    fn warn(&self, _obstacle: &Obstacle) {}

    /// Notes that a synced table has other partitions than before.
    fn partitions_changed(&self) {}
}
