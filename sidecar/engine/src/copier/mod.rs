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
//! Writing a chunk twice does no harm, so a job's cursor is saved after the sink has stored it. A chunk may have
//! parts that were read under several snapshots: see `ranges` and `round`. S is then what all of them saw.

mod log;
mod queue;
mod ranges;
mod reader;
mod report;
mod round;
mod source;
mod throttle;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use datasync_schema::{JobKind, Lsn, Row, Scope, Settings, Surplus, TableId, TablePlan};
use datasync_sink::{Layout, Limits, Op};
use datasync_source::Spool;
use datasync_source::chunk::BLOCK;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::log::{Log, Overtaken};
use self::queue::{JobQueue, REFETCH};
pub use self::reader::Manner;
use self::reader::{Reader, Shared};
pub use self::report::{Body, Chunk, Report, Rows};
use self::round::{Gathered, Round};
pub use self::source::{Attempt, Query, Read, TableSource, Wanted};
use self::throttle::Throttle;
use self::workers::Workers;
use crate::catalog::{Catalog, Job, JobProgress};
use crate::crash;
use crate::error::{Error, ErrorKind, Result};
use crate::tables::Tables;

/// The bytes that all running jobs may hold in their logs, and again in their chunks, past which those go to disk.
const MEMORY: usize = 48 << 20;

