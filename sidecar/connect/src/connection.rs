//! SQL connections.

use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datasync_conninfo::Conninfo;
use datasync_schema::{Charset, RawText};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::Severity;
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Notification};
use tracing::Instrument;

use crate::attempt::{Purpose, establish};
use crate::error::log_notice;
use crate::handover::Handover;
use crate::loan::Lender;
use crate::{Answers, Canceller, Environment, Error, Failure, Pipeline, encoding};

/// A [`Client`] and the task that drives it. Dropping it closes the socket, even in the middle of a statement.
pub struct Connection {
    // Dropped before `_open`, so that an idle driver says goodbye to the server.
    client: Client,
    _open: oneshot::Sender<()>,
    lender: Lender,
    canceller: Canceller,
    major_version: u32,
    raw_text: Option<RawText>,
    charset: Option<Charset>,
    notifications: Option<mpsc::UnboundedReceiver<Notification>>,
    listening: Arc<AtomicBool>,
}

/// Connects as psql would, pins the settings that datasync depends on, and then sets `settings`.
///
/// They are session settings: `RESET` and `DISCARD ALL` undo them.
pub async fn connect(conninfo: &Conninfo, settings: &[(&str, &str)]) -> Result<Connection, Error> {
    connect_in(&Environment::current(), conninfo, settings).await
}

/// [`connect`], with defaults from `environment` instead of this process's.
pub async fn connect_in(
    environment: &Environment,
    conninfo: &Conninfo,
    settings: &[(&str, &str)],
) -> Result<Connection, Error> {
    let (session, route) = establish(environment, conninfo, Purpose::Sql, settings).await?;
    let mut config = Config::new();
    // Any TLS is already inside the stream.
    config.user(&route.options.user).ssl_mode(SslMode::Disable);
    let canceller = Canceller::new(&session, route);
    let major_version = session.major_version;
    let encoding = session.encoding.clone();
    let (handover, lender) = Handover::new(session);
    let (client, driver) = config.connect_raw(handover, NoTls).await?;

    let (open, closed) = oneshot::channel();
    let (sender, receiver) = mpsc::unbounded_channel();
    let listening = Arc::new(AtomicBool::new(false));
    tokio::spawn(drive(driver, closed, sender, listening.clone()).in_current_span());
    let characters = encoding::characters(&client, &encoding).await?;
    let charset = characters.as_ref().map(|all| Charset::new(&encoding, all.iter().flatten().copied()));
    Ok(Connection {
        client,
        _open: open,
        lender,
        canceller,
        major_version,
        raw_text: RawText::of(&encoding, characters),
        charset,
        notifications: Some(receiver),
        listening,
    })
}

impl Connection {
    /// The notifications that arrive from now on, so call this before `LISTEN`. The channel ends with the connection.
    /// `None` after the first call.
    pub fn take_notifications(&mut self) -> Option<mpsc::UnboundedReceiver<Notification>> {
        self.listening.store(true, Ordering::Release);
        self.notifications.take()
    }

    /// Runs a pipeline. That takes a round trip more if the client has been used since the last.
    ///
    /// Notifications that arrive meanwhile are lost, and dropping the future closes the connection. No other task may hold
    /// a statement of this connection, as dropping one is a request too.
    pub async fn run(&mut self, mut pipeline: Pipeline) -> Result<Answers, Failure> {
        pipeline.unsendable.take().map_or(Ok(()), Err)?;
        let unsent = |error| Failure { step: 0, error };
        let (mut socket, loan) = match self.lender.lend(false) {
            Some(lent) => lent,
            None => {
                self.client.check_connection().await.map_err(|error| unsent(error.into()))?;
                self.lender.lend(true).ok_or_else(|| unsent(Error::new("connection closed")))?
            }
        };
        let outcome = pipeline.exchange(&mut socket).await?;
        loan.give_back(socket);
        outcome
    }

    pub fn major_version(&self) -> u32 {
        self.major_version
    }

    /// How to read the database's text, if the server can't be left to convert it.
    pub fn raw_text(&self) -> Option<&RawText> {
        self.raw_text.as_ref()
    }

    /// The characters that the database can hold, if it is in a single-byte encoding.
    pub fn charset(&self) -> Option<&Charset> {
        self.charset.as_ref()
    }

    /// Whether the database can hold `text`, as far as is known.
    pub fn holds(&self, text: &str) -> bool {
        self.charset().is_none_or(|charset| charset.holds(text))
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

async fn drive(
    mut driver: tokio_postgres::Connection<Handover, NoTlsStream>,
    mut closed: oneshot::Receiver<()>,
    notifications: mpsc::UnboundedSender<Notification>,
    listening: Arc<AtomicBool>,
) {
    loop {
        let message = tokio::select! {
            biased;
            _ = &mut closed => break,
            message = poll_fn(|cx| driver.poll_message(cx)) => message,
        };
        match message {
            Some(Ok(AsyncMessage::Notice(notice))) => {
                log_notice(notice.parsed_severity() == Some(Severity::Warning), notice.message(), notice.detail());
            }
            Some(Ok(AsyncMessage::Notification(notification))) if listening.load(Ordering::Acquire) => {
                // The receiver may have lost interest.
                let _ = notifications.send(notification);
            }
            Some(Ok(_)) => {}
            // The client's next call only learns that the connection is closed, so the cause is told here.
            Some(Err(error)) if !error.is_closed() => return tracing::warn!("connection lost: {}", Error::from(error)),
            Some(Err(_)) | None => return,
        }
    }
    // One last turn, in which an idle driver sends Terminate.
    driver.now_or_never();
}
