//! The task that reads one job's chunks at the source, one ahead of the session that writes them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use datasync_connect::{Connection, connect};
use datasync_schema::copy::{self, Format};
use datasync_schema::{JobKind, Row, TablePlan, list};
use datasync_sink::{Layout, Limits};
use datasync_source::{Spool, chunk, partitions};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;

use super::query::{Query, Read};
use super::report::{Body, Chunk, Report};
use super::throttle::Throttle;
use crate::Options;
use crate::catalog::{Catalog, Cursor, Job};
use crate::fault::{Fault, Result};

/// How often a read looks whether it is in a statement's way.
const WATCH: Duration = Duration::from_millis(100);
/// A wait that is longer than this shows in the status.
const PATIENCE: Duration = Duration::from_secs(1);

/// A chunk has at most this many times the rows of the one before.
const GROWTH: u64 = 3;

pub struct Shared {
    pub options: Arc<Options>,
    pub catalog: Arc<Catalog>,
    pub limits: Limits,
    pub throttle: Throttle,
    /// Connections between jobs, with their server processes.
    pub idle: Mutex<Vec<(Connection, i32)>>,
    /// By synced table, for the tables whose indexes or `where_clause` have a function that fails without one.
    pub search_paths: Mutex<BTreeMap<i32, String>>,
}

pub struct Reader {
    shared: Arc<Shared>,
    job: Job,
    plan: Arc<TablePlan>,
    /// The indexes in the table's layout of the columns to read, and their own layout.
    pub indexes: Vec<usize>,
    pub layout: Arc<Layout>,
    named: Option<Vec<i16>>,
    format: Format,
    cursor: Cursor,
    rows: u64,
    spool_limit: usize,
    /// Whether a chunk is on its way, and nothing but the reading holds it up.
    pub reading: Arc<AtomicBool>,
    reports: mpsc::Sender<Report>,
}

/// What came of one try at a chunk.
enum Attempt {
    Read(Read),
    /// With what the job is waiting for.
    Later(&'static str),
}

impl Reader {
    pub fn new(
        shared: Arc<Shared>,
        job: &Job,
        plan: Arc<TablePlan>,
        whole: &Layout,
        binary: bool,
        number: i64,
        spool_limit: usize,
    ) -> (Self, mpsc::Receiver<Report>) {
        let (indexes, layout, named) = match &job.scope.columns {
            Some(numbers) => {
                let (indexes, layout, named) = whole.for_columns(numbers);
                (indexes, layout, Some(named))
            }
            None => (whole.indexes().collect(), Layout::clone(whole), None),
        };

        // A refetch is for rows that keep changing, and only a row of text can be brought forward.
        let has_simple_key = !layout.key.is_empty()
            && layout.key.iter().all(|&index| copy::is_simple_key(&layout.columns[index].source_type));
        let format = if binary && has_simple_key && job.loads() { Format::Binary } else { Format::Text };
        let order =
            list(plan.shape.key_columns().map(|key| format!("{}:{}:{}", key.number, key.ty.oid, key.collation)), ",");
        let start = || Cursor {
            since: number,
            order: order.clone(),
            pruned: !job.scope.prune || whole.key.is_empty(),
            ..Cursor::default()
        };
        let cursor = job.cursor.clone().filter(|cursor| cursor.order == order).unwrap_or_else(start);
        let (job, layout, reading) = (job.clone(), Arc::new(layout), Arc::default());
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
            spool_limit,
            reading,
            reports,
        };
        (reader, receiver)
    }

    pub async fn run(mut self) {
        if let Err(fault) = self.read_all().await {
            self.reading.store(false, Ordering::Relaxed);
            self.reports.send(Report::Fault(fault)).await.ok();
        }
    }

    async fn connection(&self) -> Result<(Connection, i32)> {
        let idle = self.shared.idle.lock().expect("no panic holds this lock").pop();
        if let Some(idle) = idle.filter(|(connection, _)| !connection.is_closed()) {
            return Ok(idle);
        }
        // The sidecar that takes the sync over finds it by this name.
        let own = [("synchronous_commit", "local"), ("application_name", &self.shared.catalog.sync.slot_name)];
        let connection = connect(&self.shared.options.source, &[&chunk::SETTINGS[..], &own].concat()).await?;
        let pid = connection.query_typed_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        Ok((connection, pid))
    }

