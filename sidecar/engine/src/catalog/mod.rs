//! The `datasync` catalog at the source, as the engine sees it.
//!
//! Each part of a session holds only the trait that it needs. Every call is one transaction at the source, so a crash
//! falls between two calls, and the session, its readers and the worker can share one connection.

mod findings;
mod records;

use std::sync::MutexGuard;

use async_trait::async_trait;
use datasync_schema::{
    Answer, ChangeRow, ColumnId, Expression, Lsn, Name, NewChange, Row, Shape, ShapeRow, SourceLocale, TableId,
    TablePlan, Target, Type, Warnings,
};
use datasync_source::Snapshot;
use foldhash::HashSet;

pub use self::findings::{Findings, LISTED, Mismatch};
pub use self::records::{
    Config, Cursor, Heartbeat, Identity, Job, JobProgress, KeyRange, Origin, Slot, Standing, SyncState, WaitAnswer,
};
use crate::bill::Account;
use crate::error::{Culprit, Error, Result};
use crate::hold::Hold;
use crate::plan::Plan;
use crate::quarantine::{Balance, Ledger};

/// All of one sync's catalog.
pub trait Catalog:
    ChangeCatalog + HoldCatalog + JobCatalog + PlanCatalog + SlotCatalog + StatusCatalog + ValueCatalog + WriterCatalog
{
}

/// Shapes, changes and decisions, for the gate.
#[async_trait]
pub trait ChangeCatalog: Send + Sync {
    /// The shape rows from before the origin that no plan has taken in, oldest first.
    async fn early_shapes(&self) -> Result<Vec<ShapeRow>>;

    /// The shape rows that come of what the transaction `xid` has observed, oldest first. It must be visible.
    async fn observed_shapes(&self, xid: u64) -> Result<Vec<ShapeRow>>;

    /// Has the sync's tables, or one, compared with the live catalog. What it finds comes by the stream.
    /// Gives false if a lock was in the way.
    async fn check_shapes(&self, table_id: Option<TableId>) -> Result<bool>;

    /// A table as it is now, and those of `types` that still exist.
    async fn live(&self, relid: u32, types: &[(u32, i32)]) -> Result<(Option<Shape>, Vec<Type>)>;

    /// Waits until a streamed transaction is visible, which can be later, and gives its 64-bit id.
    async fn await_visible(&self, xid: u32) -> Result<u64>;

    /// The open changes of the transaction `xid`, with those that are withheld and those that no trigger saw.
    /// Those in a held table's steps are left out.
    async fn changes(&self, xid: u64) -> Result<Vec<ChangeRow>>;

    /// The open changes that no trigger saw, and that the stream can't show either.
    async fn silent_changes(&self) -> Result<Vec<ChangeRow>> {
        Ok(self.changes(0).await?.into_iter().filter(|row| row.unseen && row.body.is_silent()).collect())
    }

    /// The open changes of the tables that are held.
    async fn changes_of_held(&self) -> Result<Vec<ChangeRow>>;

    /// Inserts a change that capture didn't record.
    async fn record(&self, change: &NewChange<'_>) -> Result<()>;

    /// Moves a change that was found in the live catalog to the earlier transaction in which the stream shows it.
    async fn backdate(&self, id: i64, xid: u64) -> Result<()>;

    /// Deletes a change that repeats what an earlier transaction has already brought.
    async fn delete_change(&self, id: i64) -> Result<()>;

    /// Notes why a change can't be carried out. It is reopened if it `must_reopen`, or if a person named its DDL.
    async fn note_failure(&self, id: i64, reason: &str, must_reopen: bool) -> Result<()>;
}

/// Held tables, and the keys that have changed in them.
#[async_trait]
pub trait HoldCatalog: Send + Sync {
    async fn holds(&self) -> Result<Vec<Hold>>;

    /// Holds the tables whose changes wait, as `detail` says, if the sync keeps enough WAL for them or it `is_urgent`.
    /// Says whether it did.
    async fn hold_blocking(&self, table_ids: &[TableId], detail: &str, is_urgent: bool) -> Result<bool>;

