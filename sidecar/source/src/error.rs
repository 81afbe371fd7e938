use std::io;
use std::sync::Arc;

use tokio_postgres::error::SqlState;

/// A failure to read from the source. `Display` gives the whole cause on one line.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Connection(Arc<datasync_connect::Error>),
    #[error("invalid replication stream: {0}")]
    Malformed(&'static str),
    /// From a [`Spool`](crate::Spool), whose errors name the directory.
    #[error("{0}")]
    Spool(Arc<io::Error>),
    #[error("source has sent nothing for {seconds} s: {finding}")]
    Silent { seconds: u64, finding: String },
    #[error("could not start a thread for the replication stream: {0}")]
    Thread(Arc<io::Error>),
    #[error("replication stream has stopped")]
    Stopped,
}

impl Error {
    /// See [`datasync_connect::Error::without_values`].
    pub fn without_values(&self) -> Option<String> {
        if let Self::Connection(error) = self { error.without_values() } else { None }
    }

    /// See [`datasync_connect::Error::may_need_search_path`].
    pub fn may_need_search_path(&self) -> bool {
        matches!(self, Self::Connection(error) if error.may_need_search_path())
    }

    /// The SQLSTATE, if the server sent one.
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Connection(error) => error.code(),
            _ => None,
        }
    }
}

impl From<datasync_connect::Error> for Error {
    fn from(error: datasync_connect::Error) -> Self {
        Self::Connection(Arc::new(error))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        datasync_connect::Error::from(error).into()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Spool(Arc::new(error))
    }
}

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed("a message ends early")
    }
}
