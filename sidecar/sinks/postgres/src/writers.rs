//! `datasync.writers`, whose one row records which sync writes each table.

use datasync_sink::{Error, WriterRecord};
use tokio_postgres::types::Type;

use crate::error::Context;
use crate::target::Target;

const SURVEY: &str = "
    SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE (nspname, relname) = ('datasync', 'writers')),
           ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database())";

/// Every role that may write the checkpoints gets the same rights here. Syncs that start together take turns.
const CREATE: &str = "
    SELECT pg_advisory_xact_lock(hashtext('datasync.checkpoint'));
    DO $$
    DECLARE
        role regrole;
    BEGIN
        IF to_regclass('datasync.writers') IS NOT NULL THEN
            RETURN;
        END IF;
        CREATE TABLE datasync.writers (version bigint NOT NULL, body json NOT NULL);
        ALTER TABLE datasync.writers REPLICA IDENTITY FULL;
        COMMENT ON TABLE datasync.writers IS 'Which datasync sync writes each table of this database. Do not edit it';
        INSERT INTO datasync.writers VALUES (0, '{}');
        FOR role IN SELECT grantee FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
                    WHERE oid = 'datasync.checkpoint'::regclass AND privilege_type = 'UPDATE'
        LOOP
            EXECUTE 'GRANT SELECT, UPDATE ON datasync.writers TO ' || CASE role::oid WHEN 0 THEN 'PUBLIC' ELSE role::text END;
        END LOOP;
    END $$";

/// If the target is a source too, its own syncs must look whether they are part of a ring now.
const REPLACE: &str = "
    WITH replaced AS (UPDATE datasync.writers SET version = $1 + 1, body = $2::json WHERE version = $1 RETURNING 1)
    SELECT pg_notify('datasync', '') FROM replaced";

pub async fn read_writers(target: &Target) -> Result<WriterRecord, Error> {
    const DOING: &str = "could not read table datasync.writers at the target";
    let survey = target.query_typed_one(SURVEY, &[]).await.context(DOING)?;
    let mut record = WriterRecord { slots: survey.get(1), ..WriterRecord::default() };
    if survey.get(0) {
        let row =
            target.query_typed_one("SELECT version, body::text FROM datasync.writers", &[]).await.context(DOING)?;
        record.version = row.get(0);
        record.text = row.get(1);
    }
    Ok(record)
}

pub async fn replace_writers(target: &Target, version: i64, text: &str) -> Result<bool, Error> {
    if version == 0 {
        let doing = "could not create table datasync.writers at the target, for which the sink's role needs CREATE on schema datasync";
        target.batch_execute(CREATE).await.context(doing)?;
    }
    let replaced = target.query_typed_opt(REPLACE, &[(&version, Type::INT8), (&text, Type::TEXT)]).await;
    Ok(replaced.context("could not update table datasync.writers at the target")?.is_some())
}
