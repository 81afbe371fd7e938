//! The PostgreSQL sink.
//!
//! It writes with `session_replication_role = replica`, as built-in replication does, so the target's foreign keys and
//! triggers stay out of the way and tables can be written in any order. Unique indexes still apply; `write` deals with
//! them. The checkpoint is a row that commits with the data.

mod arrays;
mod backend;
mod binary;
mod checkpoint;
mod commit;
mod compare;
mod error;
mod guard;
mod load;
mod loaders;
mod prepared;
mod queue;
mod replica;
mod schema;
mod script;
mod sets;
mod sql;
mod target;
mod write;
mod writers;

use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::dialect::postgres::QUOTING;
use datasync_schema::{Alter, Name, Row, RowScope, SinkKind, Target, TargetTable};
use datasync_sink::{
    Access, Changes, Checkpoint, Difference, Error, KeyRange, Layout, Limits, Load, Op, Sink, Tally, WriterRecord,
};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};

use crate::backend::Backend;
use crate::error::Context;
use crate::loaders::Loaders;
use crate::queue::Queue;
use crate::sets::Batch;

/// A batch of this many bytes is written while the caller gathers the next.
const LARGE: usize = 256 << 10;
/// A target that is further away than this gets batches of twice the size, as each costs two round trips.
const FAR: Duration = Duration::from_millis(5);

pub struct PostgresSink {
    queue: Queue<Backend>,
    /// A small batch that waits to go in one round trip with its commit. It comes after all in the queue.
    held: Option<Batch>,
    loaders: Loaders,
    limits: Limits,
    major_version: u32,
}

impl PostgresSink {
    pub async fn connect(access: Access<'_>) -> Result<Self, Error> {
        let conninfo = target::conninfo(&access)?;
        let backend = Backend::connect(&conninfo).await?;
        let mut limits = Limits { durable_interval: Duration::from_secs(1), ..Limits::default() };
        limits.batch_bytes *= if backend.target.round_trip() > FAR { 2 } else { 1 };
        // Two full batches, each of which may end a little past its size.
        let room = limits.batch_bytes / 3 * 7;
        Ok(Self {
            major_version: backend.target.major_version(),
            queue: Queue::new(backend, room),
            held: None,
            loaders: Loaders::new(conninfo),
            limits,
        })
    }

    /// Lends the connection, once all that has been handed over is written.
    async fn backend(&mut self) -> Result<OwnedMutexGuard<Backend>, Error> {
        self.release_held();
        self.queue.finish().await
    }

    fn release_held(&mut self) {
        if let Some(batch) = self.held.take() {
            self.write_behind(batch, None);
        }
    }

    fn write_behind(&mut self, batch: Batch, room: Option<OwnedSemaphorePermit>) {
        self.queue.push(room, async move |mut backend| backend.write_batch(&batch).await.map(drop));
    }

