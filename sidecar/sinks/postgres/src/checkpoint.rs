//! `datasync.checkpoint`, which has a row for each sync.

use datasync_connect::Value;
use datasync_schema::Lsn;
use datasync_sink::{Checkpoint, Error, ErrorKind};
use tokio_postgres::types::{PgLsn, ToSql, Type};

use crate::error::{Context, failed};
use crate::target::Target;

const SURVEY: &str = "
    SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()),
           n.oid IS NOT NULL, EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'checkpoint')
    FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = 'datasync'";

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS datasync.checkpoint (
        sync_id text PRIMARY KEY,
        epoch bigint NOT NULL,
        lsn pg_lsn NOT NULL DEFAULT '0/0',
        ordinal bigint NOT NULL DEFAULT 0,
        plan bigint NOT NULL DEFAULT 0,
        altered bigint NOT NULL DEFAULT 0
    );
    COMMENT ON TABLE datasync.checkpoint IS 'How far each datasync sync into this database has come. Do not edit it'";

const CLAIM: &str = "
    INSERT INTO datasync.checkpoint AS c (sync_id, epoch) VALUES ($1, $2)
    ON CONFLICT (sync_id) DO UPDATE SET epoch = $2 WHERE c.epoch < $2
    RETURNING lsn, ordinal, plan, set_config('application_name', $1, false)";

/// An earlier sidecar that has frozen may still hold locks, the checkpoint's among them.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity JOIN datasync.checkpoint ON sync_id = application_name
    WHERE sync_id = $1 AND epoch < $2 AND datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()";

/// It raises if the checkpoint isn't the last that this session wrote, so that the commit on its way rolls back. It also
/// makes the transaction's settings: those of `target::BEGIN`, and whether the commit waits for the disk.
pub const ADVANCE: &str = "
    WITH ours AS (UPDATE datasync.checkpoint SET lsn = $3, ordinal = $4, plan = $5 WHERE (sync_id, epoch, lsn) = ($1, $2, $6) RETURNING 1)
    SELECT 1 / count(*), set_config('plan_cache_mode', 'force_generic_plan', true),
           set_config('search_path', current_setting('datasync.search_path'), true),
           CASE WHEN NOT $7 THEN set_config('synchronous_commit', 'off', true) END FROM ours";

/// The lock keeps another sidecar from claiming the row until this transaction has ended.
const STILL_OURS: &str = "
    SELECT set_config('synchronous_commit', 'off', true) FROM datasync.checkpoint WHERE (sync_id, epoch, lsn) = ($1, $2, $3) FOR SHARE";

const MARK_ALTERED: &str = "
    UPDATE datasync.checkpoint c SET altered = $3 FROM datasync.checkpoint was
    WHERE c.sync_id = $1 AND c.epoch = $2 AND was.sync_id = $1 RETURNING was.altered";

pub fn fenced() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "another sidecar has claimed the target with a later epoch, or its checkpoint was restored",
    )
}

/// Makes the next commit of another sync fail.
pub async fn interrupt(target: &Target, sync: &str) -> Result<(), Error> {
    const SQL: &str = "UPDATE datasync.checkpoint SET epoch = epoch + 1 WHERE sync_id = $1";
    target.query_typed(SQL, &[(&sync, Type::TEXT)]).await.map(drop).context("could not interrupt another sync")
}

/// The table stays, as other syncs share it, and a person may have made it for a role that can't.
pub async fn forget(target: &Target, sync: &str) -> Result<(), Error> {
    const DOING: &str = "could not delete the sync's checkpoint";
    let parameters = [(&sync as _, Type::TEXT)];
    if target.query_typed_one(SURVEY, &parameters).await.context(DOING)?.get(2) {
        target.query_typed("DELETE FROM datasync.checkpoint WHERE sync_id = $1", &parameters).await.context(DOING)?;
    }
    Ok(())
}

/// This session's row of the table.
#[derive(Clone, Default)]
pub struct CheckpointRow {
    sync: String,
    epoch: i64,
    /// The position that this session last wrote or found there.
    lsn: Lsn,
}