    /// The same for the table that an error is to blame on. It is remembered, in case that comes to be due.
    async fn hold_failing(&self, culprit: Option<&Culprit>, detail: &str) -> Result<bool>;

    /// Says what a table that is held for a change waits for.
    async fn set_hold_detail(&self, table_id: TableId, detail: &str) -> Result<()>;

    /// Notes keys, each with whether it was deleted. `None` stands for keys that can't be noted.
    async fn note_keys(&self, table_id: TableId, keys: Option<&[(Row, bool)]>) -> Result<()>;

    /// The next noted keys in the catalog's own order; only the deleted ones, if they `must_be_deleted`.
    async fn noted_keys(
        &self,
        table_id: TableId,
        after: Option<&[String]>,
        limit: usize,
        must_be_deleted: bool,
    ) -> Result<Vec<Vec<String>>>;
}

/// Settings, plans, and the description of the target.
#[async_trait]
pub trait PlanCatalog: Send + Sync {
    async fn config(&self) -> Result<Config>;

    /// The same, or an error if the sync has been stopped.
    async fn started_config(&self) -> Result<Config> {
        let config = self.config().await?;
        if matches!(config.state, SyncState::Stopped | SyncState::Failed) { Err(Error::stopped()) } else { Ok(config) }
    }

    async fn locale(&self) -> Result<SourceLocale>;

    /// The tables' plans as of the last finished plan.
    async fn table_plans(&self) -> Result<Vec<TablePlan>>;

    /// The number of the last finished plan, and the next plan if it is stored.
    async fn last_plan(&self) -> Result<(i64, Option<Plan>)>;

    async fn store_plan(&self, plan: &Plan) -> Result<()>;

    /// Deletes a plan of which nothing has been carried out.
    async fn abandon_plan(&self, plan: &Plan) -> Result<()>;

    /// Puts a stored plan into force, closing its changes and queueing its jobs. A second call does nothing.
    async fn finish_plan(&self, plan: &Plan) -> Result<()>;

    /// The names that the synced tables `only`, or all of them, may come to have at the target.
    async fn wanted_names(&self, only: Option<&[TableId]>) -> Result<Vec<Name>>;

    /// Stores the tables and all the types of `found`, and forgets the tables that are `gone`; or all others, if `whole`.
    async fn store_target(&self, found: &Target, gone: &[Name], whole: bool) -> Result<()>;

    /// Takes the tables that are no longer carried out of the publication, as far as they aren't busy.
    async fn unpublish(&self) -> Result<()>;
}

/// Jobs and their progress.
#[async_trait]
pub trait JobCatalog: Send + Sync {
    /// Those that are queued or running, oldest first.
    async fn open_jobs(&self) -> Result<Vec<Job>>;

    /// The tables whose targets have rows that a job has found to be extra, or has yet to delete.
    async fn unpruned_tables(&self) -> Result<HashSet<TableId>>;

    /// The tables whose hold has ended, and whose job has yet to bring what they have missed.
    async fn tables_catching_up(&self) -> Result<HashSet<TableId>>;

    /// Marks a job as running. Its counts start over if it starts `afresh`.
    async fn start_job(&self, id: i64, afresh: bool) -> Result<()>;

    /// Says what a running job is waiting for, as a phrase that follows "is".
    async fn job_waits(&self, id: i64, detail: &str) -> Result<()>;

    async fn advance_job(&self, progress: &JobProgress) -> Result<()>;

    /// The same for chunks that may be written again, so a crash of the source may undo it.
    async fn advance_job_async(&self, progress: &JobProgress) -> Result<()> {
        self.advance_job(progress).await
    }

    async fn fail_job(&self, id: i64, detail: &str) -> Result<()>;

    /// Has a table read again that a crash of the target may have emptied, unless a job is about to anyway.
    async fn refill(&self, table_id: TableId) -> Result<()>;

