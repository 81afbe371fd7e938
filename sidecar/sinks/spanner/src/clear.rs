//! Empties tables of any size.
//!
//! Deleting a whole table is one mutation, but each of its index entries is another. Where those are too many, the rows
//! go in pieces first, under the last checkpoint. A crash among the pieces is harmless, as the clear is then replayed.

use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::RowScope;
use datasync_sink::{Error, ErrorKind};
use google_cloud_spanner::key::{Key, KeyRange, KeySet};
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;

use crate::catalog::Table;
use crate::checkpoint::Work;
use crate::client::{all_rows, key_set, reading};
use crate::error::Trouble;
use crate::{SpannerSink, weight};

/// The rows of a table that are a sync's: those of its `source_id`, which leads the key, or else all.
#[derive(Clone)]
pub struct OwnRows {
    pub table: Arc<Table>,
    pub source_id: Option<String>,
}

impl OwnRows {
    /// What all their keys begin with.
    pub fn prefix(&self) -> Key {
        Key::new(self.source_id.iter().map(|id| id.clone().into()).collect())
    }

    pub fn keys(&self) -> KeySet {
        if self.source_id.is_some() {
            KeyRange::closed_closed(self.prefix(), self.prefix()).into()
        } else {
            KeySet::all()
        }
    }
}

/// Deletes so many rows, or all.
struct Piece(OwnRows, Option<usize>);

#[async_trait]
impl Work for Piece {
    async fn prepare(&self, transaction: &ReadWriteTransaction) -> Result<(Vec<Mutation>, usize), Trouble> {
        let table = &self.0.table;
        let Some(rows) = &self.1 else { return Ok((vec![Mutation::delete(table.name(), self.0.keys())], 0)) };
        let read = reading(table.name(), table.names(&table.key), self.0.keys()).set_limit(*rows as i64);
        let keys = all_rows(transaction.execute_read(read.build()).await?).await?;
        let count = keys.len();
        Ok(((count > 0).then(|| Mutation::delete(table.name(), key_set(keys))).into_iter().collect(), count))
    }
}

impl SpannerSink {
    pub(crate) async fn count_up_to(
        &self,
        table: &Table,
        source_id: Option<&str>,
        most: usize,
    ) -> Result<usize, Error> {
        let name = self.dialect.quote(table.name());
        let own = RowScope::of_source(source_id).own(self.dialect.quoting()).unwrap_or_else(|| "true".into());
        let sql =
            format!("SELECT COUNT(*) FROM (SELECT 1 AS one FROM {name} AS t WHERE {own} LIMIT {most}) AS some_rows");
        let counted = self.client.query(&format!("could not read target table {}", table.name()), &sql).await;
        // It may have been dropped since it was described.
        let rows = counted.map_err(|error| {
            if matches!(error.kind, ErrorKind::Refused | ErrorKind::RowRefused) {
                Error { kind: ErrorKind::Altered, ..error }
            } else {
                error
            }
        })?;
        Ok(rows.first().and_then(|row| row.first()?.as_str()?.parse().ok()).unwrap_or(most))
    }

    /// Whether the index entries of `tables` can be deleted with `room` mutations.
    pub(crate) async fn can_clear(&self, tables: &[OwnRows], room: usize) -> Result<bool, Error> {
        let mut entries = 0;
        for OwnRows { table, source_id } in tables.iter().filter(|own| !own.table.indexes.is_empty()) {
            entries += self.count_up_to(table, source_id.as_deref(), room / table.indexes.len() + 1).await?
                * table.indexes.len();
        }
        Ok(entries <= room)
    }

    /// Deletes the rows of `tables`, which come parents first.
    pub(crate) async fn empty(&mut self, tables: &[OwnRows]) -> Result<(), Error> {
        for own @ OwnRows { table, .. } in tables.iter().rev() {
            let doing = format!("could not empty target table {}", table.name());
            let usual = (weight::CAPACITY.usual.cells / weight::of_delete(table)).max(1);
            let mut rows = (!table.indexes.is_empty()).then_some(usual);
            loop {
                match self.advance(&doing, self.mark.clone(), Some(Box::new(Piece(own.clone(), rows)))).await {
                    Ok(Some(deleted)) if rows.is_none_or(|rows| deleted < rows) => break,
                    Ok(_) => {}
                    // A cascade brings the index entries of other tables.
                    Err(error) if error.kind == ErrorKind::TooLarge && rows != Some(1) => {
                        rows = Some(rows.map_or(usual, |rows| rows / 2));
                    }
                    Err(error) => {
                        return Err(self
                            .reconsider(error, &tables.iter().map(|own| own.table.clone()).collect::<Vec<_>>())
                            .await);
                    }
                }
            }
        }
        Ok(())
    }
}
