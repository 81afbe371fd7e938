//! What we tell the walsender, and when.
//!
//! The flush position moves the slot, so it is only ever what the consumer has confirmed. The write position moves
//! nothing, and is what has been received.
//!
//! A server that is shutting down asks for replies until the flush position equals all that it sent, or the write
//! position does if the flush position is zero. So a reply that it asks for ends with a zero flush position. That
//! lets it go without giving up any WAL: what wasn't confirmed is streamed again after the restart.
//!
//! A walsender with a flush position of zero is no synchronous standby either. So one that could be taken for a standby
//! reports zero, but for a moment whenever the slot is to move, and then claims to have written no more than that.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use datasync_connect::CopyWriter;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::protocol::status_update;
use crate::{Error, Lsn};

/// What the consumer and the receiving half of the pump tell the sending half.
pub(crate) struct Feedback {
    may_count_as_standby: bool,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The furthest position that the server has reported.
    received: Lsn,
    confirmed: Lsn,
    /// Whether `received` was set since the last regular update.
    heard: bool,
    /// The consumer wants a position, and the server hasn't been asked.
    position_requested: bool,
    /// The server has been asked, so its next keepalive makes an event even if it is no news.
    position_owed: bool,
    reply_requested: bool,
    closing: bool,
}

impl Feedback {
    pub fn new(may_count_as_standby: bool) -> Self {
        Self { may_count_as_standby, state: Mutex::default(), changed: Notify::new() }
    }

    pub fn confirm(&self, lsn: Lsn) {
        let mut state = self.state();
        if lsn > state.confirmed {
            state.confirmed = lsn;
            self.changed.notify_one();
        }
    }

    pub fn request_position(&self) {
        self.state().position_requested = true;
        self.changed.notify_one();
    }

    pub fn request_reply(&self, received: Lsn) {
        self.note_received(received);
        self.state().reply_requested = true;
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.state().closing = true;
        self.changed.notify_one();
    }

    pub fn note_received(&self, received: Lsn) {
        let mut state = self.state();
        state.received = received;
        state.heard = true;
    }

    pub fn take_position_owed(&self) -> bool {
        std::mem::take(&mut self.state().position_owed)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the feedback lock")
    }

    /// Sends an update whenever there is news, and every `interval` in any case, until the stream is closed.
    ///
    /// `slot_position` is where the slot stood at the start. Some servers would move it back if told of less.
    pub async fn send(&self, writer: &mut CopyWriter, slot_position: Lsn, interval: Duration) -> Result<(), Error> {
        let mut next_regular = Instant::now();
        let mut reported = Lsn::ZERO;
        loop {
            let _ = timeout_at(next_regular, self.changed.notified()).await;
            let regular = Instant::now() >= next_regular;
            if regular {
                next_regular = Instant::now() + interval;
            }
            let state = self.take_state(regular);
            let flushed = if state.confirmed >= slot_position { state.confirmed } else { Lsn::ZERO };
            let wants_reply = !state.closing && (state.position_requested || (regular && !state.heard));
            let updates = if !self.may_count_as_standby {
                vec![status_update(state.received, flushed, wants_reply)]
            } else {
                let moved = (flushed > reported).then(|| status_update(flushed, flushed, false));
                moved.into_iter().chain([status_update(state.received, Lsn::ZERO, wants_reply)]).collect()
            };
            writer.send_all(&updates).await?;
            reported = flushed;
            if state.closing {
                return Ok(writer.terminate().await?);
            }
            if state.reply_requested && flushed != state.received {
                writer.send_all(&[status_update(state.received, Lsn::ZERO, false)]).await?;
            }
        }
    }

    /// The state, after which its requests count as served.
    fn take_state(&self, regular: bool) -> State {
        let mut state = self.state();
        let taken = *state;
        state.position_owed |= std::mem::take(&mut state.position_requested);
        state.reply_requested = false;
        state.heard &= !regular;
        taken
    }
}