    async fn commit_now(&mut self, checkpoint: Checkpoint, durably: bool) -> Result<(), Error> {
        let mut backend = self.queue.finish().await?;
        match self.held.take() {
            Some(batch) => backend.write_and_commit(&batch, checkpoint, durably).await,
            None => backend.commit(checkpoint, durably).await,
        }
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn kind(&self) -> SinkKind {
        SinkKind::Postgres
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    async fn fence(&mut self, sync: &str, epoch: i64) -> Result<Checkpoint, Error> {
        let backend = &mut *self.backend().await?;
        backend.checkpoint.claim(&backend.target, sync, epoch).await
    }

    async fn interrupt(&mut self, sync: &str) -> Result<(), Error> {
        checkpoint::interrupt(&self.backend().await?.target, sync).await
    }

    async fn forget(&mut self, sync: &str) -> Result<(), Error> {
        checkpoint::forget(&self.backend().await?.target, sync).await
    }

    async fn writers(&mut self) -> Result<WriterRecord, Error> {
        writers::read_writers(&self.backend().await?.target).await
    }

    async fn replace_writers(&mut self, version: i64, text: &str) -> Result<bool, Error> {
        writers::replace_writers(&self.backend().await?.target, version, text).await
    }

    async fn emptied_tables(&mut self, tables: &[&Name]) -> Result<Vec<Name>, Error> {
        schema::empty_unlogged(&self.backend().await?.target, tables).await
    }

    async fn describe(&mut self, names: &[&Name]) -> Result<Target, Error> {
        schema::describe_families(&self.backend().await?.target, names).await
    }

    async fn has_rows(&mut self, table: &TargetTable, source_id: Option<&str>) -> Result<bool, Error> {
        let own = RowScope::of_source(source_id).own(QUOTING);
        schema::has_rows(&self.backend().await?.target, &table.name, own.as_deref()).await
    }

    async fn alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        self.loaders.close();
        let backend = &mut *self.backend().await?;
        backend.guards.clear(&backend.target).await?;
        schema::alter_once(&backend.target, &backend.checkpoint, plan, alters).await
    }

    async fn write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        let size = batch.iter().flat_map(|changes| &changes.ops).map(Op::size).sum();
        self.release_held();
        let room = self.queue.make_room(size).await?;
        let no_misses = vec![Vec::new(); batch.len()];
        let batch = Batch::of(batch);
        let is_quiet = size < LARGE && self.queue.is_empty();
        if is_quiet && batch.needs_no_answer() {
            self.held = Some(batch);
        } else if is_quiet || batch.may_miss() || size > self.queue.size {
            // The last holds a huge value, and the caller mustn't read another beside it.
            return self.backend().await?.write_batch(&batch).await;
        } else {
            self.write_behind(batch, Some(room));
        }
        Ok(no_misses)
    }

    async fn try_write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        self.backend().await?.try_batch(&batch).await
    }

    fn takes_binary(&self, layout: &Layout) -> bool {
        load::agrees_in_binary(layout, self.major_version)
    }

    fn ranges_a_worker(&self, _: &Layout) -> usize {
        1
    }

    fn end_loads(&mut self) {
        self.loaders.close();
    }

    async fn load(&mut self, load: Load<'_>) -> Result<u64, Error> {
        let mut backend = self.backend().await?;
        let pieces = loaders::cut(&load).map_err(error::unreadable_spool)?;
        if pieces.len() > 1 {
            return self.loaders.load(&mut backend, load, &pieces).await;
        }
        let result = backend.load_rows(&load).await;
        if result.is_err() {
            backend.target.roll_back().await?;
        }
        result
    }

    async fn scan_keys(&mut self, layout: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error> {
        let query = sql::Table::new(layout).scan(after, limit);
        let backend = self.backend().await?;
        let table = &layout.table.name;
        let rows = async { backend.target.query_typed(&query, &[]).await.context(error::reading(table)) };
        let rows = backend.target.read(table, rows).await?;
        Ok(rows.iter().map(|row| Row::from_texts(&row.get::<_, Vec<&str>>(0))).collect())
    }

    async fn compare(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        compare::compare_rows(&self.backend().await?.target, layout, rows).await
    }

    async fn read_range(
        &mut self,
        layout: &Layout,
        range: KeyRange<'_>,
        visit: &mut (dyn for<'r> FnMut(&'r [u8]) + Send),
    ) -> Result<bool, Error> {
        let backend = self.backend().await?;
        if !range.after.into_iter().chain(range.through).flatten().all(|text| backend.target.holds(text)) {
            return Ok(false);
        }
        compare::copy_range(&backend.target, layout, range, visit).await.map(|()| true)
    }

    async fn compare_keyless(&mut self, load: Load<'_>, most: usize) -> Result<Tally, Error> {
        compare::tally_rows(&self.backend().await?.target, &load, most).await
    }

    async fn commit_durably(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit_now(checkpoint, true).await
    }

    async fn commit_async(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        if self.queue.is_empty() {
            return self.commit_now(checkpoint, false).await;
        }
        self.queue.push(None, async move |mut backend| backend.commit(checkpoint, false).await);
        Ok(())
    }
}
