//! Runs copies, backfills and resyncs beside the stream.
//!
//! The rule is that **the target is never ahead of the stream, and a chunk never puts it behind**:
//!
//! 1. A reader locks the table, reads a chunk under snapshot S, and then notes a WAL position L. All that S saw
//!    committed before L.
//! 2. The chunk is held until the stream has reached L, so it holds nothing that the stream has yet to bring.
//! 3. By then the stream may have written transactions that S didn't see. They are in the job's `log`, and the chunk is
//!    brought forward through them before it is written. The log starts before the reader waits out the table's open
//!    writers, so a transaction that was streamed before it was visible is either seen by S or logged.
//! 4. A new plan for the table, which every shape change and truncation brings, discards its chunks and its log.
//!
//! Writing a chunk twice does no harm, so a job's cursor is saved after the sink has stored it.

mod log;
mod query;
mod reader;
mod report;
mod throttle;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use datasync_schema::{JobKind, Row, Settings, Surplus, TablePlan};
use datasync_sink::{Layout, Limits, Op};
use datasync_source::Lsn;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::log::Log;
use self::reader::{Reader, Shared};
pub use self::report::{Body, Chunk, Report, Rows};
use self::throttle::Throttle;
use crate::Options;
use crate::catalog::{Catalog, Cursor, Job};
use crate::fault::{Fault, Result};
use crate::tables::Tables;

/// The bytes that all running jobs may hold in their logs, and again in their chunks, past which those go to disk.
const MEMORY: usize = 48 << 20;

pub struct Copier {
    shared: Arc<Shared>,
    /// Each table's open jobs, in the order in which they run.
    queues: BTreeMap<i32, Vec<Job>>,
    runs: Vec<Run>,
    /// The keys that refetches are to read, with their tables.
    awaited: foldhash::HashSet<(i32, Row)>,
    workers: usize,
}

/// A running job. Dropping it stops its reader, and it starts again from its cursor.
struct Run {
    job: Job,
    /// The table's layout.
    whole: Arc<Layout>,
    /// The indexes in it of the columns that it reads, and their own layout.
    indexes: Vec<usize>,
    layout: Arc<Layout>,
    log: Log,
    held: Option<Chunk>,
    reports: mpsc::Receiver<Report>,
    reading: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// A chunk as it is at the writer's position.
pub struct Ready {
    pub job: Job,
    pub layout: Arc<Layout>,
    pub chunk: Chunk,
    /// The keys of rows that couldn't be brought forward.
    pub refetch: Vec<Row>,
    /// The keys of the rows that the stream has written since the chunk was read.
    pub rewritten: foldhash::HashSet<Row>,
}

impl Copier {
    pub fn new(options: Arc<Options>, catalog: Arc<Catalog>, limits: Limits) -> Self {
        let shared = Arc::new(Shared {
            options,
            catalog,
            limits,
            throttle: Throttle::default(),
            idle: Mutex::default(),
            search_paths: Mutex::default(),
        });
        Self { shared, queues: BTreeMap::new(), runs: Vec::new(), awaited: Default::default(), workers: 1 }
    }

    pub fn set_jobs(&mut self, mut jobs: Vec<Job>, settings: &Settings) {
        self.runs.retain(|run| jobs.iter().any(|job| job.id == run.job.id));
        self.queues.clear();
        self.awaited.clear();
        // A table is verified last, and gives way to any job that will change what it would find.
        jobs.sort_by_key(|job| job.kind == JobKind::Verify);
        for job in jobs {
            self.awaited.extend(job.scope.keys.iter().flatten().map(|key| (job.table_id, Row::from_texts(key))));
            self.queues.entry(job.table_id).or_default().push(job);
        }
        let queues = &self.queues;
        self.runs.retain(|run| run.job.kind != JobKind::Verify || !queues[&run.job.table_id].iter().any(Job::loads));
        self.workers = settings.copy_workers;
        self.shared.throttle.set_rate(settings.copy_rate);
    }

