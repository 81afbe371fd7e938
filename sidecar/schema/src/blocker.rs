//! Why a table, a column or an action can't go to the target yet, and what a person can do about it.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub kind: BlockerKind,
    /// What is in the way, as a clause in lower case.
    pub message: String,
    pub fix: Fix,
    /// The name of the source column that it is about, and of any that is in that one's way.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockerKind {
    /// The sink doesn't allow the target table's name, or another table of the sync has it.
    TableName,
    /// The same for a column.
    ColumnName,
    /// The table has no key that suits the target.
    Key,
    /// A column of the key is excluded or denied.
    ExcludedKey,
    /// The table has more columns than the sink takes.
    Width,
    /// Another sync writes the target table, or its rows would loop.
    OtherWriter,
    /// A derived column can't be made.
    Derivation,
    /// The `where_clause` can't be used.
    Filter,
    /// The target table doesn't suit the table's mode or the sync's `source_id`, or its `partition_by` can't be used.
    Structure,
    /// The type that a person has chosen for a column can't be used.
    ChosenType,
    /// A target column can't hold the source column's values.
    Type,
    /// The target lacks a table or a column, and the policy is `fail`.
    Missing,
    /// The target has something else where the change's usual action would write.
    Conflict,
    /// The action that was asked for isn't possible.
    Action,
    /// Derived columns or the `where_clause` depend on what the change alters, so no action is possible until they are seen to.
    Dependents,
    /// Views or other objects at the target read what is to be altered or set aside.
    Readers,
    /// The usual action would leave a column or table that is no longer written under a name of the source's.
    StaleName,
}

/// What removes a [`Blocker`]. It displays as its advice and then its call, either of which may be absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    pub advice: Option<String>,
    pub call: Option<Call>,
}

/// A call of the SQL API. It displays as a statement that works when pasted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: &'static str,
    /// As SQL.
    pub arguments: String,
}

impl BlockerKind {
    /// Whether a person removes it by mapping the table or the column, which stays out until then.
    pub fn needs_mapping(self) -> bool {
        use BlockerKind::{ColumnName, Derivation, ExcludedKey, Filter, Key, OtherWriter, Structure, TableName, Width};
        matches!(
            self,
            TableName | ColumnName | Key | ExcludedKey | Width | OtherWriter | Derivation | Filter | Structure
        )
    }
}

impl Blocker {
    /// One with no fix.
    pub fn new(kind: BlockerKind, message: String) -> Self {
        Self { kind, message, fix: Fix::default(), columns: Vec::new() }
    }

    #[must_use]
    pub fn with_advice(mut self, advice: impl Into<String>) -> Self {
        self.fix.advice = Some(advice.into());
        self
    }

    #[must_use]
    pub fn with_call(mut self, call: Call) -> Self {
        self.fix.call = Some(call);
        self
    }

    #[must_use]
    pub fn about_column(mut self, name: &str) -> Self {
        self.columns.push(name.to_owned());
        self
    }
}

/// The message, and then the fix as sentences.
impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.fix.advice, &self.fix.call) {
            (None, None) => write!(f, "{}.", self.message),
            (None, Some(call)) => write!(f, "{}. To mend it: {call}", self.message),
            (Some(_), _) => write!(f, "{}. {}", self.message, self.fix),
        }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.advice, &self.call) {
            (Some(advice), Some(call)) => write!(f, "{advice} {call}"),
            (Some(advice), None) => f.write_str(advice),
            (None, Some(call)) => write!(f, "{call}"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SELECT datasync.{}({});", self.function, self.arguments)
    }
}
