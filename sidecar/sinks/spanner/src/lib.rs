//! The Spanner sink.
//!
//! Rows go as mutations, one transaction at a time. Each transaction reads the sync's checkpoint row and writes the
//! next, which both fences an old sidecar and makes a repeat harmless (`checkpoint`). After an error that leaves a
//! commit in doubt, the engine connects again, claims a new epoch and reads how far it had come.

mod admin;
mod alter;
mod catalog;
mod checkpoint;
mod clear;
mod client;
mod compare;
mod error;
mod identity;
mod load;
mod mapping;
mod overlay;
mod scan;
mod tally;
mod value;
mod weight;
mod write;
mod writers;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::address::Address;
use datasync_schema::dialect::spanner::Spanner;
use datasync_schema::{Alter, Name, Row, SinkKind, Target, TargetTable};
use datasync_sink::{
    Access, Changes, Checkpoint, Difference, Error, ErrorKind, Layout, Limits, Load, Op, Sink, Tally, Weight,
    WriterRecord,
};

use crate::admin::Admin;
use crate::catalog::Catalog;
use crate::checkpoint::Mark;
use crate::client::Client;
use crate::identity::Identities;
use crate::write::Step;

struct SpannerSink {
    client: Client,
    admin: Admin,
    dialect: Spanner,
    /// The database as it was last described.
    catalog: Catalog,
    identities: Identities,
    /// The checkpoint row as this sink left it.
    mark: Mark,
    /// What the next commit is to write.
    pending: Vec<Step>,
    /// How often Spanner has found a piece of a load too large.
    halvings: u32,
}

pub async fn connect(access: Access<'_>) -> Result<Box<dyn Sink>, Error> {
    let database = match Address::parse(access.address) {
        Some(Ok(Address::Spanner(database))) => database,
        Some(Err(error)) => return Err(Error::new(ErrorKind::Refused, format!("invalid sink address: {error}"))),
        _ => return Err(Error::new(ErrorKind::Refused, "the sink's address is not a Spanner database's")),
    };
    let credentials = match database.emulator {
        Some(_) => google_cloud_auth::credentials::anonymous::Builder::new().build(),
        None => datasync_sink_google::credentials(access.secret)?.into(),
    };
    let admin = Admin::new(&database, credentials.clone())?;
    let client = Client::connect(&database, credentials).await?;
    let dialect = catalog::dialect(&client).await?;
    let (catalog, identities, mark, pending) = Default::default();
    Ok(Box::new(SpannerSink { client, admin, dialect, catalog, identities, mark, pending, halvings: 0 }))
}

#[async_trait]
impl Sink for SpannerSink {
    fn kind(&self) -> SinkKind {
        match self.dialect {
            Spanner::GoogleSql => SinkKind::Spanner,
            Spanner::Postgres => SinkKind::SpannerPostgres,
        }
    }

    fn limits(&self) -> Limits {
        Limits {
            capacity: Some(weight::CAPACITY),
            chunk_bytes: 4 << 20,
            most_rows: 20_000,
            idle_commit: Duration::from_secs(5),
            describe_interval: Duration::from_secs(1),
            keeps_connection: true,
            ..Limits::default()
        }
    }

    fn weigh(&self, layout: &Layout, op: &Op) -> Weight {
        // A table that isn't there is refused when it is written.
        self.catalog.get(&layout.table.name).map_or_else(Weight::default, |table| weight::of(table, op))
    }

    async fn fence(&mut self, sync: &str, epoch: i64) -> Result<Checkpoint, Error> {
        self.claim_checkpoint(sync, epoch).await
    }

    async fn interrupt(&mut self, sync: &str) -> Result<(), Error> {
        self.raise_epoch(sync).await
    }

    async fn forget(&mut self, sync: &str) -> Result<(), Error> {
        self.delete_checkpoint(sync).await
    }

    async fn writers(&mut self) -> Result<WriterRecord, Error> {
        self.read_writers().await
    }

    async fn replace_writers(&mut self, version: i64, text: &str) -> Result<bool, Error> {
        self.store_writers(version, text).await
    }

    async fn describe(&mut self, names: &[&Name]) -> Result<Target, Error> {
        self.look().await?;
        let families: HashSet<_> = names.iter().map(|name| name.family()).collect();
        let wanted = self.catalog.iter().filter(|(name, _)| families.contains(&name.family()));
        let tables = wanted.map(|(name, table)| (name.clone(), Arc::new(table.shape.clone()))).collect();
        Ok(Target { tables, ..Target::default() })
    }

    async fn has_rows(&mut self, table: &TargetTable, source_id: Option<&str>) -> Result<bool, Error> {
        Ok(self.count_up_to(&*self.table(&table.name)?, source_id, 1).await? > 0)
    }

    async fn alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        self.alter_once(plan, alters).await
    }

    async fn write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        let mut misses = Vec::with_capacity(batch.len());
        for changes in &batch {
            misses.push(self.stage(changes).await?);
        }
        Ok(misses)
    }

    fn takes_binary(&self, _: &Layout) -> bool {
        false
    }

    /// Google advises ten ranges for each of Spanner's nodes, and `copy_workers` is two by default.
    fn ranges_a_worker(&self, layout: &Layout) -> usize {
        if self.catalog.get(&layout.table.name).is_some_and(|table| !table.refers_to_itself) { 5 } else { 0 }
    }

    async fn load(&mut self, load: Load<'_>) -> Result<u64, Error> {
        self.load_rows(&load).await
    }

    async fn scan_keys(&mut self, layout: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error> {
        self.scan_keys(layout, after, limit).await
    }

    async fn compare(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        self.compare_rows(layout, rows).await
    }

    async fn compare_keyless(&mut self, load: Load<'_>, most: usize) -> Result<Tally, Error> {
        self.tally_rows(&load, most).await
    }

    async fn commit_durably(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit_pending(checkpoint).await
    }
}
