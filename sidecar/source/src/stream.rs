//! The consumer's end of a replication stream.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use datasync_connect::{CopyReader, CopyWriter, Replication};
use datasync_conninfo::Conninfo;
use datasync_schema::RawText;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio::sync::oneshot;
use tokio_postgres::types::PgLsn;
use tracing::Instrument;

use crate::assemble::Assembler;
use crate::feedback::Feedback;
use crate::pump::{Batch, Pump, Walsender};
use crate::{Error, Event, Lsn, Transaction};

/// How long [`Stream::close`] waits for the walsender before it just closes the socket.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The default `wal_sender_timeout`.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct StreamOptions {
    pub slot: String,
    pub publication: String,
    /// Transactions whose `commit_lsn` is below this, or below the slot's confirmed position, are skipped.
    pub from: Lsn,
    /// The table whose inserts go in [`Transaction::notes`].
    pub noted_relation: u32,
    /// Where large transactions spill.
    pub spool_dir: Arc<Path>,
    /// SQL for the walsender to run before it streams.
    pub prelude: &'static str,
    /// The server may take the walsender for a synchronous standby, so each flush position is taken back at once.
    pub may_count_as_standby: bool,
    /// How to read the database's text, if the server would stop for good at a byte that it can't convert.
    pub raw_text: Option<RawText>,
}

/// Committed transactions, whole and in commit order. Dropping it closes the socket.
pub struct Stream {
    queue: mpsc::UnboundedReceiver<Result<Batch, Error>>,
    batch: Option<Batch>,
    failure: Option<Error>,
    /// How far the events that were handed out reach.
    delivered: Lsn,
    feedback: Arc<Feedback>,
    /// Resolves when the pump ends, and ends it when dropped.
    pump: oneshot::Receiver<()>,
}

impl Stream {
    pub async fn start(conninfo: &Conninfo, options: StreamOptions) -> Result<Self, Error> {
        let feedback = Arc::new(Feedback::new(options.may_count_as_standby));
        feedback.request_position();
        let (sender, queue) = mpsc::unbounded_channel();
        let (report, started) = oneshot::channel();
        let conninfo = conninfo.clone();
        let shared = feedback.clone();
        // A socket belongs to the runtime that opens it, so connecting happens on the pump's thread too.
        let pump = spawn_alone(async move {
            match open(&conninfo, &options).await {
                Err(error) => drop(report.send(Err(error))),
                Ok((walsender, reader, writer)) => {
                    let from = options.from.max(walsender.slot_position);
                    drop(report.send(Ok(from)));
                    let assembler = Assembler::new(options.noted_relation, options.spool_dir, options.raw_text);
                    Pump::new(walsender, shared, assembler, from).run(reader, writer, sender).await;
                }
            }
        });
        let pump = pump.map_err(|error| Error::Thread(error.into()))?;
        let delivered = started.await.map_err(|_| Error::Stopped)??;
        Ok(Self { queue, batch: None, failure: None, delivered, feedback, pump })
    }

    /// The next event. Cancel-safe. An error comes after all the events before it, and then at every call.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.next_in_batch()? {
                return Ok(event);
            }
            let received = self.queue.recv().await;
            self.accept(received);
        }
    }

    /// The next event, if one is at hand.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.next_in_batch()? {
                return Ok(Some(event));
            }
            match self.queue.try_recv() {
                Err(TryRecvError::Empty) => return Ok(None),
                received => self.accept(received.ok()),
            }
        }
    }

    fn next_in_batch(&mut self) -> Result<Option<Event>, Error> {
        let Some(event) = self.batch.as_mut().and_then(|batch| batch.events.next()) else {
            self.batch = None;
            return self.failure.clone().map_or(Ok(None), Err);
        };
        let (Event::Position(reach) | Event::Transaction(Transaction { end_lsn: reach, .. })) = &event;
        self.delivered = self.delivered.max(*reach);
        Ok(Some(event))
    }

    fn accept(&mut self, received: Option<Result<Batch, Error>>) {
        match received.unwrap_or(Err(Error::Stopped)) {
            Ok(batch) => self.batch = Some(batch),
            Err(error) => self.failure = Some(error),
        }
    }

    /// Lets the slot advance to `lsn`; nothing else does. It goes neither back, nor past what has been delivered.
    pub fn confirm(&self, lsn: Lsn) {
        self.feedback.confirm(lsn.min(self.delivered));
    }

    /// Asks the server where it is. An [`Event::Position`] follows, even if it hasn't moved.
    pub fn request_position(&self) {
        self.feedback.request_position();
    }

    /// Sends the last confirmation and waits, five seconds at most, for the walsender to release the slot.
    pub async fn close(mut self) {
        self.feedback.close();
        self.queue.close();
        if tokio::time::timeout(CLOSE_TIMEOUT, &mut self.pump).await.is_err() {
            tracing::debug!("the walsender did not exit when asked; closing its socket");
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("delivered", &self.delivered).finish_non_exhaustive()
    }
}

/// Runs `task` on a thread and a runtime of its own, until it ends or the receiver is dropped.
fn spawn_alone(task: impl Future<Output = ()> + Send + 'static) -> io::Result<oneshot::Receiver<()>> {
    let (mut running, ended) = oneshot::channel();
    let task = task.in_current_span();
    std::thread::Builder::new().name("stream".to_owned()).spawn(move || {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return tracing::error!("could not start a runtime for the replication stream: {error}"),
        };
        runtime.block_on(async {
            tokio::select! {
                () = task => {}
                () = running.closed() => {}
            }
        });
        // Doesn't wait for a name look-up that hangs.
        runtime.shutdown_background();
    })?;
    Ok(ended)
}

async fn open(conninfo: &Conninfo, options: &StreamOptions) -> Result<(Walsender, CopyReader, CopyWriter), Error> {
    let unconverted = options.raw_text.as_ref().map(|raw| ("client_encoding", raw.encoding.as_str()));
    let mut connection = Replication::connect(conninfo, unconverted.as_slice()).await?;
    let walsender = describe(&mut connection, conninfo, &options.slot).await?;
    if !options.prelude.is_empty() {
        connection.query(options.prelude).await?;
    }
    // Replication commands have no escape strings: a literal only doubles its quotes.
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}')",
        escape_identifier(&options.slot),
        options.from,
        escape_identifier(&options.publication).replace('\'', "''"),
    );
    let (reader, writer) = connection.copy_both(&command).await?;
    Ok((walsender, reader, writer))
}

async fn describe(connection: &mut Replication, conninfo: &Conninfo, slot: &str) -> Result<Walsender, Error> {
    let sql = format!(
        "SELECT setting, (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {})
         FROM pg_settings WHERE name = 'wal_sender_timeout'",
        escape_literal(slot)
    );
    let rows = connection.query(&sql).await?;
    let value = |index: usize| rows.first()?.get(index)?.as_deref();
    let timeout = value(0).and_then(|ms| ms.parse().ok()).filter(|&ms| ms > 0).map(Duration::from_millis);
    Ok(Walsender {
        conninfo: conninfo.clone(),
        process_id: connection.process_id(),
        timeout: timeout.unwrap_or(USUAL_TIMEOUT).min(USUAL_TIMEOUT),
        // Starting the stream reports a slot that doesn't exist.
        slot_position: value(1).and_then(|text| text.parse::<PgLsn>().ok()).map_or(Lsn::ZERO, |lsn| Lsn(lsn.into())),
    })
}
