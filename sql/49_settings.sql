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

CREATE OR REPLACE FUNCTION datasync._wal_size(setting text, size text, unlimited text, least_bytes bigint) RETURNS bigint LANGUAGE plpgsql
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
COMMENT ON FUNCTION datasync._wal_size IS 'Internal: max_retained_wal or hold_after in bytes, or NULL for the word that means no limit';
