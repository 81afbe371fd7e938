//! Where a commit's rows wait: in a file, and then in query parameters or, if they are many, in a staging table.
//!
//! Every row has the same shape, so one load job serves all the tables of a commit. It is the number of its step and
//! an array `c` of strings: a head, then cells. A cell is `-` for NULL, or else `=` and its text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use datasync_schema::dialect::bigquery::OWN;
use datasync_sink::Error;
use gcp_bigquery_client::model::table::Table;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

use crate::BigQuery;
use crate::api::persist;
use crate::dataset::unless;
use crate::error::{Cause, Failure, spool};

/// The most bytes that go as parameters, where they take up to five times as many. A request may have 10 MB.
pub const INLINE: usize = 256 << 10;
const EXPIRY: Duration = Duration::from_secs(24 * 3600);
/// Each step has a partition, so that its statement is billed for its own rows only. Any more steps share one.
const PARTITIONS: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Line<C> {
    step: i64,
    c: C,
}

pub struct Stage(BufWriter<SpooledTempFile>);

pub fn cell(text: Option<Cow<str>>) -> String {
    text.map_or_else(|| "-".into(), |text| ["=", &text].concat())
}

/// The SQL for the text of the staged row `r`'s cell at `index`. A row may end early, and a staging table may have the
/// dataset's default collation.
pub fn cell_sql(index: usize) -> String {
    format!("SUBSTR(NULLIF(COLLATE(r.c[SAFE_OFFSET({})], ''), '-'), 2)", index + 1)
}

pub const HEAD_SQL: &str = "COLLATE(r.c[OFFSET(0)], '')";

/// What follows FROM to read a step's rows as `r`, from a staging table or else from the [`parameter`].
pub fn source(table: Option<&str>, step: i64) -> String {
    match table {
        Some(table) => format!("{table} AS r WHERE r.step = {step}"),
        None => format!("UNNEST(@step{step}) AS r"),
    }
}

pub fn parameter(step: i64, rows: &[Vec<String>]) -> Value {
    let row = |cells: &Vec<String>| {
        let cells: Vec<_> = cells.iter().map(|cell| json!({ "value": cell })).collect();
        json!({ "structValues": { "c": { "arrayValues": cells } } })
    };
    let cells = json!({ "name": "c", "type": { "type": "ARRAY", "arrayType": { "type": "STRING" } } });
    json!({
        "name": format!("step{step}"),
        "parameterType": { "type": "ARRAY", "arrayType": { "type": "STRUCT", "structTypes": [cells] } },
        "parameterValue": { "arrayValues": rows.iter().map(row).collect::<Vec<_>>() },
    })
}

impl Stage {
    pub fn new(directory: &Path) -> Self {
        Self(BufWriter::with_capacity(64 << 10, SpooledTempFile::new_in(INLINE, directory)))
    }

    pub fn push(&mut self, step: i64, cells: &[String]) -> Result<(), Error> {
        let written = serde_json::to_writer(&mut self.0, &Line { step, c: cells });
        written.map_err(io::Error::from).and_then(|()| self.0.write_all(b"\n")).map_err(spool)
    }

    /// The rows as parameters, if they are few enough.
    pub fn parameters(&mut self) -> io::Result<Option<Vec<Value>>> {
        self.0.flush()?;
        let file = self.0.get_mut();
        if file.is_rolled() {
            return Ok(None);
        }
        file.rewind()?;
        let mut steps: BTreeMap<i64, Vec<Vec<String>>> = BTreeMap::new();
        for line in BufReader::new(file).lines() {
            let line: Line<Vec<String>> = serde_json::from_str(&line?)?;
            steps.entry(line.step).or_default().push(line.c);
        }
        Ok(Some(steps.iter().map(|(step, rows)| parameter(*step, rows)).collect()))
    }
}

/// How the names of a sync's staging tables start.
pub fn staging_prefix(id: &str) -> String {
    format!("{OWN}stage_{id}_")
}

impl BigQuery {
    /// A name that no table has had.
    pub(crate) fn staging_name(&self) -> String {
        format!("{}{}_{:016x}", staging_prefix(&self.claim.id), self.claim.epoch, fastrand::u64(..))
    }

    /// The table is made first, so that it has its expiry whenever we die.
    pub(crate) async fn fill_staging(&self, name: &str, stage: Stage) -> Result<(), Failure> {
        let file = stage.0.into_inner().map_err(io::Error::from)?.into_file()?;
        let reference = json!({ "projectId": self.api.project(), "datasetId": self.api.dataset(), "tableId": name });
        let schema = json!({ "fields": [
            { "name": "step", "type": "INTEGER" },
            { "name": "c", "type": "STRING", "mode": "REPEATED" },
        ] });
        let range = json!({ "start": "0", "end": PARTITIONS.to_string(), "interval": "1" });
        let partitioning = json!({ "field": "step", "range": range });
        let expiry = (SystemTime::now() + EXPIRY).duration_since(UNIX_EPOCH).unwrap_or_default();
        let table = Table::deserialize(json!({
            "tableReference": reference,
            "schema": schema,
            "rangePartitioning": partitioning,
            "expirationTime": expiry.as_millis().to_string(),
        }));
        let table = table.map_err(|error| Failure::new(Cause::Invalid, error.to_string()))?;
        unless(Cause::Duplicate, persist(|| self.api.client.table().create(table.clone())).await)?;
        let load = json!({
            "destinationTable": reference,
            "schema": schema,
            "rangePartitioning": partitioning,
            "sourceFormat": "NEWLINE_DELIMITED_JSON",
            "createDisposition": "CREATE_NEVER",
            // A second job adds no rows to those of one that seemed to fail.
            "writeDisposition": "WRITE_TRUNCATE",
        });
        self.api.upload(load, &file).await
    }

    /// A table that stays is swept later.
    pub(crate) async fn drop_staging(&self, name: &str) {
        if let Err(error) = self.api.drop_table(name).await {
            tracing::warn!("{error}");
        }
    }

    /// Drops what earlier writers of this sync have left. A later one's tables aren't ours to judge.
    pub(crate) async fn sweep(&self) {
        let prefix = staging_prefix(&self.claim.id);
        let epoch = |name: &str| name.strip_prefix(&prefix)?.split_once('_')?.0.parse::<i64>().ok();
        let names = self.api.table_names().await.inspect_err(|error| tracing::warn!("{error}"));
        for name in names.unwrap_or_default() {
            if epoch(&name).is_some_and(|epoch| epoch < self.claim.epoch) {
                self.drop_staging(&name).await;
            }
        }
    }
}
