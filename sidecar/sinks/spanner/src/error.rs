//! Sorts Spanner's errors by what happens next, and says what would mend them.

use std::fmt::Display;

use datasync_sink::{Error, ErrorKind, without_values};
use google_cloud_gax::error::rpc::Code;

/// An error of Spanner's, which the client library must see to retry a transaction, or one of ours.
pub enum Trouble {
    Spanner(google_cloud_spanner::Error),
    Ours(Error),
}

impl From<google_cloud_spanner::Error> for Trouble {
    fn from(error: google_cloud_spanner::Error) -> Self {
        Self::Spanner(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl Trouble {
    pub fn during(self, doing: impl Display) -> Error {
        match self {
            Self::Ours(error) => error,
            Self::Spanner(error) => match error.status() {
                Some(status) => {
                    let (kind, advice) = classify(status.code, &status.message);
                    let shown = if kind == ErrorKind::Refused {
                        without_values(&status.message)
                    } else {
                        status.message.clone()
                    };
                    let kind = if kind == ErrorKind::Refused && is_of_a_row(&status.message) {
                        ErrorKind::RowRefused
                    } else {
                        kind
                    };
                    let is_duplicate =
                        kind == ErrorKind::RowRefused && status.message.to_lowercase().contains("unique");
                    Error { is_duplicate, ..Error::new(kind, worded(&doing, &shown, advice)) }
                        .quoting(None, worded(&doing, &status.message, advice))
                }
                None => unanswered(doing, &error),
            },
        }
    }
}

/// A call that got no answer from Spanner. The outer errors only say which layer gave up.
pub fn unanswered(doing: impl Display, error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Error::new(ErrorKind::Unavailable, format!("{doing}: {cause}"))
}

pub fn altered(table: impl Display) -> Error {
    Error::new(ErrorKind::Altered, format!("target table {table} has been altered"))
}

/// A cascade brings mutations that nobody counted, and Spanner won't let it meet a row that the same commit writes.
pub fn may_come_of_a_cascade(error: &Error) -> bool {
    let is_collision = ["write and delete", "referential action"].iter().any(|phrase| error.message.contains(phrase));
    error.kind == ErrorKind::TooLarge
        || (matches!(error.kind, ErrorKind::Refused | ErrorKind::RowRefused) && is_collision)
}

/// For an error that quotes no row.
pub fn sorted(doing: impl Display, code: Code, message: &str) -> Error {
    let (kind, advice) = classify(code, message);
    Error::new(kind, worded(doing, message, advice))
}

/// What happens next, and any advice. Spanner uses a few codes for many things, so its words must tell them apart.
fn classify(code: Code, message: &str) -> (ErrorKind, &'static str) {
    let lower = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_refusal = matches!(
        code,
        Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::NotFound
            | Code::AlreadyExists
            | Code::OutOfRange
            | Code::Unimplemented
    );
    match code {
        // Roles are granted and databases created while the sidecar waits, so these aren't final.
        Code::PermissionDenied => {
            (ErrorKind::Unavailable, "Grant the sidecar's account roles/spanner.databaseUser on the database")
        }
        Code::Unauthenticated => {
            (ErrorKind::Unavailable, "Check the sync's secret, or the sidecar's default credentials")
        }
        Code::NotFound if says(&["database not found", "instance not found"]) => {
            (ErrorKind::Unavailable, "Create it, as with gcloud spanner databases create, or correct the sync's sink")
        }
        Code::NotFound if says(&["session not found", "transaction not found"]) => (ErrorKind::Unavailable, ""),
        Code::FailedPrecondition if says(&["concurrent schema change"]) => (ErrorKind::Unavailable, ""),
        _ if (is_refusal || code == Code::ResourceExhausted) && says(TOO_LARGE) => (ErrorKind::TooLarge, ""),
        _ if is_refusal => {
            (ErrorKind::Refused, OBSTACLES.iter().find(|(signs, _)| says(signs)).map_or("", |(_, fix)| fix))
        }
        _ => (ErrorKind::Unavailable, ""),
    }
}

fn is_of_a_row(message: &str) -> bool {
    let signs = ["foreign key", "parent row", "not found in parent", "unique", "check constraint"];
    signs.iter().any(|sign| message.to_lowercase().contains(sign))
}

fn worded(doing: impl Display, message: &str, advice: &str) -> String {
    let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    let stop = if advice.is_empty() { "" } else { ". " };
    format!("{doing}: {}{stop}{advice}", message.trim_end_matches('.'))
}

const TOO_LARGE: &[&str] = &[
    "too many mutations",
    "exceeds the maximum total bytes",
    "transaction exceeds",
    "larger than max",
    "payload size exceeds",
];

const OBSTACLES: &[(&[&str], &str)] = &[
    (&["cannot drop", "can't drop"], "Drop what depends on it at the target first"),
    (
        &["foreign key"],
        "Add the table at the key's other end to the sync, or mend its rows, or drop the foreign key at the target",
    ),
    (
        &["parent row", "not found in parent"],
        "An interleaved row needs its parent: add the parent table to the sync, or insert that row at the target",
    ),
    (
        &["child row", "child table", "integrity constraint violation during delete"],
        "Delete the interleaved rows at the target, or give their table ON DELETE CASCADE",
    ),
    (&["unique"], "Delete the target's row that is in the way, or drop the unique index"),
    (&["not null", "null value", "non-null"], "Give the column a default at the target, or let it be NULL"),
    (&["check constraint"], "Drop the constraint at the target, or correct the row at the source"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_code_can_mean_several_things() {
        for (code, message, kind, advice) in [
            (Code::NotFound, "Session not found: projects/p", ErrorKind::Unavailable, ""),
            (Code::NotFound, "Database not found: projects/p", ErrorKind::Unavailable, "databases create"),
            (
                Code::NotFound,
                "Parent row for row [1,2] in table Albums is missing.",
                ErrorKind::Refused,
                "parent table",
            ),
            (Code::InvalidArgument, "The transaction contains too many mutations.", ErrorKind::TooLarge, ""),
            (Code::ResourceExhausted, "Received message larger than max (9 vs. 4)", ErrorKind::TooLarge, ""),
            (Code::ResourceExhausted, "Quota exceeded", ErrorKind::Unavailable, ""),
            (Code::FailedPrecondition, "A new row does not specify a non-null value", ErrorKind::Refused, "default"),
            (
                Code::PermissionDenied,
                "Caller is missing IAM permission",
                ErrorKind::Unavailable,
                "roles/spanner.databaseUser",
            ),
        ] {
            let error = sorted("could not", code, message);
            assert!(error.kind == kind && error.message.contains(advice), "{error:?}");
        }
    }
}
