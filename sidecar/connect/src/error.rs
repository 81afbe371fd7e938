use std::{fmt, io};

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorFields;
use tokio_postgres::error::{DbError, SqlState};

/// A failure to connect, or of a connection. `Display` gives the whole cause on one line.
#[derive(Debug)]
pub struct Error(Box<Kind>);

#[derive(Debug)]
enum Kind {
    Driver(tokio_postgres::Error),
    Server(Report),
    Other(String),
    Pooled,
    /// Each address that was tried, and what went wrong there.
    Attempts(Vec<(String, Error)>),
}

/// Whether time may mend an error with this SQLSTATE. One with none comes from the network.
pub fn may_pass(code: Option<&SqlState>) -> bool {
    // Connections, logins, unknown databases, rollbacks, resources, shutdowns and the server's files; then a read-only
    // server, a transaction left idle, an object in use, a lock, and a catalog row that DDL has just taken away.
    const CODES: [&str; 12] = ["08", "28", "3D", "40", "53", "57", "58", "25006", "25P03", "55006", "55P03", "XX000"];
    code.is_none_or(|code| CODES.iter().any(|start| code.code().starts_with(start)))
}

impl Error {
    /// The SQLSTATE, if the server sent one. After several attempts, that of the last one that has any.
    pub fn code(&self) -> Option<&SqlState> {
        match &*self.0 {
            Kind::Driver(error) => error.code(),
            Kind::Server(report) => Some(&report.code),
            Kind::Other(_) | Kind::Pooled => None,
            Kind::Attempts(attempts) => attempts.iter().rev().find_map(|(_, error)| error.code()),
        }
    }

    /// The server's whole report, for an error that came from `tokio-postgres`.
    pub fn db(&self) -> Option<&DbError> {
        match &*self.0 {
            Kind::Driver(error) => error.as_db_error(),
            _ => None,
        }
    }

    /// Whether the address is that of a pooler that shares its sessions, which no further try will mend.
    pub fn is_pooled(&self) -> bool {
        match &*self.0 {
            Kind::Attempts(attempts) => attempts.last().is_some_and(|(_, error)| error.is_pooled()),
            kind => matches!(kind, Kind::Pooled),
        }
    }

    /// What can be said of it to anyone, if it came of a statement on rows and its own words may quote them.
    pub fn without_values(&self) -> Option<String> {
        match &*self.0 {
            Kind::Driver(error) => error.as_db_error().map(Report::from)?.without_values(),
            Kind::Server(report) => report.without_values(),
            _ => None,
        }
    }

    /// Whether a function's body has a name that wasn't found.
    pub fn may_need_search_path(&self) -> bool {
        let Kind::Driver(error) = &*self.0 else { return false };
        let is_unknown = |db: &DbError| matches!(db.code().code(), "42883" | "42704" | "42P01");
        error.as_db_error().is_some_and(|db| db.where_().is_some() && is_unknown(db))
    }

    pub(crate) fn pooled() -> Self {
        Self(Box::new(Kind::Pooled))
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Kind::Other(message.into())))
    }

    pub(crate) fn attempts(attempts: Vec<(String, Self)>) -> Self {
        Self(Box::new(Kind::Attempts(attempts)))
    }

    pub(crate) fn unexpected(tag: u8) -> Self {
        Self::new(format!("unexpected message of type \"{}\" from the server", tag.escape_ascii()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match &*self.0 {
            Kind::Driver(error) => match error.as_db_error() {
                Some(db) => with_detail(db.message(), db.detail()),
                None => {
                    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
                }
            },
            Kind::Server(report) => with_detail(&report.message, report.detail.as_deref()),
            Kind::Other(message) => message.clone(),
            Kind::Pooled => {
                "it is a connection pooler in transaction mode, such as PgBouncer, which would hand our settings \
                             to its other clients; connect to the server itself, or to a pool in session mode"
                    .into()
            }
            Kind::Attempts(attempts) => {
                let each = attempts.iter().map(|(address, error)| format!("could not connect to {address}: {error}"));
                each.collect::<Vec<_>>().join("; ")
            }
        };
        f.write_str(&text.replace(['\r', '\n'], " "))
    }
}

fn with_detail(message: &str, detail: Option<&str>) -> String {
    detail.map_or_else(|| message.to_owned(), |detail| format!("{message}: {detail}"))
}

impl std::error::Error for Error {}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(Box::new(Kind::Driver(error)))
    }
}