/// Owns the sync's jobs: it starts their readers, and holds each chunk until it may be written.
pub struct Copier {
    shared: Arc<Shared>,
    queue: JobQueue,
    /// The tables that are held. Their jobs aren't in the queue.
    paused: BTreeSet<TableId>,
    runs: Vec<Run>,
    /// The keys that must be queued for a refetch before the next commit, by table.
    stale: BTreeMap<TableId, Vec<Row>>,
    /// What chunks have done that the sink has committed, but not yet durably.
    unsaved: Vec<JobProgress>,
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
    /// `None` if each chunk is written by itself.
    round: Option<Round>,
    /// The target table was empty when it began.
    is_watched: bool,
    reports: mpsc::Receiver<Report>,
    reading: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Run {
    /// Whether all that is left of it is one block of rows, which has been read.
    fn is_small(&self) -> bool {
        let is_block = |body: &Body| matches!(body, Body::Rows { rows, .. } if rows.0.size() < BLOCK);
        self.round.is_none() && self.held.as_ref().is_some_and(|chunk| chunk.last && is_block(&chunk.body))
    }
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
    pub overtaken: Overtaken,
    /// Its rows are versions that stand in for all earlier ones, and so follow one that says `truncate`.
    pub truncates: bool,
    /// See [`Load`](datasync_sink::Load).
    pub is_new: bool,
}

impl Copier {
    pub fn new(catalog: Arc<dyn Catalog>, tables: Arc<dyn TableSource>, spool_dir: Arc<Path>, limits: Limits) -> Self {
        let shared = Shared {
            jobs: catalog.clone(),
            holds: catalog.clone(),
            slot: catalog,
            tables,
            spool_dir,
            limits,
            throttle: Throttle::default(),
            workers: Workers::default(),
        };
        Self {
            shared: Arc::new(shared),
            queue: JobQueue::default(),
            paused: BTreeSet::new(),
            runs: Vec::new(),
            stale: BTreeMap::new(),
            unsaved: Vec::new(),
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.shared.workers.set_count(settings.copy_workers);
        self.shared.throttle.set_rate(settings.copy_rate);
    }

    pub fn queue(&self) -> &JobQueue {
        &self.queue
    }

    /// Whether a job is loading rows as fast as it can.
    pub fn is_at_full_speed(&self) -> bool {
        !self.shared.throttle.is_limited() && self.queue.is_loading()
    }

    /// Reads the open jobs again. It stops those that have ended, and a verify that must give way.
    pub async fn reload(&mut self) -> Result<()> {
        let mut jobs = self.shared.jobs.open_jobs().await?;
        let done: BTreeSet<i64> = self.unsaved.iter().filter(|it| it.is_done).map(|it| it.job).collect();
        jobs.retain(|job| !self.paused.contains(&job.table_id) && !done.contains(&job.id));
        self.queue = JobQueue::new(jobs);
        self.runs.retain(|run| {
            let jobs = self.queue.of_table(run.job.table_id);
            jobs.iter().any(|job| job.id == run.job.id)
                && (run.job.kind != JobKind::Verify || !jobs.iter().any(Job::loads))
        });
        Ok(())
    }

    /// Stops the jobs of these tables, and lets those of all others go on.
    pub async fn pause(&mut self, table_ids: BTreeSet<TableId>) -> Result<()> {
        if std::mem::replace(&mut self.paused, table_ids) == self.paused { Ok(()) } else { self.reload().await }
    }

    /// Shows a streamed operation to the table's jobs, and says whether it is to be written.
    pub fn observe(&mut self, table_id: TableId, layout: &Layout, xid: u32, op: &Op) -> bool {
        if self.queue.is_empty() {
            return true;
        }
        // A row can move from where a job has yet to come to where it has been, without the values that it would bring.
        if let Op::Update { old: Some(old), new } = op
            && !new.is_whole()
            && (self.queue.of_table(table_id).iter().any(Job::loads) || self.queue.awaits(table_id, layout.key_of(old)))
        {
            self.queue.add_awaited(table_id, layout.key_of(new));
            self.note_stale(table_id, vec![layout.key_of(new)]);
        }
        // A job whose log is full starts again, under a snapshot that needs none of it.
        self.runs.retain_mut(|run| run.job.table_id != table_id || run.log.add(xid, op));
        !(layout.key.is_empty() && self.queue.will_replace(table_id))
    }

    /// Notes that the rows with these keys must be read again. See [`queue_refetches`](Self::queue_refetches).
    pub fn note_stale(&mut self, table_id: TableId, keys: Vec<Row>) {
        if !keys.is_empty() {
            self.stale.entry(table_id).or_default().extend(keys);
        }
    }

    /// Stores the stale keys as refetch jobs. It must come before the commit of the rows that they make up for; if those
    /// never commit, a job is wasted.
    pub async fn queue_refetches(&mut self) -> Result<()> {
        if self.stale.is_empty() {
            return Ok(());
        }
        for (table_id, mut keys) in std::mem::take(&mut self.stale) {
            keys.sort_unstable();
            keys.dedup();
            for keys in keys.chunks(REFETCH) {
                self.shared.jobs.refetch(table_id, keys, self.waiting_refetch(table_id), REFETCH).await?;
            }
        }
        self.reload().await
    }

    /// The table's last refetch, if it hasn't started and so can take more keys.
    fn waiting_refetch(&self, table_id: TableId) -> Option<i64> {
        let last = self.queue.of_table(table_id).iter().rfind(|job| job.kind != JobKind::Verify)?;
        (last.kind == JobKind::Refetch && self.runs.iter().all(|run| run.job.id != last.id)).then_some(last.id)
    }

    /// Stops the jobs whose table has another layout now. They start again from their cursors.
    pub fn discard_stale(&mut self, tables: &Tables) {
        self.runs.retain(|run| tables.is_current(run.job.table_id, &run.whole));
    }

    /// Stops every reader, and closes their connections.
    pub fn suspend(&mut self) {
        self.runs.clear();
        self.shared.tables.close_idle();
    }

    /// The job that should start now, if one should.
    pub fn next_job(&self, position: Lsn, tables: &Tables) -> Option<Job> {
        // Small tables spend most of their time waiting for the stream and the sink, and others are read meanwhile.
        let small = self.runs.iter().filter(|run| run.is_small()).count().min(self.workers());
        if self.runs.len() - small >= self.workers() {
            return None;
        }
        let running: Vec<_> = self.runs.iter().map(|run| &run.job).collect();
        self.queue.next(&running, position, tables).cloned()
    }

    /// The sync's `copy_workers`.
    pub fn workers(&self) -> usize {
        self.shared.workers.count()
    }

    /// Starts `job`. `whole` is its table's layout.
    pub async fn start(
        &mut self,
        mut job: Job,
        plan: Arc<TablePlan>,
        whole: Arc<Layout>,
        manner: Manner,
    ) -> Result<()> {
        if whole.appends() {
            job.scope = versions_scope(job.scope, &plan);
        } else {
            spare_retained_rows(&mut job, &plan)?;
        }
        job.scope.filter = job.scope.condition(&plan.shape).map_err(|reason| Error::new(ErrorKind::Blocked, reason))?;
        let share = MEMORY / self.workers();
        let log = Log::new(self.shared.slot.snapshot().await?, share);
        let (reader, reports) = Reader::new(self.shared.clone(), &job, plan, &whole, manner, share / 2);
        let indexes = reader.indexes.clone();
        let layout = reader.layout.clone();
        let reading = reader.reading.clone();
        let reader = tokio::spawn(reader.run().in_current_span());
        let limits = self.shared.limits;
        let gathers = limits.bills_scans && !whole.key.is_empty() && job.kind != JobKind::Refetch;
        let round = gathers.then(|| Round::new(limits, whole.filter.is_some()));
        let is_watched = manner.is_watched;
        self.runs.push(Run {
            job,
            whole,
            indexes,
            layout,
            log,
            held: None,
            round,
            is_watched,
            reports,
            reading,
            reader,
        });
        Ok(())
    }

    /// The next thing that a reader has to say. It is cancel-safe.
    pub async fn next_report(&mut self) -> (Job, Report) {
        std::future::poll_fn(|context| {
            for run in self.runs.iter_mut().filter(|run| run.held.is_none()) {
                if let Poll::Ready(report) = run.reports.poll_recv(context) {
                    let lost = || {
                        Report::Error(Error::new(
                            ErrorKind::Environment,
                            format!("the reader of job {} has stopped", run.job.id),
                        ))
                    };
                    return Poll::Ready((run.job.clone(), report.unwrap_or_else(lost)));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Keeps a chunk of the job `id` until the stream has reached it.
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
        let has_turn =
            |run: &Run| run.held.as_ref().map_or(!run.reports.is_empty(), |chunk| chunk.stamp.lsn <= position);
        let must_end_round =
            |run: &Run| run.log.is_filling() && run.round.as_ref().is_some_and(|round| !round.is_empty());
        self.runs.iter().any(|run| has_turn(run) || must_end_round(run)) || self.needs_pause()
    }

    /// A chunk that the stream has reached, and that is to be written now. Before it comes a flush of about `flush_cost`.
    pub fn take_ready(&mut self, position: Lsn, flush_cost: u64) -> Result<Option<Ready>> {
        let spool_dir = &self.shared.spool_dir;
        let spool_limit = MEMORY / self.workers() / 2;
        for run in &mut self.runs {
            let reached = run.held.take_if(|chunk| chunk.stamp.lsn <= position);
            let (mut chunk, latest) = match (&mut run.round, reached) {
                (None, None) => continue,
                (None, Some(chunk)) => (chunk, None),
                (Some(round), reached) => {
                    reached.into_iter().try_for_each(|chunk| round.add(chunk))?;
                    let due = round.take_due(run.log.is_filling(), flush_cost, spool_dir);
                    let Some(Gathered { chunk, latest, .. }) = due else { continue };
                    (chunk, Some(latest))
                }
            };
            let is_whole = run.job.scope.filter.is_none() && run.job.scope.leaf.is_none();
            let spool = Spool::new(spool_dir.clone(), spool_limit);
            chunk.stamp.lsn = position;
            let is_gathered = latest.is_some() || chunk.ranges > 1;
            let overtaken =
                run.log.bring_forward(&mut chunk, &run.whole, &run.indexes, is_whole, is_gathered, spool)?;
            latest.into_iter().for_each(|snapshot| run.log.forget_seen(snapshot));
            let (job, layout) = (run.job.clone(), run.layout.clone());
            return Ok(Some(Ready { job, layout, chunk, overtaken, truncates: false, is_new: run.is_watched }));
        }
        Ok(None)
    }

    /// Notes what the sink has billed for the last chunk of the job `id`.
    pub fn note_bill(&mut self, id: i64, bytes: u64) {
        let run = self.runs.iter_mut().find(|run| run.job.id == id);
        run.and_then(|run| run.round.as_mut()).into_iter().for_each(|round| round.billed = bytes);
    }

    /// An empty spool for what is made of a chunk.
    pub fn spool(&self) -> Spool {
        Spool::new(self.shared.spool_dir.clone(), MEMORY / self.workers() / 2)
    }

    /// Notes a chunk that the sink has been given. Its progress is saved by [`save_progress`](Self::save_progress).
    pub fn note_progress(&mut self, job: &Job, mut progress: JobProgress) {
        self.set_cursor(job, &progress);
        if progress.is_done {
            self.end(job);
        }
        if let Some(earlier) = self.unsaved.pop_if(|earlier| earlier.job == job.id) {
            progress.rows_read += earlier.rows_read;
            progress.rows_differing += earlier.rows_differing;
        }
        self.unsaved.push(progress);
    }

    /// Saves the progress that has been noted. The sink must have stored all its chunks for good.
    pub async fn save_progress(&mut self) -> Result<()> {
        for progress in std::mem::take(&mut self.unsaved) {
            crash::point("chunk-committed");
            self.shared.jobs.advance_job_async(&progress).await?;
        }
        Ok(())
    }

    /// Saves the progress of a chunk that is durable already, or that wrote nothing, and ends its job if it is the last.
    pub async fn advance(&mut self, job: &Job, progress: JobProgress) -> Result<()> {
        self.shared.jobs.advance_job(&progress).await?;
        self.set_cursor(job, &progress);
        // A reader ends with the rows, so the keys of a verified table need another.
        let starts_over = progress.cursor.compared && progress.cursor.after.is_none();
        if progress.is_done {
            self.end(job);
        } else if starts_over {
            self.runs.retain(|run| run.job.id != job.id);
        }
        Ok(())
    }

    fn end(&mut self, job: &Job) {
        self.runs.retain(|run| run.job.id != job.id);
        self.queue.remove(job);
        if self.queue.is_empty() {
            self.suspend();
        }
    }

    fn set_cursor(&mut self, job: &Job, progress: &JobProgress) {
        self.queue.set_cursor(job, &progress.cursor);
        if let Some(run) = self.runs.iter_mut().find(|run| run.job.id == job.id) {
            run.job.cursor = Some(progress.cursor.clone());
        }
    }

    /// Ends a job as failed.
    pub async fn fail(&mut self, job: &Job, reason: &str) -> Result<()> {
        tracing::error!("job {} failed: {reason}", job.id);
        self.shared.jobs.fail_job(job.id, reason).await?;
        self.reload().await
    }
}

/// What a job reads of a table in `append` mode. A version is a whole row. Nothing can be deleted but by starting afresh,
/// and only a key could tell which earlier version a row replaces.
fn versions_scope(scope: Scope, plan: &TablePlan) -> Scope {
    if scope.prune || plan.shape.key.is_empty() || (scope.filter.is_none() && scope.leaf.is_none()) {
        Scope { prune: true, ..Scope::default() }
    } else {
        Scope { columns: None, ..scope }
    }
}

/// Keeps a prune from deleting retained rows, unless a person has asked for it with those in mind.
fn spare_retained_rows(job: &mut Job, plan: &TablePlan) -> Result<()> {
    // A keyless table's copy replaces only what it has written itself.
    let is_first_copy = job.kind == JobKind::Copy && plan.shape.key.is_empty();
    if plan.surplus != Some(Surplus::Retained)
        || !job.scope.prune
        || job.scope.filter.is_some()
        || job.may_delete_retained
        || is_first_copy
    {
        return Ok(());
    } else if job.scope.prune_only {
        return Err(Error::new(
            ErrorKind::Blocked,
            "the rows that it was to delete can't be told from those that have been retained since",
        ));
    }
    job.scope.prune = false;
    job.cursor.take_if(|cursor| !cursor.pruned);
    Ok(())
}
