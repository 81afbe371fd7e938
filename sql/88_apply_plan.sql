-- What apply says. It changes the sync first, and then compares that with what it was, so the plan is never a guess.

CREATE OR REPLACE FUNCTION datasync._flattened(path text[], part jsonb, OUT place text[], OUT value jsonb) RETURNS SETOF record LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(part) <> 'object' OR path[1] = 'tables' AND cardinality(path) = 2 THEN
        RETURN QUERY SELECT path, part;
    END IF;
    IF jsonb_typeof(part) = 'object' THEN
        RETURN QUERY SELECT f.* FROM jsonb_each(part) e, datasync._flattened(path || e.key, e.value) f;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._flattened IS 'Internal: each table and each value of a definition, with its place';

-- A table of a followed schema has an entry only while something is said of it, so its reach tells whether it came or went.
CREATE OR REPLACE FUNCTION datasync._differences(was jsonb, now jsonb) RETURNS SETOF text LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT datasync._place(place) || ': ' || CASE
               WHEN is_table AND old.value IS NULL THEN 'added' WHEN is_table THEN 'removed'
               ELSE format('%s -> %s', coalesce(old.value::text, 'none'), coalesce(new.value::text, 'none')) END
    FROM datasync._flattened('{}', (was -> 'definition') - 'alerts') old FULL JOIN datasync._flattened('{}', (now -> 'definition') - 'alerts') new USING (place),
         LATERAL (SELECT place[1] = 'tables' AND cardinality(place) = 2, was -> 'reach' ? place[2], now -> 'reach' ? place[2]) t (is_table, was_carried, is_carried)
    WHERE old.value IS DISTINCT FROM new.value AND CASE
        WHEN is_table THEN num_nulls(old.value, new.value) = 1 AND coalesce(old.value, new.value) -> 'removed' IS NULL
                           AND (was_carried <> is_carried OR datasync._starred(place[2]) IS NOT NULL)
        ELSE place[1] <> 'tables' OR is_carried OR place[3] = 'removed' END
    ORDER BY place COLLATE "C";
END;
COMMENT ON FUNCTION datasync._differences IS 'Internal: a line for each difference between two results of _snapshot, alerts aside';

