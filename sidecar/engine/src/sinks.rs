//! The one place that knows which sinks there are, and opens them.

use std::sync::Arc;

use datasync_schema::SinkKind;
use datasync_sink::{Access, Meter, Sink};
use datasync_sink_postgres::PostgresSink;

use crate::catalog::{Config, StatusCatalog};
use crate::error::Result;
use crate::options::Options;
use crate::pg::PgCatalog;
use crate::secret::read_secret;

/// Connects to a sync's sink, and corrects its kind if that turns out to be of another dialect.
pub async fn open(options: &Options, catalog: &PgCatalog, config: &mut Config) -> Result<Box<dyn Sink>> {
    let meter = catalog.account().meter.clone();
    let sink = open_at(options, config.settings.sink_kind, &config.sink, config.secret.as_deref(), meter).await?;
    if sink.kind() != config.settings.sink_kind {
        Arc::make_mut(&mut config.settings).sink_kind = sink.kind();
        catalog.set_kind(&config.sink, sink.kind()).await?;
    }
    Ok(sink)
}

/// `secret` names a file in `--secrets-dir`.
pub async fn open_at(
    options: &Options,
    kind: SinkKind,
    address: &str,
    secret: Option<&str>,
    meter: Meter,
) -> Result<Box<dyn Sink>> {
    let secret = match secret {
        Some(name) => Some(read_secret(options.secrets_dir.as_deref(), name).await?),
        None => None,
    };
    connect(kind, Access { address, secret: secret.as_deref(), spool_dir: &options.spool_dir, meter }).await
}

pub async fn connect(kind: SinkKind, access: Access<'_>) -> Result<Box<dyn Sink>> {
    Ok(match kind {
        SinkKind::Postgres => Box::new(PostgresSink::connect(access).await?),
        #[cfg(feature = "google")]
        SinkKind::Bigquery => datasync_sink_bigquery::connect(access).await?,
        #[cfg(feature = "google")]
        SinkKind::Spanner | SinkKind::SpannerPostgres => datasync_sink_spanner::connect(access).await?,
        #[cfg(not(feature = "google"))]
        SinkKind::Bigquery | SinkKind::Spanner | SinkKind::SpannerPostgres => {
            let message = "this sidecar was built without the BigQuery and Spanner sinks (the cargo feature \"google\"). \
                           Run one that `make` has built, and start the sync again";
            return Err(datasync_sink::Error::new(datasync_sink::ErrorKind::Refused, message).into());
        }
    })
}
