//! The sync's slot and publication, and where the source's WAL stands.

use std::time::Duration;

use async_trait::async_trait;
use datasync_connect::{Replication, connect};
use datasync_source::{Lsn, Snapshot};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{PgLsn, Type};

use super::PgCatalog;
use crate::catalog::{Origin, Slot, SlotCatalog, StatusCatalog};
use crate::error::{Error, ErrorKind, Result};

fn snapshot(text: &str) -> Result<Snapshot> {
    Snapshot::parse(text)
        .ok_or_else(|| Error::new(ErrorKind::Corrupt, format!("the source gave an unreadable snapshot: {text}")))
}

impl PgCatalog {
    /// Releases the slot if it keeps more than `max_retained_wal`, and gives the bytes that it did.
    pub async fn enforce_wal_limit(&self) -> Result<Option<i64>> {
        Ok(self.one("SELECT datasync._enforce_wal_limit($1)", &[]).await?.get(0))
    }

    /// Drops the slot. It needs nothing of the extension, which may be gone.
    pub async fn drop_slot(&self) -> Result<()> {
        const SQL: &str = "
            SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = $2 AND database = current_database()";
        self.execute(SQL, &[&self.sync.slot_name]).await
    }

    /// Where the timeline `now` left the one that the sync has `read`. Zero if that isn't in its history.
    async fn fork(&self, read: i32, now: i32) -> Result<Lsn> {
        let mut connection = Replication::connect(&self.conninfo, &[]).await?;
        let history = match connection.query(&format!("TIMELINE_HISTORY {now}")).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_FILE) => None,
            rows => rows?.pop().and_then(|mut row| row.pop().flatten()),
        };
        // Each line has a timeline, the position at which it ended, and why.
        let end = |line: &str| line.strip_prefix(&format!("{read}\t"))?.split('\t').next()?.parse::<PgLsn>().ok();
        Ok(history.and_then(|history| history.lines().find_map(end)).map_or(Lsn::ZERO, |lsn| Lsn(lsn.into())))
    }

    async fn create_slot(&self) -> Result<()> {
        // One that is there was left by a start that was cut short, and nothing has been read from it.
        self.drop_slot().await?;
        let connection = connect(&self.conninfo, &[("client_connection_check_interval", "200ms")]).await?;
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
            Err(error) if error.code() == Some(&SqlState::CONFIGURATION_LIMIT_EXCEEDED) => Err(Error::new(
                ErrorKind::Environment,
                "no replication slot is free; drop an unused one, or raise max_replication_slots",
            )),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                let role: String = self.one("SELECT quote_ident(session_user)", &[]).await?.get(0);
                Err(Error::new(
                    ErrorKind::SourceRefused,
                    format!("the sidecar's role may not replicate. To let it: ALTER ROLE {role} REPLICATION;"),
                ))
            }
            created => Ok(created.map(drop)?),
        }
    }
}

#[async_trait]
impl SlotCatalog for PgCatalog {
    async fn check_slot(&self) -> Result<()> {
        let lost: Option<String> = self.one("SELECT datasync._slot_fault($1)", &[]).await?.get(0);
        lost.map_or(Ok(()), |reason| Err(Error::new(ErrorKind::ChangesLost, reason)))
    }

    async fn check_publication(&self) -> Result<()> {
        let faults = self.one("SELECT datasync._publication_fault($1), datasync._rights_fault($1)", &[]).await?;
        let error = |index, kind| faults.get::<_, Option<&str>>(index).map(|reason| Error::new(kind, reason));
        error(0, ErrorKind::ChangesLost).or(error(1, ErrorKind::SourceRefused)).map_or(Ok(()), Err)
    }

    async fn origin(&self) -> Result<Origin> {
        const READ: &str = "SELECT origin_snapshot, origin_lsn FROM datasync.progress WHERE sync_id = $1";
        // The statement's snapshot is taken before the position is read.
        const SET: &str = "
            UPDATE datasync.progress SET origin_snapshot = pg_current_snapshot()::text, origin_lsn = pg_current_wal_insert_lsn(),
                timeline = datasync._timeline()
            WHERE sync_id = $1 RETURNING origin_snapshot, origin_lsn";
        let mut row = self.one(READ, &[]).await?;
        if row.get::<_, Option<&str>>(0).is_none() {
            self.execute("SELECT datasync._create_publication($1)", &[]).await?;
            self.create_slot().await?;
            row = self.one(SET, &[]).await?;
        }
        Ok(Origin { snapshot: snapshot(row.get(0))?, lsn: Lsn(row.get::<_, PgLsn>(1).into()) })
    }

    async fn slot(&self) -> Result<Slot> {
        const SQL: &str = "
            SELECT confirmed_flush_lsn, coalesce(checkpoint_lsn, '0/0'), 'datasync.shape'::text::regclass::oid,
                   timeline, datasync._timeline(), former_slots
            FROM datasync.progress LEFT JOIN datasync._slot USING (sync_id) WHERE sync_id = $1";
        self.execute("SELECT datasync._free_slot($1)", &[]).await?;
        let row = self.one(SQL, &[]).await?;
        let lsn = |index| row.get::<_, Option<PgLsn>>(index).map(|lsn| Lsn(lsn.into()));
        let confirmed = lsn(0)
            .ok_or_else(|| Error::new(ErrorKind::SourceUnavailable, "the replication slot has just been dropped"))?;
        let fork = match (row.get(3), row.get(4)) {
            (Some(read), Some(now)) if read != now => Some(self.fork(read, now).await?),
            _ => None,
        };
        Ok(Slot { confirmed, noted: lsn(1).unwrap_or_default(), shape_table: row.get(2), fork, former: row.get(5) })
    }

    async fn next_epoch(&self) -> Result<i64> {
        const SQL: &str = "
            UPDATE datasync.progress SET epoch = greatest(epoch, (timeline - 1)::int8 << 32) + 1, resting_lsn = NULL
            WHERE sync_id = $1 RETURNING epoch";
        Ok(self.one(SQL, &[]).await?.get(0))
    }

    async fn follow_timeline(&self) -> Result<()> {
        // The keys of a transaction are noted after it, so this server may have the one and lack the others.
        const SQL: &str = "
            UPDATE datasync.progress SET timeline = datasync._timeline()
            WHERE sync_id = $1 RETURNING (SELECT count(datasync._note_keys($1, table_id, NULL, 0)) FROM datasync.hold WHERE sync_id = $1)";
        self.execute(SQL, &[]).await
    }

    async fn finish_recovery(&self) -> Result<()> {
        self.execute("SELECT datasync._finish_recovery($1)", &[]).await
    }

    async fn current_position(&self) -> Result<Lsn> {
        // The write makes the commit flush the WAL. A provider may not let us emit a message, which would too.
        const SQL: &str =
            "UPDATE datasync.progress SET seen_at = now() WHERE sync_id = $1 RETURNING pg_current_wal_insert_lsn()";
        let row = self.one(SQL, &[]).await?;
        Ok(Lsn(row.get::<_, PgLsn>(0).into()))
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        snapshot(self.one("SELECT pg_current_snapshot()::text", &[]).await?.get(0))
    }
}
