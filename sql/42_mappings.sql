-- A table's own settings: its name at the target, its key, and the rest of alter_table.

-- The kinds are those of the planner's BlockerKind. With a column's name, only its own blockers count.
CREATE OR REPLACE FUNCTION datasync._report_blockers(
    sync_id integer, table_id integer, fatal_kinds text[], column_name text DEFAULT NULL, is_joining boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    b record;
BEGIN
    FOR b IN
        SELECT * FROM json_to_recordset(datasync._blockers(sync_id, table_id, is_joining)::json)
                   AS (blocker_kind text, blocker text, fix text, columns text[])
        WHERE column_name IS NULL OR column_name = ANY (columns)
    LOOP
        IF b.blocker_kind = ANY (fatal_kinds) THEN
            RAISE '%', b.blocker USING ERRCODE = 'invalid_table_definition', HINT = b.fix;
        END IF;
        RAISE WARNING '%', b.blocker USING HINT = b.fix;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._report_blockers IS 'Internal: warns of what a sink cannot take until it is mapped, or raises it if it is of a fatal kind';

CREATE OR REPLACE FUNCTION datasync._column(synced_table datasync._sync_table, column_name text) RETURNS pg_attribute LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_column pg_attribute;
BEGIN
    SELECT * INTO found_column FROM pg_attribute
    WHERE attrelid = synced_table.relid AND attname::text = column_name AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE 'column "%" of table % does not exist', column_name, synced_table.name USING ERRCODE = 'undefined_column',
            HINT = format('SELECT column_name FROM datasync.columns WHERE sync = %L AND table_name = %L;',
                          (SELECT name FROM datasync.sync WHERE id = synced_table.sync_id), synced_table.name);
    END IF;
    RETURN found_column;
END $$;
COMMENT ON FUNCTION datasync._column IS 'Internal: finds a column of a synced table by its bare name';

CREATE OR REPLACE FUNCTION datasync._check_key(synced_table datasync._sync_table, key text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers smallint[];
    named pg_attribute;
    part text;
    names text := (SELECT string_agg(quote_ident(k), ', ') FROM unnest(key) k);
    repeated text;
BEGIN
    FOREACH part IN ARRAY key LOOP
        named := datasync._column(synced_table, part);
        IF named.attnum = ANY (numbers) OR named.attgenerated <> '' THEN
            RAISE 'column "%" cannot be in the key, as it is %', part,
                    CASE WHEN named.attgenerated <> '' THEN 'generated' ELSE 'there already' END
                USING ERRCODE = 'invalid_parameter_value', HINT = 'Name each column once, and none that is generated.';
        ELSIF EXISTS (SELECT FROM datasync._planned_columns(synced_table) c
                      WHERE c.column_id = named.attnum AND c.state IN ('excluded', 'withheld')) THEN
            RAISE 'column "%" cannot be in the key, as it is not carried', part
                USING ERRCODE = 'invalid_parameter_value', HINT = 'TABLE datasync.columns;';
        END IF;
        numbers := numbers || named.attnum;
    END LOOP;
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = synced_table.relid AND indisunique AND indisvalid AND indimmediate
                  AND indpred IS NULL AND (indkey::smallint[])[0:indnkeyatts - 1] <@ numbers) THEN
        RETURN;
    END IF;
    -- The code that a scan can run is the table owner's, so it may run as that role too. Rolling back leaves nothing in the session.
    BEGIN
        SELECT datasync._repeated_key(CASE WHEN datasync._may_act_as(reader) THEN reader ELSE relowner END, oid, names) INTO repeated
        FROM pg_class, datasync._caller() reader WHERE oid = synced_table.relid;
        RAISE SQLSTATE 'DS000';
    EXCEPTION WHEN SQLSTATE 'DS000' THEN
        NULL;
    END;
    IF repeated IS NOT NULL THEN
        RAISE '(%) does not identify the rows of %', names, synced_table.name USING ERRCODE = 'unique_violation',
            DETAIL = format('More than one row has %s.', repeated), HINT = 'Name more columns, or others.';
    END IF;
    RAISE NOTICE 'no index keeps (%) of % unique, and rows that share a key become one at the target', names, synced_table.name
        USING HINT = format('CREATE UNIQUE INDEX CONCURRENTLY ON %s (%s);', synced_table.name, names);
END $$;
COMMENT ON FUNCTION datasync._check_key IS 'Internal: refuses columns that cannot identify a table''s rows';

CREATE OR REPLACE FUNCTION datasync._set_key(synced_table datasync._sync_table, key text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
#variable_conflict use_variable
DECLARE
    change record;
BEGIN
    IF key <> '{}' THEN
        PERFORM datasync._check_key(synced_table, key);
    END IF;
    UPDATE datasync.sync_table t SET key = nullif(ARRAY(SELECT unnest(key)), '{}') WHERE t.id = synced_table.id;
    -- Without a chosen key, the table's own is that of the identity index that it had.
    PERFORM datasync._give_back_index(synced_table.relid) WHERE key = '{}';
    IF NOT datasync._defer(synced_table.sync_id, 'rekey', ARRAY[synced_table.id], jsonb_build_object('key', nullif(key, '{}'))) THEN
        PERFORM datasync._rekey(synced_table.id);
    END IF;
    -- In this transaction, so that every row after it streams with its new key.
    PERFORM datasync._check_identities(ARRAY[synced_table.relid]), datasync._mend_identity(ARRAY[synced_table.relid]);
    SELECT c.id, c.summary INTO change FROM datasync.change c
    WHERE c.sync_id = synced_table.sync_id AND c.table_id = synced_table.id AND c.open AND c.kind = 'change_key'
      AND c.xid = pg_current_xact_id()::text::bigint;
    IF NOT FOUND THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM datasync._change_verdicts(synced_table.sync_id, synced_table.id) v WHERE v.id = change.id AND v.route = 'wait') THEN
        RAISE NOTICE 'the sync will pause at change % (breaking): %', change.id, change.summary
            USING HINT = format('SELECT datasync.approve(%s);', change.id);
    END IF;
EXCEPTION WHEN lock_not_available THEN
    RAISE 'table % is busy, and its new key needs a brief lock', synced_table.name USING ERRCODE = 'lock_not_available',
        HINT = 'Try again.';
END $$;
COMMENT ON FUNCTION datasync._set_key IS 'Internal: names the columns that identify a table''s rows, or with none goes back to its own';

CREATE OR REPLACE FUNCTION datasync._configure(
    sync datasync.sync, synced_table datasync._sync_table, target text, key text[], include text[], exclude text[],
    new_columns text, on_truncate text, auto_create_table boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM datasync._choice('new_columns', new_columns, 'include', 'ignore', 'require_approval', 'default'),
            datasync._choice('on_truncate', on_truncate, 'approve', 'ignore', 'mirror', 'default');
    UPDATE datasync.sync_table t SET
        target = coalesce(datasync._target_name(sync.id, target, synced_table.schema_name), t.target),
        new_columns = nullif(coalesce(new_columns, t.new_columns), 'default'),
        on_truncate = nullif(coalesce(on_truncate, t.on_truncate), 'default'),
        auto_create_table = coalesce(auto_create_table, t.auto_create_table)
    WHERE t.id = synced_table.id;
    IF num_nonnulls(include, exclude) > 0 THEN
        PERFORM datasync._select(synced_table, include, exclude);
    END IF;
    IF key IS NOT NULL THEN
        PERFORM datasync._set_key(synced_table, key);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._configure IS 'Internal: stores a table''s own settings';

CREATE OR REPLACE FUNCTION datasync._alter_table(
    sync text, table_name text, target text, key text[], include text[], exclude text[], new_columns text, on_truncate text,
    auto_create_table boolean, where_clause text, mode text, partition_by text, confirm boolean, caller_path text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    PERFORM datasync._touch(s.id);
    PERFORM datasync._configure(s, synced_table, target, key, include, exclude, new_columns, on_truncate, auto_create_table);
    PERFORM datasync._configure_rows(s, synced_table, target, where_clause, mode, partition_by, confirm, caller_path);
    IF num_nonnulls(target, key, include, exclude, where_clause, mode, partition_by) > 0 THEN
        PERFORM datasync._report_blockers(s.id, synced_table.id, ARRAY[
            'excluded_key', CASE WHEN target IS NOT NULL THEN 'table_name' END, CASE WHEN num_nonnulls(key, mode) > 0 THEN 'key' END,
            CASE WHEN where_clause IS NOT NULL THEN 'filter' END, CASE WHEN num_nonnulls(target, mode, partition_by) > 0 THEN 'structure' END]);
    END IF;
    PERFORM datasync._audit(sync, 'alter_table', jsonb_build_object(
        'table_name', synced_table.name, 'target', target, 'key', key, 'include', include, 'exclude', exclude, 'new_columns', new_columns,
        'on_truncate', on_truncate, 'auto_create_table', auto_create_table, 'where_clause', where_clause, 'mode', mode, 'partition_by', partition_by));
END $$;
COMMENT ON FUNCTION datasync._alter_table IS 'Internal: alter_table, under a search path of its own';

-- It has no SET clause, for the same reason as derive_column.
CREATE OR REPLACE FUNCTION datasync.alter_table(
    sync text, table_name text, target text DEFAULT NULL, key text[] DEFAULT NULL, include text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL, new_columns text DEFAULT NULL, on_truncate text DEFAULT NULL, auto_create_table boolean DEFAULT NULL,
    where_clause text DEFAULT NULL, mode text DEFAULT NULL, partition_by text DEFAULT NULL, confirm boolean DEFAULT false
) RETURNS void LANGUAGE sql SECURITY DEFINER
RETURN datasync._alter_table(sync, table_name, target, key, include, exclude, new_columns, on_truncate, auto_create_table,
                             where_clause, mode, partition_by, confirm, current_setting('search_path'));
COMMENT ON FUNCTION datasync.alter_table IS
    'Sets a table''s target, its key, the columns and rows that are carried, its mode, or settings of its own. NULL leaves one alone, and ''default'' goes back to the sync''s';
