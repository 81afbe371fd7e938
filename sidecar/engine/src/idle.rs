//! Keeps the description of a stopped sync's target fresh, for `target_ddl` and the fit of changes.

use std::convert::Infallible;
use std::time::Duration;

use datasync_sink::Sink;
use tokio::time::{Instant, timeout};

use crate::describe;
use crate::environment::Environment;
use crate::error::Result;
use crate::servers::Servers;
use crate::session::Wakes;
use crate::tables::Tables;
use crate::writers::Writers;

/// How often the target is described, in its sink's shortest pauses, and how often it is tried while it can't be.
const USUALLY: u32 = 6;
const RETRY: Duration = Duration::from_secs(3);
/// At a sink whose connections are costly, a pause grows to this part of the time since a person did something, up to a limit.
const QUIET_SHARE: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn describe_target(servers: &Servers, wakes: &mut Wakes) -> Result<Infallible> {
    let mut kept = None;
    let mut is_costly = false;
    let mut woken_at = Instant::now();
    loop {
        let began = Instant::now();
        let described = describe_once(servers, kept.take()).await;
        let trouble = described.as_ref().err().map(|error| format!("The target can't be described: {error}."));
        servers.catalog().set_trouble(trouble.as_deref()).await?;
        let mut usual = RETRY;
        if let Ok(sink) = described {
            usual = sink.limits().describe_interval * USUALLY;
            is_costly = sink.limits().keeps_connection;
            kept = is_costly.then_some(sink);
        }
        if is_costly {
            usual = usual.max((woken_at.elapsed() / QUIET_SHARE).min(LONGEST_PAUSE));
        }
        if timeout(describe::pause(usual, began), wakes.changed()).await.is_ok() {
            woken_at = Instant::now();
        }
    }
}

async fn describe_once(servers: &Servers, kept: Option<Box<dyn Sink>>) -> Result<Box<dyn Sink>> {
    let catalog = servers.catalog();
    let mut config = catalog.config().await?;
    let mut sink = match kept {
        Some(sink) => sink,
        None => servers.open_sink(&mut config).await?,
    };
    let mut tables = Tables::new(catalog.table_plans().await?, catalog.locale().await?);
    let mut writers = Writers::new(catalog.clone(), catalog.sync().clone(), config.settings.source_id.clone());
    describe::target(&*catalog, &config.settings, &mut *sink, &mut writers, &mut tables, None).await?;
    Ok(sink)
}
