//! Gathers operations into a batch, and decides when it is written and committed.
//!
//! A commit ends at a source transaction's end, unless the sink has a capacity that the transaction alone exceeds. Then
//! the checkpoint names the transaction and counts its rows that are in, and a replay skips as many.
//!
//! While rows keep coming, most commits only show them, and about one a second waits for the disk. Nothing at the source
//! counts on a row until then: not the slot, a plan, a job's cursor or an answer to `wait`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datasync_schema::{Answer, Row};
use datasync_sink::{Changes, Checkpoint, Layout, Op, Weight};
use datasync_source::Lsn;
use foldhash::HashMap;
use tokio::time::Instant;

use super::{BEHIND, Session};
use crate::fault::Result;
use crate::{crash, metrics};

/// In a backlog or a copy at full speed, this many times fewer commits wait for the disk, which idles the target.
const BACKLOG_PATIENCE: u32 = 5;
/// After a commit of more than a few rows, the next gathers some: this long for each of them, up to a limit. A commit
/// costs as much as dozens of rows, so a busy sync makes fewer, and a quiet one is never held up.
const FEW_ROWS: usize = 8;
const GATHER_A_ROW: Duration = Duration::from_micros(250);
const LONGEST_GATHER: Duration = Duration::from_millis(20);
/// The most keys that one job reads again.
const REFETCH: usize = 10_000;

#[derive(Default)]
pub struct Batch {
    tables: Vec<i32>,
    changes: Vec<Changes>,
    indexes: HashMap<i32, usize>,
    size: usize,
    /// The weight of all that isn't committed, if the sink has a capacity.
    weight: Weight,
    /// While earlier transactions aren't committed, where each operation of the present one went.
    latest: Option<Vec<usize>>,
    /// How many operations the sink has been handed.
    handed: usize,
    /// The sink has rows that aren't committed.
    pub written: bool,
    /// The sink has committed rows, and not yet stored them for good.
    pub shown: bool,
    /// The keys that must be queued for reading before the next commit, by table.
    pub refetch: BTreeMap<i32, Vec<Row>>,
}

/// Where an operation is in the stream: its transaction's commit, and the rows before it there.
pub type StreamPosition = (Lsn, i64);

impl Batch {
    pub fn is_open(&self) -> bool {
        self.written || !self.changes.is_empty()
    }

    fn has_other_layout(&self, table_id: i32, layout: &Arc<Layout>) -> bool {
        self.indexes.get(&table_id).is_some_and(|&index| !Arc::ptr_eq(&self.changes[index].layout, layout))
    }

    fn add(&mut self, table_id: i32, layout: &Arc<Layout>, op: Op, weight: Weight) {
        let index = *self.indexes.entry(table_id).or_insert_with(|| {
            self.tables.push(table_id);
            self.changes.push(Changes { layout: layout.clone(), ops: Vec::new() });
            self.changes.len() - 1
        });
        (self.size, self.weight) = (self.size + op.size(), self.weight + weight);
        self.changes[index].ops.push(op);
        self.latest.iter_mut().for_each(|latest| latest.push(index));
    }
}

