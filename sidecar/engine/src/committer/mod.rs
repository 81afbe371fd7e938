//! Gathers operations into a batch, and decides when it is written and committed.
//!
//! **confirmed ≤ durable ≤ received.** `position` moves only past what the stream has handed over, the checkpoint is
//! `position`, and the slot is confirmed only with the [`Durable`] that the sink gives back for it.
//!
//! A commit ends at a source transaction's end, unless the sink has a capacity that the transaction alone exceeds. Then
//! the checkpoint names the transaction and counts its rows that are in, and a replay skips as many.
//!
//! While rows keep coming, most commits are asynchronous, and about one a second waits for the disk. Nothing at the
//! source counts on a row until then: not the slot, a plan, a job's cursor or an answer to `wait`.
//!
//! A commit owes the jobs two things, so the methods that may commit take the [`Copier`]: keys to read again are queued
//! before it, and cursors are saved after it. The keys that have changed in held tables are noted before it too.

mod batch;
mod hand_over;
mod held_keys;
mod pacing;
mod schedule;
mod sift;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datasync_schema::{Layout, Lsn, Name, OnBadValue, Op, SourceOp, Stamp, TableId};
use datasync_sink::{Checkpoint, Durable, Limits, Load, Sink, Weight};
use tokio::time::Instant;

use self::batch::Batch;
use self::held_keys::HeldKeys;
use self::pacing::Pacing;
use self::schedule::{Pending, Schedule};
use crate::bill::Cause;
use crate::catalog::{Catalog, Config, StatusCatalog};
use crate::copier::Copier;
use crate::error::{Error, Result};
use crate::transformer::Transformer;
use crate::{counters, crash};

/// A sync that is further behind than this has a backlog: latency no longer matters, and large batches do.
pub const BEHIND: Duration = Duration::from_secs(1);

/// How long after a refused row it goes on looking for others, which costs it the overlap of its batches.
const SIFTING: Duration = Duration::from_secs(600);

/// Owns the sink, and all that is on its way there.
pub struct Committer {
    sink: Box<dyn Sink>,
    status: Arc<dyn StatusCatalog>,
    transformer: Transformer,
    limits: Limits,
    schedule: Schedule,
    pacing: Pacing,
    batch: Batch,
    held_keys: HeldKeys,
    sifts_until: Option<Instant>,
    uncommitted: Uncommitted,
    /// The sink has committed rows, and not yet stored them for good.
    is_undurable: bool,
    /// Every transaction that committed before this has been handled.
    position: Lsn,
    durable: Durable,
}

/// What has happened since the last commit.
#[derive(Default)]
struct Uncommitted {
    /// The sink has been handed rows.
    is_written: bool,
    /// How many of those came by the stream.
    streamed_rows: usize,
    /// The weight of those and of the batch, if the sink has a capacity.
    weight: Weight,
    /// The tables that such a sink has been handed rows of.
    tables: Vec<(TableId, Name)>,
}

impl Committer {
    /// `durable` is the checkpoint that the sink has, and `position` is where the stream starts.
    pub fn new(
        sink: Box<dyn Sink>,
        durable: Durable,
        position: Lsn,
        transformer: Transformer,
        catalog: Arc<dyn Catalog>,
    ) -> Self {
        let limits = sink.limits();
        catalog.heartbeat().checkpoint = Some(durable.lsn);
        Self {
            sink,
            status: catalog.clone(),
            held_keys: HeldKeys::new(catalog),
            sifts_until: None,
            transformer,
            limits,
            schedule: Schedule::new(&limits, Duration::ZERO),
            pacing: Pacing::default(),
            batch: Batch::default(),
            uncommitted: Uncommitted::default(),
            is_undurable: false,
            position,
            durable,
        }
    }

    pub fn configure(&mut self, Config { settings, wal_limit, .. }: &Config) {
        self.pacing.wal_limit = *wal_limit;
        if self.limits.bills_scans {
            self.status.account().budget.set_limit(settings.daily_budget, Instant::now());
        }
        self.schedule.set_flush_interval(Duration::from_millis(settings.flush_ms));
        self.transformer.configure(settings);
    }

    /// Makes commits smaller than the sink says that they may be, by halving its capacity so many times.
    pub fn set_halvings(&mut self, halvings: u32) {
        self.limits = self.sink.limits();
        if let Some(capacity) = &mut self.limits.capacity {
            capacity.most = capacity.most.halved(halvings);
            capacity.usual = capacity.usual.halved(halvings);
        }
    }

    /// Has it look for rows that the target refuses, for a while.
    pub fn keep_sifting(&mut self) {
        self.sifts_until = Some(Instant::now() + SIFTING);
    }

