//! What the sidecar reports: its state, its heartbeat, and answers to `wait`.

use std::sync::MutexGuard;

use async_trait::async_trait;
use datasync_schema::{Lsn, Warnings};
use tokio_postgres::types::PgLsn;

use super::PgCatalog;
use crate::bill::Account;
use crate::catalog::{Heartbeat, Identity, StatusCatalog, SyncState, WaitAnswer};
use crate::error::{Error, Result};

impl PgCatalog {
    /// Fails the sync, unless a person has stopped it, and says whether it did. If changes are `lost`, only `recover` mends it.
    pub async fn fail(&self, detail: &str, lost: bool) -> Result<bool> {
        Ok(self.one("SELECT datasync._move($1, 'failed', $2, $3)", &[&detail, &lost]).await?.get(0))
    }

    /// Notes that a session has ended in `trouble`. A parked sync stays parked.
    pub async fn reconnecting(&self, trouble: &str) -> Result<()> {
        self.set_trouble(Some(trouble)).await?;
        self.execute("UPDATE datasync.sync_state SET state = 'starting' WHERE sync_id = $1 AND state = 'running'", &[])
            .await
    }

    pub async fn send_heartbeat(&self) -> Result<()> {
        self.report(0, 0).await
    }

    /// Sends a heartbeat, and answers the calls of `wait` up to these tickets.
    async fn report(&self, parked: i64, delivered: i64) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.progress SET seen_at = now(), checkpoint_lsn = coalesce($2, checkpoint_lsn),
                lag = coalesce(make_interval(secs => $3), lag), answered = greatest(answered, $4), proved = greatest(proved, $5)
            WHERE sync_id = $1";
        self.write_account().await?;
        let Heartbeat { checkpoint, lag, waiting } = *self.heartbeat();
        let lag = lag.max(waiting.and_then(|since| since.elapsed().ok())).map(|lag| lag.as_millis() as f64 / 1000.0);
        self.execute(SQL, &[&checkpoint.map(|lsn| PgLsn::from(lsn.0)), &lag, &parked, &delivered]).await
    }
}

#[async_trait]
impl StatusCatalog for PgCatalog {
    fn sync(&self) -> &Identity {
        &self.sync
    }

    fn heartbeat(&self) -> MutexGuard<'_, Heartbeat> {
        self.heartbeat.lock().expect("no panic holds this lock")
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().expect("no panic holds this lock")
    }

    async fn store_account(&self) -> Result<()> {
        self.account().read_meter();
        let has_news = self.account().unstored > 0;
        if has_news { self.write_account().await } else { Ok(()) }
    }

    async fn move_to(&self, state: SyncState, detail: Option<&str>) -> Result<bool> {
        Ok(self.one("SELECT datasync._move($1, $2, $3, false)", &[&state.to_string(), &detail]).await?.get(0))
    }

    async fn set_trouble(&self, trouble: Option<&str>) -> Result<()> {
        self.execute(
            "UPDATE datasync.progress SET trouble = $2 WHERE sync_id = $1 AND trouble IS DISTINCT FROM $2",
            &[&trouble],
        )
        .await
    }

    async fn set_warnings(&self, Warnings { warning, next_step, remark }: &Warnings) -> Result<()> {
        const SQL: &str = "
            UPDATE datasync.progress SET warning = $2, next_step = $3, remark = $4
            WHERE sync_id = $1 AND (warning, next_step, remark) IS DISTINCT FROM ($2, $3, $4)";
        self.execute(SQL, &[warning, next_step, remark]).await
    }

    async fn note_error(&self, error: Error) -> Result<String> {
        const SQL: &str = "
            INSERT INTO datasync.row_error (sync_id, table_id, message)
            VALUES ($1, coalesce($2, 0), left($3, 10000))
            ON CONFLICT (sync_id, table_id) DO UPDATE SET message = excluded.message, raised_at = now()";
        let Some(quote) = error.quote else { return Ok(error.message) };
        self.execute(SQL, &[&self.table_of(error.culprit.as_ref()).await?, &&*quote.0]).await?;
        let stop = if error.message.ends_with(['.', ';']) { "" } else { "." };
        Ok(format!("{}{stop} The values are in datasync.errors.", error.message))
    }

    async fn note_stream_closed(&self) -> Result<()> {
        let Some(checkpoint) = self.heartbeat().checkpoint.filter(|&lsn| lsn > Lsn::ZERO) else { return Ok(()) };
        self.execute("UPDATE datasync.progress SET resting_lsn = $2 WHERE sync_id = $1", &[&PgLsn::from(checkpoint.0)])
            .await
    }

    async fn ticket(&self) -> Result<i64> {
        Ok(self.one("SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM datasync.ticket", &[]).await?.get(0))
    }

    async fn answer(&self, ticket: i64, answer: WaitAnswer) -> Result<()> {
        match answer {
            WaitAnswer::Parked => self.report(ticket, 0).await,
            WaitAnswer::Delivered => self.report(0, ticket).await,
        }
    }
}
