//! The sync's slot and publication, and where the source's WAL and transactions stand.

use std::time::Duration;

use datasync_connect::connect;
use datasync_conninfo::Conninfo;
use datasync_source::{Lsn, Snapshot};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{PgLsn, Type};

use super::Catalog;
use crate::fault::{Fault, Result};

/// Where the sync began: what `snapshot` sees comes by copying, and committed before `lsn`.
pub struct Origin {
    pub snapshot: Snapshot,
    pub lsn: Lsn,
}

pub struct Slot {
    pub confirmed: Lsn,
    /// The furthest checkpoint that the catalog has heard of.
    pub noted: Lsn,
    pub shape_table: u32,
    /// Where the server's history left the one that the sync was reading, if it has been promoted since.
    pub fork: Option<Lsn>,
    /// The slots that the sync had before a `recover` that has yet to be finished.
    pub former: Vec<String>,
}

fn snapshot(text: &str) -> Result<Snapshot> {
    Snapshot::parse(text).ok_or_else(|| Fault::Fail(format!("the source gave an unreadable snapshot: {text}")))
}

impl Catalog {
    /// Every epoch of a promoted server is later than any of the server that it replaced.
    pub async fn next_epoch(&self) -> Result<i64> {
        const SQL: &str = "
            UPDATE datasync.progress SET epoch = greatest(epoch, (timeline - 1)::int8 << 32) + 1, resting_lsn = NULL
            WHERE sync_id = $1 RETURNING epoch";
        Ok(self.one(SQL, &[]).await?.get(0))
    }

    /// Notes that the sync goes on in the server's present history.
    pub async fn follow_timeline(&self) -> Result<()> {
        self.execute("UPDATE datasync.progress SET timeline = datasync._timeline() WHERE sync_id = $1", &[]).await
    }

    /// Notes that the stream is closed, so that `status` can tell if something else moves the slot.
    pub async fn rest(&self) -> Result<()> {
        let Some(checkpoint) = self.pulse().checkpoint.filter(|&lsn| lsn > 0) else { return Ok(()) };
        self.execute("UPDATE datasync.progress SET resting_lsn = $2 WHERE sync_id = $1", &[&PgLsn::from(checkpoint)])
            .await
    }

    /// Releases the slot if it keeps more than `max_retained_wal`, and gives the bytes that it did.
    pub async fn enforce_wal_limit(&self) -> Result<Option<i64>> {
        Ok(self.one("SELECT datasync._enforce_wal_limit($1)", &[]).await?.get(0))
    }

    pub async fn finish_recovery(&self) -> Result<()> {
        self.execute("SELECT datasync._finish_recovery($1)", &[]).await
    }

    /// The sync's origin. At the first start this makes the publication and then the slot, which may take long.
    pub async fn origin(&self, source: &Conninfo) -> Result<Origin> {
        const READ: &str = "SELECT origin_snapshot, origin_lsn FROM datasync.progress WHERE sync_id = $1";
        // The statement's snapshot is taken before the position is read.
        const SET: &str = "
            UPDATE datasync.progress SET origin_snapshot = pg_current_snapshot()::text, origin_lsn = pg_current_wal_insert_lsn(),
                timeline = datasync._timeline()
            WHERE sync_id = $1 RETURNING origin_snapshot, origin_lsn";
        let mut row = self.one(READ, &[]).await?;
        if row.get::<_, Option<&str>>(0).is_none() {
            self.execute("SELECT datasync._create_publication($1)", &[]).await?;
            self.create_slot(source).await?;
            row = self.one(SET, &[]).await?;
        }
        Ok(Origin { snapshot: snapshot(row.get(0))?, lsn: row.get::<_, PgLsn>(1).into() })
    }

