-- Checking a definition. Each error names its place, which is the path of keys that leads there.

CREATE OR REPLACE FUNCTION datasync._place(path text[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT coalesce(string_agg(CASE WHEN key ~ '^\w{1,200}$' THEN key ELSE to_json(left(key, 200))::text END, '.' ORDER BY ordinal), 'the definition')
        FROM unnest(path) WITH ORDINALITY p (key, ordinal));
COMMENT ON FUNCTION datasync._place IS 'Internal: a place in a definition, for a person';

CREATE OR REPLACE FUNCTION datasync._refuse_at(path text[], problem text, hint text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE '%: %', datasync._place(path), problem USING ERRCODE = 'invalid_parameter_value', HINT = hint;
END $$;
COMMENT ON FUNCTION datasync._refuse_at IS 'Internal: refuses a definition for what it has in one place';

-- A model is a value of the right form. In an object, the key * stands for any. No value is repeated, as it may be a secret.
CREATE OR REPLACE FUNCTION datasync._check_form(path text[], given jsonb, model jsonb) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    forms CONSTANT jsonb := '{"object": "an object", "array": "a list of strings", "string": "a string", "boolean": "true or false", "number": "a whole number, with no decimal point"}';
    field record;
BEGIN
    IF jsonb_typeof(given) IS DISTINCT FROM jsonb_typeof(model) OR (CASE jsonb_typeof(given)
        WHEN 'array' THEN EXISTS (SELECT FROM jsonb_array_elements(given) item WHERE jsonb_typeof(item) <> 'string')
        WHEN 'number' THEN given::text !~ '^-?\d+$' END)
    THEN
        PERFORM datasync._refuse_at(path, 'it must be ' || (forms ->> jsonb_typeof(model)), 'datasync.export() shows the form of a definition.');
    ELSIF jsonb_typeof(model) = 'object' THEN
        FOR field IN SELECT key, value, coalesce(model -> key, model -> '*') AS model FROM jsonb_each(given) LOOP
            IF field.model IS NULL THEN
                PERFORM datasync._refuse_at(path || field.key, 'there is no such key', coalesce(
                    'Use one of: ' || (SELECT string_agg(key, ', ' ORDER BY key) FROM jsonb_object_keys(model) key) || '.',
                    'A whole schema has no settings. Give them to the sync, or to a table.'));
            END IF;
            PERFORM datasync._check_form(path || field.key, field.value, field.model);
        END LOOP;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_form IS 'Internal: refuses a part of a definition that has an unknown key, or a value of another type than its model';

-- A setting that is null is one that is left out, but a table that is null is a mistake.
CREATE OR REPLACE FUNCTION datasync._read_tables(tables jsonb) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    model CONSTANT jsonb := '{"target": "", "key": [], "include": [], "exclude": [], "new_columns": "", "on_truncate": "", "auto_create_table": true,
                              "where_clause": "", "mode": "", "partition_by": "", "columns": {"*": {"target": "", "type": ""}}, "derived": {"*": ""},
                              "removed": true}';
    entry record;
    names text[] := '{}';
    entries jsonb[] := '{}';
    name text;
BEGIN
    FOR entry IN SELECT key, jsonb_strip_nulls(value) AS value, ARRAY['tables', key] AS path FROM jsonb_each(tables) LOOP
        name := datasync._step(entry.path, format('SELECT datasync._full_name(%L)', entry.key));
        PERFORM datasync._check_form(entry.path, entry.value, CASE WHEN datasync._starred(name) IS NULL THEN model ELSE '{}' END);
        IF name = ANY (names) THEN
            PERFORM datasync._refuse_at(entry.path, format('%s is there twice', name), 'Put its settings in one entry.');
        ELSIF entry.value -> 'removed' = 'true' AND entry.value - 'removed' <> '{}' THEN
            PERFORM datasync._refuse_at(entry.path, 'a table that is removed has no settings', 'Leave out either those or removed.');
        END IF;
        names := names || name;
        entries := entries || entry.value;
    END LOOP;
    RETURN (SELECT jsonb_object_agg(n, e) FROM unnest(names, entries) t (n, e));
END $$;
COMMENT ON FUNCTION datasync._read_tables IS 'Internal: checks the tables of a definition, and gives them under their full names';

CREATE OR REPLACE FUNCTION datasync._full_name(table_name text) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starred text := datasync._starred(table_name);
    relation regclass := CASE WHEN starred IS NULL THEN datasync._relation(table_name) END;
BEGIN
    IF starred IS NOT NULL THEN
        RETURN format('%I.*', starred);
    ELSIF relation IS NULL THEN
        PERFORM datasync._check_table(NULL, table_name, NULL);
    END IF;
    RETURN relation::text;
END $$;
COMMENT ON FUNCTION datasync._full_name IS 'Internal: a table that exists, or schema.*, as export writes it';

CREATE OR REPLACE FUNCTION datasync._step(path text[], statement text) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
    detail text;
    hint text;
    message text;
BEGIN
    EXECUTE statement INTO result;
    RETURN result;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation OR integrity_constraint_violation OR invalid_schema_name
               OR object_not_in_prerequisite_state OR feature_not_supported OR program_limit_exceeded THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    message := format('%s: %s', datasync._place(path), SQLERRM);
    hint := coalesce(nullif(hint, ''), 'Mend that, and apply the definition again.');
    IF detail = '' THEN
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = message, HINT = hint;
    END IF;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = message, DETAIL = detail, HINT = hint;
END $$;
COMMENT ON FUNCTION datasync._step IS 'Internal: runs a statement for one place in a definition, which its errors then name, and gives its value';

-- Only a new sync can tell, so one is made and undone.
CREATE OR REPLACE FUNCTION datasync._usual_settings(sink_kind text) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := gen_random_uuid();
    settings jsonb;
BEGIN
    PERFORM datasync._new_sync(name, sink_kind);
    settings := datasync._exported_settings(name);
    RAISE SQLSTATE 'DS000';
EXCEPTION WHEN SQLSTATE 'DS000' THEN
    RETURN '{"target_schema": "", "source_id": ""}' || settings;
END $$;
COMMENT ON FUNCTION datasync._usual_settings IS 'Internal: the default of each setting that a definition has, for a kind of sink';

CREATE OR REPLACE FUNCTION datasync._read_definition(definition jsonb, sink text, secret text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given jsonb := jsonb_strip_nulls(definition);
    kind text;
    sink_kind text;
    usual jsonb;
BEGIN
    IF pg_column_size(definition || '{}') > 32 << 20 THEN
        RAISE 'the definition is larger than 32 MiB' USING ERRCODE = 'program_limit_exceeded', HINT = 'Split the sync.';
    END IF;
    PERFORM datasync._check_form('{}', CASE jsonb_typeof(given) WHEN 'object' THEN given || '{"settings": {}, "tables": {}}' ELSE given END, '{
        "sync": "", "sink_kind": "", "settings": {}, "tables": {},
        "alerts": {"*": {"kind": "", "channel": "", "destination": "", "secret": "", "sustained": "", "threshold": ""}}}');
    IF NOT given ? 'sync' THEN
        PERFORM datasync._refuse_at('{sync}', 'it is missing', 'Name the sync, as in "sync": "dw".');
    ELSIF jsonb_typeof(given -> 'tables') IS DISTINCT FROM 'object' OR given -> 'tables' = '{}' THEN
        PERFORM datasync._refuse_at('{tables}', 'it must be an object with at least one table', 'Write it as in "tables": {"orders": {}, "sales.*": {}}.');
    END IF;

    sink_kind := datasync._step('{sink}', format('SELECT datasync._sink(%L)::json ->> ''kind''', coalesce(sink, given #>> '{settings,sink}')));
    sink_kind := coalesce((SELECT s.sink_kind FROM datasync.sync s WHERE name = given ->> 'sync'), sink_kind);
    kind := coalesce(given ->> 'sink_kind', sink_kind, 'postgres');
    IF kind NOT IN ('postgres', 'bigquery', 'spanner', 'spanner_postgres') THEN
        PERFORM datasync._refuse_at('{sink_kind}', 'there is no such kind', 'Use one of: postgres, bigquery, spanner, spanner_postgres.');
    ELSIF split_part(kind, '_', 1) <> split_part(sink_kind, '_', 1) THEN
        PERFORM datasync._refuse_at('{sink_kind}', format('it is %s, and the sync''s sink is %s', kind, sink_kind), 'Define another sync for another kind of sink.');
    END IF;

    usual := datasync._usual_settings(kind);
    PERFORM datasync._check_form('{settings}', coalesce(given -> 'settings', '{}'), usual || '{"sink": "", "secret": "", "owner": ""}');
    RETURN '{"alerts": {}}' || given || jsonb_build_object(
        'sink_kind', kind, 'tables', datasync._read_tables(definition -> 'tables'),
        'settings', usual || coalesce(given -> 'settings', '{}') || jsonb_strip_nulls(jsonb_build_object('sink', sink, 'secret', secret)));
END $$;
COMMENT ON FUNCTION datasync._read_definition IS 'Internal: checks the form of a definition, and gives it with every setting and with full names';
