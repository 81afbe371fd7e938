//! Spaces the flushes to a sink that bills scans, and tells the account what each was for.

use datasync_schema::{Lsn, TableId};
use foldhash::HashSet;
use tokio::time::Instant;

use super::Committer;
use super::schedule::Pending;
use crate::bill::Cause;

/// The most WAL that the budget may hold back, where the slot has no lower limit.
const MOST_WAL: u64 = 10 << 30;

#[derive(Default)]
pub struct Pacing {
    pub wal_limit: Option<u64>,
    /// Why the next commit is made.
    pub cause: Cause,
    /// The rows that wait are a job's.
    pub is_for_job: bool,
    /// The tables whose targets have no key that the source lacks.
    pub exact_tables: HashSet<TableId>,
}

impl Committer {
    /// Whether the budget must give way. A slot keeps the WAL of up to two flushes, and that leaves it as much again.
    fn is_short_of_wal(&self) -> bool {
        self.durable.lsn > Lsn::ZERO
            && self.position.0 - self.durable.lsn.0
                > self.pacing.wal_limit.map_or(MOST_WAL, |limit| MOST_WAL.min(limit / 4))
    }

    /// What a flush of the rows that wait is expected to be billed for.
    pub fn flush_cost(&self) -> u64 {
        if self.limits.bills_scans { self.status.account().estimate(self.batch.targets()) } else { 0 }
    }

    /// When the budget allows a commit that is otherwise `due` then.
    pub(super) fn within_budget(&self, due: Instant) -> Instant {
        if !self.limits.bills_scans || self.cause_when_due() != Cause::Due {
            return due;
        }
        let cost = self.flush_cost();
        let mut account = self.status.account();
        let allowed = account.budget.due(cost);
        account.waits_until = (allowed > due && self.has_rows()).then_some(allowed);
        allowed.max(due)
    }

    pub(super) fn cause_when_due(&self) -> Cause {
        if self.pending() == Pending::FullBatch {
            Cause::FullBatch
        } else if self.is_short_of_wal() {
            Cause::Wal
        } else {
            Cause::Due
        }
    }

    /// Notes why the next commit is made, if there is one to make.
    pub fn note_cause(&mut self, cause: Cause) {
        if self.pending() != Pending::Nothing {
            self.pacing.cause = cause;
        }
    }

    pub fn set_exact_tables(&mut self, table_ids: HashSet<TableId>) {
        self.pacing.exact_tables = table_ids;
    }

    /// From here to the commit, the bill is the stream's, unless all that waits is a job's.
    pub(super) fn begin_flush(&self) {
        let has_job_alone = self.pacing.is_for_job || (self.uncommitted.is_written && self.batch.is_empty());
        if self.limits.bills_scans && !has_job_alone {
            self.status.account().begin_flush(self.batch.targets());
        }
    }

    pub(super) fn end_flush(&mut self) {
        let cause = std::mem::take(&mut self.pacing.cause);
        if self.limits.bills_scans {
            self.status.account().end_flush(cause);
        }
    }
}
