//! An SQL expression over one row, which computes a generated or a derived column, and what the source makes of it.

use serde::{Deserialize, Serialize};

use crate::ids::ColumnId;
use crate::row::Cell;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expression {
    /// It needs nothing on the search path, and calls its inputs by their names here, whatever they are now.
    pub sql: String,
    pub inputs: Vec<Input>,
    /// The OID and modifier of its result's type.
    pub ty: (u32, i32),
    /// The role that it runs as, unless `owner_of` is a table that still has an owner.
    pub role: u32,
    pub owner_of: u32,
    /// The source's mark on all of the above but the inputs' numbers. It computes nothing without one.
    pub seal: String,
    /// Whether it may give another value now than when the row was written, or in another session. `None` if nobody has looked.
    #[serde(default)]
    pub drifts: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    #[serde(rename = "number")]
    pub id: ColumnId,
    pub name: String,
    /// The type's OID and modifier.
    pub ty: (u32, i32),
    pub collation: Option<String>,
}

impl Expression {
    pub fn may_drift(&self) -> bool {
        self.drifts != Some(false)
    }

    pub fn reads(&self, column_id: ColumnId) -> bool {
        self.inputs.iter().any(|input| input.id == column_id)
    }
}

/// What the source makes of one row.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Answer {
    Value(Option<String>),
    Raised { state: String, message: String },
}

impl Answer {
    /// Whether the expression has a name that means nothing any more.
    pub fn names_nothing(&self) -> bool {
        matches!(self, Self::Raised { state, .. } if matches!(state.as_str(), "3F000" | "42704" | "42883"))
    }
}

/// Starts a cell that holds why its expression raised. No value's text has this byte.
pub(crate) const RAISED: u8 = 0;
/// How the reason begins for a cell whose expression has raised. The rest may quote the row.
pub const RAISES: &str = "its expression raises";

/// Stands for the stored value of a generated column that the stream doesn't have.
pub const UNSTREAMED: Cell = Cell::Text(&[RAISED]);

/// Why the cell couldn't be computed, if it couldn't.
pub fn raised(cell: Cell) -> Option<String> {
    let Cell::Text([RAISED, reason @ ..]) = cell else { return None };
    Some(String::from_utf8_lossy(reason).into_owned())
}
