//! One run of a sync, from recovery until something ends it.
//!
//! The session is the sync's only writer. It takes turns among its parts, at the boundaries of source transactions: a
//! transaction, a chunk, a new plan, or an answer to `wait`. The sink commits only at such a boundary, together with a
//! checkpoint that says where it is, so the target always shows the source as it was at one point in the stream.
//!
//! The slot is confirmed between turns, when no plan is half done. Recovery reads the checkpoint and skips all before
//! it, so nothing is lost or repeated, wherever the last session ended.

mod park;
mod recovery;
mod refresh;
mod retries;
mod waits;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datasync_schema::{ChangeRow, Lsn};
use datasync_source::{Event, Transaction};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use self::park::Blocked;
use self::recovery::Recovered;
use self::refresh::RefreshSchedule;
pub use self::retries::{Retries, STEADY};
use self::waits::Waits;
use crate::catalog::{Catalog, Origin, SyncState};
use crate::committer::BEHIND;
use crate::copier::Report;
use crate::environment::{Environment, TransactionStream};
use crate::error::{Error, ErrorKind, Result};
use crate::gate::{self, TransactionDdl};
use crate::pipeline::Pipeline;
use crate::plan_runner::{PlanRunner, Subject};
use crate::{crash, jobs};

/// The longest that rows wait for more to join their commit while the stream keeps coming.
const GROUP: Duration = Duration::from_millis(500);
/// In a backlog, how long a commit waits for a stream that has paused.
const LINGER: Duration = Duration::from_millis(100);

/// Changes whenever someone has done something that the sync should look at.
pub type Wakes = watch::Receiver<()>;

/// Why a session has ended without an error. Another should start at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The change that the sync was parked at can pass now.
    Unparked,
    /// The source has been promoted, and the catalog follows its new timeline now.
    Promoted,
}

/// What a turn ends with: the change that the sync must park at, if it has come to one.
type Turn = Result<Option<Blocked>>;

struct Session<'a> {
    catalog: Arc<dyn Catalog>,
    stream: Box<dyn TransactionStream>,
    origin: Origin,
    pipeline: Pipeline,
    plans: PlanRunner,
    waits: Waits,
    refreshes: RefreshSchedule,
    /// The plans haven't been held against the target yet, as it may have been altered for the very change that comes
    /// first. That happens with the first transaction, or else once the stream is at this position.
    starting_until: Option<Lsn>,
    wakes: &'a mut Wakes,
    retries: &'a mut Retries,
}

/// Runs one session. It can be dropped at any point, as if the sidecar had crashed there.
pub async fn run(environment: &dyn Environment, wakes: &mut Wakes, retries: &mut Retries) -> Result<Exit> {
    let Some(Recovered { stream, origin, mut pipeline, plans, now }) =
        recovery::recover(environment, retries.halvings()).await?
    else {
        return Ok(Exit::Promoted);
    };
    if retries.take_refusal() {
        pipeline.committer.keep_sifting();
    }
    // Once it has started, it looks at everything that it may have missed.
    wakes.mark_changed();
    let catalog = environment.catalog();
    let mut session = Session {
        waits: Waits::new(catalog.clone()),
        refreshes: RefreshSchedule::new(pipeline.committer.limits().describe_interval),
        starting_until: Some(now),
        catalog,
        stream,
        origin,
        pipeline,
        plans,
        wakes,
        retries,
    };
    let blocked = session.run_until_blocked(now).await.map_err(|error| session.suspect_stale_rows(error))?;
    let Session { catalog, stream, mut pipeline, mut plans, wakes, retries, .. } = session;
    park::close_stream(&*catalog, stream, &mut pipeline).await?;
    retries.end_trouble(&*catalog).await?;
    tokio::select! {
        unblocked = park::wait_until_unblocked(&*catalog, &mut pipeline, &mut plans, wakes, blocked) => unblocked?,
        never = environment.hold_slot() => match never {},
    }
    Ok(Exit::Unparked)
}

