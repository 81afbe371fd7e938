//! Keeps the sidecar's confirmations from standing in for a synchronous standby's, where no library can see to that.
//!
//! Under `synchronous_standby_names = '*'` a walsender counts as a standby for as long as it has a flush position, and
//! that position releases each commit which waits at or before it. The stream takes each one back at once. But it must
//! also be a position at which no commit waits any more.
//!
//! A commit that waits is a transaction that is still running. So the position of the WAL is noted with a new transaction
//! id, which is above that of any commit before it, and is safe once every lower id has ended.

use std::sync::Mutex;

use datasync_schema::Lsn;
use tokio_postgres::types::PgLsn;

use super::PgCatalog;
use crate::error::Result;

#[derive(Default)]
pub struct Ceiling(Mutex<State>);

#[derive(Clone, Copy, Default)]
struct State {
    safe: Lsn,
    /// The next position, and the transaction id that it waits for.
    next: Option<(Lsn, i64)>,
}

impl Ceiling {
    /// The furthest that the slot may be confirmed.
    pub fn get(&self) -> Lsn {
        self.state().safe
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().expect("no panic holds this lock")
    }
}

impl PgCatalog {
    pub async fn raise_ceiling(&self) -> Result<()> {
        const OLDEST: &str = "SELECT current_setting('synchronous_standby_names') = '', pg_snapshot_xmin(pg_current_snapshot())::text::int8";
        const NOTE: &str = "SELECT lsn, pg_current_xact_id()::text::int8 FROM pg_current_wal_insert_lsn() lsn";
        let row = self.one(OLDEST, &[]).await?;
        let mut state = *self.ceiling.state();
        if row.get(0) {
            state = State { safe: Lsn(u64::MAX), next: None };
        } else if state.next.is_none_or(|(_, xid)| xid < row.get(1)) {
            let noted = self.one(NOTE, &[]).await?;
            state.safe = state.next.map_or(Lsn::ZERO, |(position, _)| position);
            state.next = Some((Lsn(noted.get::<_, PgLsn>(0).into()), noted.get(1)));
        }
        *self.ceiling.state() = state;
        Ok(())
    }
}
