//! A session's turn at its jobs: it starts those that may start, and writes or compares the chunks that are ready.
//!
//! The jobs' state is the [`Copier`](crate::copier::Copier)'s, which also says why a chunk is right when it is ready.

mod absent;
mod load;
mod sift;
mod verify;

use datasync_schema::JobKind;

use crate::catalog::{Job, StatusCatalog};
use crate::copier::{Manner, Ready, Report};
use crate::error::{Error, ErrorKind, Next, Result};
use crate::pipeline::Pipeline;
use crate::plan_runner::PlanRunner;

/// Writes or compares each chunk that the stream has reached, and starts the jobs that may start.
pub async fn run(pipeline: &mut Pipeline, plans: &mut PlanRunner, status: &dyn StatusCatalog) -> Result<()> {
    while let Some(ready) =
        pipeline.copier.take_ready(pipeline.committer.position(), pipeline.committer.flush_cost())?
    {
        run_chunk(pipeline, plans, status, ready).await?;
    }
    while let Some(job) = pipeline.copier.next_job(pipeline.committer.position(), &pipeline.tables) {
        if let Err(error) = start(pipeline, &job).await {
            fail(pipeline, status, &job, error).await?;
        }
    }
    if pipeline.copier.queue().is_empty() {
        pipeline.committer.sink().end_loads();
    }
    Ok(())
}

/// Acts on what a job's reader has sent.
pub async fn take_report(pipeline: &mut Pipeline, status: &dyn StatusCatalog, job: Job, report: Report) -> Result<()> {
    match report {
        Report::Chunk(chunk) => pipeline.copier.hold(job.id, *chunk),
        Report::Scan { layout, after, limit, reply } => {
            match pipeline.committer.sink().scan_keys(&layout.narrowed(&layout.key), after.as_deref(), limit).await {
                Ok(keys) => drop(reply.send(keys)),
                Err(error) => fail(pipeline, status, &job, error.into()).await?,
            }
        }
        Report::Error(error) => fail(pipeline, status, &job, error).await?,
    }
    Ok(())
}

async fn start(pipeline: &mut Pipeline, job: &Job) -> Result<()> {
    let carried = pipeline.tables.plan(job.table_id).cloned().zip(pipeline.tables.layout(job.table_id)?);
    let (plan, layout) = carried.ok_or_else(|| Error::new(ErrorKind::Blocked, "the table isn't carried"))?;
    // Only rows of text can be sifted.
    let is_plain = !pipeline.committer.is_sifting() && !pipeline.committer.transformer().has_quarantine(job.table_id);
    let output = match pipeline.committer.transformer().transform(job.table_id, &layout) {
        Some(transform) => transform.only_extends().then(|| transform.output().clone()),
        None => Some(layout.clone()),
    };
    let binary = is_plain && output.is_some_and(|output| pipeline.committer.sink().takes_binary(&output));
    let plan_number = pipeline.committer.durable().plan;
    let sink = pipeline.committer.sink();
    let has_key = !layout.key.is_empty();
    let is_watched = has_key && job.kind == JobKind::Copy && !job.scope.prune && sink.watch_if_empty(&layout).await?;
    let is_spread = has_key && job.loads() && job.kind != JobKind::CatchUp;
    let ranges = if is_spread { (pipeline.copier.workers() * sink.ranges_a_worker(&layout)).max(1) } else { 1 };
    pipeline.copier.start(job.clone(), plan, layout, Manner { plan_number, binary, is_watched, ranges }).await
}

async fn run_chunk(
    pipeline: &mut Pipeline,
    plans: &mut PlanRunner,
    status: &dyn StatusCatalog,
    mut ready: Ready,
) -> Result<()> {
    // The chunk gets a transaction of its own, so that its failure loses none of the stream's rows.
    pipeline.committer.commit_rows(&mut pipeline.copier).await?;
    let job = ready.job.clone();
    status.account().take_recent();
    let done = if job.kind == JobKind::Verify {
        verify::compare_chunk(pipeline, ready).await
    } else {
        if ready.layout.appends() && job.scope.prune {
            ready.truncates =
                load::start_afresh(pipeline, &ready).await.map_err(|error| error.of_table(job.table_id))?;
        }
        // A value that doesn't fit stops the sync, as it would if the stream had brought it.
        pipeline.committer.transformer().chunk(&mut ready, None).await.map_err(|error| error.of_table(job.table_id))?;
        load::write_chunk(pipeline, plans, ready).await
    };
    match done {
        Ok(()) => {
            pipeline.copier.note_bill(job.id, status.account().take_recent());
            Ok(())
        }
        Err(error) => fail(pipeline, status, &job, error).await,
    }
}

/// Ends a job that needs a person. Any other error ends the session, and so does any of a copy or a catch-up, without
/// which its table is of no use, and the refusal of a row that has been put off.
async fn fail(pipeline: &mut Pipeline, status: &dyn StatusCatalog, job: &Job, error: Error) -> Result<()> {
    let is_carried = pipeline.tables.layout(job.table_id)?.is_some();
    let error = if pipeline.committer.may_quarantine() { error } else { error.past_sifting() }.of_table(job.table_id);
    let is_vital =
        matches!(job.kind, JobKind::Copy | JobKind::CatchUp) || (job.kind == JobKind::Refetch && error.is_duplicate);
    if error.kind.next() != Next::Fail || (is_vital && is_carried) {
        return Err(error);
    }
    let reason = status.note_error(error).await?;
    pipeline.copier.fail(job, &reason).await
}
