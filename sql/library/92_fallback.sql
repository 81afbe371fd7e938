-- What the event triggers do when the library fails them: it is missing, or a session still has an older one loaded.
-- Nothing here calls it.

CREATE OR REPLACE FUNCTION datasync._keep_updatable() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' SET datasync.mending = on AS $$
DECLARE
    c record;
BEGIN
    FOR c IN
        SELECT oid, relreplident FROM pg_class t WHERE relkind = 'r' AND NOT datasync._has_identity(t) AND oid = ANY (ARRAY(
            SELECT datasync._leaves(prrelid)
            FROM datasync.sync JOIN pg_publication p ON pubname = slot_name JOIN pg_publication_rel ON prpubid = p.oid))
    LOOP
        PERFORM datasync._set_identity(c.oid, 'f');
        INSERT INTO datasync.forced_identity VALUES (c.oid, c.relreplident) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._keep_updatable IS 'Internal: gives REPLICA IDENTITY FULL to each published table that has no identity';

CREATE OR REPLACE FUNCTION datasync._after_unseen_ddl(problem text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('datasync.mending', true) = 'on' OR (SELECT bool_and(schema_name IS NOT DISTINCT FROM 'pg_temp') FROM pg_event_trigger_ddl_commands())
       OR NOT EXISTS (SELECT FROM datasync.sync WHERE recording)
    THEN
        RETURN;
    END IF;
    RAISE WARNING 'datasync could not record this statement: %', problem
        USING DETAIL = 'The sidecar will compare the synced tables with their last known shapes.',
              HINT = 'Install the datasync library of the extension''s version, and connect again.';
    BEGIN
        PERFORM datasync._keep_updatable();
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'datasync could not check the replica identity of a synced table: %', SQLERRM;
    END;
    INSERT INTO datasync.suspect (sync_id, statement)
    SELECT id, '{}' FROM datasync.sync s WHERE recording AND NOT EXISTS (SELECT FROM datasync.suspect WHERE sync_id = s.id);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'datasync could not mark the tables for checking: %', SQLERRM;
END $$;
COMMENT ON FUNCTION datasync._after_unseen_ddl IS 'Internal: keeps synced tables updatable after DDL that the library did not see';

-- Only a statement that plainly names the extension counts, as the wrong one would cost every sync its slot.
CREATE OR REPLACE FUNCTION datasync._leave_unaided() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET datasync.mending = on AS $$
DECLARE
    s datasync.sync;
BEGIN
    IF current_query() !~* '^\s*DROP\s+(EXTENSION|SCHEMA)\s+(IF\s+EXISTS\s+)?([\w"-]+\s*,\s*)*"?datasync"?(\s*,\s*[\w"-]+)*(\s+(CASCADE|RESTRICT))?[\s;]*$'
       OR NOT (SELECT rolsuper FROM pg_roles WHERE rolname = datasync._role())
    THEN
        RETURN;
    END IF;
    PERFORM datasync._lock_catalog(current_setting('lock_timeout'));
    FOR s IN DELETE FROM datasync.sync RETURNING * LOOP
        PERFORM datasync._drop_publication(s);
        -- A held cursor runs at the commit. A slot can't be brought back, so it mustn't go before.
        EXECUTE format('DECLARE %I CURSOR WITH HOLD FOR SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name) '
                       'FROM pg_replication_slots WHERE slot_name = %1$L AND database = current_database()', s.slot_name);
    END LOOP;
    PERFORM datasync._give_back_identities();
END $$;
COMMENT ON FUNCTION datasync._leave_unaided IS 'Internal: drops every slot and publication ahead of a statement that drops the extension';