    /// Has the rows with these keys read again: by the job `waiting`, if it then has no more than `most`, or a new one.
    async fn refetch(&self, table_id: TableId, keys: &[Row], waiting: Option<i64>, most: usize) -> Result<()>;
}

/// Computed values, and those that the target couldn't hold.
#[async_trait]
pub trait ValueCatalog: Send + Sync {
    /// Has the source evaluate an expression for the arguments of a [`Question`](datasync_schema::Question).
    async fn derive(&self, expression: &Expression, arguments: &str) -> Result<Vec<Answer>>;

    /// The expression that a generated column has now, if it is still there.
    async fn generated(&self, relid: u32, column: ColumnId) -> Result<Option<Expression>>;

    /// The tables that have values in the quarantine.
    async fn quarantined(&self) -> Result<HashSet<TableId>>;

    /// Takes in a table's ledger.
    async fn quarantine(&self, table_id: TableId, ledger: &Ledger<'_>) -> Result<Balance>;

    /// The keys of the table's rows that the target has refused.
    async fn refused_keys(&self, table_id: TableId) -> Result<HashSet<Row>>;
}

/// The replication slot and the publication, and where the source's WAL stands.
#[async_trait]
pub trait SlotCatalog: Send + Sync {
    /// Fails if the slot no longer has every change. A lost one is never made again, as that would hide the gap.
    async fn check_slot(&self) -> Result<()>;

    /// Fails if the publication no longer sends all that the sync needs, or if its owner may no longer read that.
    async fn check_publication(&self) -> Result<()>;

    /// The sync's origin. At the first start this makes the publication and then the slot, which may take long.
    async fn origin(&self) -> Result<Origin>;

    /// Takes the slot over from whatever session has it: an earlier one's, whose epoch is over.
    async fn slot(&self) -> Result<Slot>;

    /// Gives a new epoch. Every epoch of a promoted server is later than any of the server that it replaced.
    async fn next_epoch(&self) -> Result<i64>;

    /// Notes that the sync goes on in the server's present history.
    async fn follow_timeline(&self) -> Result<()>;

    /// After a `recover`, queues a job that reads each table again.
    async fn finish_recovery(&self) -> Result<()>;

    /// A position that is after all that has committed, and that the stream will reach, as it is flushed.
    async fn current_position(&self) -> Result<Lsn>;

    async fn snapshot(&self) -> Result<Snapshot>;
}

/// What `datasync.status` and `datasync.wait` learn from the sidecar.
#[async_trait]
pub trait StatusCatalog: Send + Sync {
    fn sync(&self) -> &Identity;

    /// What the next heartbeat or answer will say.
    fn heartbeat(&self) -> MutexGuard<'_, Heartbeat>;

    fn account(&self) -> MutexGuard<'_, Account>;

    /// Stores the account, if the sink has been billed since it last was.
    async fn store_account(&self) -> Result<()>;

    /// Moves the sync to a state. Gives false if a person has stopped it.
    async fn move_to(&self, state: SyncState, detail: Option<&str>) -> Result<bool>;

    /// Shows what the sidecar is trying again or waiting for.
    async fn set_trouble(&self, trouble: Option<&str>) -> Result<()>;

    async fn set_warnings(&self, warnings: &Warnings) -> Result<()>;

    /// Stores what an error quotes for those who may read its table, and gives the words that anyone may see.
    async fn note_error(&self, error: Error) -> Result<String>;

    /// Notes that the stream is closed, so that `status` can tell if something else moves the slot.
    async fn note_stream_closed(&self) -> Result<()>;

    /// The latest call of `wait`. What was committed before that call is visible to whatever is read after this.
    async fn ticket(&self) -> Result<i64>;

    /// Answers the calls of `wait` up to `ticket`.
    async fn answer(&self, ticket: i64, answer: WaitAnswer) -> Result<()>;
}

/// What the source knows that bears on which sync writes a target table.
#[async_trait]
pub trait WriterCatalog: Send + Sync {
    async fn standing(&self) -> Result<Standing>;

    /// Notes that the sync's tables are recorded, so that it comes to share no others.
    async fn end_sharing(&self) -> Result<()>;

    /// Notes that what `take_over` asked for these tables has been done.
    async fn taken_over(&self, table_ids: &[TableId]) -> Result<()>;
}