impl Session<'_> {
    /// `backlog` is where the source was when the session began.
    async fn run_until_blocked(&mut self, backlog: Lsn) -> Result<Blocked> {
        let began = Instant::now();
        if let Some(blocked) = self.pass_early_shapes().await? {
            return Ok(blocked);
        }
        loop {
            if let Some(blocked) = self.turn().await? {
                return Ok(blocked);
            }
            let Pipeline { committer, copier, .. } = &mut self.pipeline;
            let has_caught_up = committer.position() >= backlog && !committer.has_rows();
            if has_caught_up && self.retries.forget_halvings() {
                committer.set_halvings(0);
            }
            // Until then, the rows that caused an earlier session's error may be yet to come.
            let is_done = has_caught_up && !committer.has_undurable_rows() && copier.queue().is_empty();
            if is_done || committer.durable_at() > began + STEADY {
                self.retries.end_trouble(&*self.catalog).await?;
            }
        }
    }

    /// Has the next session look for a row that can be put off, unless this one has.
    fn suspect_stale_rows(&self, error: Error) -> Error {
        let Pipeline { committer, copier, .. } = &self.pipeline;
        let is_suspect = error.has_rival() && !committer.is_sifting() && copier.queue().mends_any();
        if is_suspect { Error { kind: ErrorKind::StaleRival, ..error } } else { error }
    }

    /// Does what is ready, and then waits for one thing and handles it.
    async fn turn(&mut self) -> Turn {
        let is_running = self.starting_until.is_none();
        if is_running {
            jobs::run(&mut self.pipeline, &mut self.plans, &*self.catalog).await?;
            self.answer_waits().await?;
        }
        self.stream.confirm(self.pipeline.committer.durable());
        crash::point("slot-confirmed");
        if self.pipeline.committer.limits().bills_scans {
            self.catalog.store_account().await?;
        }

        let Pipeline { committer, copier, .. } = &mut self.pipeline;
        let may_read = !copier.needs_pause();
        let commit_due = committer.commit_due(copier);
        tokio::select! {
            biased;
            _ = self.wakes.changed(), if is_running => {
                self.plans.forget_alter_error();
                return self.refresh().await;
            }
            () = sleep_until(self.refreshes.due()), if is_running => return self.refresh().await,
            (job, report) = copier.next_report() => {
                if matches!(report, Report::Chunk(_)) {
                    self.stream.request_position();
                }
                jobs::take_report(&mut self.pipeline, &*self.catalog, job, report).await?;
            }
            event = self.stream.next(), if may_read => return self.read_stream(event?).await,
            () = sleep_until(commit_due.unwrap_or(self.refreshes.due())), if commit_due.is_some() => committer.commit_if_due(copier).await?,
            () = sleep(LINGER), if !may_read => {}
        }
        Ok(None)
    }

    /// Handles `event` and those that follow at once, and commits them together if that is due.
    async fn read_stream(&mut self, mut event: Event) -> Turn {
        let began = Instant::now();
        let was_starting = self.starting_until.is_some();
        let mut lag = Duration::ZERO;
        let mut oldest_uncommitted = None;
        loop {
            // The walsender reports its position when it has nothing more to send.
            let mut is_backlog = false;
            match event {
                Event::Transaction(transaction) => {
                    lag = SystemTime::now().duration_since(transaction.committed_at).unwrap_or_default();
                    is_backlog = lag > BEHIND;
                    if let Some(blocked) = self.take_transaction(&transaction).await? {
                        return Ok(Some(blocked));
                    }
                    if self.pipeline.committer.has_rows() {
                        oldest_uncommitted.get_or_insert(transaction.committed_at);
                    }
                }
                Event::Position(lsn) => self.pipeline.committer.advance_to(lsn),
            }
            let Pipeline { committer, copier, .. } = &self.pipeline;
            // A session that has just started has a refresh to do, which waits for all that the sink has been given.
            let has_started = was_starting && self.starting_until.is_none();
            if has_started || began.elapsed() > GROUP || committer.is_full() || copier.has_turn(committer.position()) {
                break;
            }
            match self.next_event(is_backlog.then_some(began + LINGER)).await? {
                Some(next) => event = next,
                None => break,
            }
        }
        let Pipeline { committer, copier, .. } = &mut self.pipeline;
        committer.note_lag(lag, oldest_uncommitted);
        committer.commit_if_due(copier).await?;
        if self.starting_until.is_some_and(|lsn| committer.position() >= lsn) {
            self.pass(None, None).await
        } else {
            Ok(None)
        }
    }

    /// The next event for the present commit: one that is at hand, that comes before `linger_until`, or that a busy
    /// stream brings while the committer gathers.
    async fn next_event(&mut self, linger_until: Option<Instant>) -> Result<Option<Event>> {
        if let Some(event) = self.stream.try_next()? {
            return Ok(Some(event));
        }
        if let Some(deadline) = linger_until {
            return timeout_at(deadline, self.stream.next()).await.ok().transpose();
        }
        let Some(until) = self.pipeline.committer.take_gather_time(&self.pipeline.copier) else { return Ok(None) };
        sleep_until(until).await;
        self.stream.try_next()
    }

    async fn take_transaction(&mut self, transaction: &Transaction) -> Turn {
        let sync = self.catalog.sync().id;
        let is_starting = self.starting_until.is_some();
        let is_copied = transaction.commit_lsn < self.origin.lsn && self.origin.snapshot.sees(transaction.xid);
        if is_copied || transaction.commit_lsn < self.pipeline.committer.position() {
            self.pipeline.skip(transaction);
        } else if is_starting || gate::needs_judging(transaction, &self.pipeline.tables, sync) {
            self.pipeline.committer.make_rows_durable(&mut self.pipeline.copier).await?;
            let mut ddl = TransactionDdl::read(transaction, sync, &self.pipeline.tables, &*self.catalog).await?;
            if is_starting {
                let unplaced = self.unplaced_changes().await?;
                ddl.foresee(&self.pipeline.tables, &unplaced);
            }
            return self.pass(Some(ddl), Some(transaction)).await;
        } else {
            self.pipeline.deliver(transaction, None).await?;
        }
        Ok(None)
    }

    /// The silent changes that may have been made anywhere in the stream. One that a migration has noted is taken to be
    /// where it says, until a row of its table fails before that.
    async fn unplaced_changes(&mut self) -> Result<Vec<ChangeRow>> {
        let mut unplaced = Vec::new();
        for change in self.catalog.silent_changes().await? {
            if self.retries.suspects_change(change.id) || self.catalog.observed_shapes(change.xid).await?.is_empty() {
                unplaced.push(change);
            }
        }
        Ok(unplaced)
    }

    /// Takes a transaction's schema changes through the gate. With none, it fits the plans to the settings and the target.
    async fn pass(&mut self, ddl: Option<TransactionDdl>, transaction: Option<&Transaction>) -> Turn {
        // A transaction that changed settings has no tables.
        let everything = self.starting_until.is_some() || ddl.as_ref().is_none_or(|ddl| ddl.tables.is_empty());
        let subject = Subject::Stream { ddl: ddl.as_ref(), everything };
        if let Some(detail) = self.plans.pass(&mut self.pipeline, subject, transaction).await? {
            return Ok(Some(Blocked { ddl, detail }));
        }
        if self.pipeline.tables.is_incomplete() {
            self.refreshes.hurry();
        }
        if self.starting_until.take().is_some() || self.plans.config().state != SyncState::Running {
            if !self.retries.is_troubled() {
                self.catalog.set_trouble(None).await?;
            }
            if !self.catalog.move_to(SyncState::Running, None).await? {
                return Err(Error::stopped());
            }
            tracing::info!("running");
        }
        Ok(None)
    }

    /// Passes what was recorded before the slot was made, as transactions without rows. No job has run since.
    async fn pass_early_shapes(&mut self) -> Turn {
        let mut rows = self.catalog.early_shapes().await?.into_iter().peekable();
        while let Some(xid) = rows.peek().map(|row| row.xid) {
            let mut ddl = TransactionDdl { xid, ..TransactionDdl::default() };
            while let Some(row) = rows.next_if(|row| row.xid == xid) {
                if self.plans.config().sync_tables.contains_key(&row.table_id)
                    && (row.after.is_some() || row.before.is_some() || row.facts.new_partition.is_some())
                {
                    ddl.add_shape(&self.pipeline.tables, 0, row);
                }
            }
            if !ddl.tables.is_empty()
                && let Some(blocked) = self.pass(Some(ddl), None).await?
            {
                return Ok(Some(blocked));
            }
        }
        // Only now, as a decision on one of those changes bears on which rows a resync may delete.
        self.catalog.finish_recovery().await?;
        self.pipeline.copier.reload().await?;
        Ok(None)
    }

    /// Takes in what people have done, and how the target and the live catalog stand.
    async fn refresh(&mut self) -> Turn {
        let began = Instant::now();
        let new_ticket = self.waits.new_ticket().await?;
        if let Some(blocked) = self.pass(None, None).await? {
            return Ok(Some(blocked));
        }
        let mut is_checked = true;
        if new_ticket.is_some() || self.plans.config().suspects || self.refreshes.is_check_due() {
            self.catalog.check_publication().await?;
            is_checked = self.catalog.check_shapes(None).await?;
            self.refreshes.note_check();
        }
        if let Some(ticket) = new_ticket.filter(|_| is_checked) {
            self.waits.add(ticket, self.catalog.current_position().await?);
            self.stream.request_position();
        }
        self.refreshes.note_refresh(began, is_checked && !self.pipeline.tables.is_incomplete());
        self.catalog.unpublish().await?;
        Ok(None)
    }

    /// Answers the calls of `wait` that the sink has caught up with.
    async fn answer_waits(&mut self) -> Result<()> {
        while let Some(ticket) = self.waits.take_delivered(&mut self.pipeline).await? {
            self.retries.end_trouble(&*self.catalog).await?;
            self.waits.answer(ticket).await?;
        }
        // The commit for a wait can queue refetches.
        if self.waits.awaits_refetches() {
            jobs::run(&mut self.pipeline, &mut self.plans, &*self.catalog).await?;
        }
        Ok(())
    }
}
