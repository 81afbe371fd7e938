//! A synced table, and what a person has said about its way to the target.
//!
//! A column is named by the relation, id and name that it had then. The number follows it through a rename, and
//! the name finds its like in another relation.

use serde::{Deserialize, Serialize};

use crate::expression::Expression;
use crate::format::FormatNumber;
use crate::ids::ColumnId;
use crate::ids::TableId;
use crate::name::Name;
use crate::settings::{Mode, NewColumns, OnTruncate, Settings};
use crate::shape::Column;
use crate::types::Type;

/// A row of `datasync.sync_table`: a table of a sync. It is one relation at a time, and outlasts renames and swaps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncTable {
    pub id: TableId,
    pub sync_id: i32,
    /// It came through `schema.*`.
    pub followed: bool,
    pub removed: bool,
    pub target: Option<Name>,
    /// The names that the key's columns had when a person chose them.
    pub key: Option<Vec<String>>,
    pub columns: Vec<ColumnRule>,
    pub selection: Selection,
    /// One with no name is the table's `where_clause`.
    pub derived: Vec<Derivation>,
    pub new_columns: Option<NewColumns>,
    pub on_truncate: Option<OnTruncate>,
    pub auto_create_table: Option<bool>,
    #[serde(default)]
    pub mode: Option<Mode>,
    /// The name that the column had when a person chose it.
    #[serde(default)]
    pub partition_by: Option<String>,
    /// The rows that its target has before the first copy were retained for an earlier table.
    #[serde(default)]
    pub retains: bool,
    /// A person has made this sync its target's writer, and the target's record doesn't say so yet.
    #[serde(default)]
    pub takes_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    #[serde(default)]
    pub format: FormatNumber,
    pub relid: u32,
    #[serde(rename = "number")]
    pub id: ColumnId,
    pub name: String,
}

impl Named {
    pub fn new(relid: u32, column: &Column) -> Self {
        Self { format: FormatNumber, relid, id: column.id, name: column.name.clone() }
    }

    pub(crate) fn is(&self, relid: u32, column: &Column) -> bool {
        if self.relid == relid { self.id == column.id } else { self.name == column.name }
    }
}

/// What `map_column` said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnRule {
    #[serde(flatten)]
    pub column: Named,
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_type: Option<ChosenType>,
}

/// The type that a person wants a column to have at the target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ChosenType {
    /// As they wrote it, for a sink with types of its own.
    Named(String),
    Described(#[serde(deserialize_with = "crate::describe::read_type")] Type),
}

/// What `include` and `exclude` said. Each call gives it a new version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub format: FormatNumber,
    pub version: i64,
    /// Empty for all columns.
    pub include: Vec<Named>,
    pub exclude: Vec<Named>,
}

/// What `derive_column` said. Each call gives it a new version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Derivation {
    #[serde(default)]
    pub format: FormatNumber,
    pub version: i64,
    pub relid: u32,
    pub name: String,
    pub author: String,
    #[serde(deserialize_with = "crate::describe::read_type")]
    pub ty: Type,
    pub expression: Expression,
    /// The expression as it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Selection {
    pub fn includes(&self, relid: u32, column: &Column) -> bool {
        self.include.iter().any(|named| named.is(relid, column))
    }

    pub fn bars(&self, relid: u32, column: &Column) -> bool {
        self.exclude.iter().any(|named| named.is(relid, column))
            || !(self.include.is_empty() || self.includes(relid, column))
    }
}

impl SyncTable {
    /// The name that was given to this very column.
    pub fn mapping_of(&self, relid: u32, column: &Column) -> Option<&String> {
        let mut own = self.columns.iter().filter(|rule| rule.column.relid == relid);
        own.find(|rule| rule.column.is(relid, column))?.target.as_ref()
    }

    /// What was said of this very column, or else of its like in an earlier relation.
    pub fn rule_like(&self, relid: u32, column: &Column) -> Option<&ColumnRule> {
        let rules = self.columns.iter().filter(|rule| rule.column.is(relid, column));
        rules.max_by_key(|rule| rule.column.relid == relid)
    }

    pub fn mapping_like(&self, relid: u32, column: &Column) -> Option<&String> {
        self.rule_like(relid, column)?.target.as_ref()
    }

    pub fn derivations(&self) -> impl Iterator<Item = &Derivation> {
        self.derived.iter().filter(|rule| !rule.name.is_empty())
    }

    pub fn filter(&self) -> Option<&Derivation> {
        self.derived.iter().find(|rule| rule.name.is_empty())
    }

    pub fn mode(&self, settings: &Settings) -> Mode {
        self.mode.unwrap_or(settings.mode)
    }
}
