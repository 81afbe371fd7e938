//! From a login to a session that is fit for use: the right kind of server, with our settings.

use datasync_schema::list;
use postgres_protocol::escape::escape_literal;
use postgres_protocol::message::backend::Message;

use crate::Error;
use crate::wire::Wire;

/// Settings that could change a value's text, hide rows, or end a session that is doing its job.
const PINNED: [(&str, &str); 19] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("standard_conforming_strings", "on"),
    ("search_path", ""),
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("quote_all_identifiers", "off"),
    ("jit", "off"),
];

/// More of the same, each with the major version that introduced it.
const PINNED_SINCE: [(u32, (&str, &str)); 2] =
    [(14, ("idle_session_timeout", "0")), (17, ("transaction_timeout", "0"))];

pub(crate) struct Session {
    pub wire: Wire,
    pub process_id: i32,
    pub secret_key: i32,
    pub encoding: String,
    pub major_version: u32,
}

impl Session {
    /// Reads what the server sends after a successful login.
    pub async fn start(mut wire: Wire) -> Result<Self, Error> {
        wire.inbox.allow_long_messages();
        let mut session = Self { wire, process_id: 0, secret_key: 0, encoding: "UTF8".into(), major_version: 0 };
        loop {
            match session.wire.receive().await? {
                Message::BackendKeyData(key) => {
                    session.process_id = key.process_id();
                    session.secret_key = key.secret_key();
                }
                Message::ParameterStatus(status) if status.name()? == "server_version" => {
                    let major = status.value()?.split(|c: char| !c.is_ascii_digit()).next();
                    session.major_version = major.and_then(|major| major.parse().ok()).unwrap_or(0);
                }
                Message::ParameterStatus(status) if status.name()? == "server_encoding" => {
                    session.encoding = status.value()?.into();
                }
                Message::ReadyForQuery(_) => return Ok(session),
                _ => {}
            }
        }
    }

    /// Why the server isn't what `target_session_attrs` asks for, if it isn't. Pinning would change the answer.
    pub async fn mismatch(&mut self, wanted: &str) -> Result<Option<&'static str>, Error> {
        let (standby, read_only) = ("SELECT pg_catalog.pg_is_in_recovery()", "SHOW transaction_read_only");
        let (sql, expected, problem) = match wanted {
            "read-write" => (read_only, "off", "session is read-only"),
            "read-only" => (read_only, "on", "session is not read-only"),
            "primary" => (standby, "f", "server is in hot standby mode"),
            "standby" => (standby, "t", "server is not in hot standby mode"),
            _ => return Ok(None),
        };
        Ok((self.wire.query(sql).await? != [[Some(expected.to_owned())]]).then_some(problem))
    }

    /// Sets the pinned settings and then `settings`, in one round trip, and says whether it did. Unless the session
    /// `is_ours`, it does so only if the server's process is the one that greeted us, which behind a pooler it isn't.
    ///
    /// They aren't start-up parameters because poolers refuse those that they don't know.
    pub async fn configure(&mut self, settings: &[(&str, &str)], is_ours: bool) -> Result<bool, Error> {
        let newer = PINNED_SINCE.iter().filter(|(since, _)| self.major_version >= *since).map(|(_, setting)| setting);
        let calls = PINNED.iter().chain(newer).chain(settings).map(|(name, value)| {
            format!("pg_catalog.set_config({}, {}, false)", escape_literal(name), escape_literal(value))
        });
        // The defaults are still in force: a timeout could cancel this, and a standby refuses SERIALIZABLE.
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; \
             SELECT {} WHERE {is_ours} OR pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) {}; COMMIT",
            list(calls, ", "),
            self.process_id
        );
        Ok(!self.wire.query(&sql).await?.is_empty())
    }
}
