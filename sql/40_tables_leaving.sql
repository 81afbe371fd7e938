-- Taking tables out of a sync.

CREATE OR REPLACE FUNCTION datasync._remember_names(shapes datasync.shape[]) RETURNS void LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.former_name AS f SELECT sync_id, schema_name, table_name, max(table_id) FROM unnest(shapes) GROUP BY 1, 2, 3
    ON CONFLICT (sync_id, schema_name, table_name) DO UPDATE SET table_id = excluded.table_id WHERE excluded.table_id > f.table_id;
END;
COMMENT ON FUNCTION datasync._remember_names IS 'Internal: keeps the names in shapes that are about to go';

-- No shape is left to keep them out if the schema is added again, but for those that were rejected.
CREATE OR REPLACE FUNCTION datasync._welcome_back(sync_id integer, table_ids integer[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    welcome integer[] := ARRAY(
        SELECT unnest(table_ids) EXCEPT
        SELECT c.table_id FROM datasync.change c WHERE c.sync_id = _welcome_back.sync_id AND c.status = 'rejected' AND c.column_name IS NULL);
BEGIN
    PERFORM datasync._remember_names(ARRAY(SELECT h FROM datasync.shape h WHERE h.table_id = ANY (welcome) AND h.table_name <> ''));
    UPDATE datasync.shape h SET relid = NULL, table_name = '' WHERE h.table_id = ANY (welcome) AND h.table_name <> '';
END $$;
COMMENT ON FUNCTION datasync._welcome_back IS 'Internal: lets the tables that were removed with their schema come back with it';

CREATE OR REPLACE FUNCTION datasync._close_changes(sync_id integer, table_ids integer[]) RETURNS void LANGUAGE sql BEGIN ATOMIC
    UPDATE datasync.change c SET open = false, status = 'ignored', fit = 'fits', detail = 'The table was removed from the sync.'
    WHERE c.sync_id = _close_changes.sync_id AND c.table_id = ANY (table_ids) AND c.open;
END;
COMMENT ON FUNCTION datasync._close_changes IS 'Internal: closes the changes of tables that have been removed';

CREATE OR REPLACE FUNCTION datasync._remove(sync_id integer, table_ids integer[], may_return boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_deferred boolean;
BEGIN
    -- Their plans go, and with them what was rejected, withheld or ignored. The mappings say so from now on.
    is_deferred := datasync._defer(sync_id, 'remove', table_ids, jsonb_build_object('may_return', may_return));
    IF is_deferred THEN
        UPDATE datasync.sync_table t SET removed = true WHERE t.id = ANY (table_ids);
    ELSE
        UPDATE datasync.sync_table t SET removed = true, (columns, selection, retains) = (
            SELECT * FROM json_to_record(datasync._mapping_of(t.id)::json) AS (columns jsonb, selection jsonb, retains boolean))
        WHERE t.id = ANY (table_ids);
    END IF;
    DELETE FROM datasync.hold h WHERE h.table_id = ANY (table_ids);
    PERFORM datasync._forget_keys(table_ids);
    PERFORM datasync._welcome_back(sync_id, table_ids) WHERE may_return;
    PERFORM datasync._close_changes(sync_id, table_ids) WHERE NOT is_deferred;
END $$;
COMMENT ON FUNCTION datasync._remove IS 'Internal: takes tables out of a sync. If they may return, schema.* can bring them back';

CREATE OR REPLACE FUNCTION datasync.remove_table(sync text, table_name text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    starred text := datasync._starred(table_name);
    table_ids integer[];
BEGIN
    IF starred IS NULL THEN
        table_ids := ARRAY[(datasync._find_table(s, table_name)).id];
    ELSE
        DELETE FROM datasync.sync_schema f WHERE f.sync_id = s.id AND f.schema_name = starred;
        IF NOT FOUND THEN
            RAISE '% is not in sync "%"', table_name, sync USING ERRCODE = 'undefined_object',
                HINT = format('SELECT tables FROM datasync.syncs WHERE sync = %L;', sync);
        END IF;
        table_ids := ARRAY(SELECT m.id FROM datasync._sync_table m WHERE m.sync_id = s.id AND m.followed AND NOT m.removed AND m.schema_name = starred);
    END IF;
    PERFORM datasync._remove(s.id, table_ids, starred IS NOT NULL);
    PERFORM datasync._touch(s.id), datasync._audit(sync, 'remove_table', jsonb_build_object('table_name', table_name));
END $$;
COMMENT ON FUNCTION datasync.remove_table IS
    'Stops syncing a table, or all of schema.*. The target keeps its rows, and schema.* does not bring the table back';

CREATE OR REPLACE FUNCTION datasync._follow_exceptions(sync datasync.sync, earlier text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    leaving integer[];
    names text[];
    coming oid[] := ARRAY(SELECT r FROM datasync.sync_schema f, datasync._followable(f.schema_name, sync.except_tables) r JOIN pg_class c ON c.oid = r
                          WHERE f.sync_id = sync.id AND datasync._is_excepted(earlier, f.schema_name, relname));
BEGIN
    SELECT array_agg(m.id), array_agg(m.name ORDER BY m.name) INTO leaving, names FROM datasync._sync_table m
    WHERE m.sync_id = sync.id AND m.followed AND NOT m.removed AND m.relid IS NOT NULL
      AND datasync._is_excepted(sync.except_tables, m.schema_name, m.table_name) AND NOT datasync._is_excepted(earlier, m.schema_name, m.table_name);
    IF leaving IS NOT NULL THEN
        PERFORM datasync._check_home(sync), datasync._remove(sync.id, leaving, true);
        RAISE NOTICE 'sync "%" no longer has %', sync.name, array_to_string(names[:10], ', ') || CASE WHEN cardinality(names) > 10 THEN ' and more' ELSE '' END
            USING DETAIL = 'The target keeps its rows.';
    END IF;
    PERFORM datasync._check_home(sync), datasync._enlist_followed(sync, coming) WHERE coming <> '{}';
END $$;
COMMENT ON FUNCTION datasync._follow_exceptions IS 'Internal: takes out the tables that except_tables has come to match, and adds those that it matches no more';
