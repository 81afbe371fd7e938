//! Serves one sync, in whatever state it is.
//!
//! A session can be dropped at any point, as if the sidecar had crashed there. That is how a sync stops: the worker
//! watches the catalog beside the session, and drops it when a person has stopped the sync or changed its sink.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use datasync_schema::literal;
use datasync_sink::Next;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::Notification;

use crate::catalog::{self, Catalog, Identity, Poll};
use crate::fault::{self, Fault, Result};
use crate::session::Setbacks;
use crate::{Options, session, survey};

const POLL: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How often the target of a sync that isn't started is tried, while it can't be described.
const IDLE_SURVEY: Duration = Duration::from_secs(3);
/// A session that has lasted this long starts the backoff afresh.
pub const STEADY: Duration = Duration::from_secs(15);

/// How often in a row an error is tried again that DDL at the target may have caused as well as a row.
const MOST_DOUBTS: u32 = 5;

/// By then any sink's commits are of single rows.
const MOST_HALVINGS: u32 = 20;

/// How often a sidecar that stands by asks for the lease, and how much later for each that it holds.
const STANDBY: Duration = Duration::from_millis(500);
const DEFERENCE: Duration = Duration::from_millis(20);

/// The syncs that this process serves.
static LEASES: AtomicU32 = AtomicU32::new(0);

struct Lease;

impl Lease {
    fn count() -> Self {
        LEASES.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Changes whenever someone has done something that the sync should look at.
pub type Wakes = watch::Receiver<()>;

pub async fn run(options: Arc<Options>, sync: Identity) {
    let mut backoff = fault::backoff();
    loop {
        let began = Instant::now();
        match serve(&options, &sync).await {
            Ok(()) => return tracing::info!("slot {} is no longer the sync's", sync.slot_name),
            Err(fault) => tracing::warn!("{fault}; connecting again"),
        }
        if began.elapsed() > STEADY {
            backoff = fault::backoff();
        }
        sleep(backoff.next().unwrap_or_default()).await;
    }
}

/// Ends when the sync is dropped, or with an error when the connection to the catalog is lost.
async fn serve(options: &Arc<Options>, sync: &Identity) -> Result<()> {
    let (source, mut notifications) = catalog::listen(&options.source).await?;
    let catalog = Arc::new(Catalog::new(source, sync.clone()));
    let mut waited = false;
    // A sidecar with fewer syncs asks sooner, which spreads them.
    let deference = || DEFERENCE * LEASES.load(Ordering::Relaxed).min(10);
    sleep(deference()).await;
    while catalog.poll().await?.is_some() && !catalog.lease().await? {
        if !std::mem::replace(&mut waited, true) {
            tracing::info!("another sidecar serves this sync; standing by");
        }
        sleep(STANDBY + deference()).await;
        while notifications.try_recv().is_ok() {}
    }
    let _lease = Lease::count();
    let (wake, mut wakes) = watch::channel(());
    while let Some(poll) = catalog.poll().await? {
        let work = async {
            if poll.started {
                run_sessions(options, &catalog, &mut wakes).await
            } else {
                idle(options, &catalog, &mut wakes).await.map(|never| match never {})
            }
        };
        tokio::select! {
            biased;
            changed = watch_catalog(&catalog, &poll, &mut notifications, &wake) => changed?,
            ended = work => ended?,
        }
        catalog.rest().await?;
    }
    // The slot may have been in the making when the sync was dropped.
    catalog.drop_slot().await
}

/// Passes wake-ups on, and beats. Ends when the sync is started, stopped, dropped or given another sink.
async fn watch_catalog(
    catalog: &Catalog,
    was: &Poll,
    notifications: &mut mpsc::UnboundedReceiver<Notification>,
    wake: &watch::Sender<()>,
) -> Result<()> {
    let (payload, mut beaten) = (catalog.sync.id.to_string(), None::<Instant>);
    loop {
        if beaten.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
            catalog.heartbeat().await?;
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
        match now {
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

/// Ends when the sync has failed or been stopped.
async fn run_sessions(options: &Arc<Options>, catalog: &Arc<Catalog>, wakes: &mut Wakes) -> Result<()> {
    let (mut backoff, mut last, mut tried, mut doubts) = (fault::backoff(), String::new(), 0, 0);
    let mut setbacks = Setbacks::default();
    loop {
        let began = Instant::now();
        let Err(fault) = session::run(options, catalog, wakes, &mut setbacks).await;
        if began.elapsed() > STEADY {
            (backoff, last) = (fault::backoff(), String::new());
        }
        if !setbacks.is_troubled {
            doubts = 0;
        }
        let fault = match fault {
            Fault::Refused(error) if error.next == Next::Doubtful && doubts < MOST_DOUBTS => {
                doubts += 1;
                Fault::Retry(error.message)
            }
            Fault::Refused(error) => Fault::Fail(catalog.note_refusal(error).await?),
            fault => fault,
        };
        match fault {
            Fault::Stopped => return Ok(()),
            Fault::Resume => drop(catalog.move_to("starting", None).await?),
            Fault::Fail(_) if finds_a_cause(catalog, &mut tried).await => {}
            Fault::Smaller(message) if setbacks.halvings < MOST_HALVINGS => {
                tracing::warn!("{message}; trying again with smaller commits");
                setbacks.halvings += 1;
            }
            Fault::Fail(_) | Fault::Smaller(_) | Fault::Refused(_) => {
                return fail(catalog, &fault.to_string(), false).await;
            }
            Fault::Lost(message) => return fail(catalog, &message, true).await,
            Fault::Retry(message) => {
                catalog.reconnecting(&format!("Trying again after: {message}.")).await?;
                setbacks.is_troubled = true;
                if message != last {
                    tracing::warn!("{message}; trying again");
                    last = message;
                }
                timeout(backoff.next().unwrap_or_default(), wakes.changed()).await.ok();
            }
        }
    }
}

async fn fail(catalog: &Catalog, message: &str, lost: bool) -> Result<()> {
    let (stop, name) = (if message.ends_with(['.', ';']) { "" } else { "." }, literal(&catalog.sync.name));
    let detail = match lost {
        true => format!("{message}{stop} To copy the tables again: SELECT datasync.recover({name}, confirm => true);"),
        false => format!("{message}{stop} Once that is mended: SELECT datasync.start({name});"),
    };
    if catalog.fail(&detail, lost).await? {
        tracing::error!("failed: {detail}");
    }
    catalog.set_trouble(None).await
}

/// Whether the live catalog has a change that may explain a failure, later than the one that has been `tried`.
async fn finds_a_cause(catalog: &Catalog, tried: &mut i64) -> bool {
    let found = async { catalog.check(None).await.and(catalog.silent_changes().await) }.await.unwrap_or_default();
    let latest = found.iter().map(|change| change.id).fold(*tried, i64::max);
    std::mem::replace(tried, latest) < latest
}

/// Keeps the description of the target fresh, for `target_ddl` and the fit of changes.
async fn idle(options: &Options, catalog: &Catalog, wakes: &mut Wakes) -> Result<Infallible> {
    loop {
        let began = Instant::now();
        let look = survey::once(options, catalog).await;
        let trouble = look.as_ref().err().map(|fault| format!("The target can't be described: {fault}."));
        catalog.set_trouble(trouble.as_deref()).await?;
        timeout(survey::pause(look.map_or(IDLE_SURVEY, |look| look * 6), began), wakes.changed()).await.ok();
    }
}
