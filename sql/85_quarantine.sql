-- The values that a target could not hold.

CREATE OR REPLACE FUNCTION datasync._quarantine(sync_id integer, table_id integer, ledger json) RETURNS json LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    names text[] := ARRAY(SELECT json_array_elements_text(ledger -> 'key_names'));
    written text[] := ARRAY(SELECT json_array_elements_text(ledger -> 'columns'));
    fates json := ledger -> 'rows';
BEGIN
    IF (ledger ->> 'cleared')::boolean THEN
        DELETE FROM datasync.bad_value b WHERE b.table_id = table_id;
    END IF;
    DELETE FROM datasync.bad_value b USING json_to_recordset(fates) f (was text[], key text[])
    WHERE b.table_id = table_id AND b.key_values = f.was AND f.key IS NULL;
    UPDATE datasync.bad_value b SET key_values = f.key FROM json_to_recordset(fates) f (was text[], key text[])
    WHERE b.table_id = table_id AND b.key_values = f.was AND f.key <> f.was;
    DELETE FROM datasync.bad_value b USING json_to_recordset(fates) f (key text[], kept text[])
    WHERE b.table_id = table_id AND b.key_values = f.key AND b.target_column = ANY (written) AND b.target_column <> ALL (f.kept);
    INSERT INTO datasync.bad_value (sync_id, table_id, key_names, key_values, column_name, target_column, value, reason)
    SELECT sync_id, table_id, names, f.key, v.*
    FROM json_to_recordset(fates) f (key text[], bad json),
         json_to_recordset(f.bad) v (column_name text, target_column text, value text, reason text);

    DELETE FROM datasync.bad_value b USING json_to_recordset(fates) f (key text[], kept text[])
    WHERE b.table_id = table_id AND b.key_values = f.key AND b.column_name IS NULL AND f.kept = '{}' AND (ledger ->> 'has_all_columns')::boolean;
    INSERT INTO datasync.bad_value (sync_id, table_id, key_names, key_values, target_column, reason)
    SELECT sync_id, table_id, names, f.key, '', left(f.refusal, 10000) FROM json_to_recordset(fates) f (key text[], refusal text)
    WHERE f.refusal IS NOT NULL;
    RETURN json_build_object(
        'has_entries', EXISTS (SELECT FROM datasync.bad_value b WHERE b.table_id = table_id),
        'stale_keys', ARRAY(SELECT to_json(f.key) FROM json_to_recordset(fates) f (key text[], kept text[]) JOIN datasync.bad_value b ON b.key_values = f.key
                            WHERE b.table_id = table_id AND b.column_name IS NULL AND f.kept <> '{}'));
END $$;
COMMENT ON FUNCTION datasync._quarantine IS
    'Internal: takes a table''s quarantined values past a run of its changes, and says what is left';
