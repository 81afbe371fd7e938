//! A plan: one numbered step in how a sync's tables go to the target.

use datasync_schema::{Action, Alter, Fit, FormatNumber, Lsn, NewJob, Route, TableId, TablePlan};
use serde::{Deserialize, Serialize};

use crate::hold::Step;

/// All that changes from one plan to the next. It is stored before any of it is done, and never altered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    #[serde(default)]
    pub format: FormatNumber,
    pub number: i64,
    /// The transaction whose rows commit with it.
    pub xid: Option<u64>,
    /// The plans of the tables that it changes.
    pub tables: Vec<TablePlan>,
    /// The tables that have left the sync.
    pub removed: Vec<TableId>,
    /// Each with the change that it is for.
    pub alters: Vec<(Alter, Option<i64>)>,
    pub jobs: Vec<NewJob>,
    /// The tables whose earlier jobs and rows have lost their purpose.
    pub ended: Vec<TableId>,
    /// The tables whose TRUNCATE is mirrored where it stands in the stream.
    pub cleared: Vec<TableId>,
    pub outcomes: Vec<Outcome>,
    /// The held tables that gain or lose steps, each with all that it then has.
    #[serde(default)]
    pub steps: Vec<(TableId, Vec<Step>)>,
    /// The tables whose hold ends.
    #[serde(default)]
    pub released: Vec<TableId>,
    #[serde(default)]
    pub retained: Vec<Retention>,
}

/// Rows that the source has removed, and that a plan keeps at the target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retention {
    pub table_id: TableId,
    /// Where the stream has their removal.
    pub lsn: Lsn,
    /// The OIDs of their partitions, if those were detached or dropped.
    pub partitions: Option<Vec<u32>>,
}

/// What became of a change that the plan closes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub id: i64,
    pub route: Route,
    pub fit: Fit,
    pub action: Option<Action>,
    /// The role whose `auto_approve` has decided it.
    #[serde(default)]
    pub approved_by: Option<String>,
    pub summary: String,
    pub detail: String,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
            && self.removed.is_empty()
            && self.alters.is_empty()
            && self.jobs.is_empty()
            && self.outcomes.is_empty()
            && self.steps.is_empty()
            && self.released.is_empty()
    }
}
