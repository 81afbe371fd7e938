//! One run of a sync, from recovery until something ends it.
//!
//! The session is the sync's only writer. It handles one thing at a time, at the boundaries of source transactions: a
//! transaction, a chunk, or a new plan. The sink commits only at such a boundary, together with a checkpoint that says
//! where it is, so the target always shows the source as it was at one point in the stream.
//!
//! **confirmed ≤ durable ≤ received.** `position` moves only past what the stream has handed over, the checkpoint is
//! `position`, and the slot is confirmed only with the [`Durable`] that the sink gives back for it. Recovery reads the
//! checkpoint and skips all before it, so nothing is lost or repeated, wherever the last session ended.

mod commit;
mod deliver;
mod derive;
mod jobs;
mod open;
mod plans;
mod quarantine;
mod verify;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datasync_sink::{Durable, Limits, Sink};
use datasync_source::{Event, Lsn, Stream, Transaction};
use tokio::time::{Instant, sleep_until, timeout_at};

use self::commit::Batch;
use self::deliver::Relations;
use crate::catalog::{Catalog, Config, Origin};
use crate::copier::Copier;
use crate::fault::Result;
use crate::gate::{self, Plan, TransactionDdl};
use crate::tables::Tables;
use crate::worker::{STEADY, Wakes};
use crate::writers::Writers;
use crate::{Options, survey};

/// The longest that rows wait for more to join their commit while the stream keeps coming.
const GROUP: Duration = Duration::from_millis(500);
/// A sync that is further behind than this gathers rows for `LINGER`, as latency no longer matters and batches do.
const BEHIND: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_millis(100);
/// How often the target is described, in the sink's shortest pauses: when something is missing there, and otherwise.
const REFRESH_MISSING: u32 = 2;
const REFRESH: u32 = 20;
/// How often shapes are compared with the live catalog, besides at each `wait`.
const CHECK: Duration = Duration::from_secs(30);

struct Session<'a> {
    options: &'a Options,
    catalog: &'a Arc<Catalog>,
    wakes: &'a mut Wakes,
    config: Config,
    tables: Tables,
    writers: Writers,
    setbacks: &'a mut Setbacks,
    sink: Box<dyn Sink>,
    limits: Limits,
    /// `None` once the sync is parked.
    stream: Option<Stream>,
    origin: Origin,
    shape_table: u32,
    /// Every transaction that committed before this has been handled.
    position: Lsn,
    durable: Durable,
    relations: Relations,
    batch: Batch,
    /// The tables that have values in the quarantine.
    quarantined: foldhash::HashSet<i32>,
    copier: Copier,
    /// The chunks that the sink has shown and not yet stored.
    unsaved: Vec<jobs::Progress>,
    /// A stored plan that an earlier session didn't get to commit. It is for the first transaction.
    unfinished: Option<Plan>,
    /// Until the first transaction, or else until this position, the plans haven't been held against the target: it may
    /// have been altered for the very change that comes first.
    unsettled: Option<Lsn>,
    /// Why the target isn't altered for what is missing, until someone next does something.
    refusal: Option<String>,
    /// The calls of `wait` that have been seen, and those that wait for a position.
    ticket: i64,
    proofs: Vec<(i64, Lsn)>,
    /// A call that waits only for the refetches up to a job's id. Later ones may never end.
    last_refetch: Option<(i64, i64)>,
    committed_at: Instant,
    stored_at: Instant,
    gather_until: Option<Instant>,
    refresh_at: Instant,
    checked_at: Instant,
}

/// What earlier sessions have run into. It lasts until one has got past that.
#[derive(Default)]
pub struct Setbacks {
    /// How often the sink's capacity is halved.
    pub halvings: u32,
    /// The status shows an error that is being tried again.
    pub is_troubled: bool,
}

pub async fn run(
    options: &Arc<Options>,
    catalog: &Arc<Catalog>,
    wakes: &mut Wakes,
    setbacks: &mut Setbacks,
) -> Result<Infallible> {
    let mut session = Session::open(options, catalog, wakes, setbacks).await?;
    let (backlog, began) = (session.unsettled.unwrap_or_default(), Instant::now());
    session.pass_early_shapes().await?;
    loop {
        session.turn().await?;
        let has_caught_up = session.position >= backlog && !session.batch.is_open();
        if session.setbacks.halvings > 0 && has_caught_up {
            (session.limits, session.setbacks.halvings) = (session.sink.limits(), 0);
        }
        // Until then, the rows that caused the error may be yet to come.
        let is_done = has_caught_up && !session.batch.shown && session.copier.is_idle();
        if session.setbacks.is_troubled && (is_done || session.stored_at > began + STEADY) {
            session.end_trouble().await?;
        }
    }
}

