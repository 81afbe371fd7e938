//! Reading from the source: its replication stream, as whole transactions in commit order, and its tables, in chunks.

mod assemble;
pub mod chunk;
mod error;
mod event;
mod feedback;
pub mod partitions;
pub mod pgoutput;
mod protocol;
mod pump;
mod snapshot;
mod spool;
mod stream;
mod transaction;

pub use assemble::Assembler;
pub use datasync_schema::Lsn;
pub use error::Error;
pub use event::Event;
pub use snapshot::Snapshot;
pub use spool::{Spool, SpoolReader};
pub use stream::{Stream, StreamOptions};
pub use transaction::{Messages, Transaction};
