//! Writes a small batch and commits it in one pipeline, which is all that a sync that keeps up has to do.

use datasync_connect::{Failure, Pipeline};
use datasync_sink::{Checkpoint, Error};

use crate::backend::Backend;
use crate::bookkeeping::{self, ADVANCE, Advance, COMMITTING};
use crate::error::Context;
use crate::sets::{Batch, FEW};
use crate::write::is_about_rows;

impl Backend {
    /// Commits a batch that [needs no answer](Batch::needs_no_answer), with all that has been written before it.
    pub(crate) async fn write_and_commit(
        &mut self,
        batch: &Batch,
        checkpoint: Checkpoint,
        durably: bool,
    ) -> Result<(), Error> {
        if self.in_transaction || !self.try_at_once(batch, checkpoint, durably).await? {
            self.write_batch(batch).await?;
            self.end_transaction(checkpoint, durably).await?;
        }
        Ok(())
    }

    pub(crate) async fn commit(&mut self, checkpoint: Checkpoint, durably: bool) -> Result<(), Error> {
        match self.in_transaction {
            true => self.end_transaction(checkpoint, durably).await,
            false => self.try_at_once(&Batch::of(Vec::new()), checkpoint, durably).await.map(drop),
        }
    }

    /// Gives `false` if the target objects to the rows, and has rolled them back.
    async fn try_at_once(&mut self, batch: &Batch, checkpoint: Checkpoint, durably: bool) -> Result<bool, Error> {
        let guards = self.guards_of(&batch.changes).await?;
        let advance = Advance::new(self, checkpoint, durably);
        // The table that each step is about. The checkpoint comes first, as it makes the transaction's settings.
        let (mut pipeline, mut tables) = (Pipeline::default(), vec![None]);
        self.named.add(&mut pipeline, ADVANCE, &advance.parameters(), true).context(COMMITTING)?;
        for ((changes, sets), guard) in batch.changes.iter().zip(&batch.sets).zip(&guards) {
            let table = &changes.layout.table.name;
            pipeline.execute(&guard.name, &[]).context(COMMITTING)?;
            tables.push(Some(table));
            for statement in sets.plain() {
                let added =
                    self.named.add(&mut pipeline, &statement.sql, &statement.parameters(), statement.rows <= FEW);
                added.context(format_args!("could not write to target table {table}"))?;
                tables.push(Some(table));
            }
        }

        let Err(Failure { done, error }) = self.target.run(pipeline).await else {
            self.stored = checkpoint.lsn;
            return Ok(true);
        };
        self.named.forget();
        match tables.get(done) {
            Some(Some(_)) if is_about_rows(error.code()) => Ok(false),
            Some(Some(table)) => Err(error).context(format_args!("could not write to target table {table}")),
            Some(None) => Err(bookkeeping::not_advanced(&error)),
            None => Err(error).context(COMMITTING),
        }
    }
}
