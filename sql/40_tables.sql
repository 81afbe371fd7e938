-- Which tables a sync has.

-- Settings::excepts says the same.
CREATE OR REPLACE FUNCTION datasync._is_excepted(patterns text[], schema_name text, table_name text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN EXISTS (SELECT FROM unnest(patterns) pattern, string_to_array(translate(regexp_replace(pattern, '[\\%_]', '\\\&', 'g'), '*?', '%_'), '.') parts
               WHERE table_name COLLATE "default" ILIKE parts[cardinality(parts)] AND (cardinality(parts) = 1 OR schema_name COLLATE "default" ILIKE parts[1]));
COMMENT ON FUNCTION datasync._is_excepted IS 'Internal: whether a table''s name matches any of except_tables';

CREATE OR REPLACE FUNCTION datasync._followable(schema_name text, except_tables text[]) RETURNS SETOF oid LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = schema_name AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
      AND (except_tables = '{}' OR NOT datasync._is_excepted(except_tables, schema_name, relname));
END;
COMMENT ON FUNCTION datasync._followable IS 'Internal: the tables that schema.* stands for';

CREATE OR REPLACE FUNCTION datasync._starred(table_name text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN table_name ~ '\.\s*\*\s*$' THEN (datasync._name_parts(regexp_replace(table_name, '\.\s*\*\s*$', ''), 1))[1] END;
COMMENT ON FUNCTION datasync._starred IS 'Internal: the schema in schema.*, or NULL for any other name';

CREATE OR REPLACE FUNCTION datasync._check_schema(schema_name text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = schema_name) THEN
        RAISE 'schema "%" does not exist', schema_name USING ERRCODE = 'invalid_schema_name',
            HINT = 'SELECT nspname FROM pg_namespace;';
    ELSIF schema_name IN ('datasync', 'information_schema') OR schema_name LIKE 'pg\_%' THEN
        RAISE 'tables of schema "%" cannot be synced', schema_name USING ERRCODE = 'wrong_object_type',
            HINT = 'Name permanent tables of your own.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_schema IS 'Internal: refuses a schema whose tables cannot be synced';

CREATE OR REPLACE FUNCTION datasync._check_table(sync datasync.sync, table_name text, relation oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c pg_class;
    relative text;
BEGIN
    SELECT * INTO c FROM pg_class WHERE oid = relation;
    IF NOT FOUND THEN
        RAISE 'table % does not exist', table_name USING ERRCODE = 'undefined_table',
            HINT = 'Write a table as in SQL, such as orders or "My Schema"."T", or a whole schema as public.*.';
    ELSIF c.relkind NOT IN ('r', 'p') THEN
        RAISE '% is %, not a table', relation::regclass, CASE c.relkind
                WHEN 'v' THEN 'a view' WHEN 'm' THEN 'a materialized view' WHEN 'f' THEN 'a foreign table'
                WHEN 'S' THEN 'a sequence' WHEN 'c' THEN 'a type' ELSE 'an index' END
            USING ERRCODE = 'wrong_object_type', HINT = 'Only tables write the WAL that a sync reads. Sync the tables behind it.';
    ELSIF c.relpersistence <> 'p' THEN
        RAISE 'table % is %, so its changes are not in the WAL', relation::regclass,
                CASE c.relpersistence WHEN 'u' THEN 'unlogged' ELSE 'temporary' END
            USING ERRCODE = 'wrong_object_type',
                  HINT = CASE c.relpersistence WHEN 'u' THEN format('ALTER TABLE %s SET LOGGED;', relation::regclass)
                                               ELSE 'Name a permanent table.' END;
    END IF;
    PERFORM datasync._check_schema(nspname) FROM pg_namespace WHERE oid = c.relnamespace;

    SELECT m.name INTO relative FROM datasync._sync_table m
    WHERE m.id IN (SELECT table_id FROM datasync.shape WHERE relid = ANY (ARRAY(
                       SELECT relid::oid FROM pg_partition_ancestors(relation)
                       UNION SELECT relid FROM pg_partition_tree(relation))))
      AND m.sync_id = sync.id AND NOT m.removed AND m.relid <> relation;
    IF FOUND THEN
        RAISE 'table % shares rows with %, which is in sync "%"', relation::regclass, relative, sync.name
            USING ERRCODE = 'duplicate_object', HINT = 'A partitioned table brings its partitions. Name only one of the two.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_table IS 'Internal: refuses a relation that a sync cannot carry';

CREATE OR REPLACE FUNCTION datasync._listed() RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('format', datasync._format(), 'listed', true);
COMMENT ON FUNCTION datasync._listed IS 'Internal: the facts of a table that a person has put in a sync';

CREATE OR REPLACE FUNCTION datasync._new_table(sync_id integer, followed boolean, mapping jsonb) RETURNS datasync.sync_table
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.sync_table AS t (sync_id, followed, target, key, columns, selection, derived, auto_create_table, new_columns, on_truncate, retains,
                                          mode, partition_by)
    SELECT _new_table.sync_id, _new_table.followed, target, key, coalesce(columns, '[]'), coalesce(selection, '{}'), coalesce(derived, '[]'),
           auto_create_table, new_columns, on_truncate, retains IS TRUE, mode, partition_by
    FROM jsonb_populate_record(NULL::datasync.sync_table, coalesce(nullif(mapping, 'null'), '{}'))
    RETURNING t;
END;
COMMENT ON FUNCTION datasync._new_table IS 'Internal: makes a synced table, with any mappings that an earlier table has left to it';

-- Without the library a table's first row in shape has only its name. The sidecar adds its shape, and any earlier mappings.
CREATE OR REPLACE FUNCTION datasync._enlist(sync datasync.sync, relations oid[], followed boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    newcomer record;
    relation regclass;
    table_id integer;
    table_ids integer[];
BEGIN
    FOREACH relation IN ARRAY relations LOOP
        PERFORM datasync._check_reader(r, relation) FROM unnest(ARRAY[datasync._caller(), datasync._owner(sync)]) r;
        IF datasync._unowned(relation) IS NOT NULL THEN
            RAISE 'role "%", which installed datasync, may not publish table %', current_user, relation USING ERRCODE = 'insufficient_privilege',
                DETAIL = 'That takes the rights of the table''s owner.', HINT = datasync._unowned(relation);
        END IF;
    END LOOP;
    PERFORM datasync._lock_generated(relations);
    FOR newcomer IN
        SELECT n.*, nspname, relname, relreplident, format('%I.%I', nspname, relname) AS name
        FROM json_to_recordset(datasync._newcomers(sync.id, relations)::json) AS n (relid oid, has_key boolean, shape jsonb, mapping jsonb)
             JOIN pg_class c ON c.oid = relid JOIN pg_namespace s ON s.oid = relnamespace
        ORDER BY nspname, relname
    LOOP
        table_id := (datasync._new_table(sync.id, followed, newcomer.mapping)).id;
        table_ids := table_ids || table_id;
        IF newcomer.mapping IS NOT NULL THEN
            RAISE NOTICE 'table % keeps the mappings that it had in the sync, and what was left out stays out', newcomer.name
                USING HINT = format('SELECT * FROM datasync.columns WHERE sync = %L;', sync.name);
        END IF;
        INSERT INTO datasync.shape (sync_id, table_id, relid, schema_name, table_name, after, facts)
        VALUES (sync.id, table_id, newcomer.relid, newcomer.nspname, newcomer.relname, newcomer.shape, datasync._listed());
        IF NOT newcomer.has_key AND NOT (datasync._dialect(sync.id)).needs_key AND newcomer.relreplident <> 'f' THEN
            RAISE NOTICE 'table % has no usable key, so it gets REPLICA IDENTITY FULL while it is synced', newcomer.name
                USING HINT = 'A primary key makes its copy resumable and its updates far cheaper.';
        END IF;
    END LOOP;
    PERFORM datasync._check_identities(relations);
    PERFORM datasync._defer(sync.id, 'join', table_ids) WHERE table_ids IS NOT NULL;
END $$;
COMMENT ON FUNCTION datasync._enlist IS 'Internal: adds tables to a sync, and records their first shapes';

CREATE OR REPLACE FUNCTION datasync._sync_tables_of(sync_id integer, relation oid) RETURNS SETOF datasync._sync_table LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM datasync._sync_table m
    WHERE m.id IN (SELECT table_id FROM datasync.shape WHERE relid = relation)
      AND m.sync_id = _sync_tables_of.sync_id AND m.relid = relation;
END;
COMMENT ON FUNCTION datasync._sync_tables_of IS 'Internal: the synced tables that a relation is, or was when it was removed';

CREATE OR REPLACE FUNCTION datasync._enlist_followed(sync datasync.sync, candidates oid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relations oid[] := ARRAY(
        SELECT r FROM unnest(candidates) r JOIN pg_class c ON c.oid = r JOIN pg_namespace n ON n.oid = relnamespace
        WHERE NOT EXISTS (SELECT FROM datasync._sync_tables_of(sync.id, r))
          AND NOT EXISTS (SELECT FROM datasync.shape h JOIN datasync._sync_table m ON m.id = h.table_id
                          WHERE h.schema_name = nspname::text AND h.table_name = c.relname::text AND m.table_name = h.table_name
                            AND m.sync_id = sync.id AND m.removed));
BEGIN
    PERFORM datasync._check_table(sync, c.relname, c.oid) FROM pg_class c WHERE c.oid = ANY (relations) AND c.relkind = 'p';
    PERFORM datasync._enlist(sync, relations, true);
END $$;
COMMENT ON FUNCTION datasync._enlist_followed IS 'Internal: adds those of a followed schema''s tables that are neither in a sync nor have been removed from it';

-- Gives false if the table or schema is there already.
CREATE OR REPLACE FUNCTION datasync._add(sync datasync.sync, table_name text) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starred text := datasync._starred(table_name);
    relation oid;
BEGIN
    PERFORM datasync._check_home(sync);
    IF starred IS NULL THEN
        relation := datasync._relation(table_name);
        IF EXISTS (SELECT FROM datasync._sync_tables_of(sync.id, relation) WHERE NOT removed) THEN
            RETURN false;
        END IF;
        PERFORM datasync._check_table(sync, table_name, relation);
        PERFORM datasync._enlist(sync, ARRAY[relation], false);
        RETURN true;
    END IF;

    PERFORM datasync._check_schema(starred);
    INSERT INTO datasync.sync_schema VALUES (starred, sync.id) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM datasync._answer_for(sync);
    PERFORM datasync._enlist_followed(sync, ARRAY(SELECT datasync._followable(starred, sync.except_tables)));
    RETURN true;
END $$;
COMMENT ON FUNCTION datasync._add IS 'Internal: adds a table or schema.* to a sync';

CREATE OR REPLACE FUNCTION datasync._add_table(
    sync text, table_name text, target text, key text[], include text[], exclude text[], new_columns text, on_truncate text,
    auto_create_table boolean, where_clause text, mode text, partition_by text, caller_path text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table;
BEGIN
    -- First, so that two calls take turns.
    PERFORM datasync._touch(s.id);
    IF NOT datasync._add(s, table_name) THEN
        RAISE '% is already in sync "%"', table_name, sync USING ERRCODE = 'duplicate_object',
            HINT = format('SELECT * FROM datasync.tables WHERE sync = %L;', sync);
    ELSIF datasync._starred(table_name) IS NULL THEN
        synced_table := datasync._find_table(s, table_name);
        PERFORM datasync._configure(s, synced_table, target, key, include, exclude, new_columns, on_truncate, auto_create_table);
        PERFORM datasync._configure_rows(s, synced_table, target, where_clause, mode, partition_by, false, caller_path);
        PERFORM datasync._report_blockers(s.id, synced_table.id, '{table_name, key, excluded_key, filter, structure}', is_joining => true);
    ELSIF num_nonnulls(target, key, include, exclude, new_columns, on_truncate, auto_create_table, where_clause, mode, partition_by) = 0 THEN
        PERFORM datasync._report_blockers(s.id, NULL, '{}');
    ELSE
        RAISE 'a whole schema cannot have settings of its own' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Set them for the sync with datasync.alter_sync(), or for a table with datasync.alter_table().';
    END IF;
    PERFORM datasync._audit(sync, 'add_table', jsonb_build_object(
        'table_name', coalesce(synced_table.name, table_name), 'target', target, 'key', key, 'include', include, 'exclude', exclude, 'new_columns', new_columns,
        'on_truncate', on_truncate, 'auto_create_table', auto_create_table, 'where_clause', where_clause, 'mode', mode, 'partition_by', partition_by));
END $$;
COMMENT ON FUNCTION datasync._add_table IS 'Internal: add_table, under a search path of its own';

-- It has no SET clause, for the same reason as derive_column.
CREATE OR REPLACE FUNCTION datasync.add_table(
    sync text, table_name text, target text DEFAULT NULL, key text[] DEFAULT NULL, include text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL, new_columns text DEFAULT NULL, on_truncate text DEFAULT NULL, auto_create_table boolean DEFAULT NULL,
    where_clause text DEFAULT NULL, mode text DEFAULT NULL, partition_by text DEFAULT NULL
) RETURNS void LANGUAGE sql SECURITY DEFINER
RETURN datasync._add_table(sync, table_name, target, key, include, exclude, new_columns, on_truncate, auto_create_table,
                           where_clause, mode, partition_by, current_setting('search_path'));
COMMENT ON FUNCTION datasync.add_table IS
    'Adds a table, or all of schema.*, to a sync, running or not. The settings are those of alter_table';
