//! The replication stream.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datasync_sink::Durable;
use datasync_source::{Event, Lsn, Stream, StreamOptions};

use super::PgCatalog;
use super::standbys::Ceiling;
use crate::environment::TransactionStream;
use crate::error::Result;

/// How long a parked sync leaves its slot inactive. Most are parked for less, and holding the slot has the WAL read.
const UNHELD: Duration = Duration::from_secs(5);

pub struct PgStream {
    stream: Stream,
    /// The library makes one needless.
    ceiling: Option<Arc<Ceiling>>,
}

impl PgCatalog {
    /// See [`Environment::open_stream`](crate::environment::Environment::open_stream).
    pub async fn open_stream(&self, from: Lsn, shape_table: u32, spool_dir: Arc<Path>) -> Result<PgStream> {
        let options = StreamOptions {
            slot: self.sync.slot_name.clone(),
            publication: self.sync.slot_name.clone(),
            from,
            noted_relation: shape_table,
            spool_dir,
            prelude: if self.has_library() { "SELECT datasync._stand_aside(), datasync._gather_output()" } else { "" },
            may_count_as_standby: !self.has_library(),
            raw_text: self.raw_text().cloned(),
        };
        let ceiling = (!self.has_library()).then(|| self.ceiling.clone());
        Ok(PgStream { stream: Stream::start(&self.conninfo, options).await?, ceiling })
    }

    /// See [`Environment::hold_slot`](crate::environment::Environment::hold_slot). A stream that starts after every
    /// transaction brings none, and nothing confirms it.
    pub async fn hold_slot(&self, spool_dir: Arc<Path>) -> Infallible {
        loop {
            tokio::time::sleep(UNHELD).await;
            match self.open_stream(Lsn(u64::MAX), 0, spool_dir.clone()).await {
                Ok(mut held) => while held.stream.next().await.is_ok() {},
                Err(error) => tracing::debug!("could not hold the slot: {error}"),
            }
        }
    }
}

#[async_trait]
impl TransactionStream for PgStream {
    async fn next(&mut self) -> Result<Event> {
        Ok(self.stream.next().await?)
    }

    fn try_next(&mut self) -> Result<Option<Event>> {
        Ok(self.stream.try_next()?)
    }

    fn confirm(&mut self, durable: Durable) {
        self.stream.confirm(self.ceiling.as_ref().map_or(durable.lsn, |ceiling| durable.lsn.min(ceiling.get())));
    }

    fn request_position(&mut self) {
        self.stream.request_position();
    }

    async fn close(self: Box<Self>) {
        self.stream.close().await;
    }
}
