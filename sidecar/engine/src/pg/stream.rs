//! The replication stream.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datasync_sink::Durable;
use datasync_source::{Event, Lsn, Stream, StreamOptions};

use super::PgCatalog;
use crate::environment::TransactionStream;
use crate::error::Result;

impl PgCatalog {
    /// See [`Environment::open_stream`](crate::environment::Environment::open_stream).
    pub async fn open_stream(&self, from: Lsn, shape_table: u32, spool_dir: Arc<Path>) -> Result<Stream> {
        let options = StreamOptions {
            slot: self.sync.slot_name.clone(),
            publication: self.sync.slot_name.clone(),
            from,
            noted_relation: shape_table,
            spool_dir,
            prelude: "SELECT datasync._stand_aside(), datasync._gather_output()",
            raw_text: self.raw_text().cloned(),
        };
        Ok(Stream::start(&self.conninfo, options).await?)
    }
}

#[async_trait]
impl TransactionStream for Stream {
    async fn next(&mut self) -> Result<Event> {
        Ok(Stream::next(self).await?)
    }

    fn try_next(&mut self) -> Result<Option<Event>> {
        Ok(Stream::try_next(self)?)
    }

    fn confirm(&mut self, durable: Durable) {
        Stream::confirm(self, durable.lsn);
    }

    fn request_position(&mut self) {
        Stream::request_position(self);
    }

    async fn close(self: Box<Self>) {
        Stream::close(*self).await;
    }
}
