//! A socket that `tokio-postgres` drives, and that can be borrowed from it while it has nothing under way.
//!
//! Only a [`Pipeline`](crate::Pipeline) borrows it. Its module says what that has been measured to gain.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::socket::Socket;

struct State {
    /// `None` while it is lent, and after a loan that wasn't returned.
    socket: Option<Socket>,
    is_lent: bool,
    /// The driver has written since it was last known to be quiet.
    is_used: bool,
    /// The driver, if it came during a loan.
    waiting: Option<Waker>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no panic holds this lock")
}

/// The driver's end. Dropping it closes the socket.
pub(crate) struct Lendable(Arc<Mutex<State>>);

pub(crate) struct Lender(Weak<Mutex<State>>);

/// Dropping it without [`give_back`](Self::give_back) closes the connection, which may be in the middle of anything.
pub(crate) struct Loan(Arc<Mutex<State>>);

impl Lendable {
    pub fn new(socket: Socket) -> (Self, Lender) {
        let state = Arc::new(Mutex::new(State { socket: Some(socket), is_lent: false, is_used: true, waiting: None }));
        let lender = Lender(Arc::downgrade(&state));
        (Self(state), lender)
    }

    fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        writes: bool,
        poll: impl FnOnce(Pin<&mut Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *lock(&self.0);
        match &mut state.socket {
            Some(socket) => {
                state.is_used |= writes;
                poll(Pin::new(socket), cx)
            }
            None if state.is_lent => {
                state.waiting = Some(cx.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl Lender {
    /// Gives nothing if the connection has ended, or if the driver may be waiting for an answer. `is_quiet` says that
    /// it isn't.
    pub fn lend(&self, is_quiet: bool) -> Option<(Socket, Loan)> {
        let shared = self.0.upgrade()?;
        let mut state = lock(&shared);
        state.is_used &= !is_quiet;
        let is_used = state.is_used;
        let socket = state.socket.take_if(|_| !is_used)?;
        state.is_lent = true;
        drop(state);
        Some((socket, Loan(shared)))
    }
}

impl Loan {
    pub fn give_back(self, socket: Socket) {
        lock(&self.0).socket = Some(socket);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_lent = false;
        // A driver that didn't come sleeps on until its next request, and only then hears of a hang-up.
        if let Some(driver) = state.waiting.take() {
            driver.wake();
        }
    }
}

impl AsyncRead for Lendable {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, false, |socket, cx| socket.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Lendable {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(cx, true, |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, false, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, false, AsyncWrite::poll_shutdown)
    }
}
