//! Stands by until this sidecar is the one that serves a sync. `sql/48_lease.sql` has the rules.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tokio_postgres::Notification;

use crate::error::Result;
use crate::pg::PgCatalog;

/// How often a sidecar that stands by tries for the lease, and how much later for each that it holds.
const STANDBY: Duration = Duration::from_millis(500);
const DEFERENCE: Duration = Duration::from_millis(20);
/// After so many tries it asks the holder. One that keeps crashing sooner than that disturbs nobody.
const TRIES: u32 = 6;

/// The syncs that this process serves.
static LEASES: AtomicU32 = AtomicU32::new(0);

pub struct Lease(());

impl Lease {
    /// It also ends once the sync is gone.
    pub async fn take(catalog: &PgCatalog, notifications: &mut UnboundedReceiver<Notification>) -> Result<Self> {
        // A sidecar with fewer syncs tries sooner, so that few have to be handed over.
        let deference = || DEFERENCE * LEASES.load(Ordering::Relaxed).min(10);
        sleep(deference()).await;
        let mut tries = 0u32;
        while catalog.poll().await?.is_some() && !catalog.lease().await? {
            if tries == 0 {
                tracing::info!("another sidecar serves this sync; standing by");
            }
            tries = tries.wrapping_add(1);
            if tries.is_multiple_of(TRIES) {
                catalog.ask_for_lease().await?;
            }
            sleep(STANDBY + deference()).await;
            while notifications.try_recv().is_ok() {}
        }
        LEASES.fetch_add(1, Ordering::Relaxed);
        Ok(Self(()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASES.fetch_sub(1, Ordering::Relaxed);
    }
}