impl From<Report> for Error {
    fn from(report: Report) -> Self {
        Self(Box::new(Kind::Server(report)))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<datasync_conninfo::Error> for Error {
    fn from(error: datasync_conninfo::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// An error or notice from the server, on a connection that `tokio-postgres` doesn't drive.
#[derive(Debug)]
pub(crate) struct Report {
    code: SqlState,
    is_warning: bool,
    message: String,
    detail: Option<String>,
    /// The function of the server that raised it.
    routine: String,
    /// It arose in a function, or in reading a value.
    has_context: bool,
    column: Option<String>,
    constraint: Option<String>,
}

impl From<&DbError> for Report {
    fn from(error: &DbError) -> Self {
        Self {
            code: error.code().clone(),
            is_warning: false,
            message: error.message().into(),
            detail: error.detail().map(Into::into),
            routine: error.routine().unwrap_or_default().into(),
            has_context: error.where_().is_some(),
            column: error.column().map(Into::into),
            constraint: error.constraint().map(Into::into),
        }
    }
}

impl Report {
    pub(crate) fn parse(mut fields: ErrorFields<'_>) -> io::Result<Self> {
        let mut report = Self {
            code: SqlState::INTERNAL_ERROR,
            is_warning: false,
            message: String::new(),
            detail: None,
            routine: String::new(),
            has_context: false,
            column: None,
            constraint: None,
        };
        while let Some(field) = fields.next()? {
            // Before the login is complete, messages come in the server's own encoding.
            let value = String::from_utf8_lossy(field.value_bytes());
            match field.type_() {
                b'C' => report.code = SqlState::from_code(&value),
                b'V' => report.is_warning = value == "WARNING",
                b'M' => report.message = value.into_owned(),
                b'D' => report.detail = Some(value.into_owned()),
                b'R' => report.routine = value.into_owned(),
                b'W' => report.has_context = true,
                b'c' => report.column = Some(value.into_owned()),
                b'n' => report.constraint = Some(value.into_owned()),
                _ => {}
            }
        }
        Ok(report)
    }

    fn without_values(&self) -> Option<String> {
        // Connections, transactions, rights, names, resources and locks.
        const OF_NO_ROW: [&str; 19] = [
            "08", "0A", "25", "26", "28", "2B", "3D", "3F", "40", "425", "426", "42703", "4271", "428", "42P", "53",
            "54", "55", "57",
        ];
        let code = self.code.code();
        let is_from = |routines: &[&str]| routines.iter().any(|start| self.routine.starts_with(start));
        // A person's function may raise any code, or make a statement of a value, and a cast to `regclass` or its kin
        // looks a value up as a name.
        let is_about_a_name = code == "3F000" || (code.starts_with("42") && code != "42501");
        let is_foreign = is_from(&["exec_stmt_", "PLy", "reg"])
            || is_about_a_name && (self.has_context || is_from(&["RangeVarGetRelid", "get_namespace_oid"]));
        let said = match code {
            _ if is_foreign => "",
            _ if OF_NO_ROW.iter().any(|start| code.starts_with(start)) => return None,
            // The server keeps a row that breaks a constraint to the detail.
            _ if code.starts_with("23") => return self.detail.as_ref().map(|_| self.message.clone()),
            // It quotes a value, or puts it after a colon.
            _ if code.starts_with("22") => {
                self.message.split(|c: char| !c.is_alphabetic() && !" _/".contains(c)).next().unwrap_or_default().trim()
            }
            _ => "",
        };
        let column = self.column.iter().map(|name| format!(", in column {name}"));
        let names: String =
            column.chain(self.constraint.iter().map(|name| format!(", by constraint {name}"))).collect();
        Some(format!("{} (SQLSTATE {code}{names})", if said.is_empty() { "an error was raised" } else { said }))
    }

    pub(crate) fn log(&self) {
        log_notice(self.is_warning, &self.message, self.detail.as_deref());
    }
}

pub(crate) fn log_notice(is_warning: bool, message: &str, detail: Option<&str>) {
    if is_warning {
        tracing::warn!("server warning: {}", with_detail(message, detail));
    } else {
        tracing::debug!("server notice: {}", with_detail(message, detail));
    }
}
