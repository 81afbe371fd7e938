//! All that a session reaches outside itself.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::Lsn;
use datasync_sink::{Durable, Sink};
use datasync_source::Event;

use crate::catalog::{Catalog, Config};
use crate::copier::TableSource;
use crate::error::Result;

/// The source and the target of one sync.
#[async_trait]
pub trait Environment: Send + Sync {
    fn catalog(&self) -> Arc<dyn Catalog>;

    /// Where large chunks are spooled.
    fn spool_dir(&self) -> Arc<Path>;

    /// Connects to the target. `config` is corrected if the sink turns out to be of another dialect.
    async fn open_sink(&self, config: &mut Config) -> Result<Box<dyn Sink>>;

    /// Starts to read the slot, without the transactions that committed before `from`. Inserts into the relation
    /// `shape_table` are among each transaction's notes.
    async fn open_stream(&self, from: Lsn, shape_table: u32) -> Result<Box<dyn TransactionStream>>;

    /// Keeps the slot active while no stream is open, as a provider may drop one that looks abandoned.
    async fn hold_slot(&self) -> Infallible {
        std::future::pending().await
    }

    /// A way for jobs to read the source's tables. Dropping it closes their connections.
    fn open_tables(&self) -> Arc<dyn TableSource>;
}

/// The source's committed transactions, whole and in commit order. Dropping it closes the connection.
#[async_trait]
pub trait TransactionStream: Send {
    /// Waits for the next event. It is cancel-safe.
    async fn next(&mut self) -> Result<Event>;

    /// The next event, if one is at hand.
    fn try_next(&mut self) -> Result<Option<Event>>;

    /// Lets the slot advance to a checkpoint. Nothing else advances it.
    fn confirm(&mut self, durable: Durable);

    /// Asks the source where it is. An [`Event::Position`] follows, even if it hasn't moved.
    fn request_position(&mut self);

    /// Sends the last confirmation, and waits for the source to release the slot.
    async fn close(self: Box<Self>);
}
