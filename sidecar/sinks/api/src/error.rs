//! A sink's errors.

use datasync_schema::Name;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// It has no value of any row, so anyone may see it.
    pub message: String,
    /// The target table that it is about, if that is known.
    pub table: Option<Box<Name>>,
    pub quote: Option<Quote>,
    /// A unique index has refused a row, so the fault may be another row's.
    pub is_duplicate: bool,
}

/// An error in full, where that may quote rows. It is only for those who may read the table.
#[derive(Clone)]
pub struct Quote(pub Box<str>);

impl std::fmt::Debug for Quote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Quote").finish_non_exhaustive()
    }
}

/// What went wrong at a sink. The engine decides from this alone what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The target can't be reached or is busy, or another sidecar has claimed it. Time may mend that.
    Unavailable,
    /// The target isn't as it was described.
    Altered,
    /// Either the target changed under the statement, or a row causes the error. Only trying again tells which.
    Doubtful,
    /// The target refuses the alteration at this index in the list, and none of the others was lost.
    AlterRefused(usize),
    /// The commit was too large for the target, though it was within the sink's capacity.
    TooLarge,
    /// The target refuses the statement, and will until a person has mended the cause.
    Refused,
    /// The same, for the values of some row. It may well take the others.
    RowRefused,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), table: None, quote: None, is_duplicate: false }
    }

    /// Keeps the error's full `text` beside its message, if that has had to leave something out.
    #[must_use]
    pub fn quoting(self, table: Option<&Name>, text: String) -> Self {
        let quote = (text != self.message).then(|| Quote(text.into()));
        Self { table: table.cloned().map(Box::new), quote, ..self }
    }
}

/// A message of Google's without what may be a row's values, which they put in brackets or quotes, or after "value:".
/// A value can hold those characters too, so all from the first to the last goes.
pub fn without_values(message: &str) -> String {
    let message = message.split_inclusive("value:").next().unwrap_or_default();
    let Some(first) = message.find(['(', '[', '{', '"', '\'']) else { return message.into() };
    let last = message.rfind([')', ']', '}', '"', '\'']).filter(|&last| last > first);
    format!("{}...{}", &message[..first], last.map_or("", |last| &message[last + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_and_values_go() {
        for (message, shown) in [
            (
                "Parent row for row [1,\"a]b\"] in table Albums is missing",
                "Parent row for row ... in table Albums is missing",
            ),
            (
                "Check constraint `t`.`c` is violated for key (secret",
                "Check constraint `t`.`c` is violated for key ...",
            ),
            ("Bad int64 value: secret (x)", "Bad int64 value:"),
            ("Table not found: t", "Table not found: t"),
        ] {
            assert_eq!(without_values(message), shown);
        }
    }
}
