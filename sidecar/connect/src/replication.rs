//! Logical replication connections, which need the COPY BOTH that `tokio-postgres` lacks.

use std::fmt;

use bytes::{Buf, Bytes, BytesMut};
use datasync_conninfo::Conninfo;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};

use crate::attempt::{Purpose, establish};
use crate::inbox::{HEADER, Inbox};
use crate::session::Session;
use crate::socket::Socket;
use crate::wire::interpret;
use crate::{Environment, Error};

/// How much one read of the stream may bring.
const BLOCK: usize = 256 << 10;

/// A connection with `replication=database`. Dropping it closes the socket.
pub struct Replication {
    session: Session,
}

impl Replication {
    /// Connects in the same way as [`connect`](crate::connect), with the same settings pinned.
    pub async fn connect(conninfo: &Conninfo, settings: &[(&str, &str)]) -> Result<Self, Error> {
        Self::connect_in(&Environment::current(), conninfo, settings).await
    }

    /// [`connect`](Self::connect), with defaults from `environment` instead of this process's.
    pub async fn connect_in(
        environment: &Environment,
        conninfo: &Conninfo,
        settings: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let (session, _) = establish(environment, conninfo, Purpose::Replication, settings).await?;
        Ok(Self { session })
    }

    /// The walsender's process ID.
    pub fn process_id(&self) -> i32 {
        self.session.process_id
    }

    /// Runs SQL or a replication command, and returns its rows as text.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>, Error> {
        self.session.wire.query(sql).await
    }

    /// Runs a command that starts COPY BOTH, which is to say `START_REPLICATION`.
    pub async fn copy_both(self, command: &str) -> Result<(CopyReader, CopyWriter), Error> {
        let mut wire = self.session.wire;
        wire.send(|buffer| frontend::query(command, buffer)).await?;
        loop {
            let message = wire.receive_raw().await?;
            match message[0] {
                b'W' => break,
                b'E' | b'N' | b'S' => drop(interpret(message)?),
                tag => return Err(Error::unexpected(tag)),
            }
        }
        wire.inbox.read_in_blocks_of(BLOCK);
        let (reader, writer) = tokio::io::split(wire.socket);
        Ok((CopyReader { socket: reader, inbox: wire.inbox }, CopyWriter { socket: writer }))
    }
}

impl fmt::Debug for Replication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replication").field("process_id", &self.process_id()).finish_non_exhaustive()
    }
}

/// The server's side of COPY BOTH: [`take`](Self::take) until it gives `None`, then [`fill`](Self::fill).
pub struct CopyReader {
    socket: ReadHalf<Socket>,
    inbox: Inbox,
}

impl CopyReader {
    /// Waits for the server to send something, and returns how many bytes came. Cancel-safe.
    pub async fn fill(&mut self) -> Result<usize, Error> {
        self.inbox.fill(&mut self.socket).await
    }

    /// The next CopyData payload among what has been read, as a slice of the read buffer.
    pub fn take(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(mut message) = self.inbox.take()? {
            match message[0] {
                b'd' => {
                    message.advance(HEADER);
                    return Ok(Some(message.freeze()));
                }
                b'c' | b'C' => return Err(Error::new("server ended the replication stream; it may be shutting down")),
                b'E' | b'N' | b'S' => drop(interpret(message)?),
                tag => return Err(Error::unexpected(tag)),
            }
        }
        Ok(None)
    }

    /// Throws away what the server sends until it hangs up. Cancel-safe.
    pub async fn drain(&mut self) {
        // A reset is as much a hang-up as the end of the stream is.
        let _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }
}

/// Our side of COPY BOTH.
pub struct CopyWriter {
    socket: WriteHalf<Socket>,
}

impl CopyWriter {
    /// Sends some CopyData messages in one write. Not cancel-safe.
    pub async fn send_all(&mut self, payloads: &[Vec<u8>]) -> Result<(), Error> {
        let mut message = BytesMut::new();
        for payload in payloads {
            frontend::CopyData::new(payload.as_slice())?.write(&mut message);
        }
        self.write(&message).await
    }

    /// Asks the walsender to exit. It does so once it has read all that was sent before.
    pub async fn terminate(&mut self) -> Result<(), Error> {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        self.write(&message).await
    }

    async fn write(&mut self, message: &[u8]) -> Result<(), Error> {
        self.socket.write_all(message).await?;
        Ok(self.socket.flush().await?)
    }
}
