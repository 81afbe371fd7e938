//! Writes a batch without the rows that the target refuses, and puts those off or quarantines them.
//!
//! What is refused is halved, in the source's order, so one such row takes two tries for each doubling of the batch. On
//! PostgreSQL each try is a savepoint, and the transaction stays whole. A sink with a capacity can only try by
//! committing, so it is parted between transactions where that is possible.

use std::sync::Arc;

use datasync_schema::{Layout, Op, Row, SourceOp, TableId};
use datasync_sink::Checkpoint;

use super::Committer;
use super::batch::{Batch, TableOps};
use crate::catalog::Job;
use crate::copier::Copier;
use crate::error::{Error, ErrorKind, Result};

type Entry = (TableId, Arc<Layout>, SourceOp);

impl Committer {
    pub(super) async fn sift(&mut self, tables: Vec<TableOps>, copier: &mut Copier) -> Result<()> {
        let entries = tables.into_iter().flat_map(|TableOps { table_id, layout, ops }| {
            ops.into_iter().map(move |op| (table_id, layout.clone(), op))
        });
        let mut entries: Vec<Entry> = entries.collect();
        entries.sort_by_key(|(.., op)| (op.stamp.lsn, op.stamp.ordinal));
        let mut rest = vec![&entries[..]];
        while let Some(part) = rest.pop() {
            match (self.try_part(part, copier).await, part) {
                (Err(error), [(table_id, layout, refused)]) if error.kind == ErrorKind::RowRefused => {
                    let Some(row) = refused.op.new_row() else { return Err(error.of_table(*table_id).past_sifting()) };
                    self.leave_out((*table_id, layout, row), error, None, copier).await?;
                    // The row has left its old key, whether or not it gets to the new one.
                    let has_moved = |old: &&Row| {
                        !layout.appends() && (layout.key.is_empty() || layout.key_of(old) != layout.key_of(row))
                    };
                    if let Some(old) = refused.op.old_row().filter(has_moved) {
                        let delete =
                            (*table_id, layout.clone(), SourceOp { op: Op::Delete(old.clone()), stamp: refused.stamp });
                        self.try_part(&[delete], copier)
                            .await
                            .map_err(|error| error.of_table(*table_id).past_sifting())?;
                    }
                }
                (Err(error), _) if error.kind == ErrorKind::RowRefused => {
                    let (first, second) = part.split_at(middle(part));
                    rest.extend([second, first]);
                }
                (outcome, _) => outcome?,
            }
        }
        Ok(())
    }

    /// Leaves out a row of `job`, or else of the stream, that the target has refused.
    pub async fn leave_out(
        &mut self,
        (table_id, layout, row): (TableId, &Layout, &Row),
        error: Error,
        job: Option<&Job>,
        copier: &mut Copier,
    ) -> Result<()> {
        if copier.queue().may_put_off(table_id, layout, job, &error) {
            let key = (!layout.key.is_empty()).then(|| layout.to_source_key(&layout.key_of(row)));
            copier.note_stale(table_id, Vec::from_iter(key));
            copier.queue_refetches().await?;
        } else if self.may_quarantine() {
            self.transformer.refuse(table_id, layout, row, error.full_text()).await?;
        } else {
            return Err(error.of_table(table_id).past_sifting());
        }
        self.keep_sifting();
        Ok(())
    }

    async fn try_part(&mut self, part: &[Entry], copier: &mut Copier) -> Result<()> {
        let Some((.., last)) = part.last() else { return Ok(()) };
        let mut batch = Batch::default();
        part.iter().for_each(|(table_id, layout, op)| batch.add(*table_id, layout, op.clone()));
        let counted = self.uncommitted.streamed_rows;
        let mut outcome = self.hand_over(batch.take(), true, copier).await;
        if outcome.is_ok() && self.limits.capacity.is_some() {
            let checkpoint =
                Checkpoint { lsn: last.stamp.lsn, ordinal: last.stamp.ordinal + 1, plan: self.durable.plan };
            outcome = self.commit_at_sink(checkpoint).await;
            self.advance_to(self.durable.lsn);
        }
        if outcome.is_err() {
            self.uncommitted.streamed_rows = counted;
        }
        outcome
    }
}

/// Where to halve: at the start of the transaction that is nearest to the middle, or there if they are all of one.
fn middle(part: &[Entry]) -> usize {
    let starts = (1..part.len()).filter(|&index| part[index].2.stamp.lsn != part[index - 1].2.stamp.lsn);
    starts.min_by_key(|index| index.abs_diff(part.len() / 2)).unwrap_or(part.len() / 2)
}
