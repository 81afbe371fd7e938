//! Writes the chunks of a copy, a backfill, a resync or a refetch.

use std::sync::Arc;

use datasync_schema::{Op, Row, SourceOp};
use datasync_sink::{Load, Prune};

use crate::catalog::JobProgress;
use crate::copier::{Body, Ready};
use crate::crash;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Pipeline;
use crate::plan_runner::PlanRunner;

/// Writes a chunk that has been through the transform, and notes its job's progress.
pub async fn write_chunk(pipeline: &mut Pipeline, plans: &mut PlanRunner, mut ready: Ready) -> Result<()> {
    let rows_differing = match &ready.chunk.body {
        Body::Rows { .. } => write_rows(pipeline, &ready).await?,
        Body::Absent { keys, lost } if keys.is_empty() && lost.is_empty() => 0,
        Body::Absent { keys, lost } => {
            delete_rows(pipeline, &ready, keys, lost).await.map_err(|error| match error.kind {
                // The sink's transaction is beyond saving, so the session must end, and not just the job.
                ErrorKind::TargetRefused => Error { kind: ErrorKind::Doubtful, ..error },
                _ => error,
            })?;
            keys.len() as u64
        }
    };
    pipeline.copier.note_stale(ready.job.table_id, std::mem::take(&mut ready.refetch));
    pipeline.copier.queue_refetches().await?;

    let Ready { job, layout, chunk, .. } = ready;
    let progress = JobProgress {
        job: job.id,
        cursor: chunk.cursor,
        rows_read: chunk.count,
        rows_differing,
        findings: None,
        is_done: chunk.last,
    };
    if progress.is_done {
        pipeline.committer.make_rows_durable(&mut pipeline.copier).await?;
        plans.close_seams(pipeline, &job, &progress.cursor).await?;
        tracing::info!("job {} is done: {} into {}", job.id, job.kind, layout.table.name);
        crash::point("chunk-committed");
        return pipeline.copier.advance(&job, progress).await;
    }
    pipeline.copier.note_progress(&job, progress);
    pipeline.committer.commit_rows(&mut pipeline.copier).await?;
    if pipeline.committer.has_undurable_rows() { Ok(()) } else { pipeline.copier.save_progress().await }
}

/// Gives the number of rows that differed at the target.
async fn write_rows(pipeline: &mut Pipeline, Ready { job, layout, chunk, .. }: &Ready) -> Result<u64> {
    let is_keyless = layout.key.is_empty();
    let Body::Rows { rows, format } = &chunk.body else { return Ok(0) };
    if chunk.count == 0 && !is_keyless {
        return Ok(0);
    }
    let is_updated = |index: &usize| match &chunk.named {
        _ if layout.key.contains(index) => false,
        Some(named) => named.contains(&layout.columns[*index].id),
        None => !job.scope.prune_only,
    };
    let prune = match &job.scope.filter {
        _ if !job.scope.prune || !is_keyless => Prune::Nothing,
        Some(condition) => Prune::Matching(condition),
        None => Prune::All,
    };
    let load = Load {
        layout,
        format: *format,
        blocks: rows,
        updates: &layout.indexes().filter(is_updated).collect::<Vec<_>>(),
        inserts: job.scope.columns.is_none() && !job.scope.prune_only,
        fresh: chunk.fresh,
        prune,
    };
    pipeline.committer.load(load).await
}

/// Deletes the target's rows with these keys, and commits that.
async fn delete_rows(pipeline: &mut Pipeline, ready: &Ready, keys: &[Row], lost: &[Row]) -> Result<()> {
    let Pipeline { committer, copier, .. } = pipeline;
    let layout = Arc::new(ready.layout.narrowed(&ready.layout.key));
    for key in keys.iter().chain(lost) {
        // Each is a transaction to itself, as a repeat would do no harm. So no commit falls inside one.
        committer.begin_transaction(ready.chunk.stamp.lsn);
        let delete = SourceOp { op: Op::Delete(key.clone()), stamp: ready.chunk.stamp };
        committer.push(ready.job.table_id, &layout, delete, copier).await?;
    }
    committer.commit(copier).await
}
