-- The event triggers' functions. They are in PL/pgSQL because an event trigger in a library that can't be loaded fails every DDL statement.

CREATE OR REPLACE FUNCTION datasync._ddl_start() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_dropped boolean;
BEGIN
    BEGIN
        is_dropped := datasync._begin_statement();
    EXCEPTION WHEN OTHERS THEN
        PERFORM datasync._leave_unaided() WHERE TG_TAG IN ('DROP EXTENSION', 'DROP SCHEMA');
    END;
    IF is_dropped THEN
        PERFORM datasync._uninstall('');
    END IF;
END $$;
COMMENT ON FUNCTION datasync._ddl_start IS 'Internal: starts to watch a DDL statement, and drops the syncs before the extension is dropped';

CREATE OR REPLACE FUNCTION datasync._ddl_end() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._end_statement();
EXCEPTION WHEN OTHERS THEN
    PERFORM datasync._after_unseen_ddl(SQLERRM);
END $$;
COMMENT ON FUNCTION datasync._ddl_end IS 'Internal: records what a DDL statement did to synced tables';