    pub fn is_idle(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether any job has yet to load rows, other than single ones.
    pub fn is_loading(&self) -> bool {
        self.queues.values().flatten().any(Job::loads)
    }

    /// The ids of the open refetches.
    pub fn refetches(&self) -> impl Iterator<Item = i64> {
        self.queues.values().flatten().filter(|job| job.kind == JobKind::Refetch).map(|job| job.id)
    }

    /// Whether a row is to be read again.
    pub fn awaits(&self, table_id: i32, key: Row) -> bool {
        self.awaited.contains(&(table_id, key))
    }

    fn jobs(&self, table_id: i32) -> &[Job] {
        self.queues.get(&table_id).map_or(&[], Vec::as_slice)
    }

    /// Whether a job may yet have values to bring for a row that moves `from` one key `to` another. If so, the new key
    /// must be queued for a refetch, and counts as awaited from now on.
    pub fn follow(&mut self, table_id: i32, from: &Row, to: &Row) -> bool {
        let is_awaited = self.jobs(table_id).iter().any(Job::loads) || self.awaits(table_id, from.clone());
        if is_awaited {
            self.awaited.insert((table_id, to.clone()));
        }
        is_awaited
    }

    /// The table's last refetch, if it hasn't started and so can take more keys.
    pub fn waiting_refetch(&self, table_id: i32) -> Option<i64> {
        let last = self
            .jobs(table_id)
            .iter()
            .rfind(|job| job.kind != JobKind::Verify)
            .filter(|job| job.kind == JobKind::Refetch)?;
        self.runs.iter().all(|run| run.job.id != last.id).then_some(last.id)
    }

    /// Whether a job will bring any row that the target lacks.
    pub fn will_read_all(&self, table_id: i32) -> bool {
        self.jobs(table_id).iter().any(|job| job.kind == JobKind::Copy)
    }

    /// Whether a job will replace all the rows of a keyless table, so that there is no point in writing any before.
    pub fn will_replace(&self, table_id: i32) -> bool {
        self.jobs(table_id).iter().any(|job| job.kind == JobKind::Copy && job.scope.prune)
    }

    pub fn observe(&mut self, table_id: i32, xid: u32, op: &Op) {
        // A job whose log is full starts again, under a snapshot that needs none of it.
        self.runs.retain_mut(|run| run.job.table_id != table_id || run.log.add(xid, op));
    }

    pub fn discard_stale(&mut self, tables: &Tables) {
        self.runs.retain(|run| tables.is_current(run.job.table_id, &run.whole));
    }

    pub fn suspend(&mut self) {
        self.runs.clear();
        self.shared.idle.lock().expect("no panic holds this lock").clear();
    }

    /// The oldest job that may start now. A table waits for the copies of its parents, unless they wait for it.
    pub fn next_job(&self, position: Lsn, tables: &Tables) -> Option<Job> {
        if self.runs.len() >= self.workers {
            return None;
        }
        // A table has one job that writes at a time. Refetches may never end, so it is verified beside them.
        let lane = |job: &Job| (job.table_id, job.kind == JobKind::Verify);
        let is_free =
            |job: &&Job| job.not_before <= position && self.runs.iter().all(|run| lane(&run.job) != lane(job));
        let next = self.queues.values().flat_map(|jobs| {
            let verify = jobs.iter().find(|job| job.kind != JobKind::Refetch).filter(|job| !job.loads());
            jobs.first().into_iter().chain(verify)
        });
        let mut free: BinaryHeap<_> = next.filter(is_free).map(|job| Reverse((job.id, job.table_id))).collect();
        let oldest = free.peek().map(|job| job.0).filter(|_| self.runs.is_empty());
        let is_ready = |&(_, table_id): &_| tables.parents(table_id).all(|parent| !self.will_read_all(parent));
        let (id, table_id) = std::iter::from_fn(|| Some(free.pop()?.0)).find(is_ready).or(oldest)?;
        self.jobs(table_id).iter().find(|job| job.id == id).cloned()
    }

    /// Starts `job` under the plan `number`.
    pub async fn start(
        &mut self,
        mut job: Job,
        plan: Arc<TablePlan>,
        whole: Arc<Layout>,
        binary: bool,
        number: i64,
    ) -> Result<()> {
        spare_retained_rows(&mut job, &plan)?;
        job.scope.filter = job.scope.condition(&plan.shape).map_err(Fault::Fail)?;
        let share = MEMORY / self.workers;
        let log = Log::new(self.shared.catalog.snapshot().await?, share);
        let (reader, reports) = Reader::new(self.shared.clone(), &job, plan, &whole, binary, number, share / 2);
        let (indexes, layout, reading) = (reader.indexes.clone(), reader.layout.clone(), reader.reading.clone());
        let reader = tokio::spawn(reader.run().in_current_span());
        self.runs.push(Run { job, whole, indexes, layout, log, held: None, reports, reading, reader });
        Ok(())
    }

    /// The next thing that a reader has to say. It is cancel-safe.
    pub async fn next_report(&mut self) -> (Job, Report) {
        std::future::poll_fn(|context| {
            for run in self.runs.iter_mut().filter(|run| run.held.is_none()) {
                if let Poll::Ready(report) = run.reports.poll_recv(context) {
                    let lost = || Report::Fault(Fault::Retry(format!("the reader of job {} has stopped", run.job.id)));
                    return Poll::Ready((run.job.clone(), report.unwrap_or_else(lost)));
                }
            }
            Poll::Pending
        })
        .await
    }

    pub fn hold(&mut self, id: i64, chunk: Chunk) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.job.id == id) {
            run.held = Some(chunk);
        }
    }