impl CheckpointRow {
    /// Takes the row over for `epoch`, making it and the table if need be, and gives its checkpoint.
    pub async fn claim(&mut self, target: &Target, sync: &str, epoch: i64) -> Result<Checkpoint, Error> {
        self.sync = sync.to_owned();
        self.epoch = epoch;
        let survey =
            target.query_typed_one(SURVEY, &[(&sync, Type::TEXT)]).await.context("could not inspect the target")?;
        if survey.get(0) {
            return Err(failed(
                "the sink is the source database itself; give it another with datasync.alter_sync()".into(),
            ));
        }
        if !survey.get::<_, bool>(2) {
            // Syncs that start together take turns.
            let schema = if survey.get(1) { "" } else { "CREATE SCHEMA IF NOT EXISTS datasync;" };
            let create = format!("SELECT pg_advisory_xact_lock(hashtext('datasync.checkpoint')); {schema} {CREATE}");
            let doing =
                "could not create table datasync.checkpoint at the target, for which the sink's role needs CREATE";
            target.batch_execute(&create).await.context(doing)?;
        }
        let claim: [(&(dyn ToSql + Sync), Type); 2] = [(&sync, Type::TEXT), (&epoch, Type::INT8)];
        target.query_typed(EVICT, &claim).await.context("could not end an earlier sidecar's session")?;
        let claimed = target.query_typed_opt(CLAIM, &claim).await;
        let row = claimed.context("could not claim the target's checkpoint")?.ok_or_else(fenced)?;
        self.lsn = Lsn(row.get::<_, PgLsn>(0).into());
        Ok(Checkpoint { lsn: self.lsn, ordinal: row.get(1), plan: row.get(2) })
    }

    /// Names a further connection of this session, so that the next claim ends it too.
    pub async fn join(&self, target: &Target) -> Result<(), Error> {
        const SQL: &str = "SELECT set_config('application_name', $1, false)";
        target
            .query_typed(SQL, &[(&self.sync, Type::TEXT)])
            .await
            .map(drop)
            .context("could not set up the target session")
    }

    /// Commits the open transaction and leaves the checkpoint where it is, unless that is no longer this session's.
    pub async fn commit_under(&self, target: &Target) -> Result<(), Error> {
        const DOING: &str = "could not commit at the target";
        let lsn = PgLsn::from(self.lsn.0);
        let parameters = [(&self.sync as _, Type::TEXT), (&self.epoch as _, Type::INT8), (&lsn as _, Type::PG_LSN)];
        target.query_typed_opt(STILL_OURS, &parameters).await.context(DOING)?.ok_or_else(fenced)?;
        target.batch_execute("COMMIT").await.context(DOING)
    }

    /// Notes in the open transaction that the alterations of `plan` are made, and gives the plan that was noted before.
    pub async fn mark_altered(&self, target: &Target, plan: i64) -> Result<i64, Error> {
        let parameters = [(&self.sync as _, Type::TEXT), (&self.epoch as _, Type::INT8), (&plan as _, Type::INT8)];
        let marked = target.query_typed_opt(MARK_ALTERED, &parameters).await.context("could not alter the target")?;
        Ok(marked.ok_or_else(fenced)?.get(0))
    }

    pub fn note_commit(&mut self, checkpoint: Checkpoint) {
        self.lsn = checkpoint.lsn;
    }

    /// The parameters of [`ADVANCE`].
    pub fn advance(&self, to: Checkpoint, durably: bool) -> [Value; 7] {
        [
            Value::new(Type::TEXT, &self.sync),
            Value::new(Type::INT8, self.epoch.to_be_bytes()),
            Value::new(Type::PG_LSN, to.lsn.0.to_be_bytes()),
            Value::new(Type::INT8, to.ordinal.to_be_bytes()),
            Value::new(Type::INT8, to.plan.to_be_bytes()),
            Value::new(Type::PG_LSN, self.lsn.0.to_be_bytes()),
            Value::new(Type::BOOL, [u8::from(durably)]),
        ]
    }
}
