//! The task that reads one job's chunks at the source, one ahead of the session that writes them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datasync_schema::copy::{self, Format};
use datasync_schema::{ColumnId, JobKind, Row, Scope, Stamp, TablePlan, list};
use datasync_sink::{Layout, Limits};
use datasync_source::{Spool, partitions};
use foldhash::HashSet;
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::report::{Body, Chunk, Report};
use super::source::{Attempt, Query, Read, TableSource, Wanted};
use super::throttle::Throttle;
use super::workers::Workers;
use crate::catalog::{Cursor, HoldCatalog, Job, JobCatalog, JobProgress, SlotCatalog};
use crate::error::{Error, Result};
use crate::hold::PAGE;

/// A wait that is longer than this shows in the status.
const PATIENCE: Duration = Duration::from_secs(1);

/// A chunk has at most this many times the rows of the one before.
const GROWTH: u64 = 3;
/// A chunk's ranges share its usual size, but none gets less than this part of that.
const RANGED_SHARE: u64 = 4;

/// What all of a sync's readers use.
pub struct Shared {
    pub jobs: Arc<dyn JobCatalog>,
    pub holds: Arc<dyn HoldCatalog>,
    pub slot: Arc<dyn SlotCatalog>,
    pub tables: Arc<dyn TableSource>,
    pub spool_dir: Arc<Path>,
    pub limits: Limits,
    pub throttle: Throttle,
    pub workers: Workers,
}

/// How a job is to be read, for its sink's sake.
#[derive(Clone, Copy)]
pub struct Manner {
    pub plan_number: i64,
    /// The sink takes the binary format.
    pub binary: bool,
    /// It has found the target table empty, and watches it.
    pub is_watched: bool,
    /// How many ranges of keys a large table is read in.
    pub ranges: usize,
}

pub struct Reader {
    shared: Arc<Shared>,
    job: Job,
    plan: Arc<TablePlan>,
    /// The indexes in the table's layout of the columns to read, and their own layout.
    pub indexes: Vec<usize>,
    pub layout: Arc<Layout>,
    named: Option<Vec<ColumnId>>,
    format: Format,
    cursor: Cursor,
    rows: u64,
    ranges: usize,
    spool_limit: usize,
    /// Whether a chunk is on its way, and nothing but the reading holds it up.
    pub reading: Arc<AtomicBool>,
    reports: mpsc::Sender<Report>,
}

impl Reader {
    /// A reader that goes on from the job's cursor. It reads in the `binary` format if the key allows that too.
    pub fn new(
        shared: Arc<Shared>,
        job: &Job,
        plan: Arc<TablePlan>,
        whole: &Layout,
        Manner { plan_number, binary, is_watched, ranges }: Manner,
        spool_limit: usize,
    ) -> (Self, mpsc::Receiver<Report>) {
        let (indexes, layout, named) = match &job.scope.columns {
            Some(column_ids) => {
                let (indexes, layout, named) = whole.for_columns(column_ids);
                (indexes, layout, Some(named))
            }
            None if job.kind == JobKind::Verify => (whole.indexes().collect(), whole.clone().for_comparing(), None),
            None => (whole.indexes().collect(), Layout::clone(whole), None),
        };

        // A refetch is for rows that keep changing, and only a row of text can be brought forward.
        let has_simple_key = !layout.key.is_empty()
            && layout.key.iter().all(|&index| copy::is_simple_key(&layout.columns[index].source_type));
        let format = if binary && has_simple_key && job.loads() { Format::Binary } else { Format::Text };
        let order = list(
            plan.shape.key_columns().map(|key| format!("{}:{}:{}", i16::from(key.id), key.ty.oid, key.collation)),
            ",",
        );
        let start = || Cursor {
            since: plan_number,
            order: order.clone(),
            pruned: !job.scope.prune || whole.key.is_empty(),
            found_empty: is_watched,
            ..Cursor::default()
        };
        let cursor = job.cursor.clone().filter(|cursor| cursor.order == order).unwrap_or_else(start);
        let job = job.clone();
        let layout = Arc::new(layout);
        let reading = Arc::default();
        let (reports, receiver) = mpsc::channel(1);
        let reader = Self {
            rows: shared.limits.first_rows,
            shared,
            job,
            plan,
            indexes,
            layout,
            named,
            format,
            cursor,
            ranges,
            spool_limit,
            reading,
            reports,
        };
        (reader, receiver)
    }

    pub async fn run(mut self) {
        if let Err(error) = self.read_all().await {
            self.reading.store(false, Ordering::Relaxed);
            self.reports.send(Report::Error(error)).await.ok();
        }
    }

