-- Capture.

CREATE OR REPLACE FUNCTION datasync._record(change jsonb) RETURNS bigint LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.change SELECT * FROM jsonb_populate_record(NULL::datasync.change, jsonb_build_object(
        'id', CASE WHEN change ->> 'id' IS NULL THEN nextval('datasync.change_id_seq') END,
        'table_name', datasync._qualified(change -> 'relation'),
        'changed_at', now(), 'open', true, 'status', 'pending',
        'decided_at', CASE WHEN change ->> 'status' = 'approved' THEN now() END) || jsonb_strip_nulls(change - 'body')
        || jsonb_build_object('body', change -> 'body'))
    RETURNING id;
END;
COMMENT ON FUNCTION datasync._record IS 'Internal: inserts a change, under its old id if it has one';

-- The application comes first: whatever goes wrong here, short of a cancel, its statement goes through.
CREATE OR REPLACE FUNCTION datasync._after_ddl(ddl text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    statement jsonb;
    notice record;
    approve text := nullif(current_setting('datasync.approve', true), '');
BEGIN
    BEGIN
        PERFORM datasync._mend_identity(ARRAY(SELECT json_array_elements_text(ddl::json -> 'relids')::oid));
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'datasync could not check the replica identity of a synced table: %', SQLERRM;
    END;
    BEGIN
        statement := ddl::jsonb || jsonb_build_object(
            'approve', approve, 'note', nullif(current_setting('datasync.note', true), ''),
            'may_approve', has_schema_privilege(ddl::json ->> 'role', 'datasync', 'USAGE')
                           AND has_function_privilege(ddl::json ->> 'role', 'datasync.approve'::regproc, 'EXECUTE'));
        FOR notice IN SELECT * FROM json_to_recordset(datasync._capture(statement::text)::json)
                                 AS (warning boolean, message text, hint text) LOOP
            IF notice.warning THEN
                RAISE WARNING '%', notice.message USING HINT = notice.hint;
            ELSE
                RAISE NOTICE '%', notice.message USING HINT = notice.hint;
            END IF;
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
