-- The triggers come after all that they call, so that they first fire on a whole catalog.
--
-- They are in PL/pgSQL because an event trigger in a library that can't be loaded fails every DDL statement.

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

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'datasync_ddl_end') THEN
        CREATE EVENT TRIGGER datasync_ddl_end ON ddl_command_end EXECUTE FUNCTION datasync._ddl_end();
        CREATE EVENT TRIGGER datasync_ddl_start ON ddl_command_start EXECUTE FUNCTION datasync._ddl_start();
        ALTER EVENT TRIGGER datasync_ddl_end ENABLE ALWAYS;
        ALTER EVENT TRIGGER datasync_ddl_start ENABLE ALWAYS;
    END IF;
END $$;
COMMENT ON EVENT TRIGGER datasync_ddl_end IS 'Records what a DDL statement did to synced tables';
COMMENT ON EVENT TRIGGER datasync_ddl_start IS 'Starts to note which relations a DDL statement touches';
