-- Gives a sync the tables and mappings of a definition.

CREATE OR REPLACE FUNCTION datasync._texts(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE RETURN ARRAY(SELECT jsonb_array_elements_text(list));
COMMENT ON FUNCTION datasync._texts IS 'Internal: a list of strings as an array, which is empty for NULL';

CREATE OR REPLACE FUNCTION datasync._is_covered(tables jsonb, except_tables text[], m datasync._sync_table) RETURNS boolean LANGUAGE sql STABLE
RETURN tables ? format('%I.*', m.schema_name) AND NOT datasync._is_excepted(except_tables, m.schema_name, m.table_name);
COMMENT ON FUNCTION datasync._is_covered IS 'Internal: whether a schema.* among a definition''s tables stands for a table';

-- A table that stays must not leave and come back, or it would be copied again. So this runs before schemas and patterns change.
CREATE OR REPLACE FUNCTION datasync._relist(sync_id integer, tables jsonb, except_tables text[]) RETURNS void LANGUAGE sql BEGIN ATOMIC
    UPDATE datasync.sync_table t SET followed = NOT t.followed
    FROM datasync._present_tables(_relist.sync_id) m, datasync._is_covered(tables, except_tables, m) is_covered
    WHERE t.id = m.id AND CASE WHEN t.followed THEN tables ? m.name AND NOT is_covered ELSE is_covered AND NOT tables ? m.name END;
END;
COMMENT ON FUNCTION datasync._relist IS 'Internal: notes which tables stay in a sync by their own entry, and which by their schema''s';

CREATE OR REPLACE FUNCTION datasync._bring_in(sync datasync.sync, table_name text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation oid := datasync._relation(table_name);
BEGIN
    -- One that is there has been rejected.
    PERFORM datasync._remove(sync.id, ARRAY[id], false) FROM datasync._sync_tables_of(sync.id, relation) WHERE NOT removed;
    PERFORM datasync._add(sync, table_name);
    UPDATE datasync.sync_table t SET followed = datasync._is_followed(sync, m.schema_name, m.table_name)
    FROM datasync._sync_tables_of(sync.id, relation) m WHERE t.id = m.id AND NOT m.removed;
END $$;
COMMENT ON FUNCTION datasync._bring_in IS 'Internal: adds a table that a sync does not carry';

CREATE OR REPLACE FUNCTION datasync._apply_membership(sync datasync.sync, tables jsonb) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text;
BEGIN
    PERFORM datasync.remove_table(sync.name, format('%I.*', schema_name)) FROM datasync.sync_schema
    WHERE sync_id = sync.id AND NOT tables ? format('%I.*', schema_name);
    PERFORM datasync._remove(sync.id, array_agg(m.id), true) FROM datasync._present_tables(sync.id) m
    WHERE NOT tables ? m.name AND NOT datasync._is_covered(tables, sync.except_tables, m) HAVING count(*) > 0;

    PERFORM datasync._step(ARRAY['tables', key], format('SELECT datasync._add(datasync._sync(%L::text), %L)', sync.name, key))
    FROM jsonb_object_keys(tables) key WHERE datasync._starred(key) IS NOT NULL;
    PERFORM datasync._remove(sync.id, array_agg(m.id), false) FROM datasync._present_tables(sync.id) m
    WHERE tables -> m.name -> 'removed' = 'true' HAVING count(*) > 0;

    FOR name IN
        SELECT key FROM jsonb_each(tables) WHERE datasync._starred(key) IS NULL AND value -> 'removed' IS DISTINCT FROM 'true'
        UNION SELECT key FROM jsonb_each(datasync._definition(sync) -> 'tables') WHERE value ? 'removed' AND NOT tables ? key
        EXCEPT SELECT m.name COLLATE "default" FROM datasync._present_tables(sync.id) m ORDER BY 1
    LOOP
        IF NOT tables ? name AND EXISTS (SELECT FROM datasync._sync_tables_of(sync.id, datasync._relation(name)) WHERE NOT removed) THEN
            RAISE WARNING 'table % was rejected, and stays out', name USING HINT = 'Say so with "removed": true, or give it an entry to carry it.';
        ELSE
            PERFORM datasync._step(ARRAY['tables', name], format('SELECT datasync._bring_in(datasync._sync(%L::text), %L)', sync.name, name));
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._apply_membership IS 'Internal: adds and removes tables and schemas';

-- With a new target, the settings for rows may change that can't in place.
CREATE OR REPLACE FUNCTION datasync._apply_mapping(sync_name text, table_id integer, path text[], entry jsonb, new_target text, caller_path text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync_name);
    m datasync._sync_table := (SELECT t FROM datasync._sync_table t WHERE id = table_id);
    value text := entry #>> path;
BEGIN
    PERFORM datasync._check_reader(datasync._caller(), m.relid);
    CASE path[1]
    WHEN 'target' THEN
        UPDATE datasync.sync_table SET target = datasync._target_name(s.id, new_target, m.schema_name) WHERE id = m.id;
    WHEN 'include', 'exclude' THEN
        PERFORM datasync._column(m, name) FROM unnest(datasync._texts(entry #> path)) name;
        PERFORM datasync._select(m, datasync._texts(entry -> 'include'), datasync._texts(entry -> 'exclude')) WHERE path[1] = 'exclude';
    WHEN 'key' THEN
        PERFORM datasync._set_key(m, datasync._texts(entry -> 'key'));
    WHEN 'new_columns', 'on_truncate' THEN
        PERFORM datasync._configure(s, m, NULL, NULL, NULL, NULL, coalesce(entry ->> 'new_columns', 'default'), NULL, NULL) WHERE path[1] = 'new_columns';
        PERFORM datasync._configure(s, m, NULL, NULL, NULL, NULL, NULL, coalesce(entry ->> 'on_truncate', 'default'), NULL) WHERE path[1] = 'on_truncate';
    WHEN 'auto_create_table' THEN
        UPDATE datasync.sync_table SET auto_create_table = value::boolean WHERE id = m.id;
    WHEN 'mode' THEN
        PERFORM datasync._configure_rows(s, m, new_target, NULL, coalesce(value, 'default'), NULL, true, caller_path);
    WHEN 'where_clause' THEN
        PERFORM datasync._configure_rows(s, m, new_target, coalesce(value, ''), NULL, NULL, true, caller_path);
    WHEN 'partition_by' THEN
        PERFORM datasync._configure_rows(s, m, new_target, NULL, NULL, coalesce(value, ''), true, caller_path);
    WHEN 'columns' THEN
        PERFORM datasync._set_column(m, path[2], CASE path[3] WHEN 'target' THEN coalesce(value, path[2]) END, CASE path[3] WHEN 'type' THEN coalesce(value, '') END);
    WHEN 'derived' THEN
        PERFORM datasync._set_derivation(s, m, path[2], value, caller_path);
    END CASE;
END $$;
COMMENT ON FUNCTION datasync._apply_mapping IS 'Internal: gives a table what its entry has in one place, or the default if it has nothing there';

-- The sink's rules are checked last, as two columns may be trading names.
CREATE OR REPLACE FUNCTION datasync._apply_table(sync datasync.sync, synced_table datasync._sync_table, entry jsonb, caller_path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys CONSTANT text[] := '{target, include, exclude, key, new_columns, on_truncate, auto_create_table, mode, where_clause, partition_by, columns, derived}';
    here text[] := ARRAY['tables', synced_table.name];
    had jsonb := datasync._table_definition(sync, synced_table, '{}');
    left_out text[] := datasync._left_out(sync, synced_table);
    excluded text[] := datasync._texts(entry -> 'exclude');
    unsaid text[] := ARRAY(SELECT unnest(left_out) EXCEPT SELECT unnest(excluded || datasync._texts(had -> 'exclude') || datasync._texts(entry -> 'include')) ORDER BY 1);
    new_target text;
    changed text[] := '{}';
    path text[];
BEGIN
    IF unsaid <> '{}' AND NOT entry ? 'include' THEN
        RAISE WARNING 'these columns of % were left out by a decision, and stay out: %', synced_table.name, array_to_string(unsaid, ', ')
            USING HINT = 'Say so in its exclude, or name them in its include to carry them.';
    END IF;
    IF had -> 'target' IS DISTINCT FROM entry -> 'target' THEN
        -- A table that has begun stays where it is until it is given a name.
        new_target := coalesce(entry ->> 'target', CASE WHEN sync.recording THEN
            datasync._qualified(datasync._usual_target(sync, synced_table.schema_name, synced_table.table_name)) END);
    END IF;
    FOR path IN
        WITH difference AS (
            SELECT place FROM datasync._flattened('{}', had - '{include, exclude}'::text[]) old
                 FULL JOIN datasync._flattened('{}', datasync._without_empty(entry) - '{include, exclude, removed}'::text[]) new USING (place)
            WHERE old.value IS DISTINCT FROM new.value
            UNION ALL
            SELECT ARRAY[unnest('{include, exclude}'::text[])] FROM datasync._texts(had -> 'include') old, datasync._texts(entry -> 'include') new
            WHERE NOT (old @> new AND old <@ new AND excluded @> datasync._texts(had -> 'exclude') AND excluded <@ (datasync._texts(had -> 'exclude') || left_out)))
        SELECT place FROM difference ORDER BY array_position(keys, place[1]), place
    LOOP
        PERFORM datasync._step(here || path, format('SELECT datasync._apply_mapping(%L, %s, %L, %L, %L, %L)',
                                                    sync.name, synced_table.id, path, entry, new_target, caller_path));
        changed := changed || path[1];
    END LOOP;
    PERFORM datasync._step(here, format('SELECT datasync._report_blockers(%s, %s, %L)', sync.id, synced_table.id, array_agg(kind)))
    FROM (VALUES ('excluded_key', keys), ('table_name', '{target}'), ('key', '{key, mode}'), ('filter', '{where_clause}'), ('chosen_type', '{columns}'),
                 ('structure', '{target, mode, partition_by}'), ('column_name', '{columns, derived}'), ('derivation', '{derived}')) k (kind, causes)
    WHERE causes && changed HAVING count(*) > 0;
END $$;
COMMENT ON FUNCTION datasync._apply_table IS 'Internal: gives a table the mappings of its entry, and the defaults for the rest';
