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

CREATE OR REPLACE FUNCTION datasync._author() RETURNS jsonb LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known text[] := datasync._kinds();
    kinds text[] := array_remove(regexp_split_to_array(coalesce(current_setting('datasync.approve', true), ''), '[, ]'), '');
    author text := datasync._role();
    stray text := (SELECT kind FROM unnest(kinds) kind WHERE kind <> 'all' AND kind <> ALL (known) LIMIT 1);
BEGIN
    IF stray IS NOT NULL THEN
        RAISE WARNING 'datasync.approve is ignored, as "%" is no kind of change', stray
            USING HINT = format('Set it to all, or to a list of: %s.', array_to_string(known, ', '));
        kinds := '{}';
    ELSIF kinds <> '{}' AND NOT (has_schema_privilege(author, 'datasync', 'USAGE')
                                 AND has_function_privilege(author, 'datasync.approve'::regproc, 'EXECUTE')) THEN
        RAISE WARNING 'datasync.approve is ignored, as role "%" may not approve changes', author
            USING HINT = format('GRANT datasync_approver TO %I;', author);
        kinds := '{}';
    END IF;
    RETURN jsonb_build_object('role', author, 'approved_kinds', kinds, 'note', nullif(current_setting('datasync.note', true), ''));
END $$;
COMMENT ON FUNCTION datasync._author IS 'Internal: who runs a DDL statement, and which of its changes they approve with datasync.approve';

CREATE OR REPLACE FUNCTION datasync.note_changes() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync;
BEGIN
    FOR s IN SELECT * FROM datasync.sync WHERE home = datasync._home() ORDER BY id LOOP
        PERFORM datasync._mend_published(s.id);
        IF NOT datasync._defer(s.id, 'note', details => datasync._author()) THEN
            PERFORM datasync._compare(s.id, NULL, '[]');
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync.note_changes IS
    'For a migration to call after its DDL, where no trigger sees that: the syncs then meet its changes at exactly this transaction';

CREATE OR REPLACE FUNCTION datasync._follow_level(action text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._republish(id), datasync._mend_published(id), datasync._wake(id) FROM datasync.sync WHERE home = datasync._home();
    PERFORM datasync._audit(NULL, datasync._choice('action', action, 'attach_triggers', 'detach_triggers'));
END $$;
COMMENT ON FUNCTION datasync._follow_level IS 'Internal: publishes each sync''s tables as the level of capture demands, once that has changed';

-- These two have the caller's rights, as a provider lets only some of its roles have event triggers.
CREATE OR REPLACE FUNCTION datasync.attach_triggers() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted record;
BEGIN
    IF datasync._level() <> 'polling' THEN
        RETURN;
    END IF;
    FOR wanted IN SELECT * FROM (VALUES
        ('datasync_drop', 'sql_drop', '_on_drop', 'Notes which tables a DDL statement drops, or drops parts of'),
        ('datasync_rewrite', 'table_rewrite', '_on_rewrite', 'Notes which tables a DDL statement rewrites'),
        ('datasync_ddl_end', 'ddl_command_end', '_ddl_end', 'Records what a DDL statement did to synced tables')
    ) t (name, event, function, purpose) LOOP
        IF EXISTS (SELECT FROM pg_event_trigger WHERE evtname = wanted.name) THEN
            EXECUTE format('ALTER EVENT TRIGGER %I ENABLE', wanted.name);
        ELSE
            EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION datasync.%I(); COMMENT ON EVENT TRIGGER %1$I IS %4$L',
                           wanted.name, wanted.event, wanted.function, wanted.purpose);
        END IF;
        BEGIN
            EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', wanted.name);
        EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
            RAISE NOTICE 'event trigger % will not fire where session_replication_role is replica', wanted.name
                USING DETAIL = 'The sidecar finds such changes after their commit.';
        END;
    END LOOP;
    PERFORM datasync._follow_level('attach_triggers');
END $$;
COMMENT ON FUNCTION datasync.attach_triggers IS 'Moves capture from polling to event triggers. The caller must be allowed to create those';

CREATE OR REPLACE FUNCTION datasync.detach_triggers() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text;
BEGIN
    IF datasync._level() = 'library' THEN
        RAISE 'the extension''s event triggers are part of it' USING ERRCODE = 'feature_not_supported',
            HINT = 'They need not go for a major upgrade. Only a catalog from "datasync install" can do without them.';
    END IF;
    FOR name IN SELECT evtname FROM pg_event_trigger WHERE evtname IN ('datasync_drop', 'datasync_rewrite', 'datasync_ddl_end') LOOP
        EXECUTE format('DROP EVENT TRIGGER %I', name);
    END LOOP;
    PERFORM datasync._follow_level('detach_triggers') WHERE FOUND;
END $$;
COMMENT ON FUNCTION datasync.detach_triggers IS 'Moves capture from event triggers to polling, as providers demand before a major upgrade';