impl Session<'_> {
    fn flush_interval(&self) -> Duration {
        Duration::from_millis(self.config.settings.flush_ms)
    }

    pub(super) fn begin_transaction(&mut self) {
        self.batch.latest = (self.limits.capacity.is_some() && self.batch.is_open()).then(Vec::new);
    }

    pub(super) async fn push(&mut self, table_id: i32, layout: &Arc<Layout>, op: Op, at: StreamPosition) -> Result<()> {
        // An operation that waits long mustn't keep the stream's buffers alive.
        let op = if self.config.settings.flush_ms > 0 { op.detached() } else { op };
        let mut weight = Weight::default();
        if let Some(capacity) = self.limits.capacity {
            weight = self.weigh(layout, &op);
            let overflows = |batch: &Batch| batch.is_open() && (batch.weight + weight).exceeds(capacity.most);
            if overflows(&self.batch) || self.batch.has_other_layout(table_id, layout) {
                self.commit_earlier().await?;
            }
            if overflows(&self.batch) {
                self.position = at.0;
                self.store(at.1, self.durable.plan).await?;
            }
        }
        if self.batch.has_other_layout(table_id, layout) {
            self.write().await?;
        }
        self.batch.add(table_id, layout, op, weight);
        if self.limits.capacity.is_none() && self.batch.size >= self.limits.batch_bytes {
            self.write().await?;
        }
        Ok(())
    }

    /// Computed columns count as other cells do, though their sizes aren't known yet.
    fn weigh(&self, layout: &Layout, op: &Op) -> Weight {
        if layout.derived.is_empty() {
            return self.sink.weigh(layout, op);
        }
        let whole = |row: &Row| {
            let answers = layout.derived.iter().map(|_| vec![Answer::Value(None)]).collect();
            layout.complete(&[row], answers).remove(0)
        };
        let output = match op {
            Op::Insert(new) => Op::Insert(whole(new)),
            Op::Update { old, new } => Op::Update { old: old.as_ref().map(whole), new: whole(new) },
            Op::Delete(old) => Op::Delete(whole(old)),
            Op::Clear => Op::Clear,
        };
        Weight { cells: 0, bytes: op.size() } + self.sink.weigh(&layout.output(), &output)
    }

    /// Commits the transactions before the present one, which so gets a commit to itself.
    async fn commit_earlier(&mut self) -> Result<()> {
        let Some(latest) = self.batch.latest.take() else { return Ok(()) };
        let mut own = Vec::with_capacity(latest.len());
        for index in latest.into_iter().rev() {
            let changes = &mut self.batch.changes[index];
            own.extend(changes.ops.pop().map(|op| (self.batch.tables[index], changes.layout.clone(), op)));
        }
        self.commit().await?;
        for (table_id, layout, op) in own.into_iter().rev() {
            let weight = self.weigh(&layout, &op);
            self.batch.add(table_id, &layout, op, weight);
        }
        Ok(())
    }

    /// Hands the batch to the sink, which doesn't commit it.
    async fn write(&mut self) -> Result<()> {
        let (mut tables, mut batch) = (Vec::new(), Vec::new());
        let gathered = std::mem::take(&mut self.batch.tables).into_iter().zip(std::mem::take(&mut self.batch.changes));
        (self.batch.indexes, self.batch.size) = Default::default();
        for (table_id, mut changes) in gathered {
            if changes.layout.needs_screening() {
                self.derive(table_id, &mut changes).await?;
                self.screen(table_id, &changes.layout, &mut changes.ops).await?;
            }
            if !changes.ops.is_empty() {
                tables.push(table_id);
                batch.push(changes);
            }
        }
        if !batch.is_empty() {
            self.batch.written = true;
            self.batch.handed += batch.iter().map(|changes| changes.ops.len()).sum::<usize>();
            for (table_id, keys) in tables.into_iter().zip(self.sink.write(batch).await?) {
                if !keys.is_empty() && !self.copier.will_read_all(table_id) {
                    self.batch.refetch.entry(table_id).or_default().extend(keys);
                }
            }
        }
        // The keys are durable before the rows that they make up for. If those never commit, a job is wasted.
        let mut refetch = std::mem::take(&mut self.batch.refetch);
        for (table_id, keys) in &mut refetch {
            keys.sort_unstable();
            keys.dedup();
            for keys in keys.chunks(REFETCH) {
                self.catalog.refetch(*table_id, keys, self.copier.waiting_refetch(*table_id), REFETCH).await?;
            }
        }
        if refetch.is_empty() { Ok(()) } else { self.reload_jobs().await }
    }

    /// Whether the batch is as large as the sink likes a commit.
    pub(super) fn is_full(&self) -> bool {
        match self.limits.capacity {
            Some(capacity) => self.batch.weight.exceeds(capacity.usual),
            // A little short of a whole batch, so that the next transaction seldom has to be written in two.
            None => self.batch.written || self.batch.size >= self.limits.batch_bytes / 6 * 5,
        }
    }

    /// When rows that have been shown are due to be stored.
    fn store_at(&self) -> Instant {
        let is_pressed = match self.copier.is_idle() {
            true => self.catalog.pulse().lag.is_some_and(|lag| lag > BEHIND),
            false => self.config.settings.copy_rate == 0 && self.copier.is_loading(),
        };
        self.stored_at + self.limits.durable_interval * if is_pressed { BACKLOG_PATIENCE } else { 1 }
    }

    /// When the next commit is due, if there is anything to commit.
    pub(super) fn commit_at(&self) -> Option<Instant> {
        let pause = match () {
            () if self.batch.written || self.is_full() => Duration::ZERO,
            () if self.batch.is_open() => self.flush_interval(),
            // Storing holds nothing up once the rows have stopped coming, however far behind the last of them was.
            () if self.batch.shown => {
                return Some(self.store_at().min(self.committed_at + self.limits.durable_interval));
            }
            () if self.position > self.durable.lsn => self.flush_interval().max(self.limits.idle_commit),
            () => return None,
        };
        Some(self.committed_at + pause)
    }

    pub(super) async fn commit_if_due(&mut self) -> Result<()> {
        match self.commit_at() {
            Some(at) if at <= Instant::now() && self.batch.is_open() => self.show_rows().await,
            Some(at) if at <= Instant::now() => self.commit().await,
            _ => Ok(()),
        }
    }

    /// Commits any rows that wait, and stores them too if it is time for that.
    pub(super) async fn show_rows(&mut self) -> Result<()> {
        if !self.batch.is_open() {
            return Ok(());
        }
        if self.store_at() <= Instant::now() {
            return self.commit().await;
        }
        self.write().await?;
        self.sink.commit_async(Checkpoint { lsn: self.position, ordinal: 0, plan: self.durable.plan }).await?;
        self.end_batch();
        self.batch.shown = true;
        Ok(())
    }

    /// Stores any rows that wait, whether or not they are due.
    pub(super) async fn commit_rows(&mut self) -> Result<()> {
        if self.batch.is_open() || self.batch.shown { self.commit().await } else { Ok(()) }
    }

    /// Commits all that has been handled, and confirms it.
    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.batch.is_open() || self.batch.shown || self.position > self.durable.lsn {
            self.commit_under(self.durable.plan).await?;
            self.confirm();
        }
        Ok(())
    }

    pub(super) async fn commit_under(&mut self, plan: i64) -> Result<()> {
        self.store(if self.position == self.durable.lsn { self.durable.ordinal } else { 0 }, plan).await
    }

    async fn store(&mut self, ordinal: i64, plan: i64) -> Result<()> {
        self.write().await?;
        assert!(
            (self.durable.lsn, self.durable.ordinal) <= (self.position, ordinal) && self.durable.plan <= plan,
            "a checkpoint never goes back"
        );
        crash::point("rows-written");
        self.durable = self.sink.commit(Checkpoint { lsn: self.position, ordinal, plan }).await?;
        crash::point("rows-committed");
        self.end_batch();
        self.stored_at = self.committed_at;
        self.save_cursors().await
    }

    fn end_batch(&mut self) {
        let rows = std::mem::take(&mut self.batch).handed;
        metrics::count_commit(&self.catalog.sync.name, rows);
        self.committed_at = Instant::now();
        let gather = GATHER_A_ROW.saturating_mul(rows.try_into().unwrap_or(u32::MAX)).min(LONGEST_GATHER);
        self.gather_until = (rows > FEW_ROWS).then(|| self.committed_at + gather);
        self.catalog.pulse().waiting = None;
    }

    pub(super) fn confirm(&mut self) {
        assert!(self.durable.lsn <= self.position, "nothing is durable that wasn't received");
        self.catalog.pulse().checkpoint = Some(self.durable.lsn);
        if let Some(stream) = &self.stream {
            stream.confirm(self.durable.lsn);
            crash::point("slot-confirmed");
        }
    }
}
