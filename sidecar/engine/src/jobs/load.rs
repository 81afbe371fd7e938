//! Writes the chunks of a copy, a backfill, a resync or a refetch.

use std::sync::Arc;

use datasync_schema::copy::Format;
use datasync_schema::{JobKind, Layout, OwnColumn};
use datasync_sink::{Load, Op, Prune};

use super::{absent, sift};
use crate::catalog::{Cursor, Job, JobProgress};
use crate::copier::{Body, Ready};
use crate::crash;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Pipeline;
use crate::plan_runner::PlanRunner;

/// Writes a chunk that has been through the transform, and notes its job's progress.
pub async fn write_chunk(pipeline: &mut Pipeline, plans: &mut PlanRunner, mut ready: Ready) -> Result<()> {
    let rows_differing = match &ready.chunk.body {
        Body::Rows { .. } => write_rows(pipeline, &ready).await?,
        Body::Absent { keys, lost, .. } if keys.is_empty() && lost.is_empty() => 0,
        Body::Absent { keys, lost, .. } => {
            absent::delete(pipeline, &ready, keys, lost).await.map_err(|error| match error.kind {
                // The sink's transaction is beyond saving, so the session must end, and not just the job.
                ErrorKind::TargetRefused => Error { kind: ErrorKind::Doubtful, ..error },
                _ => error,
            })?
        }
    };
    pipeline.copier.note_stale(ready.job.table_id, std::mem::take(&mut ready.overtaken.refetch));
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
    let log_end = || tracing::info!("job {} is done: {} into {}", job.id, job.kind, layout.table.name);
    if progress.is_done && may_end_unsaved(pipeline, &job, &layout) {
        log_end();
    } else if progress.is_done {
        pipeline.committer.make_rows_durable(&mut pipeline.copier).await?;
        pipeline.committer.sink().end_watch(&layout.table.name);
        plans.close_seams(pipeline, &job, &progress.cursor).await?;
        log_end();
        crash::point("chunk-committed");
        return pipeline.copier.advance(&job, progress).await;
    }
    pipeline.copier.note_progress(&job, progress);
    pipeline.committer.commit_rows(&mut pipeline.copier).await?;
    if pipeline.committer.has_undurable_rows() { Ok(()) } else { pipeline.copier.save_progress().await }
}

/// Whether a job's end may wait for the next durable commit, as its other chunks do, so that many small tables share one. After
/// a crash its last chunk is then written again, behind rows of the stream, and only a key makes that harmless.
fn may_end_unsaved(Pipeline { tables, copier, committer, .. }: &Pipeline, job: &Job, layout: &Layout) -> bool {
    job.kind == JobKind::Copy
        && !layout.key.is_empty()
        && !layout.appends()
        && !committer.limits().durable_interval.is_zero()
        && copier.queue().has_several_tables()
        && tables.plan(job.table_id).is_some_and(|plan| !plan.has_seams())
}

/// Makes way for all the rows of a table in `append` mode, and says whether the target has earlier versions.
///
/// The stream writes nothing before a first copy. So if that has once found the target empty, any rows there are from
/// its own earlier try, and no other rows are ever deleted.
pub async fn start_afresh(pipeline: &mut Pipeline, Ready { job, layout, chunk, .. }: &Ready) -> Result<bool> {
    let Pipeline { committer, copier, .. } = pipeline;
    committer.transformer().clear_quarantine(job.table_id).await?;
    let source_id = layout.scope.source.as_ref().map(|(_, id)| id.as_str());
    let has_rows = committer.sink().has_rows(&layout.table, source_id).await?;
    if !has_rows && copier.queue().will_replace(job.table_id) {
        let cursor = Cursor { found_empty: true, ..chunk.cursor.clone() };
        copier.advance(job, JobProgress::at(job.id, cursor)).await?;
    }
    if !has_rows || !chunk.cursor.found_empty {
        return Ok(has_rows);
    }
    // Under the table's own layout, this would be a version too.
    let output = Arc::new(layout.narrowed(&[]).with_own());
    committer.write_apart(job.table_id, &output, [Op::Clear].into_iter(), copier).await?;
    Ok(false)
}

/// Gives the number of rows that differed at the target.
async fn write_rows(
    pipeline: &mut Pipeline,
    Ready { job, layout, chunk, truncates, is_new, .. }: &Ready,
) -> Result<u64> {
    let is_keyless = layout.key.is_empty();
    let Body::Rows { rows, format } = &chunk.body else { return Ok(0) };
    if chunk.count == 0 && !is_keyless && !truncates && rows.0.size() == 0 {
        return Ok(0);
    }
    let is_updated = |index: &usize| match &chunk.named {
        _ if layout.key.contains(index) || (chunk.cursor.found_empty && !layout.appends()) => false,
        Some(_) if layout.columns[*index].id.own() == Some(OwnColumn::SyncedAt) => true,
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
        is_new: *is_new,
        ranges: chunk.ranges,
        workers: pipeline.copier.workers(),
        prune,
    };
    let error = match pipeline.committer.load(load).await {
        Err(error) if error.kind == ErrorKind::RowRefused => error,
        outcome => return outcome,
    };
    let may_put_off = pipeline.copier.queue().may_put_off(job.table_id, layout, Some(job), &error);
    match format {
        Format::Text if may_put_off || pipeline.committer.may_quarantine() => sift::load(pipeline, job, load).await,
        // The next session reads it as text.
        Format::Binary if may_put_off => Err(Error { kind: ErrorKind::StaleRival, ..error }),
        _ => Err(error),
    }
}
