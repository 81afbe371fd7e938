//! The errors that a statement on the application's tables gets when another transaction is in its way, or was there first.

use tokio_postgres::error::SqlState;

use crate::error::Result;

/// Whether an error comes from DDL that is under way, or that the stream has yet to reach.
pub fn is_from_ddl(code: Option<&SqlState>) -> bool {
    matches!(
        code,
        Some(
            &SqlState::LOCK_NOT_AVAILABLE
                | &SqlState::T_R_DEADLOCK_DETECTED
                | &SqlState::UNDEFINED_TABLE
                | &SqlState::INVALID_SCHEMA_NAME
                | &SqlState::WRONG_OBJECT_TYPE
        )
    )
}

/// Whether a statement that publishes tables has run. If not, it is to be tried again.
///
/// The session and the jobs publish side by side, and a reader's statement can outlive it. So any may find its work done.
pub fn unless_contended<T>(outcome: std::result::Result<T, tokio_postgres::Error>) -> Result<bool> {
    let Err(error) = outcome else { return Ok(true) };
    let is_overtaken = matches!(error.code(), Some(&SqlState::DUPLICATE_OBJECT | &SqlState::UNIQUE_VIOLATION));
    if is_overtaken || is_from_ddl(error.code()) { Ok(false) } else { Err(error.into()) }
}
