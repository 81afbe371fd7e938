//! The session's part in jobs: it writes their chunks, each when the stream has reached it.

use datasync_schema::{JobKind, TablePlan, TableState};
use datasync_sink::{Load, Next, Op};

use super::Session;
use crate::catalog::{Cursor, Job};
use crate::copier::{Body, Chunk, Ready, Report};
use crate::fault::{Fault, Result};
use crate::gate::Plan;
use crate::{crash, survey};

/// What a chunk has done for its job.
pub struct Progress {
    job: i64,
    cursor: Cursor,
    read: u64,
    differing: u64,
}

impl Session<'_> {
    pub(super) async fn save_cursors(&mut self) -> Result<()> {
        for Progress { job, cursor, read, differing } in std::mem::take(&mut self.unsaved) {
            crash::point("chunk-committed");
            self.catalog.advance_job(job, &cursor, read, (differing, None), false).await?;
        }
        Ok(())
    }

    pub(super) async fn reload_jobs(&mut self) -> Result<()> {
        self.copier.set_jobs(self.catalog.open_jobs().await?, &self.config.settings);
        Ok(())
    }

    /// Queues a job for each table that a crash of the target may have emptied. It must come before any row is written.
    pub(super) async fn refill_emptied(&mut self) -> Result<()> {
        let carried = || self.tables.plans().filter(|plan| plan.state == TableState::Carried);
        let emptied = self.sink.emptied_tables(&carried().map(|plan| &plan.target).collect::<Vec<_>>()).await?;
        for plan in carried().filter(|plan| emptied.contains(&plan.target)) {
            self.catalog.refill(plan.id).await?;
        }
        Ok(())
    }

    /// Starts the jobs that may start, and writes a chunk if one is due.
    pub(super) async fn run_jobs(&mut self) -> Result<()> {
        while let Some(mut ready) = self.copier.take_ready(self.position)? {
            // In a transaction of its own, so that its failure loses none of the stream's rows.
            self.show_rows().await?;
            let blanked = self.prepare_chunk(&mut ready).await?;
            let job = ready.job.clone();
            let done = if job.kind == JobKind::Verify {
                self.check_chunk(ready, blanked).await
            } else {
                self.write_chunk(ready).await
            };
            if let Err(fault) = done {
                self.job_failed(&job, fault).await?;
            }
        }
        while let Some(job) = self.copier.next_job(self.position, &self.tables) {
            let started = match self.tables.plan(job.table_id).cloned().zip(self.tables.layout(job.table_id)?) {
                Some((plan, layout)) => {
                    let binary = !layout.needs_screening() && self.sink.takes_binary(&layout);
                    self.copier.start(job.clone(), plan, layout, binary, self.durable.plan).await
                }
                None => Err(Fault::Fail("the table isn't carried".into())),
            };
            if let Err(fault) = started {
                self.job_failed(&job, fault).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn take_report(&mut self, (job, report): (Job, Report)) -> Result<()> {
        let result = match report {
            Report::Chunk(chunk) => {
                self.copier.hold(job.id, *chunk);
                self.stream().request_position();
                Ok(())
            }
            Report::Scan { layout, after, limit, reply } => self
                .sink
                .scan_keys(&layout.narrowed(&layout.key), after.as_deref(), limit)
                .await
                .map(|keys| drop(reply.send(keys)))
                .map_err(Fault::from),
            Report::Fault(fault) => Err(fault),
        };
        match result {
            Ok(()) => Ok(()),
            Err(fault) => self.job_failed(&job, fault).await,
        }
    }

    /// A job that needs a person ends alone, unless it is a copy, without which the table is of no use.
    async fn job_failed(&mut self, job: &Job, fault: Fault) -> Result<()> {
        let is_carried = self.tables.layout(job.table_id)?.is_some();
        let message = match fault {
            fault if job.kind == JobKind::Copy && is_carried => return Err(fault),
            Fault::Fail(message) => message,
            Fault::Refused(error) if error.next == Next::Fail => self.catalog.note_refusal(error).await?,
            fault => return Err(fault),
        };
        tracing::error!("job {} failed: {message}", job.id);
        self.catalog.fail_job(job.id, &message).await?;
        self.reload_jobs().await
    }

    async fn write_chunk(&mut self, Ready { job, layout, chunk, refetch, .. }: Ready) -> Result<()> {
        let differing = match &chunk.body {
            Body::Rows { rows, format } if chunk.count > 0 || layout.key.is_empty() => {
                let (scope, keyless) = (&job.scope, layout.key.is_empty());
                let is_updated = |index: &usize| match &chunk.named {
                    Some(named) => named.contains(&layout.columns[*index].number) && !layout.key.contains(index),
                    None => !scope.prune_only && !layout.key.contains(index),
                };
                let load = Load {
                    layout: &layout,
                    format: *format,
                    blocks: rows,
                    updates: &layout.indexes().filter(is_updated).collect::<Vec<_>>(),
                    inserts: scope.columns.is_none() && !scope.prune_only,
                    fresh: chunk.fresh,
                    prune: (scope.prune && keyless).then(|| scope.filter.as_deref().unwrap_or("true")),
                };
                self.batch.written = true;
                self.sink.load(load).await.inspect_err(|_| self.batch.written = false)?
            }
            Body::Absent { keys, lost } if !keys.is_empty() || !lost.is_empty() => {
                let layout = std::sync::Arc::new(layout.narrowed(&layout.key));
                for key in keys.iter().chain(lost) {
                    // Each is a transaction to itself, as a repeat would do no harm.
                    self.begin_transaction();
                    self.push(job.table_id, &layout, Op::Delete(key.clone()), (self.position, 0)).await?;
                }
                self.commit().await.map_err(|fault| match fault {
                    // The sink's transaction is beyond saving.
                    Fault::Refused(error) => Fault::Refused(datasync_sink::Error { next: Next::Doubtful, ..error }),
                    fault => fault,
                })?;
                keys.len() as u64
            }
            _ => 0,
        };
        if !refetch.is_empty() {
            self.batch.refetch.insert(job.table_id, refetch);
            self.batch.written = true;
        }
        if chunk.last {
            self.commit_rows().await?;
            self.close_seams(&job, &chunk.cursor).await?;
            tracing::info!("job {} is done: {} into {}", job.id, job.kind, layout.table.name);
            crash::point("chunk-committed");
            self.catalog.advance_job(job.id, &chunk.cursor, chunk.count, (differing, None), true).await?;
        } else {
            let earlier = self.unsaved.pop_if(|earlier| earlier.job == job.id);
            let (read, before) = earlier.map_or((0, 0), |earlier| (earlier.read, earlier.differing));
            let (read, differing) = (read + chunk.count, before + differing);
            self.unsaved.push(Progress { job: job.id, cursor: chunk.cursor.clone(), read, differing });
            self.show_rows().await?;
            if !self.batch.shown {
                self.save_cursors().await?;
            }
        }
        self.copier.advanced(&job, chunk.cursor, chunk.last);
        Ok(())
    }

    async fn check_chunk(&mut self, mut ready: Ready, blanked: u64) -> Result<()> {
        let findings = self.verify_chunk(&mut ready, blanked).await?;
        let (id, Chunk { mut cursor, count, mut last, .. }) = (ready.job.id, ready.chunk);
        if last && cursor.suspect && !cursor.compared {
            (cursor.compared, cursor.pruned, last) = (true, false, false);
        }
        let found = (findings.total(), Some(serde_json::to_value(&findings)?));
        self.catalog.advance_job(id, &cursor, count, found, last).await?;
        if last {
            tracing::info!("job {id} is done: verify of {}", ready.layout.table.name);
        }
        self.copier.advanced(&ready.job, cursor, last);
        Ok(())
    }

    /// Stores a plan without the differences that a finished job has mended.
    async fn close_seams(&mut self, job: &Job, cursor: &Cursor) -> Result<()> {
        let Some(old) = self.tables.plan(job.table_id) else { return Ok(()) };
        let mut table = TablePlan::clone(old);
        table.close_seams(&job.scope, cursor.since);
        if table != **old {
            let plan = Plan { number: self.durable.plan + 1, tables: vec![table], ..Plan::default() };
            self.catalog.store_plan(&plan).await?;
            self.carry_out(plan, None).await?;
            survey::warn(self.catalog, &self.config, &self.tables, self.refusal.as_deref()).await?;
        }
        Ok(())
    }
}
