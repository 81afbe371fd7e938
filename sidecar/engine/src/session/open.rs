//! Recovery: from the catalog and the sink's checkpoint to a session. A first start and a resumption are no different.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use datasync_sink::{Checkpoint, Durable, Sink};
use datasync_source::{Lsn, Stream, StreamOptions, format_lsn};
use tokio::join;
use tokio::time::Instant;

use super::{Session, Setbacks};
use crate::catalog::{Catalog, Slot};
use crate::copier::Copier;
use crate::fault::{Fault, Result};
use crate::gate::TransactionDdl;
use crate::tables::Tables;
use crate::worker::Wakes;
use crate::{Options, sinks};

/// An epoch that no source reaches.
const LAST_EPOCH: i64 = 1 << 62;

/// After a `recover`, the new checkpoint goes on from the last `plan`, and the old source may write no more.
async fn claim(sink: &mut (dyn Sink + 'static), catalog: &Catalog, slot: &Slot, plan: i64) -> Result<Durable> {
    let epoch = catalog.next_epoch().await?;
    for former in &slot.former {
        // It grows with the clock, as a claim must be later than one that has been made before.
        sink.claim(former, LAST_EPOCH + UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64).await?;
    }
    match sink.claim(&catalog.sync.slot_name, epoch).await? {
        blank if blank.plan == 0 && !slot.former.is_empty() => Ok(sink.commit(Checkpoint { plan, ..*blank }).await?),
        durable => Ok(durable),
    }
}

/// Fails unless the target is where the source left it: under one of these `plans`, and in the history up to `now`.
fn check_checkpoint(durable: &Checkpoint, slot: &Slot, plans: RangeInclusive<i64>, now: Lsn) -> Result<()> {
    let cause = if durable.plan < *plans.start() || durable.lsn < slot.noted {
        "the target is another one, or was restored"
    } else if durable.lsn > 0 && durable.lsn < slot.confirmed {
        "the slot was made again or read by something else, or the target was restored"
    } else if slot.fork.is_some_and(|fork| durable.lsn > fork) {
        "the source was promoted, and lacks transactions that the target has"
    } else if durable.plan > *plans.end() || durable.lsn > now {
        "the source was restored"
    } else {
        return Ok(());
    };
    let (ours, theirs) = (format_lsn(slot.confirmed), format_lsn(durable.lsn));
    Err(Fault::Lost(format!(
        "the target's checkpoint ({theirs}, plan {}) doesn't match the source ({ours}, plan {}): {cause}",
        durable.plan,
        plans.end()
    )))
}

impl<'a> Session<'a> {
    pub(super) async fn open(
        options: &'a Arc<Options>,
        catalog: &'a Arc<Catalog>,
        wakes: &'a mut Wakes,
        setbacks: &'a mut Setbacks,
    ) -> Result<Self> {
        let mut config = catalog.started_config().await?;
        // Before all else, so that a copy of the server, which lacks the slot, never touches the original's target.
        catalog.check_slot().await?;
        // Before the slot is made, so that a sync whose target can't be reached holds no WAL back.
        let mut sink = sinks::open(options, catalog, &mut config).await?;
        let mut limits = sink.limits();
        if let Some(capacity) = &mut limits.capacity {
            capacity.most = capacity.most.halved(setbacks.halvings);
            capacity.usual = capacity.usual.halved(setbacks.halvings);
        }
        let origin = catalog.origin(&options.source).await?;
        // Side by side, as the source may be far away.
        let (slot, last_plan, published, locale) =
            join!(catalog.slot(), catalog.last_plan(), catalog.check_publication(), catalog.locale());
        let (slot, (finished, mut unfinished), (), locale) = (slot?, last_plan?, published?, locale?);
        let durable = claim(&mut *sink, catalog, &slot, finished).await?;
        let now = catalog.mark().await?;
        check_checkpoint(&durable, &slot, finished..=unfinished.as_ref().map_or(finished, |plan| plan.number), now)?;
        if slot.fork.is_some() {
            tracing::warn!("the source has been promoted, and its slot has every change that the target lacks");
            catalog.follow_timeline().await?;
            return Err(Fault::Resume);
        }
        if let Some(plan) = unfinished.take_if(|plan| plan.number == durable.plan) {
            catalog.finish_plan(&plan).await?;
        }

        let (name, position) = (&catalog.sync.slot_name, durable.lsn.max(slot.confirmed));
        let spool_dir = options.spool_dir.clone();
        let stream = StreamOptions {
            slot: name.clone(),
            publication: name.clone(),
            from: position,
            noted_relation: slot.shape_table,
            spool_dir,
            prelude: "SELECT datasync._stand_aside(), datasync._gather_output()",
            raw_text: catalog.raw_text().cloned(),
        };
        let (stream, plans, quarantined) =
            join!(Stream::start(&options.source, stream), catalog.table_plans(), catalog.quarantined());
        let stream = stream?;
        stream.request_position();
        tracing::debug!("reading from {}", format_lsn(position));
        // Once it has settled, it looks at everything that it may have missed.
        wakes.mark_changed();
        let began = Instant::now();
        let mut session = Self {
            options,
            catalog,
            wakes,
            config,
            tables: Tables::new(plans?, locale),
            writers: Default::default(),
            setbacks,
            sink,
            limits,
            stream: Some(stream),
            origin,
            shape_table: slot.shape_table,
            position,
            durable,
            relations: Default::default(),
            batch: Default::default(),
            quarantined: quarantined?,
            copier: Copier::new(options.clone(), catalog.clone(), limits),
            unsaved: Vec::new(),
            unfinished,
            unsettled: Some(now),
            refusal: None,
            ticket: -1,
            proofs: Vec::new(),
            last_refetch: None,
            committed_at: began,
            stored_at: began,
            gather_until: None,
            refresh_at: began,
            checked_at: began,
        };
        if !slot.former.is_empty() {
            session.writers.assert(catalog, &mut *session.sink, &[], &session.tables).await?;
        }
        session.refill_emptied().await?;
        if let Some(plan) = session.unfinished.take_if(|plan| plan.xid.is_none()) {
            session.carry_out(plan, None).await?;
        }
        Ok(session)
    }

    /// Passes what was recorded before the slot was made, as transactions without rows. No job has run since.
    pub(super) async fn pass_early_shapes(&mut self) -> Result<()> {
        let mut rows = self.catalog.early_shapes().await?.into_iter().peekable();
        while let Some(xid) = rows.peek().map(|row| row.xid) {
            let mut ddl = TransactionDdl { xid, ..TransactionDdl::default() };
            while let Some(row) = rows.next_if(|row| row.xid == xid) {
                if self.config.sync_tables.contains_key(&row.table_id) && (row.after.is_some() || row.before.is_some())
                {
                    ddl.add_shape(&self.tables, 0, row);
                }
            }
            if !ddl.steps.is_empty() {
                self.pass(Some(&ddl), None).await?;
            }
        }
        // Only now, as a decision on one of those changes bears on which rows a resync may delete.
        self.catalog.finish_recovery().await?;
        self.reload_jobs().await
    }
}
