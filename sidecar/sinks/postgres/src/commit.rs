//! Commits rows with their checkpoint. A small batch goes in the same round trip, which is all that a sync that keeps up
//! has to do.

use datasync_sink::{Checkpoint, Error};

use crate::backend::Backend;
use crate::script::{Script, ScriptError};
use crate::sets::Batch;

impl Backend {
    /// Commits a batch that [needs no answer](Batch::needs_no_answer), with all that has been written before it.
    pub(crate) async fn write_and_commit(
        &mut self,
        batch: &Batch,
        checkpoint: Checkpoint,
        durably: bool,
    ) -> Result<(), Error> {
        // With no savepoint, a constraint's error undoes the whole transaction.
        if !self.target.in_transaction() {
            let guards = self.guards.for_batch(&self.target, &batch.changes).await?;
            let mut script = Script::commit(self, checkpoint, durably);
            for (guard, sets) in guards.iter().zip(&batch.sets) {
                script.write(guard, sets);
            }
            match script.run().await {
                Err(ScriptError::Constraint(_)) => {}
                outcome => return outcome.map(|_| self.checkpoint.note_commit(checkpoint)).map_err(Error::from),
            }
        }
        self.write_batch(batch).await?;
        self.commit(checkpoint, durably).await
    }

    pub(crate) async fn commit(&mut self, checkpoint: Checkpoint, durably: bool) -> Result<(), Error> {
        if let Err(error) = Script::commit(self, checkpoint, durably).run().await {
            // Its locks mustn't hold up the sidecar that has taken over. If the connection is lost, they are gone.
            if self.target.in_transaction() {
                self.target.roll_back().await.ok();
            }
            return Err(error.into());
        }
        self.checkpoint.note_commit(checkpoint);
        self.target.note_commit();
        Ok(())
    }
}
