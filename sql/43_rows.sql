-- What becomes of a table's rows: which are carried, what the target keeps of their past, and how it partitions them.
--
-- Where the target has the table's rows already, a setting changes in place, or the error has the call that works.

CREATE OR REPLACE FUNCTION datasync._is_copied(table_id integer) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM datasync.table_plan p WHERE p.table_id = _is_copied.table_id AND state = 'carried');
COMMENT ON FUNCTION datasync._is_copied IS 'Internal: whether a sync has begun to write a table';

CREATE OR REPLACE FUNCTION datasync._refuse_in_place(sync datasync.sync, synced_table datasync._sync_table, setting text, value text, reason text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target jsonb := (SELECT p.target FROM datasync.table_plan p WHERE table_id = synced_table.id);
    free_name text := (
        SELECT name FROM generate_series(2, 1000) n,
                         datasync._qualified(target || jsonb_build_object('name', left(target ->> 'name', 50) || '_v' || n)) name
        WHERE NOT EXISTS (SELECT FROM datasync.target t WHERE sync_id = sync.id AND kind = 'table' AND datasync._qualified(t.body -> 'name') = name.name)
        ORDER BY n LIMIT 1);
BEGIN
    RAISE '% of table % cannot change in place', setting, synced_table.name USING ERRCODE = 'object_not_in_prerequisite_state',
        DETAIL = reason || ' The table can start afresh in another target table, and the present one is then retained.',
        HINT = format('SELECT datasync.alter_table(%L, %L, target => %L, %s => %L);', sync.name, synced_table.name, free_name, setting, value);
END $$;
COMMENT ON FUNCTION datasync._refuse_in_place IS 'Internal: refuses a setting that takes another target table';

-- `confirming` is the call that a person has made, with confirm. It is NULL if they have confirmed.
CREATE OR REPLACE FUNCTION datasync._check_mode(sync datasync.sync, synced_table datasync._sync_table, was text, is_in_place boolean, confirming text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mode text := datasync._mode(synced_table.id);
BEGIN
    IF mode = was THEN
        RETURN;
    ELSIF mode = 'append' AND EXISTS (SELECT FROM datasync.hold WHERE table_id = synced_table.id) THEN
        RAISE 'table % is held, so it cannot be in append mode', synced_table.name USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('SELECT datasync.release_table(%L, %L);', sync.name, synced_table.name);
    ELSIF is_in_place AND 'append' IN (mode, was) THEN
        PERFORM datasync._refuse_in_place(sync, synced_table, 'mode', mode, 'Versions and current rows cannot share a table.');
    ELSIF is_in_place AND was = 'soft_delete' AND confirming IS NOT NULL THEN
        RAISE 'ending soft_delete deletes the marked rows of table % at the target, and needs confirm => true', synced_table.name
            USING ERRCODE = 'invalid_parameter_value', HINT = confirming;
    END IF;
    PERFORM datasync._refit_identity(synced_table) WHERE 'append' IN (mode, was);
END $$;
COMMENT ON FUNCTION datasync._check_mode IS 'Internal: sees to a table whose mode has been set';

-- In this transaction, so that every row after it streams as the new setting needs.
CREATE OR REPLACE FUNCTION datasync._refit_identity(synced_table datasync._sync_table) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM datasync._check_identities(ARRAY[synced_table.relid]), datasync._mend_identity(ARRAY[synced_table.relid])
    WHERE synced_table.relid IS NOT NULL;
EXCEPTION WHEN lock_not_available THEN
    RAISE 'table % is busy, and its replica identity needs a brief lock', synced_table.name USING ERRCODE = 'lock_not_available',
        HINT = 'Try again.';
END $$;
COMMENT ON FUNCTION datasync._refit_identity IS 'Internal: gives a table the replica identity that its settings need';

-- It is stored among the derived columns, with no name, and so is sealed, inherited and restored as they are.
CREATE OR REPLACE FUNCTION datasync._set_filter(
    sync datasync.sync, synced_table datasync._sync_table, where_clause text, is_in_place boolean, confirm boolean, caller_path text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_rule jsonb := (SELECT r FROM datasync.sync_table t, jsonb_array_elements(t.derived) r WHERE t.id = synced_table.id AND r ->> 'name' = '');
    rule jsonb;
BEGIN
    IF where_clause <> '' THEN
        PERFORM datasync._check_present(sync, synced_table);
        rule := datasync._derivation('where_clause', synced_table.relid, where_clause, caller_path)::jsonb
                || jsonb_build_object('format', datasync._format(), 'relid', synced_table.relid::bigint, 'name', '', 'author', datasync._role(),
                                      'text', where_clause);
    END IF;
    IF (rule -> 'expression', rule -> 'relid') IS NOT DISTINCT FROM (old_rule -> 'expression', old_rule -> 'relid') THEN
        RETURN;
    ELSIF is_in_place AND rule IS NOT NULL AND where_clause IS DISTINCT FROM old_rule ->> 'text' THEN
        IF (SELECT retains FROM datasync.table_plan WHERE table_id = synced_table.id) THEN
            PERFORM datasync._refuse_in_place(sync, synced_table, 'where_clause', where_clause,
                                              'Its target retains rows that the source has removed, and those cannot be held against a condition.');
        ELSIF confirm IS NOT TRUE THEN
            RAISE 'a new where_clause deletes the target''s rows that do not meet it, and needs confirm => true'
                USING ERRCODE = 'invalid_parameter_value',
                HINT = format('SELECT datasync.alter_table(%L, %L, where_clause => %L, confirm => true);', sync.name, synced_table.name, where_clause);
        END IF;
    END IF;
    UPDATE datasync.sync_table t SET derived = to_jsonb(ARRAY(
        SELECT r FROM jsonb_array_elements(t.derived) r WHERE r ->> 'name' <> ''
        UNION ALL SELECT rule || jsonb_build_object('version', nextval('datasync.edit')) WHERE rule IS NOT NULL))
    WHERE t.id = synced_table.id;
    PERFORM datasync._refit_identity(synced_table);
END $$;
COMMENT ON FUNCTION datasync._set_filter IS 'Internal: stores a table''s where_clause, or with an empty one removes it';

CREATE OR REPLACE FUNCTION datasync._set_partition(sync datasync.sync, synced_table datasync._sync_table, column_name text, is_in_place boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF column_name = (SELECT coalesce(partition_by, '') FROM datasync.sync_table WHERE id = synced_table.id) THEN
        RETURN;
    ELSIF NOT (datasync._dialect(sync.id)).can_partition THEN
        RAISE 'partition_by is only for BigQuery' USING ERRCODE = 'invalid_parameter_value', HINT = 'Leave it out.';
    ELSIF column_name NOT IN ('', 'datasync_committed_at', 'datasync_synced_at')
          AND datasync._type_name((datasync._column(synced_table, column_name)).atttypid, -1) !~ '^(date$|timestamp.*zone$)' THEN
        RAISE 'partition_by must be a date or a timestamp, and column "%" is neither', column_name USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name such a column, or pass '''' for none.';
    END IF;
    PERFORM datasync._refuse_in_place(sync, synced_table, 'partition_by', column_name, 'A table is partitioned when it is made.') WHERE is_in_place;
    UPDATE datasync.sync_table SET partition_by = nullif(column_name, '') WHERE id = synced_table.id;
END $$;
COMMENT ON FUNCTION datasync._set_partition IS 'Internal: stores the column by which a table''s target is partitioned';

CREATE OR REPLACE FUNCTION datasync._configure_rows(
    sync datasync.sync, synced_table datasync._sync_table, target text, where_clause text, mode text, partition_by text, confirm boolean,
    caller_path text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    was text := datasync._mode(synced_table.id);
    is_in_place boolean := datasync._is_copied(synced_table.id) AND coalesce(
        datasync._target_name(sync.id, target, synced_table.schema_name) = (SELECT p.target FROM datasync.table_plan p WHERE table_id = synced_table.id), true);
BEGIN
    IF datasync._choice('mode', mode, 'mirror', 'soft_delete', 'append', 'default') IS NOT NULL THEN
        UPDATE datasync.sync_table t SET mode = nullif(mode, 'default') WHERE t.id = synced_table.id;
        PERFORM datasync._check_mode(sync, synced_table, was, is_in_place, CASE WHEN confirm IS NOT TRUE THEN
            format('SELECT datasync.alter_table(%L, %L, mode => %L, confirm => true);', sync.name, synced_table.name, mode) END);
    END IF;
    PERFORM datasync._set_filter(sync, synced_table, where_clause, is_in_place, confirm, caller_path) WHERE where_clause IS NOT NULL;
    PERFORM datasync._set_partition(sync, synced_table, partition_by, is_in_place) WHERE partition_by IS NOT NULL;
END $$;
COMMENT ON FUNCTION datasync._configure_rows IS 'Internal: stores a table''s where_clause, mode and partition_by';
