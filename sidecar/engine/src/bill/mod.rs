//! What a sync has been billed for, and what that means for its next flush.
//!
//! Everything on the sink's meter counts in `status.billed_today`. Only what comes between [`Account::begin_flush`] and
//! its end is the stream's, and is held against the budget. A table is expected to cost what it did in its last flush.

mod budget;

use std::collections::BTreeMap;
use std::time::Duration;

use datasync_schema::list;
use datasync_sink::{Charge, Meter};
use tokio::time::Instant;

pub use self::budget::Budget;

/// What stands in for `daily_budget => 'none'` when failures are spaced.
const USUAL_BUDGET: u64 = 1 << 40;
/// The pauses after failures double up to this, or else to what a try costs.
const LONGEST_DOUBLING: Duration = Duration::from_secs(900);
const NAMED_TABLES: usize = 5;

/// Why rows are flushed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    Due,
    FullBatch,
    Wait,
    Wal,
    #[default]
    Other,
}

/// One sync's account. It outlasts sessions, and the catalog has a copy.
pub struct Account {
    pub meter: Meter,
    pub budget: Budget,
    /// What `status` says while the budget is overdrawn.
    pub overspending: Option<String>,
    /// Until when rows wait for the budget alone.
    pub waits_until: Option<Instant>,
    /// The bytes that the catalog has yet to hear of.
    pub unstored: u64,
    flush: Option<Flush>,
    /// What each target table cost in its last flush. Under no name, what one cost that had only the position.
    costs: BTreeMap<String, u64>,
    /// What each has cost since nothing was owed.
    debts: BTreeMap<String, u64>,
    /// The bytes since a flush or a job's chunk last went through.
    since_success: u64,
}

#[derive(Default)]
struct Flush {
    /// The bytes by table, and those that can't be told to be any one's.
    tables: BTreeMap<String, u64>,
    shared: u64,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            meter: Meter::default(),
            budget: Budget { limit: None, balance: 0.0, paid_at: Instant::now() },
            overspending: None,
            waits_until: None,
            unstored: 0,
            flush: None,
            costs: BTreeMap::new(),
            debts: BTreeMap::new(),
            since_success: 0,
        }
    }
}

impl Account {
    /// Whether there is nothing to store, as at a sink that bills nothing.
    pub fn is_blank(&self) -> bool {
        self.budget.limit.is_none() && self.unstored == 0 && self.costs.is_empty()
    }

    pub fn read_meter(&mut self) {
        for Charge { table, bytes } in self.meter.take() {
            self.unstored += bytes;
            self.since_success += bytes;
            if let Some(Flush { tables, shared }) = &mut self.flush {
                *table.and_then(|table| tables.get_mut(&table)).unwrap_or(shared) += bytes;
            }
        }
        self.overspending.take_if(|_| !self.budget.is_overdrawn(Instant::now()));
    }

    /// What a flush of these target tables is expected to cost.
    pub fn estimate<'t>(&self, tables: impl Iterator<Item = &'t str>) -> u64 {
        let cost = |table| self.costs.get(table).copied().unwrap_or(0);
        tables.map(cost).reduce(|sum, cost| sum + cost).unwrap_or_else(|| cost(""))
    }

    /// Notes that a flush begins, or goes on, with these target tables.
    pub fn begin_flush<'t>(&mut self, tables: impl Iterator<Item = &'t str>) {
        self.read_meter();
        let flush = self.flush.get_or_insert_default();
        for table in tables {
            flush.tables.entry(table.into()).or_default();
        }
    }

    /// Pays for the flush that is under way, if one is.
    pub fn end_flush(&mut self, cause: Cause) {
        self.read_meter();
        let Some(Flush { mut tables, shared }) = self.flush.take() else { return };
        if tables.is_empty() {
            tables.insert(String::new(), 0);
        }
        let share = shared / tables.len() as u64;
        let bytes = shared + tables.values().sum::<u64>();
        let now = Instant::now();
        self.budget.pay(bytes, now);
        for (table, own) in tables {
            *self.debts.entry(table.clone()).or_default() += own + share;
            self.costs.insert(table, own + share);
        }
        if self.budget.balance >= 0.0 {
            self.debts.clear();
        } else if self.budget.is_overdrawn(now) {
            self.overspending = self.explain(cause, bytes).or(self.overspending.take());
        }
        self.waits_until = None;
        self.since_success = 0;
    }

    fn explain(&self, cause: Cause, bytes: u64) -> Option<String> {
        let cause = match cause {
            Cause::Due if Some(bytes) <= self.budget.limit => return None,
            Cause::Due => "one flush costs more than that",
            Cause::FullBatch => "full batches can't wait",
            Cause::Wait => "calls of wait force flushes",
            Cause::Wal => "the slot must not keep more WAL",
            Cause::Other => "jobs, schema changes or failures force flushes",
        };
        let mut debts: Vec<_> = self.debts.iter().filter(|(table, _)| !table.is_empty()).collect();
        debts.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        let most = debts.first().map_or(0, |(_, bytes)| **bytes);
        let costly = debts.iter().take(NAMED_TABLES).filter(|(_, bytes)| **bytes >= most / 10).map(|(table, _)| table);
        let tables = if most > 0 {
            format!(" Most of it is for these target tables: {}.", list(costly, ", "))
        } else {
            String::new()
        };
        Some(format!("The sync overspends its daily_budget, as {cause}.{tables}"))
    }

    /// The bytes since a flush last went through, or since this was last called.
    pub fn take_recent(&mut self) -> u64 {
        self.read_meter();
        std::mem::take(&mut self.since_success)
    }

    /// Pays for a session that has failed, after so many `failures` before it, and gives the pause that its cost calls for.
    pub fn note_failure(&mut self, failures: u32) -> Duration {
        let wasted = self.take_recent();
        // What a flush costs that is cut short says nothing of the next.
        let costs = self.costs.clone();
        self.end_flush(Cause::Other);
        self.costs = costs;
        let earned = budget::time_for(wasted as f64, self.budget.limit.unwrap_or(0).max(USUAL_BUDGET));
        (earned * 2_u32.pow(failures.min(12))).min(LONGEST_DOUBLING).max(earned)
    }
}