    async fn create_slot(&self, source: &Conninfo) -> Result<()> {
        // One that is there was left by a start that was cut short, and nothing has been read from it.
        self.drop_slot().await?;
        let connection = connect(source, &[("client_connection_check_interval", "200ms")]).await?;
        // From 17 on, a standby can keep a copy of the slot, with which the sync outlasts a failover.
        let version: i32 = self.one("SELECT current_setting('server_version_num')::int", &[]).await?.get(0);
        let failover = if version >= 170_000 { ", failover => true" } else { "" };
        let sql = format!("SELECT FROM pg_create_logical_replication_slot($1, 'pgoutput'{failover})");
        let parameters = [(&self.sync.slot_name as _, Type::NAME)];
        let mut create = std::pin::pin!(connection.query_typed(&sql, &parameters));
        let created = match tokio::time::timeout(Duration::from_secs(2), &mut create).await {
            Ok(created) => created,
            Err(_) => {
                self.set_trouble(Some("The replication slot can't be made until the source's open transactions end."))
                    .await?;
                create.await
            }
        };
        match created {
            Err(error) if error.code() == Some(&SqlState::CONFIGURATION_LIMIT_EXCEEDED) => Err(Fault::Retry(
                "no replication slot is free; drop an unused one, or raise max_replication_slots".into(),
            )),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                let role: String = self.one("SELECT quote_ident(session_user)", &[]).await?.get(0);
                Err(Fault::Fail(format!(
                    "the sidecar's role may not replicate. To let it: ALTER ROLE {role} REPLICATION;"
                )))
            }
            created => Ok(created.map(drop)?),
        }
    }

    /// It needs nothing of the extension, which may be gone.
    pub async fn drop_slot(&self) -> Result<()> {
        const SQL: &str = "
            SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = $2 AND database = current_database()";
        self.execute(SQL, &[&self.sync.slot_name]).await
    }

    /// Fails if the slot no longer has every change. A lost one is never made again, as that would hide the gap.
    pub async fn check_slot(&self) -> Result<()> {
        let fault: Option<String> = self.one("SELECT datasync._slot_fault($1)", &[]).await?.get(0);
        fault.map_or(Ok(()), |fault| Err(Fault::Lost(fault)))
    }

    /// Takes the slot over from whatever session has it: an earlier one's, whose epoch is over.
    pub async fn slot(&self) -> Result<Slot> {
        const SQL: &str = "
            SELECT confirmed_flush_lsn, coalesce(checkpoint_lsn, '0/0'), 'datasync.shape'::text::regclass::oid, datasync._fork($1), former_slots
            FROM datasync.progress LEFT JOIN datasync._slot USING (sync_id) WHERE sync_id = $1";
        self.execute("SELECT datasync._free_slot($1)", &[]).await?;
        let row = self.one(SQL, &[]).await?;
        let lsn = |index| row.get::<_, Option<PgLsn>>(index).map(Lsn::from);
        let confirmed = lsn(0).ok_or_else(|| Fault::Retry("the replication slot has just been dropped".into()))?;
        Ok(Slot { confirmed, noted: lsn(1).unwrap_or(0), shape_table: row.get(2), fork: lsn(3), former: row.get(4) })
    }

    /// Fails if the publication no longer sends all that the sync needs, or if its owner may no longer read that.
    pub async fn check_publication(&self) -> Result<()> {
        let faults = self.one("SELECT datasync._publication_fault($1), datasync._rights_fault($1)", &[]).await?;
        faults
            .get::<_, Option<_>>(0)
            .map(Fault::Lost)
            .or(faults.get::<_, Option<_>>(1).map(Fault::Fail))
            .map_or(Ok(()), Err)
    }

    /// A position that is after all that has committed, and that the stream will reach, as it is flushed.
    pub async fn mark(&self) -> Result<Lsn> {
        Ok(self.one("SELECT pg_logical_emit_message(true, 'datasync', '')", &[]).await?.get::<_, PgLsn>(0).into())
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        snapshot(self.one("SELECT pg_current_snapshot()::text", &[]).await?.get(0))
    }

    /// Waits until a streamed transaction is visible, which can be later, and gives its 64-bit id.
    pub async fn await_visible(&self, xid: u32) -> Result<u64> {
        loop {
            let now = self.snapshot().await?;
            if now.sees(xid) {
                return Ok(now.widen(xid));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The open transactions that may have written to `relations`; only those `among` some, if given.
    pub async fn writers(&self, relations: &[u32], among: Option<&[String]>) -> Result<Vec<String>> {
        const SQL: &str = "
            WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
            SELECT ARRAY(
                SELECT x.transactionid::text FROM held x WHERE x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
                AND coalesce(x.transactionid::text = ANY ($3), x.virtualtransaction IN (
                    SELECT virtualtransaction FROM held WHERE relation = ANY ($2) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))))";
        Ok(self.one(SQL, &[&relations, &among]).await?.get(0))
    }

    /// Whether a statement is waiting for a table that the session `pid` has locked.
    pub async fn is_in_the_way(&self, pid: i32) -> Result<bool> {
        const SQL: &str = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $2 = ANY (pg_blocking_pids(pid)))";
        Ok(self.one(SQL, &[&pid]).await?.get(0))
    }

    /// Takes the tables that are no longer carried out of the publication, as far as they aren't busy.
    pub async fn unpublish(&self) -> Result<()> {
        loop {
            match self.try_query("SELECT datasync._unpublish_one($1)", &[]).await {
                Ok(rows) if rows.iter().any(|row| row.get(0)) => {}
                Err(error) if error.as_db_error().is_none() => return Err(error.into()),
                _ => return Ok(()),
            }
        }
    }
}
