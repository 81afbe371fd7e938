//! Serves one sync, in whatever state it is.
//!
//! A session can be dropped at any point, as if the sidecar had crashed there. That is how a sync stops: the worker
//! watches the catalog beside the session, and drops it when a person has stopped the sync or changed its sink.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use datasync_schema::{OnBadValue, literal};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, Interval, interval, sleep, timeout};
use tokio_postgres::Notification;

use crate::catalog::{ChangeCatalog, HoldCatalog, Identity, PlanCatalog, StatusCatalog, SyncState};
use crate::error::{self, Culprit, ErrorKind, Next, Result};
use crate::idle;
use crate::lease::Lease;
use crate::options::Options;
use crate::pg::{self, PgCatalog, Poll};
use crate::servers::Servers;
use crate::session::{self, Retries, STEADY, Wakes};

const POLL: Duration = Duration::from_secs(1);
/// How often the source's catalogs are looked at for changes, if it has no library and few tables.
const LOOK: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_secs(5);
const PRUNING: Duration = Duration::from_secs(3600);
/// How often the slot is looked at, in a pause that the cost of a failure has made long.
const WAL_WATCH: Duration = Duration::from_secs(60);

/// How often in a row an error is tried again that DDL at the target may have caused as well as a row.
const MOST_DOUBTS: u32 = 5;

/// Why a sidecar no longer serves a sync.
enum Parting {
    /// It has been dropped, or has another slot.
    Gone,
    HandedOver,
}

pub async fn run(options: Arc<Options>, sync: Identity) {
    let mut backoff = error::backoff();
    loop {
        let began = Instant::now();
        match serve(&options, &sync).await {
            Ok(Parting::Gone) => return tracing::info!("slot {} is no longer the sync's", sync.slot_name),
            Ok(Parting::HandedOver) => tracing::info!("handed over to a sidecar that has fewer syncs"),
            Err(error) => tracing::warn!("{error}; connecting again"),
        }
        if began.elapsed() > STEADY {
            backoff = error::backoff();
        }
        sleep(backoff.next().unwrap_or_default()).await;
    }
}

/// Ends with an error when the connection to the catalog is lost.
async fn serve(options: &Arc<Options>, sync: &Identity) -> Result<Parting> {
    let (source, mut notifications) = pg::listen(&options.source).await?;
    let catalog = Arc::new(PgCatalog::new(source, options.source.clone(), sync.clone()));
    let servers = Servers { options: options.clone(), catalog: catalog.clone() };
    let _lease = Lease::take(&catalog, &mut notifications).await?;
    if catalog.poll().await?.is_some() {
        catalog.restore_account().await?;
    }
    let (wake, mut wakes) = watch::channel(());
    let forecast_wakes = wakes.clone();
    let mut pruning = interval(PRUNING);
    while let Some(poll) = catalog.poll().await? {
        if poll.is_asked_for {
            catalog.store_account().await?;
            return Ok(Parting::HandedOver);
        }
        let work = async {
            if poll.started {
                run_sessions(&servers, &mut wakes).await
            } else if poll.sink.is_none() {
                std::future::pending().await
            } else {
                idle::describe_target(&servers, &mut wakes).await.map(|never| match never {})
            }
        };
        tokio::select! {
            biased;
            changed = watch_catalog(&catalog, &poll, &mut notifications, &wake) => changed?,
            Err(error) = stand_in_for_library(&catalog, forecast_wakes.clone()) => return Err(error),
            Err(error) = prune(&catalog, &mut pruning) => return Err(error),
            ended = work => ended?,
        }
        catalog.note_stream_closed().await?;
    }
    // The slot may have been in the making when the sync was dropped.
    catalog.drop_slot().await?;
    Ok(Parting::Gone)
}

/// Forwards notifications to the session, and sends heartbeats. Ends when the sync is started, stopped, dropped,
/// asked for or given another sink.
async fn watch_catalog(
    catalog: &PgCatalog,
    was: &Poll,
    notifications: &mut mpsc::UnboundedReceiver<Notification>,
    wake: &watch::Sender<()>,
) -> Result<()> {
    let payload = catalog.sync().id.to_string();
    let mut beaten = None::<Instant>;
    loop {
        if beaten.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
            catalog.send_heartbeat().await?;
            beaten = Some(Instant::now());
        }
        let heard = timeout(POLL, notifications.recv())
            .await
            .ok()
            .flatten()
            .is_some_and(|heard| [&payload, ""].contains(&heard.payload()));
        let now = catalog.poll().await?;
        if now.as_ref().is_some_and(|now| now.overflows)
            && let Some(bytes) = catalog.enforce_wal_limit().await?
        {
            tracing::error!(
                "stopped, and released the slot, which kept {bytes} bytes of WAL: more than max_retained_wal"
            );
            return Ok(());
        }
        if now.as_ref().is_some_and(|now| now.may_hold) && catalog.hold_failed().await? {
            tracing::warn!("holding the table that the sync has failed for");
            return Ok(());
        }
        match now {
            Some(now) if now.is_asked_for => return Ok(()),
            Some(now) if (now.started, &now.sink, &now.secret) == (was.started, &was.sink, &was.secret) => {
                if heard || now.suspects {
                    wake.send_replace(());
                }
            }
            Some(now) if was.started && !now.started => {
                tracing::info!("stopped");
                return Ok(());
            }
            _ => return Ok(()),
        }
    }
}

