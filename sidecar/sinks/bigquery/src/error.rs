//! BigQuery's errors, sorted by what happens next.

use std::fmt::Display;

use datasync_schema::address::Dataset;
use datasync_sink::{Error, ErrorKind, without_values};
use gcp_bigquery_client::error::BQError;
use gcp_bigquery_client::model::error_proto::ErrorProto;

/// What a script raises when the checkpoint isn't as its writer left it.
pub const FENCED: &str = "the checkpoint has been claimed or moved by another writer";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Worth another try at once. What was asked may have been done.
    Passing,
    /// Time may mend it, but not soon.
    Lasting,
    Unauthenticated,
    Denied,
    Quota,
    NotFound,
    Duplicate,
    TooLarge,
    /// Any other. A script hides its statements' reasons, and some such errors pass, so it is tried a few times.
    Invalid,
    /// The same, but it costs too much to be tried again at once.
    Doubtful,
}

/// How often an error of no known cause is repeated before it is believed.
const DOUBTS: usize = 2;

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    /// `status` is 0 for a job's error. A script gives most of its statements' errors as `invalidQuery`, so the
    /// message counts too.
    fn reported(status: i64, reason: &str, message: String) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let cause = match (status, reason) {
            _ if says(&[FENCED, "streaming buffer"]) => Cause::Lasting,
            (408 | 429 | 500.., _)
            | (_, "rateLimitExceeded" | "jobRateLimitExceeded" | "tableUnavailable")
            | (_, "backendError" | "jobBackendError" | "internalError" | "jobInternalError") => Cause::Passing,
            _ if says(&["concurrent update", "Exceeded rate limits", "Too many DML statements"]) => Cause::Passing,
            (_, "stopped" | "timeout" | "billingNotEnabled" | "accessNotConfigured" | "blocked") => Cause::Lasting,
            _ if reason == "quotaExceeded" || says(&["Quota exceeded"]) => Cause::Quota,
            (401, _) => Cause::Unauthenticated,
            (413, _) | (_, "resourcesExceeded" | "responseTooLarge") => Cause::TooLarge,
            _ if status == 403 || reason == "accessDenied" || says(&["Access Denied"]) => Cause::Denied,
            _ if status == 404 || reason == "notFound" || says(&["Not found: "]) => Cause::NotFound,
            (409, _) | (_, "duplicate") => Cause::Duplicate,
            _ => Cause::Invalid,
        };
        Self { cause, message }
    }

    /// Whether it is worth another try, after so many `repeats`.
    pub fn may_repeat(&self, repeats: usize) -> bool {
        self.cause == Cause::Passing || (self.cause == Cause::Invalid && repeats < DOUBTS)
    }

    /// Whether BigQuery has understood a statement and won't run it.
    pub fn is_refusal(&self) -> bool {
        matches!(self.cause, Cause::Denied | Cause::NotFound | Cause::Duplicate | Cause::TooLarge | Cause::Invalid)
    }

    /// `doing` completes "could not".
    pub fn explained(self, doing: impl Display, address: &Dataset) -> Error {
        let Dataset { project, dataset, .. } = address;
        let (kind, advice) = match self.cause {
            Cause::Passing | Cause::Lasting => (ErrorKind::Unavailable, String::new()),
            Cause::Unauthenticated => (
                ErrorKind::Unavailable,
                ". Check the sync's secret, or the sidecar's application default credentials".into(),
            ),
            Cause::Denied => (
                ErrorKind::Unavailable,
                format!(
                    ". Grant the sidecar's account roles/bigquery.jobUser on project {} \
                     and roles/bigquery.dataEditor on dataset {dataset}",
                    address.payer()
                ),
            ),
            Cause::Quota => (
                ErrorKind::Unavailable,
                ". Raise the quota, or the sync's flush_interval, or lower its daily_budget".into(),
            ),
            Cause::NotFound => (
                ErrorKind::Altered,
                format!(". Check that project {project} and dataset {dataset} exist; target_ddl gives the tables"),
            ),
            Cause::TooLarge => (ErrorKind::TooLarge, String::new()),
            Cause::Doubtful => (ErrorKind::Doubtful, String::new()),
            Cause::Duplicate | Cause::Invalid => (ErrorKind::Refused, String::new()),
        };
        let full = |message: &str| format!("could not {doing}: {}{advice}", message.trim_end_matches('.'));
        let shown = if matches!(self.cause, Cause::Invalid | Cause::Doubtful) {
            without_values(&self.message)
        } else {
            self.message.clone()
        };
        Error::new(kind, full(&shown)).quoting(None, full(&self.message))
    }
}

impl From<ErrorProto> for Failure {
    fn from(error: ErrorProto) -> Self {
        Self::reported(0, &error.reason.unwrap_or_default(), error.message.unwrap_or_default())
    }
}

impl From<BQError> for Failure {
    fn from(error: BQError) -> Self {
        match error {
            BQError::ResponseError { error: reply } => {
                let reason = reply.error.errors.first().and_then(|first| first.get("reason")).cloned();
                Self::reported(reply.error.code, &reason.unwrap_or_default(), reply.error.message)
            }
            BQError::RequestError(error) => error.into(),
            BQError::InvalidServiceAccountAuthenticator(error) => Self::new(Cause::Unauthenticated, error.to_string()),
            other => Self::new(Cause::Lasting, other.to_string()),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::new(Cause::Passing, with_causes(&error.without_url()))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(Cause::Lasting, format!("the spool is unusable: {error}"))
    }
}

/// Gives a reply that reports success, and the error of any other.
pub async fn checked(reply: reqwest::Response) -> Result<reqwest::Response, Failure> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    // A reply without Google's error comes from something on the way, and says nothing about the dataset.
    let body: serde_json::Value = reply.json().await.unwrap_or_default();
    let Some(message) = body["error"]["message"].as_str() else {
        return Err(Failure::new(Cause::Passing, format!("the reply was {status}")));
    };
    let reason = body["error"]["errors"][0]["reason"].as_str().unwrap_or_default();
    Err(Failure::reported(status.as_u16().into(), reason, message.into()))
}

pub fn with_causes(error: &dyn std::error::Error) -> String {
    datasync_schema::list(std::iter::successors(Some(error), |error| error.source()), ": ")
}

pub fn spool(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, Failure::from(error).message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_counts_for_more_than_the_status() {
        for (status, reason, message, cause) in [
            (403, "rateLimitExceeded", "", Cause::Passing),
            (403, "quotaExceeded", "", Cause::Quota),
            (403, "accessDenied", "", Cause::Denied),
            (403, "billingNotEnabled", "", Cause::Lasting),
            (400, "jobBackendError", "", Cause::Passing),
            (0, "invalidQuery", "Transaction is aborted due to concurrent update against table t", Cause::Passing),
            (0, "invalidQuery", "would affect rows in the streaming buffer", Cause::Lasting),
            (0, "invalidQuery", "Not found: Table p:d.t", Cause::NotFound),
            (0, "invalidQuery", "Syntax error", Cause::Invalid),
        ] {
            assert_eq!(Failure::reported(status, reason, message.into()).cause, cause, "{reason} {message}");
        }
    }
}
