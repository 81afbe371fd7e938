//! A sync's settings.

use serde::{Deserialize, Serialize};

use crate::dialect::postgres::Postgres;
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetNames {
    /// Default actions keep the target's names as its readers know them.
    #[default]
    Stable,
    /// They keep them equal to the source's.
    Follow,
}

/// What the target keeps of a table's past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Mirror,
    /// A deleted row stays, and is marked.
    SoftDelete,
    /// Each change adds a row.
    Append,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What becomes of the types that a sink with its own can hold only in part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Types {
    #[default]
    Text,
    Native,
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
    /// Kinds of change, or `all`, and the role that has named them.
    #[serde(default)]
    pub auto_approve: Vec<String>,
    pub auto_approved_by: Option<String>,
    #[serde(default)]
    pub target_names: TargetNames,
    pub target_schema: Option<String>,
    #[serde(default)]
    pub except_tables: Vec<String>,
    #[serde(default)]
    pub recreate_views: bool,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub metadata: bool,
    pub source_id: Option<String>,
    #[serde(default)]
    pub types: Types,
    /// In bytes. It matters only at a sink that bills scans.
    pub daily_budget: Option<u64>,
    /// It grows with each `recover`, after which the source's WAL positions may be another server's.
    #[serde(default)]
    pub era: i64,
}

impl Settings {
    pub fn dialect(&self) -> Box<dyn Dialect> {
        match self.sink_kind {
            SinkKind::Postgres => Box::new(Postgres { schema: self.target_schema.clone() }),
            kind => kind.dialect(&self.sink_shown),
        }
    }

    /// The pattern that denies a column.
    pub fn denial(&self, table: &Name, column: &str) -> Option<&String> {
        self.deny_columns.iter().find(|pattern| matches(pattern, &[column, &table.name, &table.schema]))
    }

    /// Whether `schema.*` passes a table over by its name. `datasync._is_excepted` says the same.
    pub fn excepts(&self, table: &Name) -> bool {
        self.except_tables.iter().any(|pattern| matches(pattern, &[&table.name, &table.schema]))
    }

    pub fn auto_approves(&self, kind: &str) -> bool {
        self.auto_approve.iter().any(|listed| listed == "all" || listed == kind)
    }

    pub fn follows_names(&self) -> bool {
        self.target_names == TargetNames::Follow
    }
}

/// Matches the parts of a pattern from the right, in any letter case.
fn matches(pattern: &str, names: &[&str]) -> bool {
    pattern.rsplit('.').zip(names).all(|(part, name)| wildmatch::WildMatch::new_case_insensitive(part).matches(name))
}