    /// Waits a little, and says what for once it has been long `since` the last progress.
    async fn wait(&self, since: Instant, reason: &str) -> Result<()> {
        if since.elapsed() > PATIENCE {
            self.shared.jobs.job_waits(self.job.id, reason).await?;
        }
        sleep((since.elapsed() / 2).clamp(Duration::from_millis(10), PATIENCE)).await;
        Ok(())
    }

    /// Publishes the table, and waits out the transactions whose rows might reach neither the stream nor a snapshot.
    async fn prepare(&self) -> Result<()> {
        let Shared { jobs, tables, workers, .. } = &*self.shared;
        let since = Instant::now();
        jobs.start_job(self.job.id, self.job.cursor.as_ref() != Some(&self.cursor)).await?;
        while !workers.run(tables.publish(&self.plan.shape)).await? {
            self.wait(since, "waiting for a lock on the table, to publish it").await?;
        }
        let relations: Vec<u32> = self.plan.shape.relations().collect();
        let mut writers = tables.open_writers(&relations, None).await?;
        while !writers.is_empty() {
            let reason = format!("waiting for open transactions that wrote to the table ({})", list(&writers, ", "));
            self.wait(since, &reason).await?;
            writers = tables.open_writers(&relations, Some(&writers)).await?;
        }
        // Only now, as a job with a cursor is taken to have published its table. The first chunk waits for the disk.
        if self.cursor.found_empty && self.job.cursor.as_ref() != Some(&self.cursor) {
            jobs.advance_job_async(&JobProgress::at(self.job.id, self.cursor.clone())).await?;
        }
        Ok(())
    }

    async fn read_all(&mut self) -> Result<()> {
        self.prepare().await?;
        let shared = self.shared.clone();
        let reports = self.reports.clone();
        let mut since = Instant::now();
        loop {
            self.begin_groups();
            let keys = if self.cursor.pruned { None } else { Some(self.target_keys().await?) };
            // At most one chunk waits here, besides the one that the session has.
            let Ok(permit) = reports.reserve().await else { return Ok(()) };
            self.reading.store(true, Ordering::Relaxed);
            let cursors = self.cursor.each_range();
            let attempts = cursors.iter().map(|cursor| shared.workers.run(self.attempt(cursor, keys.as_deref())));
            let reads = match Attempt::all(try_join_all(attempts).await?) {
                Ok(reads) => reads,
                Err(reason) => {
                    self.reading.store(false, Ordering::Relaxed);
                    self.wait(since, reason).await?;
                    continue;
                }
            };
            let after = self.cursor.after.clone();
            let (Read { body, count, snapshot, .. }, last) = self.take_in(reads)?;
            let fresh = self.job.scope.leaf.is_some()
                || self.layout.appends()
                || (self.job.kind == JobKind::Copy && !self.job.scope.prune && self.plan.surplus.is_none());
            let stamp = Stamp::read_at(shared.slot.current_position().await?);
            let cursor = self.cursor.clone();
            let named = self.named.clone();
            permit.send(Report::Chunk(Box::new(Chunk {
                body,
                count,
                ranges: cursors.len(),
                snapshot,
                stamp,
                after,
                cursor,
                last,
                fresh,
                named,
            })));
            self.reading.store(false, Ordering::Relaxed);
            if last {
                return Ok(());
            }
            shared.throttle.pay(keys.map_or(count, |keys| keys.len() as u64)).await;
            since = Instant::now();
        }
    }

    /// Takes the cursor past the `reads` of its ranges. Gives them as one, and whether they are the job's last.
    fn take_in(&mut self, reads: Vec<Read>) -> Result<(Read, bool)> {
        let mut whole: Option<Read> = None;
        let mut is_last = false;
        for mut read in reads {
            self.add_repeated_keys(&mut read.body);
            if !read.bounds.is_empty() {
                self.cursor.split(std::mem::take(&mut read.bounds));
            }
            is_last = self.advance(read.through.take());
            match &mut whole {
                Some(whole) => whole.append(read)?,
                None => whole = Some(read),
            }
        }
        let whole = whole.expect("a cursor has a range");
        if let Body::Rows { rows, .. } = &whole.body
            && whole.count > 0
        {
            // They grow by steps, so that the sink has one to write while the next is read.
            let limits = self.shared.limits;
            let bytes = limits.chunk_bytes / self.ranges_left().min(RANGED_SHARE);
            let fitting = bytes * whole.count / (rows.0.size() as u64).max(1);
            self.rows = fitting.clamp(1, limits.most_rows.min(self.rows * GROWTH));
        }
        Ok((whole, is_last))
    }

    fn ranges_left(&self) -> u64 {
        self.cursor.ranges.len() as u64 + 1
    }

