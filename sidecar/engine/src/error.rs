//! What can go wrong in the sidecar, and the one table that says what happens next.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use datasync_schema::{Blocker, Name, TableId};
use datasync_sink::Quote;
use tokio_postgres::error::SqlState;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// It has no value of any row, so anyone may see it.
    pub message: String,
    /// The table whose own it is, if it is one's.
    pub culprit: Option<Culprit>,
    /// The full text, if that quotes rows.
    pub quote: Option<Quote>,
    /// A unique index of the target's has refused a row.
    pub is_duplicate: bool,
}

#[derive(Clone, Debug)]
pub enum Culprit {
    Synced(TableId),
    Target(Box<Name>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The source can't be reached, or is busy.
    SourceUnavailable,
    SourceRefused,
    /// The target can't be reached, is busy, or has been claimed by another sidecar.
    TargetUnavailable,
    /// The target isn't as it was described.
    TargetAltered,
    TargetRefused,
    /// It refuses the values of some row.
    RowRefused,
    /// It refuses a row for the sake of another, which a job may have yet to put right.
    StaleRival,
    /// DDL that ran beside the statement may have caused it, or else a row does.
    Doubtful,
    CommitTooLarge,
    /// A value doesn't fit the target, and can't be quarantined.
    BadValue,
    /// The sync's settings or its tables rule out what has to be done.
    Blocked,
    /// The stream has rows that no known shape explains.
    UnknownShape,
    /// Something that the sidecar needs is lacking, and may yet be provided: a secret, a right, disk space.
    Environment,
    /// What the catalog or the target has stored can't be read, or contradicts the stream.
    Corrupt,
    /// The slot no longer has every change that the target lacks.
    ChangesLost,
    /// A person has stopped or dropped the sync.
    Stopped,
}

/// What the worker does when an error has ended a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Starts another, for ever, with the cause in the status.
    Retry,
    /// Starts another a few times, and then fails the sync.
    RetryFewTimes,
    /// Starts another with half the sink's capacity.
    RetrySmaller,
    /// Starts another that looks for the refused rows, if they may be put off or quarantined.
    RetrySifting,
    /// Fails the sync, until a person starts it again.
    Fail,
    /// Fails the sync, until a person calls `recover`.
    FailUntilRecovered,
    Stop,
}

impl ErrorKind {
    pub fn next(self) -> Next {
        match self {
            Self::SourceUnavailable
            | Self::TargetUnavailable
            | Self::TargetAltered
            | Self::UnknownShape
            | Self::Environment => Next::Retry,
            Self::Doubtful => Next::RetryFewTimes,
            Self::RowRefused | Self::StaleRival => Next::RetrySifting,
            Self::CommitTooLarge => Next::RetrySmaller,
            Self::SourceRefused | Self::TargetRefused | Self::BadValue | Self::Blocked | Self::Corrupt => Next::Fail,
            Self::ChangesLost => Next::FailUntilRecovered,
            Self::Stopped => Next::Stop,
        }
    }
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), culprit: None, quote: None, is_duplicate: false }
    }

    pub fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the sync has been stopped")
    }

    /// Keeps the full `text` of an error about the target table `table`, if the message has had to leave something out.
    #[must_use]
    pub fn quoting(self, table: &Name, text: String) -> Self {
        let quote = (text != self.message).then(|| Quote(text.into()));
        Self { culprit: Some(Culprit::Target(Box::new(table.clone()))), quote, ..self }
    }

    /// Makes it a table's own.
    #[must_use]
    pub fn of_table(self, table_id: TableId) -> Self {
        Self { culprit: Some(Culprit::Synced(table_id)), ..self }
    }

    /// Makes a refusal of a row one that no sifting would mend.
    #[must_use]
    pub fn past_sifting(self) -> Self {
        if self.kind == ErrorKind::RowRefused { Self { kind: ErrorKind::TargetRefused, ..self } } else { self }
    }

    /// Whether it is the refusal of a row for the sake of another.
    pub fn has_rival(&self) -> bool {
        self.kind == ErrorKind::RowRefused && self.is_duplicate
    }

    /// What it says in full, for those who may read its table.
    pub fn full_text(&self) -> &str {
        self.quote.as_ref().map_or(&self.message, |quote| &quote.0)
    }

    fn at_source(code: Option<&SqlState>, error: impl Display) -> Self {
        let kind =
            if datasync_connect::may_pass(code) { ErrorKind::SourceUnavailable } else { ErrorKind::SourceRefused };
        Self::new(kind, format!("at the source: {error}"))
    }

    /// The error of a statement that reads the source's rows for the target table `table`, which may quote them.
    pub fn reading(table: &Name, error: &datasync_source::Error) -> Self {
        let Some(shown) = error.without_values() else { return error.clone().into() };
        let kind =
            if datasync_connect::may_pass(error.code()) { ErrorKind::Doubtful } else { ErrorKind::SourceRefused };
        let message = |cause: &dyn Display| format!("could not read the rows for {table} at the source: {cause}");
        Self::new(kind, message(&shown)).quoting(table, message(error))
    }
}

/// The waits between tries.
pub fn backoff() -> ExponentialBackoff {
    let shortest = Duration::from_millis(50);
    let longest = Duration::from_secs(5);
    ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest).without_max_times().build()
}

impl From<datasync_connect::Error> for Error {
    fn from(error: datasync_connect::Error) -> Self {
        Self::at_source(error.code(), &error)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        datasync_connect::Error::from(error).into()
    }
}

impl From<datasync_source::Error> for Error {
    fn from(error: datasync_source::Error) -> Self {
        Self::at_source(error.code(), &error)
    }
}

impl From<datasync_sink::Error> for Error {
    fn from(datasync_sink::Error { kind, message, table, quote, is_duplicate }: datasync_sink::Error) -> Self {
        use datasync_sink::ErrorKind as AtSink;
        let kind = match kind {
            AtSink::Unavailable => ErrorKind::TargetUnavailable,
            AtSink::Altered => ErrorKind::TargetAltered,
            AtSink::Doubtful => ErrorKind::Doubtful,
            AtSink::RowRefused => ErrorKind::RowRefused,
            AtSink::TooLarge => ErrorKind::CommitTooLarge,
            AtSink::AlterRefused(_) | AtSink::Refused => ErrorKind::TargetRefused,
        };
        Self { kind, message, culprit: table.map(Culprit::Target), quote, is_duplicate }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Environment, error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let message =
            format!("the datasync catalog can't be read, perhaps as the extension is of another version: {error}");
        Self::new(ErrorKind::Corrupt, message)
    }
}

impl From<Blocker> for Error {
    fn from(blocker: Blocker) -> Self {
        Self::new(ErrorKind::Blocked, blocker.to_string())
    }
}
