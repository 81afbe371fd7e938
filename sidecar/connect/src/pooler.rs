//! Tells a pooler in transaction mode from one that gives each client a server session of its own.
//!
//! The first would hand our settings to its other clients, so nothing is set until this is known. No pooler says which it
//! is. But whatever order it lends its sessions in, two clients that take turns soon see one session, or see theirs change.

use std::time::Duration;

use tokio::time::timeout;

use crate::Error;
use crate::session::Session;

const TURNS: usize = 4;
/// How long the second client waits for a server session, of which the pool may have none to spare.
const PATIENCE: Duration = Duration::from_secs(2);

async fn backend(session: &mut Session) -> Result<Vec<Vec<Option<String>>>, Error> {
    session.wire.query("SELECT pg_catalog.pg_backend_pid()").await
}

/// Fails unless `ours` keeps its server session between transactions. `other` is a second client of the same pooler.
pub(crate) async fn require_own_session(ours: &mut Session, mut other: Session) -> Result<(), Error> {
    let first = backend(ours).await?;
    let mut theirs = None;
    for turn in 0..TURNS {
        // Uneven turns, so that sessions which are lent in rotation can't fall into step with them.
        for _ in 0..=turn % 2 {
            let Ok(seen) = timeout(PATIENCE, backend(&mut other)).await else {
                // If we are served while it has been waiting for longer, our session isn't the pool's to lend.
                return if backend(ours).await? == first { Ok(()) } else { Err(Error::pooled()) };
            };
            let seen = seen?;
            if seen == first || *theirs.get_or_insert_with(|| seen.clone()) != seen {
                return Err(Error::pooled());
            }
        }
        if backend(ours).await? != first {
            return Err(Error::pooled());
        }
    }
    other.wire.terminate().await;
    Ok(())
}
