\echo Use "CREATE EXTENSION datasync" or "ALTER EXTENSION datasync UPDATE" to load this file. \quit

SET LOCAL client_min_messages = warning;

-- An update takes all its locks here, and gives way while it can't have them all. The application's DDL uses these
-- tables, so to wait for one while holding another could deadlock it.
DO $$
DECLARE
    relations text := (SELECT string_agg(objid::regclass::text, ', ') FROM pg_depend JOIN pg_class c ON c.oid = objid
                       WHERE classid = 'pg_class'::regclass AND deptype = 'e' AND relkind = 'r'
                         AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'datasync'));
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
    SELECT unnest(ARRAY[objid, extnamespace]) FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE extname = 'datasync' AND deptype = 'e')::text, true);
