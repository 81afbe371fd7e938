//! Work that the target does in the background, in order. One server process writes all the rows, and it would otherwise
//! stand idle while each batch is gathered and encoded.
//!
//! Once a piece has failed, nothing after it runs, and the connection is never handed out again. So no checkpoint can
//! commit without the rows before it, whichever call is the first to hear of the failure.

use std::sync::Arc;

use datasync_sink::{Error, ErrorKind};
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

type Piece = AbortOnDropHandle<Result<(), Error>>;

pub struct Queue<T> {
    shared: Arc<Mutex<T>>,
    room: Arc<Semaphore>,
    /// The bytes of rows that may wait or be at work.
    pub size: usize,
    /// Each piece owns and awaits the one before it.
    last: Option<Piece>,
    failure: Option<Error>,
}

async fn outcome(piece: Option<&mut Piece>) -> Result<(), Error> {
    let Some(piece) = piece else { return Ok(()) };
    piece.await.unwrap_or_else(|error| {
        Err(Error::new(ErrorKind::Unavailable, format!("a write to the target has stopped: {error}")))
    })
}

impl<T: Send + 'static> Queue<T> {
    pub fn new(shared: T, size: usize) -> Self {
        Self {
            shared: Arc::new(Mutex::new(shared)),
            room: Arc::new(Semaphore::new(size)),
            size,
            last: None,
            failure: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.last.as_ref().is_none_or(Piece::is_finished)
    }

    /// Waits until all is done, and lends what the pieces work on.
    pub async fn finish(&mut self) -> Result<OwnedMutexGuard<T>, Error> {
        let failure = outcome(self.last.as_mut()).await.err();
        self.last = None;
        self.failure = self.failure.take().or(failure);
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.shared.clone().lock_owned().await),
        }
    }

    /// Waits until `bytes` more fit.
    pub async fn make_room(&mut self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let room = self.room.clone().acquire_many_owned(bytes.min(self.size) as u32).await.expect("it is never closed");
        if self.is_empty() {
            self.finish().await?;
        }
        Ok(room)
    }

    pub fn push<Work: Future<Output = Result<(), Error>> + Send>(
        &mut self,
        room: Option<OwnedSemaphorePermit>,
        work: impl FnOnce(OwnedMutexGuard<T>) -> Work + Send + 'static,
    ) {
        let mut earlier = self.last.take();
        let shared = self.shared.clone();
        let failure = self.failure.clone();
        let piece = async move {
            let _room = room;
            failure.map_or(Ok(()), Err)?;
            outcome(earlier.as_mut()).await?;
            work(shared.lock_owned().await).await
        };
        self.last = Some(AbortOnDropHandle::new(tokio::spawn(piece.in_current_span())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn pieces_run_in_order_until_one_fails_for_good() {
        let mut queue = Queue::new(Vec::new(), 1);
        for n in 0..5 {
            queue.push(None, async move |mut done| {
                done.push(n);
                if n == 2 { Err(Error::new(ErrorKind::Refused, "refused")) } else { Ok(()) }
            });
        }
        for _ in 0..2 {
            assert_eq!(queue.finish().await.unwrap_err().message, "refused");
            queue.push(None, async |mut done| done.pop().map(drop).ok_or(Error::new(ErrorKind::Refused, "empty")));
        }
        assert!(queue.finish().await.is_err() && queue.make_room(1).await.is_err());
        assert_eq!(*queue.shared.lock().await, [0, 1, 2]);
    }
}
