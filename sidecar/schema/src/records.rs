//! Rows of `datasync.shape` and `datasync.change`, as both the extension and the sidecar read them from JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::ids::TableId;

use crate::facts::Facts;
use crate::format::Numbered;
use crate::name::Name;
use crate::shape::Shape;
use crate::sync_table::SyncTable;

/// A row of `datasync.shape`. `before` and `facts` count from the start of its transaction.
#[derive(Clone, Debug, Deserialize)]
pub struct ShapeRow {
    pub id: i64,
    pub sync_id: i32,
    pub table_id: TableId,
    pub xid: u64,
    /// With `table_name`, the table's name, or the last that it had.
    pub schema_name: String,
    pub table_name: String,
    pub before: Option<Shape>,
    pub after: Option<Shape>,
    pub facts: Facts,
    /// The row of `datasync.observation` that it was recorded from, or that it marks the position of.
    #[serde(default)]
    pub observation: Option<i64>,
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
    SetAside,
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
    #[serde(rename = "obstacle")]
    pub last_error: Option<String>,
}

/// An open row of `datasync.change`.
#[derive(Clone, Debug, Deserialize)]
pub struct ChangeRow {
    pub id: i64,
    pub table_id: TableId,
    /// The transaction that made it, or in which the sidecar found it.
    pub xid: u64,
    pub unseen: bool,
    /// The sidecar found it at the stream's position.
    pub reached: bool,
    /// The stream has passed it, and its column is withheld.
    pub held: bool,
    /// The number of the plan with which the stream passed it, as its table is held.
    #[serde(default)]
    pub deferred: Option<i64>,
    pub summary: String,
    #[serde(deserialize_with = "Numbered::read")]
    pub body: Change,
    #[serde(flatten)]
    pub decision: Decision,
}

/// As much of an open change as tells what a person may have set aside for it.
#[derive(Clone, Debug, Deserialize)]
pub struct OpenChange {
    pub id: i64,
    /// The change, if it is a rename.
    pub rename: Option<Change>,
}

impl From<&ChangeRow> for OpenChange {
    fn from(row: &ChangeRow) -> Self {
        let is_rename = matches!(row.body, Change::RenameColumn { .. } | Change::RenameTable { .. });
        Self { id: row.id, rename: is_rename.then(|| row.body.clone()) }
    }
}

/// A change as it is inserted.
#[derive(Clone, Debug, Serialize)]
pub struct NewChange<'a> {
    pub sync_id: i32,
    pub table_id: TableId,
    pub xid: u64,
    pub relation: &'a Name,
    pub column_name: Option<&'a str>,
    pub kind: &'static str,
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
            kind: body.kind(),
            class: body.class(),
            summary: format!("{}{note}", body.summary(relation)),
            body: Numbered::new(body),
            unseen,
            reached: false,
            held: false,
        }
    }
}
