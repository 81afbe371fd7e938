-- They come last, so that they first fire on a whole catalog.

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
