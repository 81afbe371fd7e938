-- The start of every script: one that creates the catalog or updates it, with the library or without.

SET LOCAL client_min_messages = warning;

-- An update takes all its locks here, and gives way while it can't have them all. The application's DDL uses these
-- tables, so to wait for one while holding another could deadlock it.
DO $$
DECLARE
    relations text := (SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
                       WHERE relnamespace = 'datasync'::regnamespace AND relkind = 'r' AND relname NOT IN ('checkpoint', 'writers'));
    patience text := current_setting('lock_timeout');
BEGIN
    FOR attempt IN 1..600 LOOP
        BEGIN
            EXIT WHEN relations IS NULL;
            EXECUTE format('LOCK TABLE %s NOWAIT', relations);
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() > statement_timestamp() + coalesce(nullif(patience, '0'), '30 s')::interval OR attempt = 600 THEN
                RAISE 'the datasync catalog is in use' USING ERRCODE = 'lock_not_available',
                    HINT = 'Stop the sidecars, let open migrations end, and try again.';
            END IF;
            PERFORM pg_sleep(0.05);
        END;
    END LOOP;
END $$;

-- What is there already keeps the rights that people have granted on it: see 95_grants.sql.
SELECT set_config('datasync.existing', ARRAY(
    SELECT unnest(ARRAY[objid, refobjid]) FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'datasync'::regnamespace AND to_regclass('datasync.sync') IS NOT NULL)::text, true);
