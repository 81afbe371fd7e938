-- A sync's definition as JSON, by the names that its tables and columns have now.
--
-- It has nothing that differs from one environment to the next, and of decisions only those that leave something out.

CREATE OR REPLACE FUNCTION datasync._exported_settings(sync_name text) RETURNS jsonb LANGUAGE sql STABLE SET IntervalStyle = postgres
RETURN (SELECT jsonb_strip_nulls(to_jsonb(v) - '{sync, sink, secret, owner, tables, slot_name, capture, created_by, created_at}'::text[]
                                 || jsonb_build_object('max_retained_wal', coalesce(datasync._shown_size(max_retained_wal), 'none')))
        FROM datasync.syncs v WHERE sync = sync_name);
COMMENT ON FUNCTION datasync._exported_settings IS 'Internal: a sync''s settings as a definition has them';

-- Named::is says the same.
CREATE OR REPLACE FUNCTION datasync._present_name(relation oid, named jsonb) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT attname FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND CASE
            WHEN (named ->> 'relid')::oid = relation THEN attnum = (named -> 'number')::smallint ELSE attname::text = named ->> 'name' END);
COMMENT ON FUNCTION datasync._present_name IS 'Internal: the name that the column of a mapping has now, unless it has been dropped';

CREATE OR REPLACE FUNCTION datasync._present_names(relation oid, named jsonb) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT DISTINCT name COLLATE "C" FROM jsonb_array_elements(named) one, datasync._present_name(relation, one) name WHERE name IS NOT NULL ORDER BY 1);
COMMENT ON FUNCTION datasync._present_names IS 'Internal: _present_name of each column of a list, in order';

CREATE OR REPLACE FUNCTION datasync._column_names(relation oid) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attname);
COMMENT ON FUNCTION datasync._column_names IS 'Internal: the names of a table''s columns, in order';

