//! The kinds of schema change, their class, and how each reads in words.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::facts::Detached;
use crate::name::{Name, ident, list};
use crate::shape::{Column, Leaf, Shape};
use crate::types::Type;

/// One net change to one table. It holds all that is needed to plan for it; `column` is the column afterwards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    /// `required` if it was NOT NULL from the start; `filled` if the existing rows got a value.
    AddColumn {
        column: Column,
        required: bool,
        filled: bool,
    },
    DropColumn {
        column: Column,
    },
    /// If the ids differ, this is only a possible rename: a drop beside an add that no trigger saw.
    RenameColumn {
        from: Column,
        column: Column,
    },
    /// `unseen` if a `USING` clause can't be ruled out.
    WidenType {
        from: Type,
        column: Column,
        unseen: bool,
    },
    ChangeType {
        from: Type,
        column: Column,
    },
    DropNotNull {
        column: Column,
    },
    AddEnumValue {
        column: Column,
    },
    ChangeValues {
        from: Type,
        column: Column,
    },
    ChangeKey {
        from: String,
        shape: Shape,
    },
    AddTable {
        shape: Shape,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detached: Option<Detached>,
    },
    RenameTable {
        from: Name,
        to: Name,
    },
    ReplaceTable {
        shape: Shape,
    },
    /// `absorbed` if it has become a partition of a synced table.
    DropTable {
        #[serde(default)]
        absorbed: bool,
    },
    AttachPartition {
        leaves: Vec<Leaf>,
    },
    /// `leaves` is empty for the whole table. `removed` if they were detached or dropped.
    Truncate {
        leaves: Vec<Leaf>,
        removed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Compatible,
    Breaking,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Change {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::AddColumn { .. } => "add_column",
            Self::DropColumn { .. } => "drop_column",
            Self::RenameColumn { .. } => "rename_column",
            Self::WidenType { .. } => "widen_type",
            Self::ChangeType { .. } => "change_type",
            Self::DropNotNull { .. } => "drop_not_null",
            Self::AddEnumValue { .. } => "add_enum_value",
            Self::ChangeValues { .. } => "change_values",
            Self::ChangeKey { .. } => "change_key",
            Self::AddTable { .. } => "add_table",
            Self::RenameTable { .. } => "rename_table",
            Self::ReplaceTable { .. } => "replace_table",
            Self::DropTable { .. } => "drop_table",
            Self::AttachPartition { .. } => "attach_partition",
            Self::Truncate { .. } => "truncate",
        }
    }

    /// Every [`kind`](Self::kind).
    pub const KINDS: [&str; 15] = [
        "add_column",
        "drop_column",
        "rename_column",
        "widen_type",
        "change_type",
        "drop_not_null",
        "add_enum_value",
        "change_values",
        "change_key",
        "add_table",
        "rename_table",
        "replace_table",
        "drop_table",
        "attach_partition",
        "truncate",
    ];

    pub fn class(&self) -> Class {
        match self {
            Self::AddColumn { required: false, .. }
            | Self::WidenType { .. }
            | Self::DropNotNull { .. }
            | Self::AddEnumValue { .. }
            | Self::AddTable { .. }
            | Self::AttachPartition { .. } => Class::Compatible,
            _ => Class::Breaking,
        }
    }

    /// The column that it is about; for a rename, under its old name.
    pub fn column(&self) -> Option<&Column> {
        match self {
            Self::AddColumn { column, .. }
            | Self::DropColumn { column }
            | Self::RenameColumn { from: column, .. }
            | Self::WidenType { column, .. }
            | Self::ChangeType { column, .. }
            | Self::DropNotNull { column }
            | Self::AddEnumValue { column }
            | Self::ChangeValues { column, .. } => Some(column),
            _ => None,
        }
    }

    /// Whether the stream describes the table no differently after it, though its rows may not fit the target.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::AddEnumValue { .. } | Self::ChangeValues { .. } | Self::DropNotNull { .. })
    }

    /// The shape, if the table is copied afresh from here on.
    pub fn new_lineage(&self) -> Option<&Shape> {
        match self {
            Self::ChangeKey { shape, .. } | Self::AddTable { shape, .. } | Self::ReplaceTable { shape } => Some(shape),
            _ => None,
        }
    }

    /// The name for which the table needs a target table from here on, if it needs a new one.
    pub fn new_name(&self) -> Option<&Name> {
        if let Self::RenameTable { to, .. } = self { Some(to) } else { self.new_lineage().map(|shape| &shape.name) }
    }

    /// Where it comes among one transaction's changes to its table.
    pub fn rank(&self) -> u8 {
        match self {
            Self::RenameTable { .. } => 0,
            Self::DropColumn { .. } => 1,
            Self::RenameColumn { .. } => 2,
            Self::WidenType { .. }
            | Self::ChangeType { .. }
            | Self::AddEnumValue { .. }
            | Self::ChangeValues { .. } => 3,
            Self::DropNotNull { .. } => 4,
            Self::AddColumn { .. } => 5,
            Self::Truncate { .. } => 6,
            Self::AttachPartition { .. } => 7,
            Self::ChangeKey { .. } | Self::AddTable { .. } | Self::ReplaceTable { .. } | Self::DropTable { .. } => 8,
        }
    }

    /// Whether both are about the same thing. A table has no two such changes in one transaction.
    pub fn matches(&self, other: &Self) -> bool {
        let removed = |change: &Self| matches!(change, Self::Truncate { removed: true, .. });
        let identity = |change: &Self| (change.kind(), change.column().map(|column| column.id), removed(change));
        identity(self) == identity(other)
    }

    /// What happened at the source, in words.
    pub fn summary(&self, table: &Name) -> String {
        let it = self.column().map(|column| format!("{table}.{}", ident(&column.name))).unwrap_or_default();
        let names = |leaves: &[Leaf]| list(leaves.iter().map(|leaf| &leaf.name), ", ");
        match self {
            Self::AddColumn { column, required, .. } => {
                format!("{it} added as {}{}", column.ty.sql, if *required { " NOT NULL" } else { "" })
            }
            Self::DropColumn { .. } => format!("{it} dropped"),
            Self::RenameColumn { from, column } if from.id == column.id => {
                format!("{it} renamed to {}", ident(&column.name))
            }
            Self::RenameColumn { from, column } => {
                let old = ident(&from.name);
                let new = ident(&column.name);
                format!("{it} is gone and {new} is new, a possible rename of {old} to {new}")
            }
            Self::WidenType { from, column, .. } => format!("{it} widened from {} to {}", from.sql, column.ty.sql),
            Self::ChangeType { from, column } if from.is(&column.ty) => format!("{it} rewritten"),
            Self::ChangeType { from, column } if from.widens_to(&column.ty) => {
                format!("{it} rewritten from {} to {}", from.sql, column.ty.sql)
            }
            Self::ChangeType { from, column } => format!("{it} changed from {} to {}", from.sql, column.ty.sql),
            Self::DropNotNull { .. } => format!("{it} may now be NULL"),
            Self::AddEnumValue { column } => format!("{it} can hold a new label of type {}", column.ty.sql),
            Self::ChangeValues { from, column } if column.generated && *from == column.ty => {
                format!("{it} has new values, as its expression was replaced")
            }
            Self::ChangeValues { column, .. } => format!("{it} has new values, as type {} was altered", column.ty.sql),
            Self::ChangeKey { from, shape } if *from == shape.key_text() => {
                format!("{table} has new key values in {from}")
            }
            Self::ChangeKey { from, shape } => format!("{table} changed its key from {from} to {}", shape.key_text()),
            Self::AddTable { .. } => format!("{table} added"),
            Self::RenameTable { from, to } => format!("{from} renamed to {to}"),
            Self::ReplaceTable { .. } => format!("{table} replaced by another table"),
            Self::DropTable { absorbed: true } => format!("{table} became a partition of a synced table"),
            Self::DropTable { .. } => format!("{table} dropped, or no longer a table that can be synced"),
            Self::AttachPartition { leaves } => format!("{table} gained the rows of {}", names(leaves)),
            Self::Truncate { leaves, .. } if leaves.is_empty() => format!("{table} truncated"),
            Self::Truncate { leaves, removed: false } => format!("{table} had {} truncated", names(leaves)),
            Self::Truncate { leaves, removed: true } => format!("{table} lost {}", names(leaves)),
        }
    }
}
