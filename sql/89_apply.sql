-- Making a sync match a definition. The three files before this one have its parts.

CREATE OR REPLACE FUNCTION datasync._apply_settings(sync_name text, wanted jsonb) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync_name);
    had jsonb := '{"target_schema": "", "source_id": ""}' || datasync._exported_settings(sync_name) || jsonb_build_object(
        'sink', datasync._address(s.id), 'secret', coalesce(s.secret, ''), 'owner', s.owner);
    setting record;
BEGIN
    -- A source_id and follow rule each other out, so whichever is ending goes first.
    FOR setting IN
        SELECT key, CASE jsonb_typeof(value) WHEN 'array' THEN datasync._texts(value)::text ELSE value #>> '{}' END AS text FROM jsonb_each(wanted)
        WHERE value IS DISTINCT FROM had -> key ORDER BY value NOT IN ('""', '"stable"'), key = 'owner', key
    LOOP
        IF setting.key = 'guard' AND datasync._level() <> 'library' AND s.sink_shown = '' AND NOT wanted ? 'sink' THEN
            RAISE WARNING 'guard is not armed, as it needs the extension''s library' USING HINT = 'Run this after the migrations: datasync check --source <conninfo>';
            CONTINUE;
        END IF;
        PERFORM datasync._step(ARRAY['settings', setting.key],
                               format('SELECT datasync.alter_sync(%L, %I => %L, confirm => true)', sync_name, setting.key, setting.text));
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._apply_settings IS 'Internal: gives a sync some settings, where it has others';

-- A URL that ends in /... is one whose path export has left out. The alert keeps the path that it has, and is silent without one.
CREATE OR REPLACE FUNCTION datasync._apply_alert(sync_name text, alert_name text, wanted jsonb) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old datasync.alert := (SELECT a FROM datasync.alert a WHERE name = alert_name AND sync_id = (datasync._sync(sync_name)).id AND NOT dropped);
    had jsonb := CASE WHEN old.id IS NOT NULL THEN datasync._alert_definition(old) END;
    old_url text := (SELECT url FROM datasync.alert_address WHERE alert_id = old.id);
    destination text := wanted ->> 'destination';
    is_cut boolean := destination LIKE '%/...';
    made datasync.alert;
BEGIN
    IF had = wanted THEN
        RETURN NULL;
    END IF;
    PERFORM datasync.drop_alert(alert_name) WHERE had IS NOT NULL;
    IF wanted IS NULL THEN
        RETURN 'removed';
    ELSIF is_cut AND destination = had ->> 'destination' AND old_url IS NOT NULL THEN
        destination := old_url;
        is_cut := false;
    END IF;
    PERFORM datasync.create_alert(alert_name, wanted ->> 'kind', wanted ->> 'channel', CASE WHEN is_cut THEN left(destination, -4) ELSE destination END,
                                  wanted ->> 'secret', (wanted ->> 'sustained')::interval, sync_name, wanted ->> 'threshold');
    UPDATE datasync.alert SET concealed = concealed OR is_cut IS TRUE WHERE name = alert_name AND NOT dropped RETURNING * INTO made;
    IF datasync._alert_definition(made) = had AND old_url IS NOT DISTINCT FROM (SELECT url FROM datasync.alert_address WHERE alert_id = made.id) THEN
        RAISE SQLSTATE 'DS000';
    ELSIF is_cut THEN
        RAISE WARNING 'alert "%" is silent, as the definition lacks the path of its destination', alert_name
            USING HINT = 'Put the URL in a file in the sidecar''s --secrets-dir, and name that as the alert''s secret.';
    END IF;
    RETURN format('%s -> %s', coalesce(had::text, 'none'), datasync._alert_definition(made));
EXCEPTION WHEN SQLSTATE 'DS000' THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._apply_alert IS 'Internal: makes, replaces or with NULL drops an alert of a sync, and says how, unless it stays the same';

-- Three of the settings bear on tables, and may need their new mappings first.
CREATE OR REPLACE FUNCTION datasync._match(sync_name text, wanted jsonb, caller_path text) RETURNS SETOF text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    s datasync.sync := datasync._sync(sync_name);
    tables jsonb := wanted -> 'tables';
    m datasync._sync_table;
