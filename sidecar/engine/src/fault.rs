//! Why a session ends, sorted by what happens next.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use datasync_schema::Name;
use datasync_sink::Next;
use tokio_postgres::error::SqlState;

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Time may mend it: the session starts again, for ever, with the cause in the status.
    #[error("{0}")]
    Retry(String),
    /// The sink refused a commit for its size: the session starts again with half the capacity.
    #[error("{0}")]
    Smaller(String),
    /// A person must mend it, and start the sync again.
    #[error("{0}")]
    Fail(String),
    /// The same for rows that were refused, in words that may have more to them for those who may read the table.
    /// One that is [`Next::Doubtful`] is tried a few times first.
    #[error("{0}")]
    Refused(datasync_sink::Error),
    /// Changes are missing, so it takes `recover`.
    #[error("{0}")]
    Lost(String),
    /// A person has stopped or dropped the sync.
    #[error("the sync has been stopped")]
    Stopped,
    /// The change that the sync was parked at can pass now.
    #[error("the sync can go on")]
    Resume,
}

impl Fault {
    fn at_source(code: Option<&SqlState>, error: impl Display) -> Self {
        let message = format!("at the source: {error}");
        if datasync_connect::may_pass(code) { Self::Retry(message) } else { Self::Fail(message) }
    }

    /// The same for a statement that reads the rows which go to the target table `table`.
    pub fn reading(table: &Name, error: &datasync_source::Error) -> Self {
        let Some(shown) = error.without_values() else { return error.clone().into() };
        let next = if datasync_connect::may_pass(error.code()) { Next::Doubtful } else { Next::Fail };
        let message = |cause: &dyn Display| format!("could not read the rows for {table} at the source: {cause}");
        Self::Refused(datasync_sink::Error::new(next, message(&shown)).quoting(Some(table), message(error)))
    }
}

/// The waits between tries.
pub fn backoff() -> ExponentialBackoff {
    let (shortest, longest) = (Duration::from_millis(50), Duration::from_secs(5));
    ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest).without_max_times().build()
}

impl From<datasync_connect::Error> for Fault {
    fn from(error: datasync_connect::Error) -> Self {
        Self::at_source(error.code(), &error)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        datasync_connect::Error::from(error).into()
    }
}

impl From<datasync_source::Error> for Fault {
    fn from(error: datasync_source::Error) -> Self {
        Self::at_source(error.code(), &error)
    }
}

impl From<datasync_sink::Error> for Fault {
    fn from(error: datasync_sink::Error) -> Self {
        match error.next {
            Next::Retry | Next::Describe => Self::Retry(error.message),
            Next::Smaller => Self::Smaller(error.message),
            Next::Replan(_) => Self::Fail(error.message),
            Next::Doubtful | Next::Fail => Self::Refused(error),
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Retry(error.to_string())
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Fail(format!(
            "the datasync catalog can't be read, perhaps as the extension is of another version: {error}"
        ))
    }
}

impl From<datasync_schema::Misfit> for Fault {
    fn from(misfit: datasync_schema::Misfit) -> Self {
        Self::Fail(misfit.0)
    }
}
