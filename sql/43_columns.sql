-- What becomes of a table's columns: their names, which are left out, and which are computed.

CREATE OR REPLACE FUNCTION datasync._named(synced_table datasync._sync_table, column_name text) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('format', datasync._format(), 'relid', synced_table.relid::bigint,
                          'number', (datasync._column(synced_table, column_name)).attnum, 'name', column_name);
COMMENT ON FUNCTION datasync._named IS 'Internal: a column as a mapping names it';

-- The planner reads the name of a sink's own type. A type of PostgreSQL's is built in, so that it is the same at both ends.
CREATE OR REPLACE FUNCTION datasync._chosen_type(synced_table datasync._sync_table, type text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_type oid;
BEGIN
    IF type = '' THEN
        RETURN 'null';
    ELSIF (datasync._dialect(synced_table.sync_id)).has_own_types AND type ~ '^[\w <>()\[\],]{1,100}$' THEN
        RETURN to_jsonb(type);
    END IF;
    BEGIN
        found_type := to_regtype(type);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
        NULL;
    END;
    IF type !~ '^[\w ()\[\],]{1,100}$' OR NOT EXISTS (SELECT FROM pg_type WHERE oid = found_type AND oid < 16384 AND typtype <> 'p') THEN
        RAISE 'invalid value for type: "%"', left(type, 100) USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name one of the sink''s built-in types, or pass '''' for the usual one.';
    END IF;
    RETURN datasync._described_type(found_type, (
        datasync._parse('expression', synced_table.relid, 'NULL::' || type, 'pg_catalog', false) #>> '{ty,1}')::integer);
END $$;
COMMENT ON FUNCTION datasync._chosen_type IS 'Internal: the type that map_column was given, as it is stored';

CREATE OR REPLACE FUNCTION datasync._set_column(synced_table datasync._sync_table, column_name text, target text, type text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named jsonb := datasync._named(synced_table, column_name);
    said jsonb := named;
BEGIN
    PERFORM datasync._check_column_name(synced_table.sync_id, target);
    IF type IS NOT NULL THEN
        said := said || jsonb_build_object('chosen_type', datasync._chosen_type(synced_table, type));
    END IF;
    IF type IS NULL OR target IS NOT NULL THEN
        said := said || jsonb_build_object('target', coalesce(target, column_name));
    END IF;
    UPDATE datasync.sync_table t SET columns = to_jsonb(ARRAY(
        SELECT r FROM jsonb_array_elements(t.columns) r WHERE NOT r @> (named - 'name' - 'format')
        UNION ALL SELECT coalesce((SELECT r FROM jsonb_array_elements(t.columns) r WHERE r @> (named - 'name' - 'format')), '{}') || said))
    WHERE t.id = synced_table.id;
END $$;
COMMENT ON FUNCTION datasync._set_column IS 'Internal: stores a column''s name or type at the target';

CREATE OR REPLACE FUNCTION datasync.map_column(sync text, table_name text, column_name text, target text DEFAULT NULL, type text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    PERFORM datasync._touch(s.id), datasync._set_column(synced_table, column_name, target, type);
    PERFORM datasync._report_blockers(s.id, synced_table.id, '{column_name, chosen_type}', column_name);
    PERFORM datasync._audit(sync, 'map_column', jsonb_build_object('table_name', synced_table.name, 'column_name', column_name, 'target', target, 'type', type));
END $$;
COMMENT ON FUNCTION datasync.map_column IS
    'Writes a column under another name or as another type, or with neither under its own name. A target column that it had is retained';

CREATE OR REPLACE FUNCTION datasync._select(synced_table datasync._sync_table, include text[], exclude text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    twice text := (SELECT name FROM unnest(include) name WHERE name = ANY (exclude) LIMIT 1);
BEGIN
    IF twice IS NOT NULL THEN
        RAISE 'column "%" is both included and excluded', twice USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name it in one of the two.';
    END IF;
    UPDATE datasync.sync_table t SET selection = t.selection || jsonb_strip_nulls(jsonb_build_object(
        'format', datasync._format(), 'version', nextval('datasync.edit'),
        'include', CASE WHEN include IS NOT NULL THEN ARRAY(SELECT datasync._named(synced_table, name) FROM unnest(include) name) END,
        'exclude', CASE WHEN exclude IS NOT NULL THEN ARRAY(SELECT datasync._named(synced_table, name) FROM unnest(exclude) name) END))
    WHERE t.id = synced_table.id;
END $$;
COMMENT ON FUNCTION datasync._select IS 'Internal: stores which columns of a table are carried';

CREATE OR REPLACE FUNCTION datasync._set_derivation(sync datasync.sync, synced_table datasync._sync_table, target text, expression text, caller_path text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rule jsonb;
BEGIN
    PERFORM datasync._check_column_name(sync.id, coalesce(target, ''));
    IF expression IS NOT NULL THEN
        PERFORM datasync._check_present(sync, synced_table);
        rule := datasync._derivation('expression', synced_table.relid, expression, caller_path)::jsonb
                || jsonb_build_object('format', datasync._format(), 'version', nextval('datasync.edit'), 'relid', synced_table.relid::bigint,
                                      'name', target, 'author', datasync._role(), 'text', expression);
    ELSIF NOT synced_table.derived @> jsonb_build_array(jsonb_build_object('name', target)) THEN
        RAISE 'table % has no derived column "%"', synced_table.name, target USING ERRCODE = 'undefined_column',
            HINT = format('SELECT * FROM datasync.columns WHERE sync = %L AND state = ''derived'';', sync.name);
    END IF;
    UPDATE datasync.sync_table t SET derived = to_jsonb(ARRAY(
        SELECT r FROM jsonb_array_elements(t.derived) r WHERE r ->> 'name' <> _set_derivation.target
        UNION ALL SELECT rule WHERE rule IS NOT NULL))
    WHERE t.id = synced_table.id;
END $$;
COMMENT ON FUNCTION datasync._set_derivation IS 'Internal: stores a derived column, or with NULL removes it';

CREATE OR REPLACE FUNCTION datasync._derive_column(sync text, table_name text, target text, expression text, caller_path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    PERFORM datasync._touch(s.id), datasync._set_derivation(s, synced_table, target, expression, caller_path);
    PERFORM datasync._report_blockers(s.id, synced_table.id, '{derivation, column_name}', target);
    PERFORM datasync._audit(sync, 'derive_column', jsonb_build_object('table_name', synced_table.name, 'target', target, 'expression', expression));
END $$;
COMMENT ON FUNCTION datasync._derive_column IS 'Internal: derive_column, under a search path of its own';

-- A SET clause would hide the caller's search path. This body needs none, as its names are resolved already.
CREATE OR REPLACE FUNCTION datasync.derive_column(sync text, table_name text, target text, expression text) RETURNS void
LANGUAGE sql SECURITY DEFINER RETURN datasync._derive_column(sync, table_name, target, expression, current_setting('search_path'));
COMMENT ON FUNCTION datasync.derive_column IS
    'Writes a target column that an immutable expression computes from the row, with the caller''s rights. NULL removes it';
