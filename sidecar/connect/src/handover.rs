//! Gives `tokio-postgres` a session that is already logged in.
//!
//! The driver can only begin with a login of its own, so this stream plays one: it drops the driver's start-up message
//! and answers as a server that asks for no password. From then on it is the socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::loan::{Lendable, Lender};
use crate::session::Session;

pub(crate) struct Handover {
    socket: Lendable,
    /// What the driver reads before anything from the socket.
    greeting: BytesMut,
    /// Whether the driver has begun to read, and so has finished its start-up message.
    greeted: bool,
}

impl Handover {
    pub fn new(session: Session) -> (Self, Lender) {
        let mut greeting = BytesMut::new();
        greeting.put_slice(b"R\0\0\0\x08\0\0\0\0"); // AuthenticationOk
        greeting.put_slice(b"K\0\0\0\x0c"); // BackendKeyData
        greeting.put_i32(session.process_id);
        greeting.put_i32(session.secret_key);
        greeting.put_slice(b"Z\0\0\0\x05I"); // ReadyForQuery
        greeting.put(session.wire.inbox.into_unread());
        let (socket, lender) = Lendable::new(session.wire.socket);
        (Self { socket, greeting, greeted: false }, lender)
    }
}

impl AsyncRead for Handover {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.greeting.is_empty() {
            return Pin::new(&mut self.socket).poll_read(cx, buffer);
        }
        self.greeted = true;
        let size = self.greeting.len().min(buffer.remaining());
        buffer.put_slice(&self.greeting.split_to(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Handover {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.greeted { Pin::new(&mut self.socket).poll_write(cx, bytes) } else { Poll::Ready(Ok(bytes.len())) }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
