//! Hands the batch to the sink, and tells whose error it is if the sink refuses.

use datasync_schema::mentions;
use datasync_sink::Checkpoint;

use super::Committer;
use super::batch::TableOps;
use crate::copier::Copier;
use crate::error::{Error, Result};

impl Committer {
    /// Transforms the batch and hands it to the sink, which doesn't commit it.
    pub(super) async fn write(&mut self, copier: &mut Copier) -> Result<()> {
        self.begin_flush();
        let tables = self.batch.take();
        if self.is_sifting() {
            self.held_keys.store().await?;
            return self.sift(tables, copier).await;
        }
        // The target is at work meanwhile.
        self.hand_over(tables, false, copier).await?;
        self.held_keys.store().await
    }

    /// If it `is_trial`, the sink says at once whether it refuses a row.
    pub(super) async fn hand_over(&mut self, tables: Vec<TableOps>, is_trial: bool, copier: &mut Copier) -> Result<()> {
        let mut table_ids = Vec::new();
        let mut batch = Vec::new();
        for TableOps { table_id, layout, ops } in tables {
            let (mut changes, stale_keys) =
                self.transformer.changes(table_id, layout, ops).await.map_err(|error| error.of_table(table_id))?;
            copier.note_stale(table_id, stale_keys);
            changes.is_exact = self.pacing.exact_tables.contains(&table_id);
            if !changes.ops.is_empty() {
                self.uncommitted
                    .tables
                    .extend(self.limits.capacity.map(|_| (table_id, changes.layout.table.name.clone())));
                table_ids.push(table_id);
                batch.push(changes);
            }
        }
        if !batch.is_empty() {
            self.uncommitted.is_written = true;
            self.uncommitted.streamed_rows += batch.iter().map(|changes| changes.ops.len()).sum::<usize>();
            let layouts: Vec<_> = batch.iter().map(|changes| changes.layout.clone()).collect();
            let written = if is_trial { self.sink.try_write(batch).await } else { self.sink.write(batch).await };
            for ((table_id, layout), missed) in
                table_ids.into_iter().zip(layouts).zip(written.map_err(|error| self.blame(error))?)
            {
                if !missed.is_empty() && !copier.queue().will_read_all(table_id) {
                    copier.note_stale(table_id, missed.iter().map(|key| layout.to_source_key(key)).collect());
                }
            }
        }
        copier.queue_refetches().await
    }

    pub(super) async fn commit_at_sink(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.durable = self.sink.commit(checkpoint).await.map_err(|error| self.blame(error))?;
        self.uncommitted.tables.clear();
        Ok(())
    }

    /// An error of a whole commit is a table's own if the commit has no other, or the target's words name no other.
    pub(super) fn blame(&mut self, error: datasync_sink::Error) -> Error {
        let error = Error::from(error);
        let mut tables = std::mem::take(&mut self.uncommitted.tables);
        tables.sort();
        tables.dedup();
        if tables.len() > 1 {
            let words = error.full_text().split_once(": ").unwrap_or_default().1;
            tables.retain(|(_, name)| mentions(words, &name.name));
        }
        match tables[..] {
            [(table_id, _)] if error.culprit.is_none() => error.of_table(table_id),
            _ => error,
        }
    }
}
