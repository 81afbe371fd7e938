//! How much a sink takes at a time, and how often it may be bothered.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `None` if a commit can be of any size.
    pub capacity: Option<Capacity>,
    /// Without a capacity, the most bytes of rows that are gathered before they are written.
    pub batch_bytes: usize,
    /// The bytes that a job's chunk aims for, the rows of its first, and the most rows of any.
    pub chunk_bytes: u64,
    pub first_rows: u64,
    pub most_rows: u64,
    /// The target's keys that are checked at a time.
    pub scan_rows: u64,
    /// How often a checkpoint is committed when only the position has moved.
    pub idle_commit: Duration,
    /// How long rows may be shown to readers before they are stored for good.
    pub durable_interval: Duration,
    /// The shortest pause between two descriptions that nobody has asked for.
    pub describe_interval: Duration,
    /// Connecting takes a token or a session, and an idle connection holds nothing at the target.
    pub keeps_connection: bool,
    /// A statement is billed for what it scans, however few rows it writes.
    pub bills_scans: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            capacity: None,
            batch_bytes: 6 << 20,
            chunk_bytes: 8 << 20,
            first_rows: 2_000,
            most_rows: 100_000,
            scan_rows: 10_000,
            idle_commit: Duration::from_secs(1),
            durable_interval: Duration::ZERO,
            describe_interval: Duration::from_millis(500),
            keeps_connection: false,
            bills_scans: false,
        }
    }
}

/// The size of a commit, all of which is in memory.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Past this, rows are committed at the end of their source transaction.
    pub usual: Weight,
    /// A source transaction that is larger than this is split. One row always goes.
    pub most: Weight,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// Whatever the sink counts besides bytes.
    pub cells: usize,
    pub bytes: usize,
}

impl Weight {
    pub fn exceeds(self, limit: Self) -> bool {
        self.cells > limit.cells || self.bytes > limit.bytes
    }

    /// Halved so many times.
    #[must_use]
    pub fn halved(self, times: u32) -> Self {
        Self { cells: self.cells.unbounded_shr(times), bytes: self.bytes.unbounded_shr(times) }
    }
}

impl std::ops::Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cells: self.cells + other.cells, bytes: self.bytes + other.bytes }
    }
}
