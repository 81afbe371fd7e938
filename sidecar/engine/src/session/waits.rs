//! Answers the calls of `datasync.wait`.
//!
//! Each call takes a ticket. The session notes a position that is later than the call, and the call is answered once
//! that position is durable, no job is loading rows, and the refetches that were queued by then are done.

use std::collections::VecDeque;
use std::sync::Arc;

use datasync_schema::Lsn;

use crate::bill::Cause;
use crate::catalog::{StatusCatalog, WaitAnswer};
use crate::error::Result;
use crate::pipeline::Pipeline;

pub struct Waits {
    status: Arc<dyn StatusCatalog>,
    /// The latest ticket that has been given a position.
    seen: Option<i64>,
    /// The tickets whose position the sink has yet to reach, oldest first.
    ahead: VecDeque<(i64, Lsn)>,
    reached: Option<Reached>,
}

/// A call whose position is durable, and that waits only for refetches.
struct Reached {
    ticket: i64,
    /// The id of the last refetch that it waits for. Later ones may never end.
    last_refetch: i64,
}

impl Waits {
    pub fn new(status: Arc<dyn StatusCatalog>) -> Self {
        Self { status, seen: None, ahead: VecDeque::new(), reached: None }
    }

    /// The latest ticket, if it has no position yet.
    pub async fn new_ticket(&self) -> Result<Option<i64>> {
        Ok(Some(self.status.ticket().await?).filter(|&ticket| Some(ticket) > self.seen))
    }

    /// Has the calls up to `ticket` wait until the sink is at `position`.
    pub fn add(&mut self, ticket: i64, position: Lsn) {
        self.seen = Some(ticket);
        self.ahead.push_back((ticket, position));
    }

    pub fn awaits_refetches(&self) -> bool {
        self.reached.is_some()
    }

    /// The next ticket that can be answered. It commits, if that is all that a ticket still needs.
    pub async fn take_delivered(&mut self, Pipeline { committer, copier, .. }: &mut Pipeline) -> Result<Option<i64>> {
        let passed = self.ahead.partition_point(|(_, position)| *position <= committer.position());
        if passed > 0 && self.reached.is_none() && !copier.queue().is_loading() {
            committer.note_cause(Cause::Wait);
            committer.commit(copier).await?;
            let last_refetch = copier.queue().refetches().max().unwrap_or(0);
            self.reached = self.ahead.drain(..passed).next_back().map(|(ticket, _)| Reached { ticket, last_refetch });
        }
        let is_delivered = |reached: &mut Reached| copier.queue().refetches().all(|id| id > reached.last_refetch);
        Ok(self.reached.take_if(is_delivered).map(|reached| reached.ticket))
    }

    /// Tells the calls up to `ticket` that all before them is delivered.
    pub async fn answer(&self, ticket: i64) -> Result<()> {
        self.status.heartbeat().lag.get_or_insert_default();
        self.status.answer(ticket, WaitAnswer::Delivered).await
    }
}
