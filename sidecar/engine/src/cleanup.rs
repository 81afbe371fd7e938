//! Removes what a dropped sync has left at its target: its checkpoints, its staged rows and its entry among the writers.
//!
//! `drop_sync` leaves a row in `datasync.dropped_sync`, so any sidecar can do it, now or when it next runs.

use std::sync::Arc;
use std::time::Duration;

use datasync_connect::Connection;
use datasync_schema::SinkKind;
use datasync_sink::{Meter, Sink};
use serde::Deserialize;
use tokio::time::sleep;
use tokio_postgres::types::Type;

use crate::error::Result;
use crate::options::Options;
use crate::{pg, sinks, writers};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A row of `datasync.dropped_sync`.
#[derive(Deserialize)]
pub struct DroppedSync {
    sync_id: i32,
    pub name: String,
    sink: String,
    sink_kind: SinkKind,
    secret: Option<String>,
    pub slot_name: String,
    past_slots: Vec<String>,
}

/// Those whose targets have yet to be cleaned. One that couldn't be reached for a week is given up.
pub async fn pending(source: &Connection) -> Result<Vec<DroppedSync>> {
    const SQL: &str = "
        WITH expired AS (DELETE FROM datasync.dropped_sync WHERE dropped_at < now() - interval '7 days' RETURNING slot_name)
        SELECT to_json(d)::text FROM datasync.dropped_sync d WHERE slot_name NOT IN (TABLE expired)";
    source.query_typed(SQL, &[]).await?.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
}

/// Tries until it is done, here or by another sidecar, or is given up.
pub async fn run(options: Arc<Options>, dropped: DroppedSync) {
    let mut pause = FIRST_PAUSE;
    loop {
        match try_once(&options, &dropped).await {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => tracing::warn!("could not clean up at the dropped sync's target: {error}; trying again"),
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Gives false while the sync's last worker, or another sidecar's cleanup, has its lease.
async fn try_once(options: &Options, dropped: &DroppedSync) -> Result<bool> {
    const LEASE: &str = "
        SELECT pg_try_advisory_lock('datasync.sync'::regclass::oid::integer, $1) FROM datasync.dropped_sync WHERE slot_name = $2";
    let DroppedSync { sync_id, sink, sink_kind, secret, slot_name, past_slots, .. } = dropped;
    let (source, _) = pg::listen(&options.source).await?;
    let Some(lease) = source.query_typed_opt(LEASE, &[(sync_id, Type::INT4), (slot_name, Type::TEXT)]).await? else {
        return Ok(true);
    };
    if !lease.get::<_, bool>(0) {
        return Ok(false);
    }
    let mut sink = sinks::open_at(options, *sink_kind, sink, secret.as_deref(), Meter::default()).await?;
    forget(&mut *sink, &[&past_slots[..], std::slice::from_ref(slot_name)].concat()).await?;
    source.query_typed("DELETE FROM datasync.dropped_sync WHERE slot_name = $1", &[(slot_name, Type::TEXT)]).await?;
    tracing::info!("removed the dropped sync's checkpoint from its target");
    Ok(true)
}

/// Removes all that the sink has of the sync that had these slots.
pub async fn forget(sink: &mut dyn Sink, slots: &[String]) -> Result<()> {
    for slot in slots {
        sink.forget(slot).await?;
    }
    writers::release(sink, slots).await
}
