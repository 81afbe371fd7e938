//! The table whose one row records which sync writes each table of the dataset.

use datasync_schema::dialect::bigquery::OWN;
use datasync_sink::{Error, ErrorKind, WriterRecord};
use serde_json::json;

use crate::BigQuery;
use crate::dataset::unless;
use crate::error::Cause;

fn name() -> String {
    format!("{OWN}writers")
}

impl BigQuery {
    pub(crate) async fn read_writers(&mut self) -> Result<WriterRecord, Error> {
        let name = name();
        if self.api.table(&name).await?.is_none() {
            return Ok(WriterRecord::default());
        } else if self.api.location.is_none() {
            self.api.locate_or_create().await?;
        }
        let sql = format!("SELECT version, body FROM {}", self.api.dialect.table(&name));
        let records =
            self.api.query_cached(&sql).await.map_err(self.api.could_not(format_args!("read table {name}")))?;
        let record = match &records[..] {
            [record] => {
                record.first().and_then(|version| version.as_ref()?.parse().ok()).zip(record.get(1).cloned().flatten())
            }
            _ => None,
        };
        let (version, text) =
            record.ok_or_else(|| Error::new(ErrorKind::Refused, format!("table {name} has been edited; drop it")))?;
        Ok(WriterRecord { version, text, slots: Vec::new() })
    }

    pub(crate) async fn drop_record(&self, version: i64) -> Result<(), Error> {
        let name = name();
        let table = self.api.dialect.table(&name);
        let drop = format!(
            "IF EXISTS (SELECT 1 FROM {table} WHERE version = {version}) THEN DROP TABLE IF EXISTS {table}; END IF;"
        );
        unless(Cause::NotFound, self.api.execute(&drop, &[]).await)
            .map_err(self.api.could_not(format_args!("drop table {name}")))?;
        Ok(())
    }

    /// Of two updates that overlap, BigQuery makes one wait or aborts it, and the next try then finds another version.
    pub(crate) async fn store_writers(&self, version: i64, text: &str) -> Result<bool, Error> {
        let name = name();
        let table = self.api.dialect.table(&name);
        let updating = || self.api.could_not(format!("update table {name}"));
        if version == 0 {
            // One statement makes the table with its row, so that writers which race can't make two.
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {table} DEFAULT COLLATE '' OPTIONS (description = 'Which datasync sync writes each table. Do not edit it') \
                 AS SELECT CAST(0 AS INT64) AS version, '' AS body"
            );
            self.api.execute(&create, &[]).await.map_err(updating())?;
            if self.api.table(&name).await?.is_some_and(|table| table.expires) {
                self.api.keep_for_good(&name).await?;
            }
        }
        let replace = format!(
            "UPDATE {table} SET version = {next}, body = @body WHERE version = {version};\n\
             SELECT version FROM {table} WHERE version = {next} AND body = @body;",
            next = version + 1
        );
        let body = json!({"name": "body", "parameterType": {"type": "STRING"}, "parameterValue": {"value": text}});
        Ok(!self.api.query(&replace, &[body]).await.map_err(updating())?.is_empty())
    }
}
