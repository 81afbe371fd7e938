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

-- The application comes first: whatever goes wrong here, short of a cancel, its statement goes through.
CREATE OR REPLACE FUNCTION datasync._after_ddl(ddl text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    statement jsonb;
    notice record;
BEGIN
    BEGIN
        PERFORM datasync._mend_identity(ARRAY(
            SELECT json_array_elements_text(ddl::json -> 'relids')::oid
            UNION ALL SELECT leaf::oid FROM json_extract_path_text(ddl::json, 'new_partition', '0', 'leaf', 'oid') leaf WHERE leaf IS NOT NULL));
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'datasync could not check the replica identity of a synced table: %', SQLERRM;
    END;
    BEGIN
        statement := ddl::jsonb || datasync._author();
        FOR notice IN SELECT * FROM json_to_recordset(datasync._capture(statement::text)::json) AS (message text, hint text) LOOP
            RAISE NOTICE '%', notice.message USING HINT = notice.hint;
        END LOOP;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'datasync could not record this statement: %', SQLERRM
            USING DETAIL = 'The sidecar will compare the synced tables with their last known shapes.';
        BEGIN
            INSERT INTO datasync.suspect (sync_id, statement) SELECT id, ddl::jsonb - 'text' FROM datasync.sync WHERE recording;
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'datasync could not mark the tables for checking: %', SQLERRM;
        END;
    END;
END $$;
COMMENT ON FUNCTION datasync._after_ddl IS 'Internal: mends replica identities and records changes after a DDL statement';

CREATE OR REPLACE FUNCTION datasync._uninstall(statement text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._lock_catalog(current_setting('lock_timeout'));
    PERFORM datasync.drop_sync(name) FROM datasync.sync;
END $$;
COMMENT ON FUNCTION datasync._uninstall IS 'Internal: drops every sync, in the transaction of the statement that drops the extension';
