-- Checking a sync's settings.

CREATE OR REPLACE FUNCTION datasync._check_patterns(setting text, patterns text[]) RETURNS text[] LANGUAGE plpgsql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_of_columns boolean := setting = 'deny_columns';
    pattern text;
BEGIN
    IF cardinality(patterns) > 1000 THEN
        RAISE '% has more than 1000 patterns', setting USING ERRCODE = 'program_limit_exceeded', HINT = 'Use * to cover several names.';
    END IF;
    FOREACH pattern IN ARRAY patterns LOOP
        IF pattern IS NULL OR octet_length(pattern) > 200 OR pattern !~ format('^[^."]+(\.[^."]+){0,%s}$', 1 + is_of_columns::integer) THEN
            RAISE 'invalid pattern in %: %', setting, coalesce(left(pattern, 200), 'NULL') USING ERRCODE = 'invalid_parameter_value',
                HINT = format('Write %s, without quotes, in up to 200 bytes. * and ? are wildcards.',
                              CASE WHEN is_of_columns THEN 'column, table.column or schema.table.column' ELSE 'table or schema.table' END);
        END IF;
    END LOOP;
    RETURN ARRAY(SELECT unnest(patterns));
END $$;
COMMENT ON FUNCTION datasync._check_patterns IS 'Internal: checks deny_columns or except_tables';

-- They are those of the planner's Change.
CREATE OR REPLACE FUNCTION datasync._kinds() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{add_column, drop_column, rename_column, widen_type, change_type, drop_not_null, add_enum_value, change_values,
         change_key, add_table, rename_table, replace_table, drop_table, attach_partition, truncate}'::text[];
COMMENT ON FUNCTION datasync._kinds IS 'Internal: every kind of change';

CREATE OR REPLACE FUNCTION datasync._check_kinds(kinds text[]) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT
RETURN ARRAY(SELECT DISTINCT datasync._choice('auto_approve', left(coalesce(kind, 'NULL'), 100), VARIADIC 'all'::text || datasync._kinds())
             FROM unnest(kinds) kind ORDER BY 1);
COMMENT ON FUNCTION datasync._check_kinds IS 'Internal: checks auto_approve';

