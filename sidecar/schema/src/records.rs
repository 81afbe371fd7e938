//! Rows of the `datasync` catalog, as both the extension and the sidecar read them from JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::dialect::{Dialect, SinkKind};
use crate::facts::Facts;
use crate::format::Numbered;
use crate::name::Name;
use crate::shape::Shape;
use crate::sync_table::SyncTable;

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

/// A row of `datasync.shape`. `before` and `facts` count from the start of its transaction.
#[derive(Clone, Debug, Deserialize)]
pub struct ShapeRow {
    pub id: i64,
    pub sync_id: i32,
    pub table_id: i32,
    pub xid: u64,
    /// With `table_name`, the table's name, or the last that it had.
    pub schema_name: String,
    pub table_name: String,
    pub before: Option<Shape>,
    pub after: Option<Shape>,
    pub facts: Facts,
}

impl ShapeRow {
    pub fn name(&self) -> Name {
        Name::new(self.schema_name.clone(), self.table_name.clone())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    Approved,
    Rejected,
    Applied,
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Add,
    Adopt,
    Drop,
    Keep,
    Mirror,
    NewColumn,
    NewTable,
    Relax,
    Rename,
    Retain,
    Retype,
    Widen,
}

impl Action {
    /// Whether it destroys data at the target, and so needs `confirm`.
    pub fn destroys(self) -> bool {
        matches!(self, Self::Adopt | Self::Drop | Self::Mirror | Self::Retype)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a person said about a change, if anything yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    pub status: Status,
    pub action: Option<Action>,
    pub target_column: Option<String>,
    pub target_table: Option<Name>,
    pub backfill: Option<bool>,
    /// Why the last try at it failed. While this is set, the sidecar doesn't alter the target for it.
    pub obstacle: Option<String>,
}

/// An open row of `datasync.change`.
#[derive(Clone, Debug, Deserialize)]
pub struct ChangeRow {
    pub id: i64,
    pub table_id: i32,
    /// The transaction that made it, or in which the sidecar found it.
    pub xid: u64,
    pub unseen: bool,
    /// The sidecar found it at the stream's position.
    pub reached: bool,
    /// The stream has passed it, and its column is withheld.
    pub held: bool,
    pub summary: String,
    #[serde(deserialize_with = "Numbered::read")]
    pub body: Change,
    #[serde(flatten)]
    pub decision: Decision,
}

/// A change as it is inserted.
#[derive(Clone, Debug, Serialize)]
pub struct NewChange<'a> {
    pub sync_id: i32,
    pub table_id: i32,
    pub xid: u64,
    pub relation: &'a Name,
    pub column_name: Option<&'a str>,
    pub class: crate::change::Class,
    pub summary: String,
    pub body: Numbered<&'a Change>,
    pub unseen: bool,
    pub reached: bool,
    pub held: bool,
}

impl<'a> NewChange<'a> {
    pub fn new(sync_table: &SyncTable, xid: u64, relation: &'a Name, body: &'a Change, unseen: bool) -> Self {
        let note = if unseen { " (no trigger saw this)" } else { "" };
        Self {
            sync_id: sync_table.sync_id,
            table_id: sync_table.id,
            xid,
            relation,
            column_name: body.column().map(|column| column.name.as_str()),
            class: body.class(),
            summary: format!("{}{note}", body.summary(relation)),
            body: Numbered::new(body),
            unseen,
            reached: false,
            held: false,
        }
    }
}