-- Settings::denial says the same.
CREATE OR REPLACE FUNCTION datasync._is_denied(patterns text[], synced_table datasync._sync_table, column_name text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN EXISTS (SELECT FROM unnest(patterns) pattern, regexp_match(pattern, '^(?:(.*)\.)?([^.]*)$') parts
               WHERE datasync._is_excepted(parts[2:2], '', column_name)
                 AND datasync._is_excepted(ARRAY[coalesce(parts[1], '*')], synced_table.schema_name, synced_table.table_name));
COMMENT ON FUNCTION datasync._is_denied IS 'Internal: whether a column matches any of deny_columns';

-- A plan may be behind the settings, and what it keeps out for one that has since changed doesn't count.
CREATE OR REPLACE FUNCTION datasync._left_out(sync datasync.sync, synced_table datasync._sync_table) RETURNS text[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    included text[] := datasync._present_names(synced_table.relid, synced_table.selection -> 'include');
    is_current boolean := (SELECT selected = coalesce((synced_table.selection -> 'version')::bigint, 0) FROM datasync.table_plan WHERE table_id = synced_table.id);
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT attname::text FROM pg_attribute, (
            SELECT column_id FROM datasync._planned_columns(synced_table) c
            WHERE state IN ('excluded', 'withheld') AND (is_current OR NOT is_unlisted) AND (denied_by IS NULL OR denied_by = ANY (sync.deny_columns))
            UNION ALL
            SELECT (body #> '{column,number}')::smallint FROM datasync.change
            WHERE sync_id = sync.id AND table_id = synced_table.id AND open AND column_name IS NOT NULL AND (
                status = 'rejected' OR status = 'pending' AND kind = 'add_column' AND coalesce(synced_table.new_columns, sync.new_columns) <> 'include')) c
        WHERE attrelid = synced_table.relid AND attnum = column_id AND NOT attisdropped AND included = '{}'
          AND NOT datasync._is_denied(sync.deny_columns, synced_table, attname));
END $$;
COMMENT ON FUNCTION datasync._left_out IS 'Internal: the columns that a decision or an earlier name keeps out, and that neither deny_columns nor include would';

-- What is stored names the columns as they were named then. In the server's rendering they are easy to tell from the rest.
CREATE OR REPLACE FUNCTION datasync._present_expression(relation oid, rule jsonb) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    renamed jsonb := (
        SELECT jsonb_object_agg(quote_ident(input ->> 'name'), quote_ident(name))
        FROM jsonb_array_elements(rule #> '{expression,inputs}') input, datasync._present_name(relation, input || jsonb_build_object('relid', rule -> 'relid')) name
        WHERE name <> input ->> 'name');
    rendered text := rule #>> '{expression,sql}';
BEGIN
    IF renamed IS NULL AND rule ? 'text' THEN
        RETURN rule ->> 'text';
    END IF;
    -- _derivation has put the expressions of generated columns around it.
    rendered := coalesce(substring(rendered FROM '^\(SELECT (.*?) FROM \(SELECT .*\) generated\)$'), rendered);
    RETURN (SELECT string_agg(coalesce(renamed ->> token[1], token[1]), '' ORDER BY ordinal)
            FROM regexp_matches(rendered, $token$(?:'[^']*')+|(?:::|\.| COLLATE )?(?:(?:"[^"]*")+|[\w$]+)[(.]?|.$token$, 'g') WITH ORDINALITY t (token, ordinal));
END $$;
COMMENT ON FUNCTION datasync._present_expression IS 'Internal: a derived column''s expression or a where_clause, as it would be written now';

CREATE OR REPLACE FUNCTION datasync._present_key(synced_table datasync._sync_table) RETURNS text[] LANGUAGE sql STABLE
RETURN CASE WHEN synced_table.key <@ datasync._column_names(synced_table.relid) THEN synced_table.key WHEN synced_table.key IS NOT NULL THEN ARRAY(
    SELECT attname::text FROM (SELECT after FROM datasync.shape WHERE table_id = synced_table.id ORDER BY id DESC LIMIT 1) h,
         jsonb_array_elements(after -> 'key') WITH ORDINALITY k (number, ordinal), pg_attribute
    WHERE after -> 'chosen' = 'true' AND attrelid = synced_table.relid AND attnum = number::smallint AND NOT attisdropped ORDER BY ordinal) END;
COMMENT ON FUNCTION datasync._present_key IS 'Internal: the key that a person has chosen, by the names that its columns have now';

CREATE OR REPLACE FUNCTION datasync._without_empty(object jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(object) WHERE value NOT IN ('null', '[]', '{}', '""'));
COMMENT ON FUNCTION datasync._without_empty IS 'Internal: an object without the fields that say nothing';

CREATE OR REPLACE FUNCTION datasync._table_definition(sync datasync.sync, synced_table datasync._sync_table, also_excluded text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t datasync.sync_table := (SELECT t FROM datasync.sync_table t WHERE id = synced_table.id);
    relation oid := synced_table.relid;
    excluded text[] := datasync._present_names(relation, t.selection -> 'exclude') || also_excluded;
    included text[] := ARRAY(SELECT name FROM unnest(datasync._present_names(relation, t.selection -> 'include')) name WHERE name <> ALL (excluded));
BEGIN
    -- An empty include would mean every column.
    IF included = '{}' AND t.selection -> 'include' <> '[]' THEN
        excluded := datasync._column_names(relation);
    END IF;
    RETURN datasync._without_empty(jsonb_build_object(
        'target', datasync._qualified(nullif(t.target, datasync._usual_target(sync, synced_table.schema_name, synced_table.table_name))),
        'key', datasync._present_key(synced_table), 'include', included, 'exclude', ARRAY(SELECT DISTINCT unnest(excluded) COLLATE "C" ORDER BY 1),
        'new_columns', t.new_columns, 'on_truncate', t.on_truncate, 'auto_create_table', t.auto_create_table, 'mode', t.mode,
        'partition_by', coalesce((SELECT attname::text FROM datasync._planned_columns(synced_table) c JOIN pg_attribute ON attnum = column_id
                                  WHERE attrelid = relation AND NOT attisdropped AND c.target = t.partition_by), t.partition_by),
        'where_clause', (SELECT datasync._present_expression(relation, rule) FROM jsonb_array_elements(t.derived) rule WHERE rule ->> 'name' = ''),
        'derived', (SELECT jsonb_object_agg(rule ->> 'name', datasync._present_expression(relation, rule))
                    FROM jsonb_array_elements(t.derived) rule WHERE rule ->> 'name' <> ''),
        'columns', datasync._without_empty((
            SELECT jsonb_object_agg(name, jsonb_strip_nulls(jsonb_build_object(
                       'target', nullif(rule ->> 'target', name), 'type', coalesce(rule #> '{chosen_type,sql}', rule -> 'chosen_type')))
                   ORDER BY (rule ->> 'relid')::oid = relation)
            FROM jsonb_array_elements(t.columns) rule, datasync._present_name(relation, rule) name WHERE name IS NOT NULL))));
END $$;
COMMENT ON FUNCTION datasync._table_definition IS 'Internal: what has been said of a table and its columns';

CREATE OR REPLACE FUNCTION datasync._alert_definition(a datasync.alert) RETURNS jsonb LANGUAGE sql STABLE STRICT SET IntervalStyle = postgres
RETURN jsonb_strip_nulls(jsonb_build_object(
    'kind', a.kind, 'channel', a.channel, 'destination', a.destination || CASE WHEN a.concealed THEN '/...' ELSE '' END, 'secret', a.secret,
    'sustained', a.sustained, 'threshold', coalesce(a.most_lag::text, datasync._shown_size(a.most_wal))));
COMMENT ON FUNCTION datasync._alert_definition IS 'Internal: an alert''s settings, without the part of its URL that may be secret';

CREATE OR REPLACE FUNCTION datasync._is_followed(sync datasync.sync, schema_name text, table_name text) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM datasync.sync_schema f WHERE sync_id = sync.id AND f.schema_name = _is_followed.schema_name)
       AND NOT datasync._is_excepted(sync.except_tables, schema_name, table_name);
COMMENT ON FUNCTION datasync._is_followed IS 'Internal: whether a schema.* of a sync stands for a table of this name';

CREATE OR REPLACE FUNCTION datasync._definition(sync datasync.sync) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off AS $$
BEGIN
    RETURN jsonb_build_object(
        'sync', sync.name, 'sink_kind', sync.sink_kind, 'settings', datasync._exported_settings(sync.name),
        'alerts', (SELECT coalesce(jsonb_object_agg(a.name, datasync._alert_definition(a)), '{}') FROM datasync.alert a WHERE sync_id = sync.id AND NOT dropped),
        'tables', (SELECT coalesce(jsonb_object_agg(name, entry), '{}') FROM (
            SELECT format('%I.*', schema_name), '{}'::jsonb FROM datasync.sync_schema WHERE sync_id = sync.id
            UNION ALL
            SELECT m.name, entry FROM datasync._present_tables(sync.id) m, datasync._table_definition(sync, m, datasync._left_out(sync, m)) entry
            WHERE entry <> '{}' OR NOT datasync._is_followed(sync, m.schema_name, m.table_name)
            UNION ALL
            SELECT format('%I.%I', f.schema_name, relname), '{"removed": true}'
            FROM datasync.sync_schema f, datasync._followable(f.schema_name, sync.except_tables) r JOIN pg_class c ON c.oid = r
            WHERE f.sync_id = sync.id AND r NOT IN (SELECT relid FROM datasync._present_tables(sync.id))
              AND EXISTS (SELECT FROM datasync.shape h JOIN datasync.sync_table t ON t.id = h.table_id
                          WHERE t.sync_id = sync.id AND (h.relid = r OR (h.schema_name, h.table_name) = (f.schema_name, relname::text) AND t.removed))
            ) t (name, entry)));
END $$;
COMMENT ON FUNCTION datasync._definition IS 'Internal: what export gives';

CREATE OR REPLACE FUNCTION datasync.export(sync text) RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._check_home(s), datasync._catch_up_if_served(s.id);
    RETURN datasync._definition(s);
END $$;
COMMENT ON FUNCTION datasync.export IS 'A sync''s settings, tables, mappings and alerts, as apply takes them. It has no address, secret or state';
