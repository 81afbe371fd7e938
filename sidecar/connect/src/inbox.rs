//! Cuts what the server sends into messages, without copying them.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Error;

/// A type byte and a length, which counts itself.
pub(crate) const HEADER: usize = 5;
const LONGEST: usize = (1 << 30) + HEADER;

pub(crate) struct Inbox {
    buffer: BytesMut,
    /// The size of each allocation, unless one message needs more.
    block: usize,
    longest: usize,
    /// A failure that followed data, kept until that data has been taken.
    failure: Option<io::Error>,
}

impl Inbox {
    /// For a peer that may be anything at all, so it can't make us allocate much.
    pub fn for_login() -> Self {
        Self { buffer: BytesMut::new(), block: 4 << 10, longest: 64 << 10, failure: None }
    }

    /// For the short answers of a server that has been logged in to.
    pub fn for_answers() -> Self {
        Self { block: 512, longest: LONGEST, ..Self::for_login() }
    }

    /// Allows the longest message that a server can build.
    pub fn allow_long_messages(&mut self) {
        self.longest = LONGEST;
    }

    pub fn read_in_blocks_of(&mut self, block: usize) {
        self.block = block;
    }

    /// The next message, header included, if all of it is here.
    pub fn take(&mut self) -> Result<Option<BytesMut>, Error> {
        Ok(self.next_size()?.filter(|&size| size <= self.buffer.len()).map(|size| self.buffer.split_to(size)))
    }

    fn next_size(&self) -> Result<Option<usize>, Error> {
        let Some(&[_, length @ ..]) = self.buffer.first_chunk::<HEADER>() else { return Ok(None) };
        match (u32::from_be_bytes(length) as usize).saturating_add(1) {
            size if (HEADER..=self.longest).contains(&size) => Ok(Some(size)),
            _ => Err(Error::new("invalid message length; is this a PostgreSQL server?")),
        }
    }

    /// Waits for data, takes all that is at hand and fits, and returns how much that was. Cancel-safe.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<usize, Error> {
        let lost = |error| Error::new(format!("connection to the server was lost: {error}"));
        if let Some(error) = self.failure.take() {
            return Err(lost(error));
        }
        self.make_room()?;
        let before = self.buffer.len();
        if socket.read_buf(&mut self.buffer).await.map_err(lost)? == 0 {
            return Err(Error::new("server closed the connection unexpectedly"));
        }
        // A read from TLS gives one record, and a walsender writes a record for each row.
        while self.buffer.len() < self.buffer.capacity() {
            match poll_fn(|cx| Poll::Ready(pin!(socket.read_buf(&mut self.buffer)).poll(cx))).await {
                Poll::Pending | Poll::Ready(Ok(0)) => break,
                Poll::Ready(Ok(_)) => {}
                Poll::Ready(Err(error)) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        Ok(self.buffer.len() - before)
    }

    /// Always a new allocation: `reserve` would keep reusing one that a huge message once needed.
    fn make_room(&mut self) -> Result<(), Error> {
        let needed = self.next_size()?.unwrap_or(HEADER).max(self.buffer.len() + 1);
        if self.buffer.capacity() < needed {
            let mut fresh = BytesMut::with_capacity(needed.max(self.block));
            fresh.extend_from_slice(&self.buffer);
            self.buffer = fresh;
        }
        Ok(())
    }

    /// What has been read but not taken.
    pub fn into_unread(self) -> BytesMut {
        self.buffer
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn messages_survive_any_fragmentation() {
        let message = |size: usize| [&b"d"[..], &(size as u32 + 4).to_be_bytes(), &vec![size as u8; size]].concat();
        let messages = [0, 1, 4085, 3, 4091, 20_000, 2].map(message);
        for pipe in [1, 7, 4096, 1 << 20] {
            let (mut near, mut far) = tokio::io::duplex(pipe);
            let bytes = messages.concat();
            tokio::spawn(async move { far.write_all(&bytes).await });
            let (mut inbox, mut taken) = (Inbox::for_login(), Vec::new());
            while inbox.fill(&mut near).await.is_ok() {
                taken.extend(std::iter::from_fn(|| inbox.take().unwrap()));
            }
            assert_eq!(taken, messages);
        }
    }

    #[tokio::test]
    async fn impossible_lengths_are_refused() {
        for mut bytes in [&b"HTTP/1.1 400"[..], b"R\0\0\0\x03"] {
            let mut inbox = Inbox::for_login();
            inbox.fill(&mut bytes).await.unwrap();
            assert!(inbox.take().unwrap_err().to_string().contains("invalid message length"));
        }
    }
}