CREATE OR REPLACE FUNCTION datasync._table_reach(sync datasync.sync, synced_table datasync._sync_table, entry jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    carried text[] := ARRAY(SELECT name FROM unnest(datasync._column_names(synced_table.relid)) name
                            WHERE coalesce(entry -> 'include' ? name, true) AND (entry -> 'exclude' ? name) IS NOT TRUE
                              AND NOT datasync._is_denied(sync.deny_columns, synced_table, name));
BEGIN
    RETURN jsonb_build_object(
        'columns', carried, 'mode', datasync._mode(synced_table.id), 'on_truncate', coalesce(synced_table.on_truncate, sync.on_truncate),
        'takes_new_columns', coalesce(synced_table.new_columns, sync.new_columns) = 'include' AND NOT entry ? 'include',
        'target', entry -> 'target',
        'expressions', (SELECT coalesce(jsonb_object_agg(rule ->> 'name', rule -> 'version'), '{}') FROM jsonb_array_elements(synced_table.derived) rule),
        'revealing', ARRAY(SELECT rule ->> 'name' FROM jsonb_array_elements(synced_table.derived) rule WHERE rule ->> 'name' <> '' AND EXISTS (
            SELECT FROM jsonb_array_elements(rule #> '{expression,inputs}') input WHERE input ->> 'name' <> ALL (carried))));
END $$;
COMMENT ON FUNCTION datasync._table_reach IS 'Internal: what of a table reaches the target, and what is deleted there. It is revealing to compute from a column that does not';

CREATE OR REPLACE FUNCTION datasync._snapshot(sync datasync.sync) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    definition jsonb := datasync._definition(sync) - 'sink_kind';
    tables jsonb := definition -> 'tables';
BEGIN
    RETURN jsonb_build_object(
        'definition', jsonb_set(definition, '{settings}', (definition -> 'settings') || datasync._without_empty(
            jsonb_build_object('sink', sync.sink_shown, 'secret', sync.secret, 'owner', sync.owner))),
        'reach', (SELECT coalesce(jsonb_object_agg(m.name, datasync._table_reach(sync, m, coalesce(tables -> m.name, '{}'))), '{}') FROM datasync._present_tables(sync.id) m));
END $$;
COMMENT ON FUNCTION datasync._snapshot IS 'Internal: a sync''s definition with its environment, and the reach of each of its tables';

CREATE OR REPLACE FUNCTION datasync._risks(sync datasync.sync, was jsonb, now jsonb) RETURNS SETOF text LANGUAGE sql STABLE BEGIN ATOMIC
    WITH pair AS (SELECT key AS name, was -> 'reach' -> key AS old, value AS new FROM jsonb_each(now -> 'reach')),
    settings AS (SELECT was #> '{definition,settings}' AS old, now #> '{definition,settings}' AS new),
    risk (what, object) AS (
        SELECT r.* FROM pair, LATERAL (
            SELECT what, name FROM (VALUES
                (old IS NULL, 'EXPOSES the table'),
                (old #> '{expressions,""}' <> coalesce(new #> '{expressions,""}', 'null'), 'EXPOSES the rows that where_clause kept out of'),
                (old -> 'takes_new_columns' < new -> 'takes_new_columns', 'EXPOSES the columns that will be added to'),
                (sync.recording AND old IS NOT NULL AND new #> '{expressions,""}' <> coalesce(old #> '{expressions,""}', 'null'),
                 'DESTROYS the target''s rows that do not meet the where_clause of'),
                (sync.recording AND old ->> 'mode' = 'soft_delete' AND new ->> 'mode' = 'mirror' AND old -> 'target' = new -> 'target',
                 'DESTROYS the target''s deleted rows of'),
                (old ->> 'on_truncate' <> 'mirror' AND new ->> 'on_truncate' = 'mirror', 'DESTROYS the target''s rows at each truncation of')
            ) t (holds, what) WHERE holds
            UNION ALL SELECT 'EXPOSES the column', format('%s.%I', name, c) FROM jsonb_array_elements_text(new -> 'columns') c WHERE NOT old -> 'columns' ? c
            UNION ALL SELECT 'EXPOSES a column that is left out, through', format('%s.%I', name, c) FROM jsonb_array_elements_text(new -> 'revealing') c
                      WHERE old IS NOT NULL AND old -> 'expressions' -> c IS DISTINCT FROM new -> 'expressions' -> c) r
        UNION ALL SELECT 'EXPOSES the tables that will be made in', key FROM jsonb_object_keys(now #> '{definition,tables}') key
                  WHERE datasync._starred(key) IS NOT NULL AND NOT was #> '{definition,tables}' ? key
        UNION ALL SELECT format('EXPOSES what %s kept out with', setting), pattern
                  FROM settings, unnest('{deny_columns, except_tables}'::text[]) setting, jsonb_array_elements_text(old -> setting) pattern
                  WHERE NOT new -> setting ? pattern
        UNION ALL SELECT 'EXPOSES every table to', new ->> 'sink' FROM settings WHERE old -> 'sink' <> new -> 'sink'
        UNION ALL SELECT 'DESTROYS the slot, which keeps more WAL than', new ->> 'max_retained_wal' FROM settings, datasync._slot r
                  WHERE r.sync_id = sync.id AND retained > sync.max_retained_wal AND old -> 'max_retained_wal' <> new -> 'max_retained_wal')
    SELECT concat(what, ' ', array_to_string((array_agg(object ORDER BY object COLLATE "C"))[:20], ', '), ' and ' || nullif(greatest(count(*) - 20, 0), 0) || ' more')
    FROM risk GROUP BY what ORDER BY what COLLATE "C";
END;
COMMENT ON FUNCTION datasync._risks IS 'Internal: a line for each way in which a sync has come to destroy or to expose data, between two results of _snapshot';
