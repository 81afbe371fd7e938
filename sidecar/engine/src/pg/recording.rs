//! Reads a sync's catalog for the [`recorder`](crate::recorder), and stores what that makes of it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio_postgres::error::SqlState;

use super::PgCatalog;
use crate::error::{Error, ErrorKind, Result};
use crate::recorder::{self, Backlog, CatalogCopy, Replayed};

/// How long to wait for a person's open transaction that has a synced table's row, before trying again.
const BUSY: Duration = Duration::from_millis(200);

/// What the session and the worker share, as both record.
#[derive(Default)]
pub struct RecorderState {
    /// Whoever holds it is the only one to record. It has the last comparison.
    compared: Mutex<Compared>,
    /// The session has written something that a forecast is made from.
    pub written: Notify,
}

impl RecorderState {
    /// Keeps others from recording, so that a comparison sees each change that the gate has found before it.
    pub async fn turn(&self) -> impl Send {
        self.compared.lock().await
    }
}

/// The live catalog as of a comparison that left no observation unrecorded.
#[derive(Clone, Default)]
struct Compared {
    fingerprint: String,
    taken_at: String,
}

#[derive(Deserialize)]
struct Loaded {
    copy: Option<CatalogCopy>,
    backlog: Backlog,
}

/// Runs `work` where it holds up no heartbeat. A large catalog takes seconds.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|error| Error::new(ErrorKind::Corrupt, format!("could not record the sync's tables: {error}")))?
}

impl PgCatalog {
    pub async fn read_copy(&self) -> Result<CatalogCopy> {
        self.parsed("SELECT coalesce(datasync._stored($1)::text, 'null')", &[])
            .await?
            .pop()
            .flatten()
            .ok_or_else(Error::stopped)
    }

    /// The catalog and its backlog, under one snapshot.
    async fn load(&self, with_survey: bool) -> Result<(CatalogCopy, Backlog)> {
        const SQL: &str =
            "SELECT json_build_object('copy', datasync._stored($1), 'backlog', datasync._backlog($1, $2))::text";
        let json: String = self.one(SQL, &[&with_survey]).await?.get(0);
        let Loaded { copy, backlog } = compute(move || Ok(serde_json::from_str(&json)?)).await?;
        Ok((copy.ok_or_else(Error::stopped)?, backlog))
    }

    /// Records the observations that are committed by now.
    pub(super) async fn record_observations(&self) -> Result<()> {
        if !self.has_library() {
            self.record_backlog(&mut self.recorder.compared.lock().await).await?;
        }
        Ok(())
    }

    async fn record_backlog(&self, turn: &mut MutexGuard<'_, Compared>) -> Result<()> {
        const ANY: &str = "SELECT EXISTS (SELECT FROM datasync.observation WHERE sync_id = $1)";
        while self.one(ANY, &[]).await?.get(0) && !self.record_once(turn, false).await?.is_whole {}
        Ok(())
    }

    /// Records the same, and then how the tables differ from their last shapes. Gives false if that must be tried again.
    pub(super) async fn compare(&self) -> Result<bool> {
        let mut turn = self.recorder.compared.lock().await;
        // While observations keep coming, there may be no moment without one.
        for _ in 0..3 {
            self.record_backlog(&mut turn).await?;
            if self.record_once(&mut turn, true).await?.is_compared {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn record_once(&self, turn: &mut MutexGuard<'_, Compared>, with_survey: bool) -> Result<Replayed> {
        const STORE: &str = "SELECT datasync._store_recording($1, $2::text::json)";
        loop {
            let (copy, backlog) = self.load(with_survey).await?;
            let compared = Compared { fingerprint: backlog.fingerprint.clone(), taken_at: backlog.taken_at.clone() };
            let unreadable =
                |error| Error::new(ErrorKind::Blocked, format!("a synced table can't be described: {error}"));
            let replayed = compute(move || recorder::replay(&copy, backlog).map_err(unreadable)).await?;
            if !replayed.recording.is_empty() {
                match self.try_query(STORE, &[&serde_json::to_string(&replayed.recording)?]).await {
                    Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                        tokio::time::sleep(BUSY).await;
                        continue;
                    }
                    stored => stored?,
                };
                self.recorder.written.notify_one();
            }
            if replayed.is_compared {
                **turn = compared;
            }
            return Ok(replayed);
        }
    }

    /// Records and compares whatever has changed, and stores a forecast of that. Says whether the one that is stored
    /// was current already.
    pub async fn update_forecast(&self) -> Result<bool> {
        const PROBE: &str = "
            SELECT f.basis IS NOT DISTINCT FROM datasync._basis($1) AND f.fingerprint = now, now, to_json(statement_timestamp()) #>> '{}'
            FROM datasync._fingerprint($1) now LEFT JOIN datasync.forecast f ON f.sync_id = $1";
        const STORE: &str = "
            INSERT INTO datasync.forecast SELECT * FROM json_populate_record(NULL::datasync.forecast, $2::text::json)
            WHERE EXISTS (SELECT FROM datasync.sync WHERE id = $1 FOR KEY SHARE SKIP LOCKED)
            ON CONFLICT (sync_id) DO UPDATE SET (basis, fingerprint, taken_at, verdicts, mappings, blockers, findings, target_ddl, cleanup_ddl) = (
                excluded.basis, excluded.fingerprint, excluded.taken_at, excluded.verdicts, excluded.mappings, excluded.blockers,
                excluded.findings, excluded.target_ddl, excluded.cleanup_ddl)";
        let probe = self.one(PROBE, &[]).await?;
        if probe.get::<_, Option<bool>>(0) == Some(true) {
            return Ok(true);
        }
        let mut compared = self.recorder.compared.lock().await.clone();
        if compared.fingerprint == probe.get::<_, &str>(1) {
            compared.taken_at = probe.get(2);
            self.record_observations().await?;
        } else if self.compare().await? {
            compared = self.recorder.compared.lock().await.clone();
            self.mend_publication(None).await?;
        } else {
            return Ok(false);
        }

        let (copy, backlog) = self.load(false).await?;
        let sync = self.sync.id;
        let row = compute(move || {
            backlog.rewind(&copy);
            let mut row = recorder::forecast(&copy);
            row["sync_id"] = json!(sync);
            row["basis"] = json!(backlog.is_empty().then_some(backlog.basis));
            row["fingerprint"] = json!(compared.fingerprint);
            row["taken_at"] = json!(compared.taken_at);
            Ok(row.to_string())
        });
        self.execute(STORE, &[&row.await?]).await?;
        Ok(false)
    }
}
