//! When the next commit is due, and whether it waits for the target's disk.

use std::time::Duration;

use datasync_sink::Limits;
use tokio::time::Instant;

/// In a backlog or a copy at full speed, this many times fewer commits wait for the disk, which idles the target.
const BACKLOG_PATIENCE: u32 = 5;
/// After a commit of more than a few rows, the next gathers some: this long for each of them, up to a limit. A commit
/// costs as much as dozens of rows, so a busy sync makes fewer, and a quiet one is never held up.
const FEW_ROWS: usize = 8;
const GATHER_A_ROW: Duration = Duration::from_micros(250);
const LONGEST_GATHER: Duration = Duration::from_millis(20);

/// What the next commit would be for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    Nothing,
    /// Only the position has moved.
    Position,
    /// Rows are committed, but not yet durable.
    Durability,
    Rows,
    /// As many rows as the sink likes in a commit, or rows that it has been handed already.
    FullBatch,
}

pub struct Schedule {
    flush_interval: Duration,
    idle_commit: Duration,
    durable_interval: Duration,
    committed_at: Instant,
    durable_at: Instant,
    gather_until: Option<Instant>,
}

impl Schedule {
    pub fn new(limits: &Limits, flush_interval: Duration) -> Self {
        let now = Instant::now();
        Self {
            flush_interval,
            idle_commit: limits.idle_commit,
            durable_interval: limits.durable_interval,
            committed_at: now,
            durable_at: now,
            gather_until: None,
        }
    }

    pub fn set_flush_interval(&mut self, flush_interval: Duration) {
        self.flush_interval = flush_interval;
    }

    /// Whether rows may wait in the batch for long.
    pub fn delays_rows(&self) -> bool {
        !self.flush_interval.is_zero()
    }

    /// When the last durable commit ended.
    pub fn durable_at(&self) -> Instant {
        self.durable_at
    }

    /// From when on a commit waits for the disk. A sync `is_pressed` while it has more to write than it can.
    pub fn durable_due(&self, is_pressed: bool) -> Instant {
        self.durable_at + self.durable_interval * if is_pressed { BACKLOG_PATIENCE } else { 1 }
    }

    /// When the next commit is due, if there is anything to commit.
    pub fn commit_due(&self, pending: Pending, is_pressed: impl FnOnce() -> bool) -> Option<Instant> {
        match pending {
            Pending::Nothing => None,
            Pending::Position => Some(self.committed_at + self.flush_interval.max(self.idle_commit)),
            // The disk holds nothing up once the rows have stopped coming, however far behind the last of them was.
            Pending::Durability => Some(self.durable_due(is_pressed()).min(self.committed_at + self.durable_interval)),
            Pending::Rows => Some(self.committed_at + self.flush_interval),
            Pending::FullBatch => Some(self.committed_at),
        }
    }

    /// Notes that a commit of so many rows has just ended.
    pub fn note_commit(&mut self, rows: usize, is_durable: bool) {
        self.committed_at = Instant::now();
        if is_durable {
            self.durable_at = self.committed_at;
        }
        let gather = GATHER_A_ROW.saturating_mul(rows.try_into().unwrap_or(u32::MAX)).min(LONGEST_GATHER);
        self.gather_until = (rows > FEW_ROWS).then(|| self.committed_at + gather);
    }

    /// Until when the next commit may wait for more rows. It is given once.
    pub fn take_gather_time(&mut self) -> Option<Instant> {
        self.gather_until.take().filter(|&until| until > Instant::now())
    }
}
