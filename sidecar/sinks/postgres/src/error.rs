//! Sorts the target's errors by what happens next.

use std::fmt::Display;

use datasync_schema::Name;
use datasync_sink::{Error, ErrorKind};
use tokio_postgres::error::SqlState;

/// What was being done, as the start of a message.
pub trait Doing: Display {
    fn table(&self) -> Option<&Name> {
        None
    }
}

impl Doing for &str {}

#[derive(Clone, Copy)]
pub struct AtTable<'a> {
    verb: &'static str,
    table: &'a Name,
}

impl Display for AtTable<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "could not {} target table {}", self.verb, self.table)
    }
}

impl Doing for AtTable<'_> {
    fn table(&self) -> Option<&Name> {
        Some(self.table)
    }
}

pub fn reading(table: &Name) -> AtTable<'_> {
    AtTable { verb: "read", table }
}

pub fn writing(table: &Name) -> AtTable<'_> {
    AtTable { verb: "write to", table }
}

pub fn failed(message: String) -> Error {
    Error::new(ErrorKind::Refused, message)
}

pub fn unreadable_spool(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("could not read the spool: {error}"))
}

/// Passwords are rotated and databases created while the sidecar waits, so no failure to log in is final.
pub fn unreachable_target(error: datasync_connect::Error) -> Error {
    let kind = if error.is_pooled() { ErrorKind::Refused } else { ErrorKind::Unavailable };
    Error::new(kind, format!("could not connect to the target: {error}"))
}

pub fn kind(code: Option<&SqlState>) -> ErrorKind {
    match code {
        // DDL causes these: a prepared statement whose result type has changed is "not supported". So can a value, or a
        // trigger, and an extension's errors are mostly "internal".
        Some(
            &SqlState::UNDEFINED_TABLE
            | &SqlState::UNDEFINED_COLUMN
            | &SqlState::FEATURE_NOT_SUPPORTED
            | &SqlState::INTERNAL_ERROR,
        ) => ErrorKind::Doubtful,
        code if datasync_connect::may_pass(code) => ErrorKind::Unavailable,
        // Data, constraints, a view's check, a trigger's RAISE, and a value that is too large for an index.
        Some(code) if ["22", "23", "44", "P0", "54000"].iter().any(|start| code.code().starts_with(start)) => {
            ErrorKind::RowRefused
        }
        _ => ErrorKind::Refused,
    }
}

pub fn during(doing: impl Doing, error: &datasync_connect::Error) -> Error {
    let shown = error.without_values().unwrap_or_else(|| error.to_string());
    let plain = Error {
        is_duplicate: is_duplicate(error.code()),
        ..Error::new(kind(error.code()), format!("{doing}: {shown}"))
    };
    plain.quoting(doing.table(), format!("{doing}: {error}"))
}

/// A key WITHOUT OVERLAPS refuses a duplicate as it does an overlap.
pub fn is_duplicate(code: Option<&SqlState>) -> bool {
    matches!(code, Some(&SqlState::UNIQUE_VIOLATION | &SqlState::EXCLUSION_VIOLATION))
}

pub trait Context<T> {
    /// Says what was being done.
    fn context(self, doing: impl Doing) -> Result<T, Error>;
}

impl<T, E: Into<datasync_connect::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Doing) -> Result<T, Error> {
        self.map_err(|error| during(doing, &error.into()))
    }
}
