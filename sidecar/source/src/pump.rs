//! The task that owns the replication socket. It has a thread to itself, so it may block on the spool, and a busy
//! consumer can't starve it.
//!
//! Its two halves run side by side. One turns what it reads into events, and stops reading while the consumer's queue
//! is full. The other sends feedback and never waits for the consumer, so the walsender never times out.
//!
//! Why a position is true: the walsender sends a transaction when it decodes the commit record, and a keepalive carries
//! the end of the last record that it has finished with. So between transactions, each one that committed before a
//! keepalive's position is ahead of it in the socket, and the queue keeps that order.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use datasync_connect::{CopyReader, CopyWriter};
use datasync_conninfo::Conninfo;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::assemble::{Assembler, SPILL_AT};
use crate::feedback::Feedback;
use crate::protocol::Incoming;
use crate::{Error, Event, Lsn};

/// The most that the consumer's queue holds, in bytes.
const QUEUE_SIZE: usize = 24 << 20;
/// A batch counts as no more than this: one that is larger is mostly on disk. So the queue holds two such at most.
const HEAVIEST: usize = SPILL_AT + SPILL_AT / 2;
/// What a message costs in memory beyond its payload.
const MESSAGE_OVERHEAD: usize = 48;

/// The events of one read, so that the consumer is woken once for all of them.
pub(crate) struct Batch {
    pub events: std::vec::IntoIter<Event>,
    _room: OwnedSemaphorePermit,
}

pub(crate) type Queue = mpsc::UnboundedSender<Result<Batch, Error>>;

/// The server at the other end.
pub(crate) struct Walsender {
    pub conninfo: Conninfo,
    pub process_id: i32,
    /// Its `wal_sender_timeout`, or a minute if that is longer or off.
    pub timeout: Duration,
    /// The slot's confirmed position at the start.
    pub slot_position: Lsn,
}

pub(crate) struct Pump {
    walsender: Walsender,
    feedback: Arc<Feedback>,
    assembler: Assembler,
    /// The furthest position that the server has reported.
    received: Lsn,
    /// The furthest position that an event has implied. The server starts below it, rereading old WAL.
    announced: Lsn,
    /// A position was asked for and the answer came inside a transaction.
    position_due: bool,
    events: Vec<Event>,
    /// The memory taken since the last batch. Keepalives count, since they share buffers with rows.
    weight: usize,
}

impl Pump {
    pub fn new(walsender: Walsender, feedback: Arc<Feedback>, assembler: Assembler, from: Lsn) -> Self {
        Self {
            walsender,
            feedback,
            assembler,
            received: Lsn::ZERO,
            announced: from,
            position_due: false,
            events: Vec::new(),
            weight: 0,
        }
    }

    /// Runs until the stream is closed or fails.
    pub async fn run(mut self, mut reader: CopyReader, mut writer: CopyWriter, queue: Queue) {
        let feedback = self.feedback.clone();
        let interval = (self.walsender.timeout / 4).clamp(Duration::from_millis(10), Duration::from_millis(500));
        let slot_position = self.walsender.slot_position;
        let send = async {
            if feedback.send(&mut writer, slot_position, interval).await.is_err() {
                // The receiving half finds out why: the server's last words are still to be read.
                pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = send => {}
            Err(error) = self.receive(&mut reader, &queue) => return drop(queue.send(Err(error))),
        }
        await_hang_up(&mut reader).await;
    }

    async fn receive(&mut self, reader: &mut CopyReader, queue: &Queue) -> Result<Infallible, Error> {
        let room = Arc::new(Semaphore::new(QUEUE_SIZE));
        loop {
            let outcome = self.take_all(reader);
            self.feedback.note_received(self.received);
            if !self.events.is_empty() {
                let weight = std::mem::take(&mut self.weight) + self.events.capacity() * size_of::<Event>();
                let room = room.clone().acquire_many_owned(weight.min(HEAVIEST) as u32).await;
                let events = std::mem::take(&mut self.events).into_iter();
                let batch = Batch { events, _room: room.map_err(|_| Error::Stopped)? };
                // A consumer that is closing has dropped its end, and wants no more.
                if queue.send(Ok(batch)).is_err() {
                    return pending().await;
                }
            }
            outcome?;
            // Feedback gets a turn even if the socket is never empty.
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                filled = reader.fill() => filled?,
                error = self.walsender.presumed_dead() => return Err(error),
            };
        }
    }

    fn take_all(&mut self, reader: &mut CopyReader) -> Result<(), Error> {
        while let Some(payload) = reader.take()? {
            self.weight = self.weight.saturating_add(payload.len() + MESSAGE_OVERHEAD);
            match Incoming::parse(payload)? {
                Incoming::Data(message) => {
                    let Some(transaction) = self.assembler.push(message)? else { continue };
                    self.received = self.received.max(transaction.end_lsn);
                    self.announced = self.announced.max(transaction.end_lsn);
                    self.events.push(Event::Transaction(transaction));
                }
                Incoming::Keepalive { position, wants_reply } => {
                    self.received = self.received.max(position);
                    self.position_due |= self.feedback.take_position_owed();
                    if wants_reply {
                        self.feedback.request_reply(self.received);
                    }
                }
            }
            self.announce();
        }
        Ok(())
    }

    /// Between transactions, adds a position if there is a new one or one is due.
    fn announce(&mut self) {
        if !self.assembler.is_open() && (self.received > self.announced || self.position_due) {
            self.position_due = false;
            self.announced = self.announced.max(self.received);
            self.events.pop_if(|event| matches!(event, Event::Position(_)));
            self.events.push(Event::Position(self.announced));
        }
    }
}

impl Walsender {
    /// Resolves if the walsender stays silent without good reason. Feedback asks it for replies meanwhile.
    ///
    /// One that is decoding a large transaction with nothing in it for us may not answer for a long time. Reconnecting
    /// would only make it start again, so a second connection looks at what it is doing.
    async fn presumed_dead(&self) -> Error {
        let patience = self.timeout.max(Duration::from_secs(5));
        let mut seconds = 0;
        loop {
            sleep(patience).await;
            seconds += patience.as_secs();
            let finding = match timeout(patience, self.is_busy()).await {
                Ok(Ok(true)) => continue,
                Ok(Ok(false)) => "its walsender is gone or cut off".to_owned(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "a new connection gets no answer either".to_owned(),
            };
            return Error::Silent { seconds, finding };
        }
    }

    async fn is_busy(&self) -> Result<bool, Error> {
        let connection = datasync_connect::connect(&self.conninfo, &[]).await?;
        let sql = "SELECT FROM pg_stat_activity
                   WHERE pid = $1 AND backend_type = 'walsender' AND wait_event_type IS DISTINCT FROM 'Client'";
        Ok(connection.query_opt(sql, &[&self.process_id]).await?.is_some())
    }
}

/// Waits for the walsender to act on Terminate and exit, by which time it has released the slot.
///
/// In the middle of a transaction it reads from us only when it can't write, yet its hang-up shows only behind all
/// that it wrote. So reading and not reading take turns.
async fn await_hang_up(reader: &mut CopyReader) {
    let mut turn = Duration::from_millis(10);
    while timeout(turn, reader.drain()).await.is_err() {
        turn *= 2;
        sleep(turn).await;
    }
}