    fn search_paths(&self) -> MutexGuard<'_, BTreeMap<i32, String>> {
        self.shared.search_paths.lock().expect("no panic holds this lock")
    }

    fn keep(&self, connection: (Connection, i32)) {
        self.shared.idle.lock().expect("no panic holds this lock").push(connection);
    }

    /// Waits a little, and says what for once it has been long `since` the last progress.
    async fn wait(&self, since: Instant, reason: &str) -> Result<()> {
        if since.elapsed() > PATIENCE {
            self.shared.catalog.job_waits(self.job.id, reason).await?;
        }
        sleep((since.elapsed() / 2).clamp(Duration::from_millis(10), PATIENCE)).await;
        Ok(())
    }

    async fn publish(&self, source: &Connection) -> std::result::Result<(), tokio_postgres::Error> {
        let (sync, shape) = (self.shared.catalog.sync.id, &self.plan.shape);
        let call =
            |function| format!("SELECT datasync.{function}({sync}, oid) FROM pg_class WHERE oid = {}", shape.oid);
        let prepare = call("_prepare_identities");
        while partitions::are_many(shape) && source.query_typed_opt(&prepare, &[]).await?.is_some_and(|row| row.get(0))
        {
        }
        source.batch_execute(&call("_publish")).await
    }

    /// Publishes the table, and waits out the transactions whose rows might reach neither the stream nor a snapshot.
    async fn prepare(&self) -> Result<()> {
        let (catalog, shape, since) = (&self.shared.catalog, &self.plan.shape, Instant::now());
        let relations: Vec<u32> = shape.relations().collect();
        catalog.start_job(self.job.id, self.job.cursor.as_ref() != Some(&self.cursor)).await?;
        let source = self.connection().await?;
        while let Err(error) = self.publish(&source.0).await {
            // An earlier reader's statement can outlive it, and get there first.
            let is_race = matches!(error.code(), Some(&SqlState::DUPLICATE_OBJECT | &SqlState::UNIQUE_VIOLATION));
            if !is_race && !is_passing(error.code()) {
                return Err(error.into());
            }
            self.wait(since, "waiting for a lock on the table, to publish it").await?;
        }
        self.keep(source);
        let mut writers = catalog.writers(&relations, None).await?;
        while !writers.is_empty() {
            self.wait(
                since,
                &format!("waiting for open transactions that wrote to the table ({})", list(&writers, ", ")),
            )
            .await?;
            writers = catalog.writers(&relations, Some(&writers)).await?;
        }
        Ok(())
    }

    async fn read_all(&mut self) -> Result<()> {
        self.prepare().await?;
        let (shared, reports, mut since) = (self.shared.clone(), self.reports.clone(), Instant::now());
        loop {
            self.begin_groups();
            let keys = if self.cursor.pruned { None } else { Some(self.target_keys().await?) };
            // At most one chunk waits here, besides the one that the session has.
            let Ok(permit) = reports.reserve().await else { return Ok(()) };
            self.reading.store(true, Ordering::Relaxed);
            let Read { body, count, through, snapshot } = match self.attempt(keys.as_deref()).await? {
                Attempt::Read(read) => read,
                Attempt::Later(reason) => {
                    self.reading.store(false, Ordering::Relaxed);
                    self.wait(since, reason).await?;
                    continue;
                }
            };
            let after = self.cursor.after.clone();
            let last = self.advance(through);
            if let Body::Rows { rows, .. } = &body {
                // They grow by steps, so that the sink has one to write while the next is read.
                self.rows = (shared.limits.chunk_bytes * count / (rows.0.size() as u64).max(1))
                    .clamp(1, shared.limits.most_rows.min(self.rows * GROWTH))
                    .max(if count == 0 { self.rows } else { 1 });
            }
            let fresh = self.job.scope.leaf.is_some()
                || (self.job.kind == JobKind::Copy && !self.job.scope.prune && self.plan.surplus.is_none());
            let (lsn, cursor, named) = (shared.catalog.mark().await?, self.cursor.clone(), self.named.clone());
            permit.send(Report::Chunk(Box::new(Chunk {
                body,
                count,
                snapshot,
                lsn,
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

    async fn target_keys(&self) -> Result<Vec<Row>> {
        let (reply, keys) = oneshot::channel();
        let limit = self.shared.limits.scan_rows.min(self.shared.throttle.chunk_rows()) as usize;
        self.reports
            .send(Report::Scan { layout: self.layout.clone(), after: self.cursor.after.clone(), limit, reply })
            .await
            .ok();
        keys.await.map_err(|_| Fault::Stopped)
    }

    /// Reads a chunk, unless that would hold up one of the application's statements.
    async fn attempt(&self, keys: Option<&[Row]>) -> Result<Attempt> {
        let (catalog, source) = (&self.shared.catalog, self.connection().await?);
        let in_the_way = async {
            loop {
                sleep(WATCH).await;
                if catalog.is_in_the_way(source.1).await? {
                    return Result::Ok(());
                }
            }
        };
        let read = tokio::select! {
            read = self.read(&source.0, keys) => read,
            blocking = in_the_way => {
                source.0.canceller().cancel().await;
                return blocking.map(|()| Attempt::Later("giving way to a statement that needs the table"));
            }
        };
        match read {
            Ok(Some(read)) => {
                self.keep(source);
                return Ok(Attempt::Read(read));
            }
            Ok(None) => self.keep(source),
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                return Ok(Attempt::Later("waiting for a lock on the table"));
            }
            Err(error) if error.may_need_search_path() && self.search_paths().contains_key(&self.plan.id) => {
                return Err(Fault::reading(&self.layout.table.name, &error));
            }
            Err(error) if error.may_need_search_path() => {
                let path = catalog.usual_path(self.plan.shape.oid).await?;
                self.search_paths().insert(self.plan.id, path);
                return Ok(Attempt::Later("trying again with the database's search path"));
            }
            Err(error) if !is_passing(error.code()) => return Err(Fault::reading(&self.layout.table.name, &error)),
            Err(_) => {}
        }
        // If no trigger saw the change, this sends it down the stream.
        catalog.check(Some(self.plan.id)).await?;
        Ok(Attempt::Later("waiting for the stream to reach a change to the table"))
    }

    fn query(&self) -> Query<'_> {
        let Self { shared, job, plan, layout, format, cursor, .. } = self;
        let rows = self.rows.min(shared.throttle.chunk_rows());
        Query {
            shape: &plan.shape,
            scope: &job.scope,
            layout,
            format: *format,
            cursor,
            rows,
            throttle: &shared.throttle,
            search_path: self.search_paths().get(&plan.id).cloned(),
        }
    }

    /// `None` if the table is no longer as the plan has it.
    async fn read(
        &self,
        source: &Connection,
        keys: Option<&[Row]>,
    ) -> std::result::Result<Option<Read>, datasync_source::Error> {
        match keys {
            Some(keys) => self.query().absent(source, keys).await,
            None => {
                self.query().rows(source, Spool::new(self.shared.options.spool_dir.clone(), self.spool_limit)).await
            }
        }
    }

    /// Takes the cursor to the first group of partitions, if the rows are to be read in such.
    fn begin_groups(&mut self) {
        let (shape, scope) = (&self.plan.shape, &self.job.scope);
        let is_ranged = !shape.key.is_empty() && scope.keys.is_none() && scope.leaf.is_none();
        if self.cursor.pruned && self.cursor.partitions.is_none() && is_ranged && partitions::are_many(shape) {
            self.cursor.floor = self.cursor.after.clone();
            self.cursor.partitions = partitions::next_group(shape, 0);
        }
    }

    /// Takes the cursor past a chunk that went `through` a key, or to the end. Says whether that was the job's last.
    fn advance(&mut self, through: Option<Vec<String>>) -> bool {
        let group = self.cursor.partitions.as_ref().filter(|_| self.cursor.pruned && through.is_none());
        if let Some(next) = group.and_then(|group| partitions::next_group(&self.plan.shape, *group.end())) {
            (self.cursor.partitions, self.cursor.after) = (Some(next), self.cursor.floor.clone());
            return false;
        }
        let is_last = through.is_none() && (self.cursor.pruned || self.job.scope.prune_only || self.cursor.compared);
        self.cursor.pruned |= through.is_none();
        self.cursor.after = through;
        is_last
    }
}

/// Whether an error comes from DDL that is under way, or that the stream has yet to reach.
fn is_passing(code: Option<&SqlState>) -> bool {
    matches!(
        code,
        Some(
            &SqlState::LOCK_NOT_AVAILABLE
                | &SqlState::T_R_DEADLOCK_DETECTED
                | &SqlState::UNDEFINED_TABLE
                | &SqlState::INVALID_SCHEMA_NAME
                | &SqlState::WRONG_OBJECT_TYPE
        )
    )
}
