//! A row of `check_sync`: something that would stop a table, or surprise a person.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Rows or columns won't arrive.
    Error,
    Warning,
    Info,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub object: String,
    pub problem: String,
    pub fix: String,
}

impl Finding {
    pub(crate) fn new(severity: Severity, object: impl ToString, problem: String, fix: String) -> Self {
        Self { severity, object: object.to_string(), problem, fix }
    }
}
