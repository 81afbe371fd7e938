//! Gathers a job's chunks into one, at a sink that bills scans.
//!
//! A chunk whose keys don't lie together there costs as much as the whole table. A round grows until its bill is a fixed
//! multiple of its rows, which keeps a job's bill linear in them.
//!
//! The gathered chunk has the snapshot of its first part, so the log keeps all that any part may have missed.

use std::io;
use std::path::Path;
use std::time::Duration;

use datasync_schema::Row;
use datasync_sink::Limits;
use datasync_source::Snapshot;
use tokio::time::Instant;

use super::report::{Body, Chunk};

/// A round may be billed for so many times its bytes.
const RATIO: u64 = 8;
/// Its rows are on disk up to three times over, so it takes no more than this part of the free space.
const DISK_SHARE: u64 = 8;
/// A throttled job's round doesn't wait longer than this to reach the sink's usual size.
const PATIENCE: Duration = Duration::from_secs(600);
/// The bytes of the target's keys that it holds in memory.
const KEY_BYTES: u64 = 8 << 20;

pub struct Round {
    limits: Limits,
    /// Whether the keys that were looked for matter, and not just the absent ones.
    keeps_scanned: bool,
    gathered: Option<Gathered>,
    /// What the last round was billed for.
    pub billed: u64,
}

pub struct Gathered {
    pub chunk: Chunk,
    /// The snapshot of the last part.
    pub latest: Snapshot,
    bytes: u64,
    began: Instant,
}

fn bytes_of(body: &Body) -> u64 {
    let size = match body {
        Body::Rows { rows, .. } => rows.0.size(),
        Body::Absent { keys, scanned, .. } => keys.iter().chain(scanned).map(|key| key.size() + size_of::<Row>()).sum(),
    };
    size as u64
}

fn free_bytes(directory: &Path) -> u64 {
    rustix::fs::statvfs(directory).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl Round {
    pub fn new(limits: Limits, keeps_scanned: bool) -> Self {
        Self { limits, keeps_scanned, gathered: None, billed: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.gathered.is_none()
    }

    /// Adds the job's next chunk, which the stream has reached.
    pub fn add(&mut self, mut next: Chunk) -> io::Result<()> {
        if let Body::Absent { scanned, .. } = &mut next.body
            && !self.keeps_scanned
        {
            *scanned = Vec::new();
        }
        let added = bytes_of(&next.body);
        let Some(Gathered { chunk, latest, bytes, .. }) = &mut self.gathered else {
            let latest = next.snapshot.clone();
            self.gathered = Some(Gathered { chunk: next, latest, bytes: added, began: Instant::now() });
            return Ok(());
        };
        chunk.body.append(next.body)?;
        chunk.count += next.count;
        chunk.stamp = next.stamp;
        chunk.cursor = next.cursor;
        chunk.last = next.last;
        *latest = next.snapshot;
        *bytes += added;
        Ok(())
    }

    /// Gives what it has if that is enough, or if it `must_end`. The stream's rows go before it, for about `flush_cost`.
    pub fn take_due(&mut self, must_end: bool, flush_cost: u64, spool_dir: &Path) -> Option<Gathered> {
        let chunk_bytes = self.limits.chunk_bytes;
        let worth = (self.billed + flush_cost) / RATIO;
        self.gathered.take_if(|Gathered { chunk, bytes, began, .. }| {
            let is_enough = match chunk.body {
                Body::Absent { .. } => chunk.cursor.pruned || *bytes >= KEY_BYTES,
                Body::Rows { .. } if worth <= chunk_bytes => *bytes >= chunk_bytes || began.elapsed() > PATIENCE,
                Body::Rows { .. } => *bytes >= worth.min(free_bytes(spool_dir) / DISK_SHARE).max(chunk_bytes),
            };
            is_enough || must_end || chunk.last
        })
    }
}
