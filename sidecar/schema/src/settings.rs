//! A sync's settings.

use serde::{Deserialize, Serialize};

use crate::dialect::{Dialect, SinkKind};
use crate::name::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    Approve,
    Widen,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewColumns {
    Include,
    Ignore,
    RequireApproval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTruncate {
    Approve,
    Ignore,
    Mirror,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnBadValue {
    Fail,
    Quarantine,
}

/// A row of `datasync.sync`, without what may be secret.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Settings {
    pub id: i32,
    pub name: String,
    /// The database that it was made in.
    pub home: String,
    pub sink_kind: SinkKind,
    pub sink_shown: String,
    pub slot_name: String,
    /// Whether it has ever been started, and so records changes.
    pub recording: bool,
    pub policy: Policy,
    pub evolve_schema: bool,
    pub auto_create_table: bool,
    pub auto_backfill: bool,
    pub new_columns: NewColumns,
    pub deny_columns: Vec<String>,
    pub on_truncate: OnTruncate,
    pub on_bad_value: OnBadValue,
    pub guard: bool,
    pub copy_workers: usize,
    pub copy_rate: u64,
    pub flush_ms: u64,
}

impl Settings {
    pub fn dialect(&self) -> Box<dyn Dialect> {
        self.sink_kind.dialect(&self.sink_shown)
    }

    /// The pattern that denies a column. Its parts are matched from the right, in any letter case.
    pub fn denial(&self, table: &Name, column: &str) -> Option<&String> {
        let matches = |(part, name)| wildmatch::WildMatch::new_case_insensitive(part).matches(name);
        self.deny_columns
            .iter()
            .find(|pattern| pattern.rsplit('.').zip([column, &table.name, &table.schema]).all(matches))
    }
}
