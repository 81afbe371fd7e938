//! What the engine reads from the catalog, and reports to it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datasync_schema::{FormatNumber, JobKind, Lsn, Name, OpenChange, Scope, Settings, SyncTable, TableId};
use datasync_source::Snapshot;
use serde::{Deserialize, Serialize};

use super::findings::Findings;

/// Which sync a catalog is for.
#[derive(Clone, Debug, Deserialize)]
pub struct Identity {
    pub id: i32,
    pub name: String,
    /// It names the publication and the sink's checkpoint too, and no other sync ever has it.
    pub slot_name: String,
}

/// All that people have set.
#[derive(Deserialize)]
pub struct Config {
    pub settings: Arc<Settings>,
    pub sink: String,
    pub secret: Option<String>,
    pub state: SyncState,
    pub sync_tables: BTreeMap<TableId, SyncTable>,
    /// Each table's open changes, in order.
    pub open_changes: BTreeMap<TableId, Vec<OpenChange>>,
    /// Capture has failed on a statement, so the tables must be compared with the live catalog.
    pub suspects: bool,
    pub has_holds: bool,
    /// The bytes of WAL past which the slot is lost or released.
    pub wal_limit: Option<u64>,
}

/// The state of a sync, as `datasync.status` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncState {
    Stopped,
    Starting,
    Running,
    #[serde(rename = "pending_schema_approval")]
    Parked,
    Failed,
}

impl std::fmt::Display for SyncState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What the next heartbeat says.
#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    pub checkpoint: Option<Lsn>,
    pub lag: Option<Duration>,
    /// When the oldest transaction committed whose rows wait for the next flush.
    pub waiting: Option<SystemTime>,
}

/// The sidecar's answer to the calls of `wait` up to a ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitAnswer {
    Parked,
    /// All that was committed before those calls is in the sink.
    Delivered,
}

/// Where the sync began: what `snapshot` sees comes by copying, and committed before `lsn`.
pub struct Origin {
    pub snapshot: Snapshot,
    pub lsn: Lsn,
}

/// Where the replication slot stands.
pub struct Slot {
    pub confirmed: Lsn,
    /// The furthest checkpoint that the catalog has heard of.
    pub noted: Lsn,
    /// The OID of `datasync.shape`.
    pub shape_table: u32,
    /// Where the server's history left the one that the sync was reading, if it has been promoted since.
    pub fork: Option<Lsn>,
    /// The slots that the sync had before a `recover` that has yet to be finished.
    pub former: Vec<String>,
}

/// An open row of `datasync.job`.
#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    pub id: i64,
    pub table_id: TableId,
    pub kind: JobKind,
    pub scope: Scope,
    /// A person has queued it, and no rows have been retained since.
    pub may_delete_retained: bool,
    /// It starts once the stream is here, so that it knows of all DDL before it.
    pub not_before: Lsn,
    pub cursor: Option<Cursor>,
}

impl Job {
    /// Whether it writes rows, and not just single ones.
    pub fn loads(&self) -> bool {
        !matches!(self.kind, JobKind::Refetch | JobKind::Verify)
    }

    /// Whether it puts rows right that the target has had from before.
    pub fn mends(&self) -> bool {
        self.scope.prune || matches!(self.kind, JobKind::Resync | JobKind::CatchUp | JobKind::Refetch)
    }
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    #[serde(default)]
    pub format: FormatNumber,
    /// The plan under which it began.
    pub since: i64,
    /// What the order of keys depends on. If that changes, the job starts over.
    pub order: String,
    /// The target's keys have all been checked.
    pub pruned: bool,
    /// In a verify, the target may have extra rows; and all the source's have been compared, so those are looked for.
    pub suspect: bool,
    pub compared: bool,
    /// The last key that is done.
    pub after: Option<Vec<String>>,
    /// In a table of many partitions, the OIDs of those that `after` is about. All with lower ones are done.
    #[serde(default)]
    pub partitions: Option<std::ops::RangeInclusive<u32>>,
    /// The last key that was done in all partitions before the job took them in groups.
    #[serde(default)]
    pub floor: Option<Vec<String>>,
    /// The key at which the range ends that `after` is in, and the other ranges that are yet to be read.
    #[serde(default)]
    pub until: Option<Vec<String>>,
    #[serde(default)]
    pub ranges: VecDeque<KeyRange>,
    /// A first copy has found no row at the target, so any that is there now is current. It isn't always looked for.
    #[serde(default)]
    pub found_empty: bool,
}

/// The keys after one, up to another or else to the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Vec<String>,
    pub until: Option<Vec<String>>,
}

/// What some chunks have done for their job.
pub struct JobProgress {
    pub job: i64,
    pub cursor: Cursor,
    pub rows_read: u64,
    /// The rows that they have written, or for a verify found to differ.
    pub rows_differing: u64,
    pub findings: Option<Findings>,
    pub is_done: bool,
}

impl JobProgress {
    /// That of a job which has only got a new cursor.
    pub fn at(job: i64, cursor: Cursor) -> Self {
        Self { job, cursor, rows_read: 0, rows_differing: 0, findings: None, is_done: false }
    }
}

/// Where a sync stands among the others.
#[derive(Default, PartialEq, Deserialize)]
pub struct Standing {
    /// What tells the source database from any other, and from a copy of it that has been started as a primary.
    pub database: String,
    pub database_name: String,
    /// The slots that the database's other syncs have, or had before a `recover` that isn't finished.
    pub other_slots: Vec<String>,
    /// Those that this sync had before such a one.
    pub former_slots: Vec<String>,
    /// It is from before writers were recorded, and has yet to record its tables.
    pub may_share: bool,
    /// The source's own record of writers, if it is a target too.
    pub record: Option<String>,
    /// If so, each table with each target table that it has or is to have.
    pub routes: Vec<(Name, Name)>,
}
