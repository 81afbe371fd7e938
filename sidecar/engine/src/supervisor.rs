//! Keeps one worker running for each sync of the source database, and one cleanup for each that has been dropped.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::error::{self, Result};
use crate::options::Options;
use crate::{cleanup, pg, worker};

/// How often the syncs are listed if nothing is heard, which restarts a worker that has panicked.
const RELIST: Duration = Duration::from_secs(10);

pub async fn run(options: Arc<Options>) -> Infallible {
    let mut workers = HashMap::new();
    let mut backoff = error::backoff();
    let mut last = String::new();
    loop {
        let mut connected = false;
        let Err(error) = follow(&options, &mut workers, &mut connected).await;
        if connected {
            backoff = error::backoff();
            last = String::new();
        }
        if error.to_string() != last {
            last = error.to_string();
            tracing::warn!("{last}; trying again");
        }
        tokio::time::sleep(backoff.next().unwrap_or_default()).await;
    }
}

async fn follow(
    options: &Arc<Options>,
    workers: &mut HashMap<String, JoinHandle<()>>,
    connected: &mut bool,
) -> Result<Infallible> {
    let (source, mut notifications) = pg::listen(&options.source).await?;
    loop {
        let syncs = pg::syncs(&source).await?;
        match (&syncs, std::mem::replace(connected, true)) {
            (None, false) => tracing::warn!("{}", pg::NOT_INSTALLED),
            (Some(syncs), false) => tracing::info!("connected to the source, which has {} syncs", syncs.len()),
            _ => {}
        }
        workers.retain(|_, worker| !worker.is_finished());
        let dropped = if syncs.is_some() { cleanup::pending(&source).await? } else { Vec::new() };
        for sync in dropped.into_iter().filter(|sync| options.serves(&sync.name)) {
            let span = tracing::info_span!("sync", name = sync.name);
            workers
                .entry(format!("dropped {}", sync.slot_name))
                .or_insert_with(|| tokio::spawn(cleanup::run(options.clone(), sync).instrument(span)));
        }
        for sync in syncs.into_iter().flatten().filter(|sync| options.serves(&sync.name)) {
            let span = tracing::info_span!("sync", name = sync.name);
            workers
                .entry(sync.slot_name.clone())
                .or_insert_with(|| tokio::spawn(worker::run(options.clone(), sync).instrument(span)));
        }
        // If the connection is lost, the next query says why.
        tokio::time::timeout(RELIST, notifications.recv()).await.ok();
        while notifications.try_recv().is_ok() {}
    }
}