    pub fn is_sifting(&self) -> bool {
        self.sifts_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn may_quarantine(&self) -> bool {
        self.transformer.on_bad_value() == OnBadValue::Quarantine
    }

    pub fn held_keys(&mut self) -> &mut HeldKeys {
        &mut self.held_keys
    }

    /// The sink, for describing, altering and reading the target. Rows go through the other methods.
    pub fn sink(&mut self) -> &mut dyn Sink {
        &mut *self.sink
    }

    pub fn transformer(&mut self) -> &mut Transformer {
        &mut self.transformer
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn position(&self) -> Lsn {
        self.position
    }

    pub fn durable(&self) -> Durable {
        self.durable
    }

    /// When the last durable commit ended.
    pub fn durable_at(&self) -> Instant {
        self.schedule.durable_at()
    }

    /// Whether there are rows that aren't committed.
    pub fn has_rows(&self) -> bool {
        self.uncommitted.is_written || !self.batch.is_empty()
    }

    /// Whether there are rows that aren't durable.
    pub fn has_undurable_rows(&self) -> bool {
        self.has_rows() || self.is_undurable
    }

    /// Whether the rows are as many as the sink likes in a commit.
    pub fn is_full(&self) -> bool {
        match self.limits.capacity {
            Some(capacity) => self.uncommitted.weight.exceeds(capacity.usual),
            // A little short of a whole batch, so that the next transaction seldom has to be written in two.
            None => self.uncommitted.is_written || self.batch.size() >= self.limits.batch_bytes / 6 * 5,
        }
    }

    /// Notes that every transaction which committed before `lsn` has been handled.
    pub fn advance_to(&mut self, lsn: Lsn) {
        self.position = self.position.max(lsn);
    }

    /// Notes that a source transaction begins, and gives how many of its rows an earlier session has committed.
    pub fn begin_transaction(&mut self, commit_lsn: Lsn) -> i64 {
        self.batch.mark(self.limits.capacity.is_some() && self.has_rows());
        if commit_lsn == self.durable.lsn { self.durable.ordinal } else { 0 }
    }

    /// Adds an operation of the present transaction. It writes or commits earlier ones if they leave no room for it.
    pub async fn push(
        &mut self,
        table_id: TableId,
        layout: &Arc<Layout>,
        mut op: SourceOp,
        copier: &mut Copier,
    ) -> Result<()> {
        if self.schedule.delays_rows() {
            // An operation that waits long mustn't keep the stream's buffers alive.
            op.op = op.op.detached();
        }
        let mut weight = Weight::default();
        if let Some(capacity) = self.limits.capacity {
            weight = self.weigh(table_id, layout, &op.op);
            let overflows = |this: &Self| this.has_rows() && (this.uncommitted.weight + weight).exceeds(capacity.most);
            if overflows(self) {
                self.note_cause(Cause::FullBatch);
            }
            if overflows(self) || self.batch.has_other_layout(table_id, layout) {
                self.commit_earlier_transactions(copier).await?;
            }
            if overflows(self) {
                self.position = op.stamp.lsn;
                self.note_cause(Cause::FullBatch);
                self.commit_durably(op.stamp.ordinal, self.durable.plan, copier).await?;
            }
        }
        if self.batch.has_other_layout(table_id, layout) {
            self.write(copier).await?;
        }
        self.batch.add(table_id, layout, op);
        self.uncommitted.weight = self.uncommitted.weight + weight;
        if self.limits.capacity.is_none() && self.batch.size() >= self.limits.batch_bytes {
            self.write(copier).await?;
        }
        Ok(())
    }

    /// Makes operations durable that come of no source transaction, and that may be repeated.
    pub async fn write_apart(
        &mut self,
        table_id: TableId,
        layout: &Arc<Layout>,
        ops: impl Iterator<Item = Op>,
        copier: &mut Copier,
    ) -> Result<()> {
        self.commit_rows(copier).await?;
        // Their stamp is no place in the stream, and so none for a checkpoint.
        let sifts_until = self.sifts_until.take();
        self.pacing.is_for_job = true;
        let stamp = Stamp::read_at(self.position);
        for op in ops {
            // Each is a transaction to itself, so no commit falls inside one.
            self.begin_transaction(stamp.lsn);
            self.push(table_id, layout, SourceOp { op, stamp }, copier).await.map_err(Error::past_sifting)?;
        }
        self.commit(copier).await.map_err(Error::past_sifting)?;
        self.sifts_until = sifts_until;
        self.pacing.is_for_job = false;
        Ok(())
    }

    /// Hands the sink a job's rows, and gives the number that differed. No other rows may be waiting for a commit.
    pub async fn load(&mut self, load: Load<'_>) -> Result<u64> {
        let differing = self.sink.load(load).await?;
        self.uncommitted.is_written = true;
        Ok(differing)
    }

    /// Computed columns count as other cells do, though their sizes aren't known yet.
    fn weigh(&mut self, table_id: TableId, layout: &Arc<Layout>, op: &Op) -> Weight {
        let has_more = !layout.derived.is_empty() || !layout.own.is_empty();
        let Some(transform) = has_more.then(|| self.transformer.transform(table_id, layout)).flatten() else {
            return self.sink.weigh(layout, op);
        };
        let computed = Weight { cells: 0, bytes: if layout.derived.is_empty() { 0 } else { op.size() } };
        transform.outline(op).iter().fold(computed, |sum, op| sum + self.sink.weigh(transform.output(), op))
    }

    /// Commits the transactions before the present one, which so gets a commit to itself.
    async fn commit_earlier_transactions(&mut self, copier: &mut Copier) -> Result<()> {
        let Some(present) = self.batch.split_at_mark() else { return Ok(()) };
        self.commit(copier).await?;
        for (table_id, layout, op) in present {
            self.uncommitted.weight = self.uncommitted.weight + self.weigh(table_id, &layout, &op.op);
            self.batch.add(table_id, &layout, op);
        }
        Ok(())
    }

    /// Reports how far behind the stream is, and since when the rows that are uncommitted now have waited.
    pub fn note_lag(&self, lag: Duration, oldest: Option<SystemTime>) {
        let mut heartbeat = self.status.heartbeat();
        heartbeat.lag = Some(lag);
        heartbeat.waiting = heartbeat.waiting.or(oldest.filter(|_| self.has_rows()));
    }

    /// Whether the sync has more to write than it can: a backlog, or a copy at full speed.
    fn is_pressed(&self, copier: &Copier) -> bool {
        if copier.queue().is_empty() {
            self.status.heartbeat().lag.is_some_and(|lag| lag > BEHIND)
        } else {
            copier.is_at_full_speed()
        }
    }

    fn pending(&self) -> Pending {
        if self.uncommitted.is_written || self.is_full() {
            Pending::FullBatch
        } else if self.has_rows() {
            Pending::Rows
        } else if self.is_undurable {
            Pending::Durability
        } else if self.position > self.durable.lsn {
            Pending::Position
        } else {
            Pending::Nothing
        }
    }

    /// When the next commit is due, if there is anything to commit.
    pub fn commit_due(&self, copier: &Copier) -> Option<Instant> {
        self.schedule.commit_due(self.pending(), || self.is_pressed(copier)).map(|due| self.within_budget(due))
    }

    /// Until when a busy stream may bring more rows for the next commit. It is given once for each commit.
    pub fn take_gather_time(&mut self, copier: &Copier) -> Option<Instant> {
        (self.has_rows() && copier.queue().is_empty()).then(|| self.schedule.take_gather_time()).flatten()
    }

    pub async fn commit_if_due(&mut self, copier: &mut Copier) -> Result<()> {
        if self.commit_due(copier).is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        self.note_cause(self.cause_when_due());
        if self.has_rows() { self.commit_rows(copier).await } else { self.commit(copier).await }
    }

    /// Commits any rows that wait, whether or not they are due. It waits for the disk only if it is time for that.
    pub async fn commit_rows(&mut self, copier: &mut Copier) -> Result<()> {
        if !self.has_rows() {
            return Ok(());
        }
        if self.schedule.durable_due(self.is_pressed(copier)) <= Instant::now() {
            return self.commit(copier).await;
        }
        self.write(copier).await?;
        let checkpoint = Checkpoint { lsn: self.position, ordinal: 0, plan: self.durable.plan };
        self.sink.commit_async(checkpoint).await.map_err(|error| self.blame(error))?;
        self.note_commit(false);
        Ok(())
    }

    /// Makes every row durable. It commits nothing if only the position has moved.
    pub async fn make_rows_durable(&mut self, copier: &mut Copier) -> Result<()> {
        if self.has_undurable_rows() { self.commit(copier).await } else { Ok(()) }
    }

    /// Makes all that has been handled durable, the position included.
    pub async fn commit(&mut self, copier: &mut Copier) -> Result<()> {
        if self.pending() == Pending::Nothing { Ok(()) } else { self.commit_under(self.durable.plan, copier).await }
    }

    /// The same, with a checkpoint that names the plan `number`.
    pub async fn commit_under(&mut self, number: i64, copier: &mut Copier) -> Result<()> {
        self.commit_durably(0, number, copier).await
    }

    async fn commit_durably(&mut self, ordinal: i64, plan: i64, copier: &mut Copier) -> Result<()> {
        self.write(copier).await?;
        assert!(self.durable.lsn <= self.position && self.durable.plan <= plan, "a checkpoint never goes back");
        let ordinal = if self.position == self.durable.lsn { ordinal.max(self.durable.ordinal) } else { ordinal };
        crash::point("rows-written");
        self.commit_at_sink(Checkpoint { lsn: self.position, ordinal, plan }).await?;
        crash::point("rows-committed");
        self.note_commit(true);
        copier.save_progress().await
    }

    fn note_commit(&mut self, is_durable: bool) {
        let rows = std::mem::take(&mut self.uncommitted).streamed_rows;
        self.is_undurable = !is_durable;
        self.end_flush();
        self.schedule.note_commit(rows, is_durable);
        counters::count_commit(&self.status.sync().name, rows);
        let mut heartbeat = self.status.heartbeat();
        heartbeat.checkpoint = Some(self.durable.lsn);
        heartbeat.waiting = None;
    }
}
