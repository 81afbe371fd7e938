\echo Use "CREATE EXTENSION datasync" or "ALTER EXTENSION datasync UPDATE" to load this file. \quit

DO $$
BEGIN
    IF to_regclass('datasync.sync') IS NOT NULL
       AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = to_regclass('datasync.sync') AND deptype = 'e')
    THEN
        RAISE 'datasync is installed here already, without its library' USING ERRCODE = 'duplicate_object',
            HINT = 'To drop that with all its syncs: datasync uninstall --source <conninfo>';
    END IF;
END $$;
