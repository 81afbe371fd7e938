//! Empties tables of any size.
//!
//! Deleting a whole table is one mutation, but each of its index entries is another. Where those are too many, the rows
//! go in pieces first, under the last checkpoint. A crash among the pieces is harmless, as the clear is then replayed.

use std::sync::Arc;

use async_trait::async_trait;
use datasync_sink::{Error, ErrorKind};
use google_cloud_spanner::key::KeySet;
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;

use crate::catalog::Table;
use crate::checkpoint::Work;
use crate::client::{all_rows, key_set, reading};
use crate::error::Trouble;
use crate::{SpannerSink, weight};

/// Deletes so many rows, or all.
struct Piece(Arc<Table>, Option<usize>);

#[async_trait]
impl Work for Piece {
    async fn prepare(&self, transaction: &ReadWriteTransaction) -> Result<(Vec<Mutation>, usize), Trouble> {
        let Self(table, Some(rows)) = self else {
            return Ok((vec![Mutation::delete(self.0.name(), KeySet::all())], 0));
        };
        let read = reading(table.name(), table.names(&table.key), KeySet::all()).set_limit(*rows as i64);
        let keys = all_rows(transaction.execute_read(read.build()).await?).await?;
        let count = keys.len();
        Ok(((count > 0).then(|| Mutation::delete(table.name(), key_set(keys))).into_iter().collect(), count))
    }
}

impl SpannerSink {
    pub(crate) async fn count_up_to(&self, table: &Table, most: usize) -> Result<usize, Error> {
        let name = self.dialect.quote(table.name());
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 AS one FROM {name} LIMIT {most}) AS some_rows");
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
    pub(crate) async fn can_clear(&self, tables: &[Arc<Table>], room: usize) -> Result<bool, Error> {
        let mut entries = 0;
        for table in tables.iter().filter(|table| !table.indexes.is_empty()) {
            entries += self.count_up_to(table, room / table.indexes.len() + 1).await? * table.indexes.len();
        }
        Ok(entries <= room)
    }

    /// Deletes the rows of `tables`, which come parents first.
    pub(crate) async fn empty(&mut self, tables: &[Arc<Table>]) -> Result<(), Error> {
        for table in tables.iter().rev() {
            let doing = format!("could not empty target table {}", table.name());
            let usual = (weight::CAPACITY.usual.cells / weight::of_delete(table)).max(1);
            let mut rows = (!table.indexes.is_empty()).then_some(usual);
            loop {
                match self.advance(&doing, self.mark.clone(), Some(Box::new(Piece(table.clone(), rows)))).await {
                    Ok(Some(deleted)) if rows.is_none_or(|rows| deleted < rows) => break,
                    Ok(_) => {}
                    // A cascade brings the index entries of other tables.
                    Err(error) if error.kind == ErrorKind::TooLarge && rows != Some(1) => {
                        rows = Some(rows.map_or(usual, |rows| rows / 2));
                    }
                    Err(error) => return Err(self.reconsider(error, tables).await),
                }
            }
        }
        Ok(())
    }
}