    /// A sink that enforces no key may have one twice. Its rows count as extra, so a resync deletes them and writes one.
    fn add_repeated_keys(&self, body: &mut Body) {
        let Scope { filter, prune_only, .. } = &self.job.scope;
        if let Body::Absent { keys, scanned, .. } = body
            && filter.is_none()
            && !prune_only
        {
            let before = self.cursor.after.as_deref().map(Row::from_texts);
            let mut known: HashSet<Row> = keys.iter().cloned().collect();
            let neighbours = scanned.iter().zip([before.as_ref()].into_iter().chain(scanned.iter().map(Some)));
            let repeated = neighbours.filter(|(key, before)| Some(*key) == *before).map(|(key, _)| key.clone());
            keys.extend(repeated.filter(|key| known.insert(key.clone())));
        }
    }

    /// Asks the session for the target's next keys.
    async fn target_keys(&self) -> Result<Vec<Row>> {
        let (reply, keys) = oneshot::channel();
        let limit = self.shared.limits.scan_rows.min(self.shared.throttle.chunk_rows()) as usize;
        self.reports
            .send(Report::Scan { layout: self.layout.clone(), after: self.cursor.after.clone(), limit, reply })
            .await
            .ok();
        keys.await.map_err(|_| Error::stopped())
    }

    /// Tries to read the next rows, or else to find which of the target's `keys` the source lacks.
    async fn attempt(&self, cursor: &Cursor, keys: Option<&[Row]>) -> Result<Attempt> {
        if self.job.kind != JobKind::CatchUp {
            return self.read(&self.job.scope, cursor, keys).await;
        }
        // Its cursor is among the noted keys, which aren't in the table's order.
        let limit = PAGE.min(self.rows.min(self.shared.throttle.chunk_rows()) as usize);
        let page = self.shared.holds.noted_keys(self.plan.id, cursor.after.as_deref(), limit, false).await?;
        let through = page.get(limit - 1).cloned();
        Ok(match self.read(&Scope { keys: Some(page), ..Scope::default() }, &Cursor::default(), None).await? {
            Attempt::Read(read) => Attempt::Read(Read { through, ..read }),
            later => later,
        })
    }

    async fn read(&self, scope: &Scope, cursor: &Cursor, keys: Option<&[Row]>) -> Result<Attempt> {
        // A job doesn't start while that lacks a column.
        let condition = self
            .plan
            .filter
            .as_ref()
            .map(|filter| filter.expression.on_table(&self.plan.shape).ok_or_else(Error::stopped));
        let condition = condition.transpose()?;
        let query = Query {
            condition: condition.as_deref(),
            table_id: self.plan.id,
            shape: &self.plan.shape,
            scope,
            layout: &self.layout,
            format: self.format,
            cursor,
            rows: self.rows.min(self.shared.throttle.chunk_rows().div_ceil(self.ranges_left())),
            ranges: if cursor.after.is_none() { self.ranges } else { 1 },
            throttle: &self.shared.throttle,
        };
        // The first range's spool takes in the others.
        let limit = self.spool_limit / if cursor.after == self.cursor.after { 1 } else { self.ranges_left() as usize };
        let rows = || Wanted::Rows(Spool::new(self.shared.spool_dir.clone(), limit));
        self.shared.tables.read(&query, keys.map_or_else(rows, Wanted::Absent)).await
    }

    /// Takes the cursor to the first group of partitions, if the rows are to be read in such.
    fn begin_groups(&mut self) {
        let shape = &self.plan.shape;
        let scope = &self.job.scope;
        let is_ranged = !self.layout.key.is_empty() && scope.keys.is_none() && scope.leaf.is_none();
        if self.cursor.pruned && self.cursor.partitions.is_none() && is_ranged && shape.has_many_partitions() {
            // Of several ranges, none tells how far all partitions are done.
            if self.cursor.until.is_some() || !self.cursor.ranges.is_empty() {
                self.cursor = Cursor { after: None, until: None, ranges: Default::default(), ..self.cursor.clone() };
            }
            self.cursor.floor = self.cursor.after.clone();
            self.cursor.partitions = partitions::next_group(shape, 0);
        }
    }

    /// Takes the cursor past a chunk that went `through` a key, or to the end. Says whether that was the job's last.
    fn advance(&mut self, through: Option<Vec<String>>) -> bool {
        let group = self.cursor.partitions.as_ref().filter(|_| self.cursor.pruned && through.is_none());
        if let Some(next) = group.and_then(|group| partitions::next_group(&self.plan.shape, *group.end())) {
            self.cursor.partitions = Some(next);
            self.cursor.after = self.cursor.floor.clone();
            return false;
        }
        let through = self.cursor.next_range(through);
        let is_last = through.is_none() && (self.cursor.pruned || self.job.scope.prune_only || self.cursor.compared);
        self.cursor.pruned |= through.is_none();
        self.cursor.after = through;
        is_last
    }
}
