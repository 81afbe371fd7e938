//! What a target looks like.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::charset::Charset;
use crate::finding::Finding;
use crate::name::Name;
use crate::types::Type;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetTable {
    pub name: Name,
    /// What tells it from another table of its name, and outlasts a rename. Only PostgreSQL has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oid: Option<u32>,
    pub columns: Vec<TargetColumn>,
    /// The columns of each unique index that is checked at once and covers every row. Elsewhere than on PostgreSQL,
    /// those of the primary key alone.
    pub unique: Vec<Vec<String>>,
    pub partitioned: bool,
    /// The tables that it is a partition of, whose rows its own are too.
    pub ancestors: Vec<Name>,
    /// The tables whose rows must be there before its own, and so are copied first.
    pub parents: Vec<Name>,
    /// What the sink knows to be in the way, such as a right that it lacks.
    pub findings: Vec<Finding>,
    /// The characters that its database can hold, if that isn't all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<Charset>,
    /// Only looked up for a table that the sync may start to write, and otherwise false.
    pub has_rows: bool,
    /// Another sync that bears on whether this one may write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rival: Option<Rival>,
    /// How many digits its database gives `money` after the point.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_digits: Option<u8>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<Reader>,
    /// The columns that the sink can't rename, besides those of a primary key that it doesn't enforce.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pinned: Vec<String>,
    /// For a table that is to be made, the column by whose months it is partitioned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<String>,
}

/// A view, a function or a policy at the target that is tied to a table, and goes with it or a column through a rename.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    /// With its kind, as in "view public.totals".
    pub name: String,
    pub columns: Vec<String>,
    /// It is a plain view, which can be made again.
    pub is_view: bool,
    /// It is a policy of the table itself.
    pub is_own: bool,
}

/// Each holds that other sync, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rival {
    /// It is the table's writer.
    Writer(String),
    /// It carries the table's rows to where this sync reads them, so they would go round for ever.
    Ring(String),
    /// Both wrote the table before writers were recorded, and both go on.
    Sharer(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetColumn {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub defaulted: bool,
    pub generated: bool,
    pub identity: Option<Identity>,
    /// It comes from a parent table, and is altered there.
    pub inherited: bool,
}

/// When an identity column takes its own values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    Always,
    ByDefault,
}

impl TargetColumn {
    /// A nullable column with no default.
    pub fn plain(name: &str, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            not_null: false,
            defaulted: false,
            generated: false,
            identity: None,
            inherited: false,
        }
    }
}

impl TargetTable {
    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| self.name.same_column(&column.name, name))
    }

    /// Why this sync must not write it.
    pub fn why_not_writable(&self) -> Option<String> {
        match self.rival.as_ref()? {
            Rival::Writer(other) => Some(format!("{other} writes it")),
            Rival::Ring(other) => Some(format!("{other} carries its rows to this source, and they would loop")),
            Rival::Sharer(_) => None,
        }
    }

    /// Whether the table itself refuses two rows with the same values in `key`.
    pub fn enforces(&self, key: &[&str]) -> bool {
        let is_in_key = |column: &String| key.iter().any(|name| self.name.same_column(name, column));
        self.unique.iter().any(|index| index.iter().all(is_in_key))
    }
}

/// The part of a target that a sync cares about.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub tables: BTreeMap<Name, Arc<TargetTable>>,
    /// The types that aren't built in, by their bare name, and an extension's also by its [name there](Type::name_in_extension).
    pub types: BTreeMap<String, Type>,
}
