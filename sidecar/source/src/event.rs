//! What a replication stream hands out.

use crate::{Lsn, Transaction};

#[derive(Debug)]
pub enum Event {
    Transaction(Transaction),
    /// Every transaction that committed before this position has been delivered. It is never below the start, an
    /// earlier position or an earlier transaction's `end_lsn`.
    Position(Lsn),
}