BEGIN
    PERFORM datasync._relist(s.id, tables, datasync._texts(wanted #> '{settings,except_tables}'));
    PERFORM datasync._apply_settings(sync_name, (wanted -> 'settings') - CASE WHEN s.recording THEN '{mode, types, deny_columns}'::text[] ELSE '{deny_columns}' END);
    s := datasync._sync(sync_name);
    PERFORM datasync._apply_membership(s, tables);
    FOREACH m IN ARRAY ARRAY(SELECT t FROM datasync._present_tables(s.id) t ORDER BY name) LOOP
        PERFORM datasync._apply_table(s, m, coalesce(tables -> m.name, '{}'), caller_path);
    END LOOP;
    PERFORM datasync._apply_settings(sync_name, jsonb_object_agg(key, value)) FROM jsonb_each(wanted -> 'settings') WHERE key IN ('mode', 'types', 'deny_columns');
    RETURN QUERY
        SELECT datasync._place(ARRAY['alerts', name]) || ': ' || outcome
        FROM (SELECT jsonb_object_keys(wanted -> 'alerts') UNION SELECT name FROM datasync.alert WHERE sync_id = s.id AND NOT dropped ORDER BY 1) a (name),
             datasync._step(ARRAY['alerts', name], format('SELECT datasync._apply_alert(%L, %L, %L)', sync_name, name, wanted -> 'alerts' -> name)) outcome
        WHERE outcome IS NOT NULL;
END $$;
COMMENT ON FUNCTION datasync._match IS 'Internal: makes a sync match a definition that has been read, and gives a line for each alert that it changes';

CREATE OR REPLACE FUNCTION datasync._apply(definition jsonb, sink text, secret text, dry_run boolean, confirm boolean, caller_path text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sync_name text := CASE jsonb_typeof(definition) WHEN 'object' THEN definition ->> 'sync' END;
    is_new boolean := NOT EXISTS (SELECT FROM datasync.sync WHERE name = sync_name);
    wanted jsonb;
    s datasync.sync;
    address text;
    was jsonb;
    now jsonb;
    lines text[];
    risks text[];
BEGIN
    PERFORM datasync._check_home(t), datasync._catch_up_if_served(t.id) FROM datasync.sync t WHERE name = sync_name;
    wanted := datasync._read_definition(definition, sink, secret);
    BEGIN
        PERFORM datasync._step('{sync}', format('SELECT datasync._new_sync(%L, %L)', sync_name, wanted ->> 'sink_kind')) WHERE is_new;
        PERFORM datasync._touch((datasync._sync(sync_name)).id);
        s := datasync._sync(sync_name);
        address := datasync._address(s.id);
        was := datasync._snapshot(s);
        lines := ARRAY(SELECT datasync._match(sync_name, wanted, caller_path));
        s := datasync._sync(sync_name);
        now := datasync._snapshot(s);
        risks := ARRAY(SELECT datasync._risks(s, was, now) WHERE NOT is_new);
        lines := ARRAY(
            SELECT format('created sync "%s"%s', sync_name, CASE s.sink_shown WHEN '' THEN ', which needs a sink before it can start' END) WHERE is_new
            UNION ALL SELECT 'settings.sink: another password' WHERE address <> datasync._address(s.id) AND was #> '{definition,settings,sink}' = to_jsonb(s.sink_shown)
            UNION ALL SELECT line || CASE WHEN line = 'settings.guard: false -> true' AND NOT s.recording
                                          THEN ', and not armed until the sync is started or rehearsed' ELSE '' END
                      FROM datasync._differences(was, now) line) || lines || risks;
        PERFORM datasync._report_blockers(s.id, NULL, '{}') WHERE NOT was -> 'reach' ?& ARRAY(SELECT jsonb_object_keys(now -> 'reach'));
        IF dry_run OR lines = '{}' THEN
            RAISE SQLSTATE 'DS001';
        ELSIF risks <> '{}' AND confirm IS NOT TRUE THEN
            RAISE 'the definition destroys or exposes data, and needs confirming' USING ERRCODE = 'invalid_parameter_value',
                DETAIL = 'It ' || array_to_string(risks, '. It ') || '.', HINT = 'Apply it with confirm => true, or from a shell with --confirm.';
        END IF;
        PERFORM datasync._audit(sync_name, 'apply', jsonb_build_object('changes', lines));
    EXCEPTION WHEN SQLSTATE 'DS001' THEN
        NULL;
    END;
    RETURN QUERY SELECT unnest(lines);
END $$;
COMMENT ON FUNCTION datasync._apply IS 'Internal: apply, under a search path of its own';

-- It has no SET clause, for the same reason as derive_column.
CREATE OR REPLACE FUNCTION datasync.apply(
    definition jsonb, sink text DEFAULT NULL, secret text DEFAULT NULL, dry_run boolean DEFAULT false, confirm boolean DEFAULT false
) RETURNS SETOF text LANGUAGE sql SECURITY DEFINER BEGIN ATOMIC
    SELECT datasync._apply(definition, sink, secret, dry_run, confirm, current_setting('search_path'));
END;
COMMENT ON FUNCTION datasync.apply IS
    'Creates or alters a sync to match a definition from export, and says what it did. It starts nothing, and needs confirm to destroy or expose data';
