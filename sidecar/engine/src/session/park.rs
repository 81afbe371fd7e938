//! Holds a sync's position while a change may not pass.
//!
//! All before the blocking transaction is durable, and nothing of it has been written, so there is nothing to keep but
//! the slot. Once the change may pass, the next session reads that transaction again.

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::catalog::{StatusCatalog, SyncState, WaitAnswer};
use crate::describe;
use crate::environment::TransactionStream;
use crate::error::{Error, Result};
use crate::gate::TransactionDdl;
use crate::pipeline::Pipeline;
use crate::plan_runner::{PlanRunner, Ruling, Subject};

/// How often all of the target is described, in the sink's shortest pauses.
const DESCRIBE: u32 = 20;

/// What the gate didn't let through.
pub struct Blocked {
    /// `None` if no transaction brings the change, as with a withheld column that has been approved since.
    pub ddl: Option<TransactionDdl>,
    /// What `status` should say.
    pub detail: String,
}

/// Makes all that has been handled durable, stops the jobs, and leaves the slot confirmed there.
pub async fn close_stream(
    status: &dyn StatusCatalog,
    mut stream: Box<dyn TransactionStream>,
    Pipeline { committer, copier, .. }: &mut Pipeline,
) -> Result<()> {
    committer.commit(copier).await?;
    copier.suspend();
    committer.sink().end_loads();
    stream.confirm(committer.durable());
    stream.close().await;
    status.note_stream_closed().await
}

/// Shows the sync as parked, and judges the change again and again until it may pass.
pub async fn wait_until_unblocked(
    status: &dyn StatusCatalog,
    pipeline: &mut Pipeline,
    plans: &mut PlanRunner,
    wakes: &mut watch::Receiver<()>,
    Blocked { ddl, mut detail }: Blocked,
) -> Result<()> {
    let interval = pipeline.committer.limits().describe_interval;
    let mut describe_at = Instant::now() + interval * DESCRIBE;
    let mut logged = String::new();
    // The latest ticket as of the last judgement, and the latest that has been told that the sync is parked.
    let mut ticket = 0;
    let mut answered = 0;
    loop {
        status.set_trouble(None).await?;
        if !status.move_to(SyncState::Parked, Some(&detail)).await? {
            return Err(Error::stopped());
        }
        if logged != detail {
            tracing::warn!("{detail}");
            logged = detail;
        }
        if ticket > answered {
            status.answer(ticket, WaitAnswer::Parked).await?;
            answered = ticket;
        }
        if status.ticket().await? == ticket {
            timeout(interval, wakes.changed()).await.ok();
        }
        ticket = status.ticket().await?;
        if ticket > answered || Instant::now() > describe_at {
            let began = Instant::now();
            plans.describe(pipeline, None).await?;
            describe_at = Instant::now() + describe::pause(interval * DESCRIBE, began);
        }
        detail = match plans.judge(pipeline, Subject::Stream { ddl: ddl.as_ref(), everything: ddl.is_none() }).await? {
            Ruling::Park(detail) => detail,
            Ruling::Pass(_) => return Ok(()),
        };
    }
}
