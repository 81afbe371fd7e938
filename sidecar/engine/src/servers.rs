//! The real source and target of a sync.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::Lsn;
use datasync_sink::Sink;

use crate::catalog::{Catalog, Config};
use crate::copier::TableSource;
use crate::environment::{Environment, TransactionStream};
use crate::error::Result;
use crate::options::Options;
use crate::pg::{PgCatalog, PgTables};
use crate::sinks;

pub struct Servers {
    pub options: Arc<Options>,
    pub catalog: Arc<PgCatalog>,
}

#[async_trait]
impl Environment for Servers {
    fn catalog(&self) -> Arc<dyn Catalog> {
        self.catalog.clone()
    }

    fn spool_dir(&self) -> Arc<Path> {
        self.options.spool_dir.clone()
    }

    async fn open_sink(&self, config: &mut Config) -> Result<Box<dyn Sink>> {
        sinks::open(&self.options, &self.catalog, config).await
    }

    async fn open_stream(&self, from: Lsn, shape_table: u32) -> Result<Box<dyn TransactionStream>> {
        Ok(Box::new(self.catalog.open_stream(from, shape_table, self.spool_dir()).await?))
    }

    async fn hold_slot(&self) -> Infallible {
        self.catalog.hold_slot(self.spool_dir()).await
    }

    fn open_tables(&self) -> Arc<dyn TableSource> {
        Arc::new(PgTables::new(self.catalog.clone()))
    }
}
