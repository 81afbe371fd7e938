//! Sorts the target's errors by what happens next.

use std::fmt::Display;

use datasync_schema::Name;
use datasync_sink::{Error, Next};
use tokio_postgres::error::SqlState;

pub fn reading(table: &Name) -> String {
    format!("could not read target table {table}")
}

pub fn writing(table: &Name) -> String {
    format!("could not write to target table {table}")
}

pub fn failed(message: String) -> Error {
    Error::new(Next::Fail, message)
}

/// Passwords are rotated and databases created while the sidecar waits, so no failure to log in is final.
pub fn unreachable_target(error: datasync_connect::Error) -> Error {
    Error::new(Next::Retry, format!("could not connect to the target: {error}"))
}

pub fn next(code: Option<&SqlState>) -> Next {
    match code {
        // A prepared statement whose result type has changed is "not supported".
        Some(&SqlState::UNDEFINED_TABLE | &SqlState::UNDEFINED_COLUMN | &SqlState::FEATURE_NOT_SUPPORTED) => {
            Next::Describe
        }
        code if datasync_connect::may_pass(code) => Next::Retry,
        _ => Next::Fail,
    }
}

pub fn during(doing: impl Display, error: &datasync_connect::Error) -> Error {
    Error::new(next(error.code()), format!("{doing}: {error}"))
}

pub trait Context<T> {
    /// Says what was being done.
    fn context(self, doing: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<datasync_connect::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|error| during(doing, &error.into()))
    }
}
