-- The start of every script: one that creates the catalog or updates it, with the library or without.

SET LOCAL client_min_messages = warning;

-- What is there already keeps the rights that people have granted on it: see 95_grants.sql.
SELECT set_config('datasync.existing', ARRAY(
    SELECT unnest(ARRAY[objid, refobjid]) FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'datasync'::regnamespace AND to_regclass('datasync.sync') IS NOT NULL)::text, true);

-- The application's DDL and the sidecars use these tables and views, so to wait for one while holding another could deadlock.
CREATE OR REPLACE FUNCTION datasync._lock_catalog(patience text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
DECLARE
    -- LOCK TABLE of a view would lock the system catalogs that it reads.
    locking text := (SELECT string_agg(format(CASE relkind WHEN 'r' THEN 'LOCK TABLE %s' ELSE 'ALTER VIEW %s RESET (check_option)' END, oid::regclass), '; ')
                     FROM pg_class WHERE relnamespace = 'datasync'::regnamespace AND relkind IN ('r', 'v') AND relname NOT IN ('checkpoint', 'writers'));
BEGIN
    FOR attempt IN 1..600 LOOP
        BEGIN
            EXIT WHEN locking IS NULL;
            EXECUTE locking;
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
COMMENT ON FUNCTION datasync._lock_catalog IS 'Internal: locks the whole catalog before it is updated or dropped, and gives way while it cannot have all of it';

SELECT datasync._lock_catalog(current_setting('lock_timeout'));
