//! Going through hosts, addresses and TLS choices until one gives a session.
//!
//! As in libpq, a server that is out of reach, not accepting connections yet, or of the wrong kind passes the turn to
//! the next. One that refuses the login ends the search.

use std::sync::Arc;

use datasync_conninfo::Conninfo;
use postgres_protocol::message::frontend;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use crate::options::Options;
use crate::session::Session;
use crate::socket::Endpoint;
use crate::wire::Wire;
use crate::{Environment, Error, auth, pooler, tls};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Sql,
    Replication,
}

/// The way to a server that has accepted us.
pub(crate) struct Route {
    pub options: Arc<Options>,
    pub endpoint: Endpoint,
    pub encrypted: bool,
}

/// What may follow a failed attempt.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// The same address with TLS if it was off, or without if it was on, where `sslmode` allows that.
    OtherEncryption,
    OtherAddress,
    Nothing,
}

struct Search<'a> {
    options: Arc<Options>,
    purpose: Purpose,
    settings: &'a [(&'a str, &'a str)],
    failures: Vec<(String, Error)>,
}

pub(crate) async fn establish(
    environment: &Environment,
    conninfo: &Conninfo,
    purpose: Purpose,
    settings: &[(&str, &str)],
) -> Result<(Session, Route), Error> {
    let options = Arc::new(Options::resolve(conninfo, environment)?);
    let mut search = Search { options, purpose, settings, failures: Vec::new() };
    search.run().await.ok_or_else(|| Error::attempts(search.failures))
}

impl Search<'_> {
    async fn run(&mut self) -> Option<(Session, Route)> {
        let options = self.options.clone();
        let passes = match options.get("target_session_attrs").unwrap_or("any") {
            "prefer-standby" => vec!["standby", "any"],
            wanted => vec![wanted],
        };
        let hosts = self.in_order(options.hosts.clone());
        for wanted in passes {
            self.failures.clear();
            for host in &hosts {
                let endpoints = timeout(options.timeout(), Endpoint::all_of(host)).await;
                let endpoints = endpoints.unwrap_or_else(|elapsed| Err(elapsed.into())).unwrap_or_else(|error| {
                    self.failures.push((format!("host \"{}\"", host.name), error.into()));
                    Vec::new()
                });
                for endpoint in self.in_order(endpoints) {
                    match self.visit(endpoint, wanted).await {
                        Ok(found) => return Some(found),
                        Err(Next::OtherAddress) => {}
                        Err(_) => return None,
                    }
                }
            }
        }
        None
    }

    fn in_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.options.get("load_balance_hosts") == Some("random") {
            fastrand::shuffle(&mut items);
        }
        items
    }

    /// Tries one address in each way that `sslmode` allows.
    async fn visit(&mut self, endpoint: Endpoint, wanted: &str) -> Result<(Session, Route), Next> {
        let sslmode = if endpoint.address.is_some() { self.options.sslmode() } else { "disable" };
        let encrypted = !matches!(sslmode, "disable" | "allow");
        let mut route = Route { options: self.options.clone(), endpoint, encrypted };
        let mut has_choice = matches!(sslmode, "allow" | "prefer");
        loop {
            let planned = route.encrypted;
            let limit = self.options.timeout();
            let (error, next) = match timeout(limit, self.attempt(&mut route, wanted)).await {
                Ok(Ok(session)) => return Ok((session, route)),
                Ok(Err(failure)) => failure,
                Err(_) => (Error::new(format!("timed out after {} s", limit.as_secs())), Next::OtherAddress),
            };
            // The server's complaint is often the same both ways.
            let failure = (route.endpoint.to_string(), error);
            if self
                .failures
                .last()
                .is_none_or(|last| last.0 != failure.0 || last.1.to_string() != failure.1.to_string())
            {
                self.failures.push(failure);
            }
            if next != Next::OtherEncryption || route.encrypted != planned || !std::mem::take(&mut has_choice) {
                return Err(next);
            }
            route.encrypted = !planned;
        }
    }

    /// One socket, from start to finish.
    async fn attempt(&self, route: &mut Route, wanted: &str) -> Result<Session, (Error, Next)> {
        let then = |next| move |error| (error, next);
        let mut session = self.log_in(route).await?;
        if let Some(problem) = session.mismatch(wanted).await.map_err(then(Next::OtherAddress))? {
            session.wire.terminate().await;
            return Err((Error::new(problem), Next::OtherAddress));
        }
        // No pooler shares a walsender.
        if !session.configure(self.settings, self.purpose == Purpose::Replication).await.map_err(then(Next::Nothing))? {
            let other = self.log_in(route).await?;
            pooler::require_own_session(&mut session, other).await.map_err(then(Next::Nothing))?;
            session.configure(self.settings, true).await.map_err(then(Next::Nothing))?;
        }
        Ok(session)
    }

    /// Turns `route.encrypted` off if the server has no TLS.
    async fn log_in(&self, route: &mut Route) -> Result<Session, (Error, Next)> {
        let options = &*self.options;
        let host = &route.endpoint.host;
        let then = |next| move |error| (error, next);
        let mut socket = route.endpoint.dial(options).await.map_err(then(Next::OtherAddress))?;
        let mut end_point = None;
        if route.encrypted {
            if tls::request(&mut socket, options).await.map_err(then(Next::OtherAddress))? {
                let handshake = tls::handshake(socket, &host.name, options);
                (socket, end_point) = handshake.await.map_err(then(Next::OtherEncryption))?;
            } else if matches!(options.sslmode(), "allow" | "prefer") {
                route.encrypted = false;
            } else {
                let problem = format!("server does not support TLS, but sslmode is {}", options.sslmode());
                return Err((Error::new(problem), Next::Nothing));
            }
        }

        let mut wire = Wire::new(socket);
        wire.send(|buffer| frontend::startup_message(self.parameters(), buffer)).await.map_err(then(Next::Nothing))?;
        auth::authenticate(&mut wire, options, host, end_point).await.map_err(|error| match error.code() {
            Some(&SqlState::CANNOT_CONNECT_NOW) => (error, Next::OtherAddress),
            Some(_) => (error, Next::OtherEncryption),
            None => (error, Next::Nothing),
        })?;

        Session::start(wire).await.map_err(then(Next::Nothing))
    }

    fn parameters(&self) -> Vec<(&str, &str)> {
        let options = &*self.options;
        let mut parameters = vec![
            ("user", &*options.user),
            ("database", &*options.dbname),
            ("application_name", options.application_name()),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(options.get("options").map(|value| ("options", value)));
        parameters.extend((self.purpose == Purpose::Replication).then_some(("replication", "database")));
        parameters
    }
}