CREATE OR REPLACE FUNCTION datasync._check_naming(sync datasync.sync, target_names text, target_schema text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dialect record := datasync._dialect(sync.id);
BEGIN
    IF datasync._choice('target_names', target_names, 'stable', 'follow') = 'follow' AND NOT dialect.can_rename THEN
        RAISE 'target_names cannot be follow, as this sink cannot rename a column' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Leave target_names out.';
    ELSIF target_schema <> '' AND NOT dialect.has_schemas THEN
        RAISE 'target_schema is only for PostgreSQL' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Leave it out. The sink''s address says where the tables go.';
    ELSIF octet_length(target_schema) > 63 OR target_schema IN ('datasync', 'information_schema') OR target_schema LIKE 'pg\_%' THEN
        RAISE 'invalid value for target_schema: "%"', left(target_schema, 100) USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name a schema of your own, bare and in up to 63 bytes, or pass '''' for none.';
    ELSIF sync.recording AND target_schema <> coalesce(sync.target_schema, '') THEN
        RAISE 'target_schema cannot change once sync "%" has been started', sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'Create another sync, or move single tables with datasync.alter_table().';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_naming IS 'Internal: checks target_names and target_schema';

CREATE OR REPLACE FUNCTION datasync._check_source_id(sync datasync.sync, source_id text, target_names text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sync_name text := sync.name;
BEGIN
    IF octet_length(source_id) > 63 THEN
        RAISE 'source_id has more than 63 bytes' USING ERRCODE = 'invalid_parameter_value', HINT = 'Give it a short one, such as ''eu''.';
    ELSIF sync.recording AND source_id <> coalesce(sync.source_id, '') THEN
        RAISE 'source_id cannot change once sync "%" has been started', sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'It leads the key of every target table, so it takes another sync into other tables.',
            HINT = format('SELECT datasync.create_sync(%L, <another sink>, %L, source_id => %L);', left(sync.name, 50) || '_v2',
                          (SELECT tables FROM datasync.syncs s WHERE s.sync = sync_name), source_id);
    ELSIF coalesce(source_id, sync.source_id) <> '' AND coalesce(target_names, sync.target_names) = 'follow' THEN
        RAISE 'target_names cannot be follow with a source_id' USING ERRCODE = 'invalid_parameter_value',
            DETAIL = 'One source''s rename would take a column away from the others.', HINT = 'Pass target_names => ''stable''.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_source_id IS 'Internal: checks source_id';

-- A column that the target has keeps its type, so each one that the setting bears on must have been given one by name.
CREATE OR REPLACE FUNCTION datasync._check_types(sync datasync.sync, types text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copied record;
BEGIN
    SELECT m.name AS table_name, attname, c.target, type INTO copied
    FROM datasync._sync_table m CROSS JOIN datasync._planned_columns(m) c JOIN pg_attribute ON attrelid = m.relid AND attnum = c.column_id,
         datasync._type_name(atttypid, atttypmod) type
    WHERE datasync._choice('types', types, 'text', 'native') <> sync.types AND (datasync._dialect(sync.id)).has_own_types
      AND m.sync_id = sync.id AND NOT removed AND c.state = 'synced' AND (type IN ('numeric', 'jsonb') OR type LIKE '%[]')
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey))
      AND NOT EXISTS (SELECT FROM jsonb_array_elements(m.columns) r WHERE r -> 'number' = to_jsonb(attnum) AND r ->> 'chosen_type' IS NOT NULL)
    ORDER BY 1, attnum LIMIT 1;
    IF FOUND THEN
        RAISE 'types cannot change in place, as the target has column %.% already', copied.table_name, quote_ident(copied.attname)
            USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'First give each such column a type: the new one under a new name, or the one that it has.',
            HINT = format('SELECT datasync.map_column(%L, %L, %L, %L, type => %L);', sync.name, copied.table_name, copied.attname, copied.target || '_' || types,
                          CASE WHEN types = 'text' THEN 'STRING' WHEN copied.type <> 'numeric' THEN 'JSON'
                               WHEN sync.sink_kind = 'bigquery' THEN 'BIGNUMERIC' ELSE 'NUMERIC' END);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_types IS 'Internal: checks types';

CREATE OR REPLACE FUNCTION datasync._size(setting text, size text, unlimited text, least_bytes bigint) RETURNS bigint LANGUAGE plpgsql
IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF size IN (unlimited, '') THEN
        RETURN NULL;
    ELSIF size !~* '^\s*\d{1,15}(\.\d{1,6})?\s*(bytes|kB|MB|GB|TB)?\s*$' OR size ~* '\d{7}.*[GT]B|\d{12}.*MB' OR pg_size_bytes(size) < least_bytes THEN
        RAISE 'invalid value for %: "%"', setting, left(size, 100) USING ERRCODE = 'invalid_parameter_value',
            HINT = format('Use a size such as ''50GB'', or %L.', unlimited);
    END IF;
    RETURN pg_size_bytes(size);
END $$;
COMMENT ON FUNCTION datasync._size IS 'Internal: a setting that is a size, in bytes, or NULL for the word that means no limit';

CREATE OR REPLACE FUNCTION datasync._shown_size(bytes bigint) RETURNS text LANGUAGE sql IMMUTABLE STRICT
RETURN (SELECT CASE bytes WHEN 0 THEN '0' ELSE (bytes >> shift) || ' ' || unit END
        FROM (VALUES (40, 'TB'), (30, 'GB'), (20, 'MB'), (10, 'kB'), (0, 'bytes')) u (shift, unit)
        WHERE bytes >> shift << shift = bytes ORDER BY shift DESC LIMIT 1);
COMMENT ON FUNCTION datasync._shown_size IS 'Internal: a size in the largest unit that shows it exactly';
