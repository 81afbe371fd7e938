//! The alterations that can be asked of a target.

use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::target::TargetTable;
use crate::types::Type;

/// One alteration of a target, in no dialect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alter {
    CreateType(Type),
    AddLabel {
        ty: String,
        label: String,
        before: Option<String>,
    },
    RelaxDomain(String),
    CreateTable(TargetTable),
    AddColumn {
        table: Name,
        column: String,
        ty: Type,
    },
    Widen {
        table: Name,
        column: String,
        ty: Type,
    },
    DropNotNull {
        table: Name,
        column: String,
        ty: Type,
    },
    DropIdentity {
        table: Name,
        column: String,
    },
    RenameColumn {
        table: Name,
        column: String,
        to: String,
    },
    /// Empties the column and gives it another type.
    Retype {
        table: Name,
        column: String,
        ty: Type,
    },
    DropColumn {
        table: Name,
        column: String,
    },
    RenameTable {
        table: Name,
        to: Name,
        /// Its primary key, for a sink that can rename a table only without that.
        #[serde(default)]
        key: Vec<String>,
    },
    Empty {
        table: Name,
        partitioned: bool,
    },
    DropTable {
        table: Name,
    },
    /// Renames a column or a table out of the way, together with what then makes or renames another to have its name.
    SetAside {
        renaming: Box<Alter>,
        successor: Option<Box<Alter>>,
    },
    /// Drops the views that are in an alteration's way, and makes them again after it.
    WithViews(Box<Alter>),
}

impl Alter {
    /// The table that it alters or makes.
    pub fn table(&self) -> Option<&Name> {
        match self {
            Self::CreateType(_) | Self::AddLabel { .. } | Self::RelaxDomain(_) => None,
            Self::CreateTable(table) => Some(&table.name),
            Self::SetAside { renaming: inner, .. } | Self::WithViews(inner) => inner.table(),
            Self::AddColumn { table, .. }
            | Self::Widen { table, .. }
            | Self::DropNotNull { table, .. }
            | Self::DropIdentity { table, .. }
            | Self::RenameColumn { table, .. }
            | Self::Retype { table, .. }
            | Self::DropColumn { table, .. }
            | Self::RenameTable { table, .. }
            | Self::Empty { table, .. }
            | Self::DropTable { table } => Some(table),
        }
    }

    /// The plain alterations that it consists of.
    pub fn steps(&self) -> Vec<&Self> {
        match self {
            Self::SetAside { renaming, successor } => [&**renaming].into_iter().chain(successor.as_deref()).collect(),
            Self::WithViews(inner) => inner.steps(),
            _ => vec![self],
        }
    }

    /// Whether it only makes room. The others run only for an approved action that needs them.
    pub fn is_additive(&self) -> bool {
        match self {
            Self::RenameColumn { .. }
            | Self::Retype { .. }
            | Self::DropColumn { .. }
            | Self::RenameTable { .. }
            | Self::Empty { .. }
            | Self::DropTable { .. }
            | Self::SetAside { .. } => false,
            Self::WithViews(inner) => inner.is_additive(),
            _ => true,
        }
    }

    /// Whether it sets something aside.
    pub fn sets_aside(&self) -> bool {
        matches!(self, Self::SetAside { .. }) || matches!(self, Self::WithViews(inner) if inner.sets_aside())
    }

    /// The table, and the column unless it is all of it, of which it changes the type or ends the use. Nothing may read that.
    pub fn disturbs(&self) -> Option<(&Name, Option<&str>)> {
        match self {
            Self::Widen { table, column, .. }
            | Self::Retype { table, column, .. }
            | Self::DropColumn { table, column } => Some((table, Some(column))),
            Self::DropTable { table } => Some((table, None)),
            Self::SetAside { renaming, .. } => match &**renaming {
                Self::RenameColumn { table, column, .. } => Some((table, Some(column))),
                other => Some((other.table()?, None)),
            },
            Self::WithViews(inner) => inner.disturbs(),
            _ => None,
        }
    }
}