    /// Whether the stream should wait for a chunk that is being read, as the log would otherwise overflow.
    pub fn needs_pause(&self) -> bool {
        self.runs.iter().any(|run| run.log.is_filling() && run.held.is_none() && run.reading.load(Ordering::Relaxed))
    }

    /// Whether a job has something for the session to do.
    pub fn has_turn(&self, position: Lsn) -> bool {
        let has_turn = |run: &Run| run.held.as_ref().map_or(!run.reports.is_empty(), |chunk| chunk.lsn <= position);
        self.runs.iter().any(has_turn) || self.needs_pause()
    }

    /// A held chunk that the stream has reached.
    pub fn take_ready(&mut self, position: Lsn) -> Result<Option<Ready>> {
        for run in &mut self.runs {
            let Some(mut chunk) = run.held.take_if(|chunk| chunk.lsn <= position) else { continue };
            let is_whole = run.job.scope.filter.is_none() && run.job.scope.leaf.is_none();
            let spool = datasync_source::Spool::new(self.shared.options.spool_dir.clone(), MEMORY / self.workers / 2);
            let (refetch, rewritten) = run.log.bring_forward(&mut chunk, &run.whole, &run.indexes, is_whole, spool)?;
            return Ok(Some(Ready { job: run.job.clone(), layout: run.layout.clone(), chunk, refetch, rewritten }));
        }
        Ok(None)
    }

    /// Notes that a job's chunk is in the sink.
    pub fn advanced(&mut self, &Job { id, table_id, .. }: &Job, cursor: Cursor, done: bool) {
        // A reader ends with the rows, so the keys of a verified table need another.
        let starts_over = cursor.compared && cursor.after.is_none();
        self.runs.retain(|run| run.job.id != id || !(done || starts_over));
        self.runs.iter_mut().filter(|run| run.job.id == id).for_each(|run| run.job.cursor = Some(cursor.clone()));
        if let Some(jobs) = self.queues.get_mut(&table_id) {
            jobs.retain(|job| job.id != id || !done);
            jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.cursor = Some(cursor.clone()));
            if jobs.is_empty() {
                self.queues.remove(&table_id);
            }
        }
        if self.is_idle() {
            self.suspend();
        }
    }
}

/// Keeps a prune that nobody asked for from deleting rows which have been retained since it was queued.
fn spare_retained_rows(job: &mut Job, plan: &TablePlan) -> Result<()> {
    // A keyless table's copy replaces only what it has written itself.
    let is_first_copy = job.kind == JobKind::Copy && plan.shape.key.is_empty();
    if plan.surplus != Some(Surplus::Retained)
        || !job.scope.prune
        || job.scope.filter.is_some()
        || job.is_asked_for
        || is_first_copy
    {
        return Ok(());
    } else if job.scope.prune_only {
        return Err(Fault::Fail(
            "the rows that it was to delete can't be told from those that have been retained since".into(),
        ));
    }
    job.scope.prune = false;
    job.cursor.take_if(|cursor| !cursor.pruned);
    Ok(())
}