/// Where the source has no library, records its changes and keeps the forecast current, whatever state the sync is in.
/// Only a lost connection ends it.
async fn stand_in_for_library(catalog: &PgCatalog, mut wakes: Wakes) -> Result<Infallible> {
    if catalog.has_library() {
        return std::future::pending().await;
    }
    let mut logged = String::new();
    loop {
        let began = Instant::now();
        catalog.raise_ceiling().await?;
        let pause = match catalog.update_forecast().await {
            Ok(true) => LOOK.max(began.elapsed() * 10).min(LOOK * 15),
            Ok(false) => began.elapsed(),
            Err(error) => {
                if error.kind.next() != Next::Stop && logged != error.message {
                    tracing::warn!("could not judge the sync's tables: {error}; trying again");
                    logged = error.message;
                }
                POLL
            }
        };
        tokio::select! {
            () = sleep(pause) => {}
            _ = wakes.changed() => {}
            () = catalog.until_written() => sleep(began.elapsed().min(LOOK)).await,
        }
    }
}

async fn prune(catalog: &PgCatalog, turns: &mut Interval) -> Result<Infallible> {
    loop {
        turns.tick().await;
        catalog.prune().await?;
    }
}

/// Runs one session after another, and ends when the sync has failed or been stopped.
async fn run_sessions(servers: &Servers, wakes: &mut Wakes) -> Result<()> {
    let catalog = &*servers.catalog;
    let mut retries = Retries::default();
    let mut backoff = error::backoff();
    let mut logged = String::new();
    let mut doubts = 0;
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let ended = session::run(servers, wakes, &mut retries).await;
        if began.elapsed() > STEADY {
            backoff = error::backoff();
            logged.clear();
        }
        if !retries.is_troubled() {
            doubts = 0;
            failures = 0;
        }
        let Err(error) = ended else {
            catalog.move_to(SyncState::Starting, None).await?;
            continue;
        };
        let costly_pause = catalog.account().note_failure(failures);
        failures += u32::from(!costly_pause.is_zero());
        catalog.store_account().await?;
        match error.kind.next() {
            Next::Stop => return Ok(()),
            Next::FailUntilRecovered => {
                catalog.hold_failing(None, &error.message).await?;
                return fail(catalog, &error.message, true).await;
            }
            Next::RetrySmaller if retries.halve() => {
                tracing::warn!("{error}; trying again with smaller commits");
                continue;
            }
            Next::Retry => {}
            Next::RetryFewTimes if doubts < MOST_DOUBTS => doubts += 1,
            Next::RetrySifting
                if error.kind == ErrorKind::StaleRival
                    || catalog.config().await?.settings.on_bad_value == OnBadValue::Quarantine =>
            {
                if error.kind == ErrorKind::StaleRival {
                    // That is cause enough, so a change that a migration has noted stays where it is.
                    catalog.check_shapes(None).await.ok();
                } else if finds_a_cause(catalog, error.culprit.as_ref(), &mut retries).await {
                    continue;
                }
                tracing::warn!("{error}; trying again without the rows that the target refuses");
                retries.note_refusal();
                continue;
            }
            Next::Fail | Next::RetryFewTimes | Next::RetrySmaller | Next::RetrySifting => {
                let culprit = error.culprit.clone();
                let message = catalog.note_error(error).await?;
                if finds_a_cause(catalog, culprit.as_ref(), &mut retries).await {
                    continue;
                } else if catalog.hold_failing(culprit.as_ref(), &message).await? {
                    tracing::warn!("holding a table after: {message}");
                    retries = Retries::default();
                    catalog.move_to(SyncState::Starting, None).await?;
                    continue;
                }
                return fail(catalog, &message, false).await;
            }
        }
        catalog.reconnecting(&format!("Trying again after: {error}.")).await?;
        retries.note_trouble();
        if error.message != logged {
            tracing::warn!("{error}; trying again");
            logged = error.message;
        }
        let pause = costly_pause.max(backoff.next().unwrap_or_default());
        tokio::select! {
            _ = timeout(pause, wakes.changed()) => {}
            short = until_short_of_wal(catalog) => short?,
        }
    }
}

/// Ends after a while if the slot can't afford a long pause.
async fn until_short_of_wal(catalog: &PgCatalog) -> Result<()> {
    loop {
        sleep(WAL_WATCH).await;
        if catalog.is_short_of_wal().await? {
            return Ok(());
        }
    }
}

/// Fails the sync, with the statement that starts it again: `recover`, if changes are `lost`.
async fn fail(catalog: &PgCatalog, message: &str, lost: bool) -> Result<()> {
    let stop = if message.ends_with(['.', ';']) { "" } else { "." };
    let name = literal(&catalog.sync().name);
    let detail = match lost {
        true => format!("{message}{stop} To copy the tables again: SELECT datasync.recover({name}, confirm => true);"),
        false => format!("{message}{stop} Once that is mended: SELECT datasync.start({name});"),
    };
    if catalog.fail(&detail, lost).await? {
        tracing::error!("failed: {detail}");
    }
    catalog.set_trouble(None).await
}

/// Whether the live catalog has a change that may explain a failure of `culprit`, and that hasn't been tried.
async fn finds_a_cause(catalog: &PgCatalog, culprit: Option<&Culprit>, retries: &mut Retries) -> bool {
    let found =
        async { catalog.check_shapes(None).await.and(catalog.silent_changes().await) }.await.unwrap_or_default();
    let table_id = catalog.table_of(culprit).await.unwrap_or_default();
    let suspects = found.iter().filter(|change| table_id.is_none_or(|id| id == change.table_id.0));
    retries.suspect_changes(suspects.map(|change| change.id))
}
