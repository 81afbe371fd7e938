//! The BigQuery sink.
//!
//! Changes are reduced to one staged row a key (`step`), and a transaction merges those into their tables (`merge`) as
//! it advances the sync's checkpoint (`checkpoint`, `commit`). A MERGE is billed for what it scans, so it is limited to
//! ranges of keys (`bounds`), and rows whose keys the table is known to lack are only inserted (`known`).
//!
//! The Storage Write API's own change capture is no alternative. It replaces whole rows, and so would wipe unchanged
//! TOAST values and retained columns, it has no fence, and its background job reads the whole table too.

mod alter;
mod api;
mod bill;
mod bounds;
mod checkpoint;
mod commit;
mod compare;
mod dataset;
mod error;
mod jobs;
mod keys;
mod known;
mod merge;
mod scan;
mod stage;
mod step;
mod table;
mod tokens;
mod value;
mod writers;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::address::Address;
use datasync_schema::{Alter, Name, Row, RowScope, SinkKind, Target, TargetTable};
use datasync_sink::{
    Access, Capacity, Changes, Checkpoint, Comparison, Difference, Error, ErrorKind, Layout, Limits, Load, Op, Sink,
    Tally, Weight, WriterRecord,
};

use crate::api::Api;
use crate::checkpoint::Claim;
use crate::commit::Open;
use crate::known::Known;
use crate::scan::Scans;

/// What an operation takes, besides its own size, while its table's changes are reduced.
const OVERHEAD: usize = 256;

struct BigQuery {
    api: Api,
    spool_dir: PathBuf,
    claim: Claim,
    open: Open,
    known: Known,
    scans: Scans,
}

pub async fn connect(access: Access<'_>) -> Result<Box<dyn Sink>, Error> {
    let Some(Ok(Address::BigQuery(dataset))) = Address::parse(access.address) else {
        return Err(Error::new(ErrorKind::Refused, "the sink's address is not of the form bigquery://project/dataset"));
    };
    let api = Api::new(dataset, access.secret, access.meter).await?;
    let spool_dir = access.spool_dir.to_owned();
    let (claim, known, scans) = Default::default();
    Ok(Box::new(BigQuery { api, open: Open::new(&spool_dir), spool_dir, claim, known, scans }))
}

#[async_trait]
impl Sink for BigQuery {
    fn kind(&self) -> SinkKind {
        SinkKind::Bigquery
    }

    fn limits(&self) -> Limits {
        let mebibytes = |count: usize| Weight { cells: 0, bytes: count << 20 };
        Limits {
            capacity: Some(Capacity { usual: mebibytes(48), most: mebibytes(64) }),
            chunk_bytes: 32 << 20,
            first_rows: 10_000,
            most_rows: 250_000,
            scan_rows: 50_000,
            idle_commit: Duration::from_secs(300),
            describe_interval: Duration::from_secs(2),
            keeps_connection: true,
            bills_scans: true,
            ..Limits::default()
        }
    }

    fn weigh(&self, _: &Layout, op: &Op) -> Weight {
        Weight { cells: 0, bytes: op.size() + OVERHEAD }
    }

    async fn fence(&mut self, sync: &str, epoch: i64) -> Result<Checkpoint, Error> {
        self.api.locate_or_create().await?;
        self.claim_checkpoint(sync, epoch).await?;
        self.roll_forward().await?;
        self.sweep().await;
        Ok(self.claim.state.checkpoint)
    }

    async fn interrupt(&mut self, sync: &str) -> Result<(), Error> {
        self.raise_epoch(sync).await
    }

    async fn forget(&mut self, sync: &str) -> Result<(), Error> {
        self.drop_own_tables(sync).await
    }

    async fn drop_writers(&mut self, version: i64) -> Result<(), Error> {
        self.drop_record(version).await
    }

    async fn writers(&mut self) -> Result<WriterRecord, Error> {
        self.read_writers().await
    }

    async fn replace_writers(&mut self, version: i64, text: &str) -> Result<bool, Error> {
        self.store_writers(version, text).await
    }

    async fn describe(&mut self, names: &[&Name]) -> Result<Target, Error> {
        self.api.describe(names).await
    }

    async fn has_rows(&mut self, table: &TargetTable, source_id: Option<&str>) -> Result<bool, Error> {
        self.api.has_rows(&table.name, &RowScope::of_source(source_id)).await
    }

    async fn alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        self.scans.clear();
        self.known.note_alters(alters);
        self.alter_once(plan, alters).await
    }

    async fn write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        self.stage_changes(&batch).await
    }

    fn takes_binary(&self, _: &Layout) -> bool {
        false
    }

    async fn watch_if_empty(&mut self, layout: &Layout) -> Result<bool, Error> {
        let name = &layout.table.name;
        let is_empty = !self.open.writes(&name.name) && !self.api.has_rows(name, &layout.scope).await?;
        if is_empty {
            self.known.watch(&name.name);
        }
        Ok(is_empty)
    }

    fn end_watch(&mut self, table: &Name) {
        self.known.end_watch(&table.name);
    }

    async fn load(&mut self, load: Load<'_>) -> Result<u64, Error> {
        self.commit_load(&load).await
    }

    async fn scan_keys(&mut self, layout: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error> {
        self.scans.next_keys(&self.api, layout, after, limit).await
    }

    async fn compare(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        self.compare_rows(layout, rows).await
    }

    async fn compare_all(&mut self, load: Load<'_>, most: usize) -> Result<Comparison, Error> {
        self.count_differences(&load, most).await
    }

    async fn compare_keyless(&mut self, load: Load<'_>, most: usize) -> Result<Tally, Error> {
        self.tally_rows(&load, most).await
    }

    async fn commit_durably(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit_changes(checkpoint).await
    }
}
