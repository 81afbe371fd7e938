//! `datasync_writers`, whose one row records which sync writes each table.

use async_trait::async_trait;
use datasync_schema::Name;
use datasync_schema::dialect::spanner::{Spanner, WRITERS};
use datasync_sink::{Error, WriterRecord};
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::read::ConfiguredReadRequestBuilder;
use google_cloud_spanner::transaction::ReadWriteTransaction;
use google_cloud_spanner::value::Value;

use crate::SpannerSink;
use crate::client::{Body, all_rows, key_set, reading};
use crate::error::Trouble;

/// The key of the row.
const ID: i64 = 1;

pub fn create_table(dialect: Spanner) -> String {
    let body = match dialect {
        Spanner::GoogleSql => "(id INT64 NOT NULL, version INT64 NOT NULL, body STRING(MAX) NOT NULL) PRIMARY KEY (id)",
        Spanner::Postgres => {
            "(id bigint NOT NULL, version bigint NOT NULL, body character varying NOT NULL, PRIMARY KEY (id))"
        }
    };
    format!("CREATE TABLE IF NOT EXISTS {WRITERS} {body}")
}

fn the_row() -> ConfiguredReadRequestBuilder {
    reading(WRITERS, ["version", "body"], key_set([vec![Value::from(ID)]]))
}

fn parse(rows: &[Vec<Value>]) -> WriterRecord {
    let text = |at: usize| rows.first().and_then(|row| row[at].as_str()).unwrap_or_default();
    WriterRecord { version: text(0).parse().unwrap_or(0), text: text(1).into(), slots: Vec::new() }
}

struct Replacement {
    version: i64,
    text: String,
}

#[async_trait]
impl Body for Replacement {
    type Output = bool;

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<bool, Trouble> {
        let found = parse(&all_rows(transaction.execute_read(the_row().build()).await?).await?);
        let row = Mutation::new_insert_or_update_builder(WRITERS).set("id").to(ID);
        let row = row.set("version").to(self.version + 1).set("body").to(&self.text).build();
        transaction.buffer((found.version == self.version).then_some(row))?;
        Ok(found.version == self.version)
    }
}

impl SpannerSink {
    pub(crate) async fn read_writers(&mut self) -> Result<WriterRecord, Error> {
        if !self.catalog.contains_key(&Name::flat(WRITERS)) {
            self.look().await?;
        }
        if !self.catalog.contains_key(&Name::flat(WRITERS)) {
            return Ok(WriterRecord::default());
        }
        Ok(parse(&self.client.read(&format!("could not read table {WRITERS}"), the_row()).await?))
    }

    pub(crate) async fn store_writers(&self, version: i64, text: &str) -> Result<bool, Error> {
        self.client
            .transact(&format!("could not update table {WRITERS}"), Replacement { version, text: text.into() })
            .await
    }
}