impl Session<'_> {
    fn stream(&mut self) -> &mut Stream {
        self.stream.as_mut().expect("a session ends once it has parked")
    }

    async fn end_trouble(&mut self) -> Result<()> {
        if std::mem::take(&mut self.setbacks.is_troubled) { self.catalog.set_trouble(None).await } else { Ok(()) }
    }

    async fn turn(&mut self) -> Result<()> {
        let settled = self.unsettled.is_none();
        if settled {
            self.run_jobs().await?;
            self.prove().await?;
            // Committing for a proof can queue refetches.
            if self.last_refetch.is_some() {
                self.run_jobs().await?;
            }
        }

        let (reads, commit_at) = (!self.copier.needs_pause(), self.commit_at());
        let stream = self.stream.as_mut().expect("a session ends once it has parked");
        tokio::select! {
            biased;
            _ = self.wakes.changed(), if settled => {
                self.refusal = None;
                self.refresh().await
            }
            () = sleep_until(self.refresh_at), if settled => self.refresh().await,
            report = self.copier.next_report() => self.take_report(report).await,
            event = stream.next(), if reads => self.drain(event?).await,
            () = sleep_until(commit_at.unwrap_or(self.refresh_at)), if commit_at.is_some() => self.commit_if_due().await,
            () = tokio::time::sleep(LINGER), if !reads => Ok(()),
        }
    }

    /// Handles `event` and those that follow at once, and commits them together.
    async fn drain(&mut self, mut event: Event) -> Result<()> {
        let began = Instant::now();
        let (mut lag, mut oldest, was_unsettled) = (Duration::ZERO, None, self.unsettled.is_some());
        loop {
            // The walsender reports its position when it has nothing more to send.
            let has_more = matches!(event, Event::Transaction(_));
            match event {
                Event::Transaction(transaction) => {
                    lag = SystemTime::now().duration_since(transaction.committed_at).unwrap_or_default();
                    self.transaction(&transaction).await?;
                    oldest = oldest.or(self.batch.is_open().then_some(transaction.committed_at));
                }
                Event::Position(lsn) => self.position = self.position.max(lsn),
            }
            // A session that has just settled has a refresh to do, which waits for all that the sink has been given.
            let has_settled = was_unsettled && self.unsettled.is_none();
            if has_settled || began.elapsed() > GROUP || self.is_full() || self.copier.has_turn(self.position) {
                break;
            }
            event = match self.stream().try_next()? {
                Some(next) => next,
                None if has_more && lag > BEHIND => match timeout_at(began + LINGER, self.stream().next()).await {
                    Ok(next) => next?,
                    Err(_) => break,
                },
                None => match self.gather().await? {
                    Some(next) => next,
                    None => break,
                },
            };
        }
        {
            let mut pulse = self.catalog.pulse();
            (pulse.lag, pulse.waiting) = (Some(lag), pulse.waiting.or(oldest.filter(|_| self.batch.is_open())));
        }
        self.commit_if_due().await?;
        if self.unsettled.is_some_and(|lsn| self.position >= lsn) {
            self.pass(None, None).await?;
        }
        Ok(())
    }

    /// Lets a busy stream bring more for this commit, and gives the first of that.
    async fn gather(&mut self) -> Result<Option<Event>> {
        match self.gather_until.take_if(|_| self.batch.is_open() && self.copier.is_idle()) {
            Some(until) if until > Instant::now() => sleep_until(until).await,
            _ => return Ok(None),
        }
        Ok(self.stream().try_next()?)
    }

    async fn transaction(&mut self, transaction: &Transaction) -> Result<()> {
        let is_copied = transaction.commit_lsn < self.origin.lsn && self.origin.snapshot.sees(transaction.xid);
        if is_copied || transaction.commit_lsn < self.position {
            self.relations.remember_all(transaction);
            self.position = self.position.max(transaction.end_lsn);
        } else if self.unsettled.is_some() || gate::needs_judging(transaction, &self.tables, self.catalog.sync.id) {
            self.commit_rows().await?;
            let mut ddl = TransactionDdl::read(transaction, &self.tables, self.catalog).await?;
            if self.unsettled.is_some() {
                ddl.foresee(&self.tables, &self.catalog.silent_changes().await?);
            }
            self.pass(Some(&ddl), Some(transaction)).await?;
        } else {
            self.deliver(transaction, None).await?;
        }
        Ok(())
    }

    /// Takes in what people have done, and how the target and the live catalog stand.
    async fn refresh(&mut self) -> Result<()> {
        let (began, ticket) = (Instant::now(), self.catalog.ticket().await?);
        let is_awaited = ticket > self.ticket;
        let mut checked = true;
        self.pass(None, None).await?;
        if is_awaited || self.config.suspects || self.checked_at.elapsed() > CHECK {
            self.catalog.check_publication().await?;
            checked = self.catalog.check(None).await?;
            self.checked_at = Instant::now();
        }
        if is_awaited && checked {
            self.ticket = ticket;
            self.proofs.push((ticket, self.catalog.mark().await?));
            self.stream().request_position();
        }
        let usual = if checked && !self.tables.is_incomplete() { REFRESH } else { REFRESH_MISSING };
        self.refresh_at = Instant::now() + survey::pause(self.limits.describe_interval * usual, began);
        self.catalog.unpublish().await
    }

    /// Answers the calls of `wait` that the sink has caught up with.
    async fn prove(&mut self) -> Result<()> {
        let reached = self.proofs.partition_point(|(_, lsn)| *lsn <= self.position);
        if reached > 0 && self.last_refetch.is_none() && !self.copier.is_loading() {
            self.commit().await?;
            let ticket = self.proofs.drain(..reached).next_back().map_or(0, |(ticket, _)| ticket);
            self.last_refetch = Some((ticket, self.copier.refetches().max().unwrap_or(0)));
        }
        if let Some((ticket, _)) = self.last_refetch.take_if(|(_, last)| self.copier.refetches().all(|id| id > *last)) {
            self.catalog.pulse().lag.get_or_insert_default();
            self.end_trouble().await?;
            self.catalog.answer(0, ticket).await?;
            return Box::pin(self.prove()).await;
        }
        Ok(())
    }
}
