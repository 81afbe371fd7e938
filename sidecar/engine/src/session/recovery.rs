//! Recovery: from the catalog and the sink's checkpoint to a session. A first start and a resumption are no different.

use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use datasync_schema::{Lsn, TableState};
use datasync_sink::{Checkpoint, Durable, Sink};
use tokio::join;

use crate::catalog::{Catalog, JobCatalog, Origin, Slot};
use crate::committer::Committer;
use crate::copier::Copier;
use crate::environment::{Environment, TransactionStream};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Pipeline;
use crate::plan_runner::PlanRunner;
use crate::router::Router;
use crate::tables::Tables;
use crate::transformer::Transformer;

/// An epoch that no source reaches.
const LAST_EPOCH: i64 = 1 << 62;

/// Takes a new epoch, and with it the sink's checkpoint.
///
/// After a `recover`, the new checkpoint goes on from the last `plan`, and the old source may write no more.
async fn claim(sink: &mut (dyn Sink + 'static), catalog: &dyn Catalog, slot: &Slot, plan: i64) -> Result<Durable> {
    let epoch = catalog.next_epoch().await?;
    for former in &slot.former {
        // It grows with the clock, as a claim must be later than one that has been made before.
        sink.claim(former, LAST_EPOCH + UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64).await?;
    }
    match sink.claim(&catalog.sync().slot_name, epoch).await? {
        blank if blank.plan == 0 && !slot.former.is_empty() => Ok(sink.commit(Checkpoint { plan, ..*blank }).await?),
        durable => Ok(durable),
    }
}

/// Fails unless the target is where the source left it: under one of these `plans`, and in the history up to `now`.
fn check_checkpoint(durable: &Checkpoint, slot: &Slot, plans: RangeInclusive<i64>, now: Lsn) -> Result<()> {
    let cause = if durable.plan < *plans.start() || durable.lsn < slot.noted {
        "the target is another one, or was restored"
    } else if durable.lsn > Lsn::ZERO && durable.lsn < slot.confirmed {
        "the slot was made again or read by something else, or the target was restored"
    } else if slot.fork.is_some_and(|fork| durable.lsn > fork) {
        "the source was promoted, and lacks transactions that the target has"
    } else if durable.plan > *plans.end() || durable.lsn > now {
        "the source was restored"
    } else {
        return Ok(());
    };
    let message = format!(
        "the target's checkpoint ({}, plan {}) doesn't match the source ({}, plan {}): {cause}",
        durable.lsn,
        durable.plan,
        slot.confirmed,
        plans.end()
    );
    Err(Error::new(ErrorKind::ChangesLost, message))
}

/// The parts of a session, at the sink's checkpoint.
pub struct Recovered {
    pub stream: Box<dyn TransactionStream>,
    pub origin: Origin,
    pub pipeline: Pipeline,
    pub plans: PlanRunner,
    /// Where the source is.
    pub now: Lsn,
}

/// Claims the sink, finishes what an earlier session left, and starts the stream. The sink's capacity is halved
/// `halvings` times. `None` if the source has been promoted, and recovery must begin again under a later epoch.
pub async fn recover(environment: &dyn Environment, halvings: u32) -> Result<Option<Recovered>> {
    let catalog = environment.catalog();
    let mut config = catalog.started_config().await?;
    // Before all else, so that a copy of the server, which lacks the slot, never touches the original's target.
    catalog.check_slot().await?;
    // Before the slot is made, so that a sync whose target can't be reached holds no WAL back.
    let mut sink = environment.open_sink(&mut config).await?;
    let origin = catalog.origin().await?;
    // Side by side, as the source may be far away.
    let (slot, last_plan, published, locale) =
        join!(catalog.slot(), catalog.last_plan(), catalog.check_publication(), catalog.locale());
    let slot = slot?;
    let (finished, mut unfinished) = last_plan?;
    published?;
    let durable = claim(&mut *sink, &*catalog, &slot, finished).await?;
    let now = catalog.current_position().await?;
    check_checkpoint(&durable, &slot, finished..=unfinished.as_ref().map_or(finished, |plan| plan.number), now)?;
    if slot.fork.is_some() {
        tracing::warn!("the source has been promoted, and its slot has every change that the target lacks");
        catalog.follow_timeline().await?;
        return Ok(None);
    }
    if let Some(plan) = unfinished.take_if(|plan| plan.number == durable.plan) {
        catalog.finish_plan(&plan).await?;
    }

    let position = durable.lsn.max(slot.confirmed);
    let (stream, table_plans, quarantined, holds) = join!(
        environment.open_stream(position, slot.shape_table),
        catalog.table_plans(),
        catalog.quarantined(),
        catalog.holds()
    );
    let mut stream = stream?;
    stream.request_position();
    tracing::debug!("reading from {position}");

    let transformer = Transformer::new(catalog.clone(), config.settings.clone(), environment.spool_dir(), quarantined?);
    let mut committer = Committer::new(sink, durable, position, transformer, catalog.clone());
    committer.set_halvings(halvings);
    committer.configure(&config);
    let mut copier =
        Copier::new(catalog.clone(), environment.open_tables(), environment.spool_dir(), committer.limits());
    copier.configure(&config.settings);
    let tables = Tables::new(table_plans?, locale?);
    let mut pipeline = Pipeline { tables, router: Router::new(slot.shape_table), copier, committer };
    pipeline.set_holds(holds?, position).await?;
    let mut plans = PlanRunner::new(catalog.clone(), config, unfinished);
    if !slot.former.is_empty() {
        plans.renew_writer_record(&mut pipeline).await?;
    }
    refill_emptied(&*catalog, &mut pipeline).await?;
    plans.resume_unfinished(&mut pipeline).await?;
    Ok(Some(Recovered { stream, origin, pipeline, plans, now }))
}

/// Queues a job for each table that a crash of the target may have emptied. It must come before any row is written.
async fn refill_emptied(catalog: &dyn JobCatalog, Pipeline { tables, committer, .. }: &mut Pipeline) -> Result<()> {
    let carried = || tables.plans().filter(|plan| plan.state == TableState::Carried);
    let emptied = committer.sink().emptied_tables(&carried().map(|plan| &plan.target).collect::<Vec<_>>()).await?;
    for plan in carried().filter(|plan| emptied.contains(&plan.target)) {
        catalog.refill(plan.id).await?;
    }
    Ok(())
}
