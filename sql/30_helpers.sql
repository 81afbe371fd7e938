-- Small functions that the API shares.

CREATE OR REPLACE FUNCTION datasync._qualified(name jsonb) RETURNS text LANGUAGE sql STABLE STRICT
RETURN CASE name ->> 'schema' WHEN '' THEN name ->> 'name' ELSE format('%I.%I', name ->> 'schema', name ->> 'name') END;
COMMENT ON FUNCTION datasync._qualified IS 'Internal: a stored table name as SQL, or bare at a sink without schemas';

CREATE OR REPLACE FUNCTION datasync._sync(sync text) RETURNS datasync.sync LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_sync datasync.sync;
BEGIN
    SELECT * INTO found_sync FROM datasync.sync s WHERE s.name = _sync.sync;
    IF NOT FOUND THEN
        RAISE 'sync "%" does not exist', sync USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.syncs;';
    END IF;
    RETURN found_sync;
END $$;
COMMENT ON FUNCTION datasync._sync IS 'Internal: finds a sync by name';

CREATE OR REPLACE FUNCTION datasync._wake(sync_id integer) RETURNS void LANGUAGE sql
RETURN pg_notify('datasync', sync_id::text);
COMMENT ON FUNCTION datasync._wake IS 'Internal: has the sidecar look at a sync when the transaction commits';

-- A shape row for no table marks this position in the stream, so that no later row is handled under the old settings.
CREATE OR REPLACE FUNCTION datasync._touch(sync_id integer) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT FROM datasync.sync WHERE id = sync_id FOR NO KEY UPDATE;
    INSERT INTO datasync.shape (sync_id, table_id, schema_name, table_name, facts) VALUES (sync_id, 0, '', '', '{}');
    DELETE FROM datasync.shape WHERE table_id = 0;
    SELECT datasync._wake(sync_id);
END;
COMMENT ON FUNCTION datasync._touch IS 'Internal: takes a sync''s lock, and has the sidecar read its settings and tables again';

CREATE OR REPLACE FUNCTION datasync._recovery(sync text) RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT datasync.recover(%L, confirm => true);', sync);
COMMENT ON FUNCTION datasync._recovery IS 'Internal: the call that recovers a sync';

CREATE OR REPLACE FUNCTION datasync._check_home(sync datasync.sync) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF sync.home <> datasync._home() THEN
        RAISE 'sync "%" was made in another database, of which this one is a copy', sync.name
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = datasync._recovery(sync.name),
                  DETAIL = format('Its target is %s. Unless this database replaces the original, give it another sink first.', sync.sink_shown);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_home IS 'Internal: refuses a sync that a dump or a copy has brought here, until it is recovered';

CREATE OR REPLACE FUNCTION datasync._require_library(feature text, instead text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF datasync._level() <> 'library' THEN
        RAISE '% needs the extension''s library', feature USING ERRCODE = 'feature_not_supported', HINT = instead;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._require_library IS 'Internal: refuses what only the library can do, and names what to use instead';

CREATE OR REPLACE FUNCTION datasync._address(sync_id integer) RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT coalesce(c.sink, s.sink_shown) FROM datasync.sync s LEFT JOIN datasync.credential c ON c.sync_id = s.id WHERE s.id = _address.sync_id);
COMMENT ON FUNCTION datasync._address IS 'Internal: a sink''s address, with any password';

CREATE OR REPLACE FUNCTION datasync._choice(setting text, value text, VARIADIC choices text[]) RETURNS text LANGUAGE plpgsql
IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value <> ALL (choices) THEN
        RAISE 'invalid value for %: "%"', setting, value USING ERRCODE = 'invalid_parameter_value',
            HINT = format('Use one of: %s.', array_to_string(choices, ', '));
    END IF;
    RETURN value;
END $$;
COMMENT ON FUNCTION datasync._choice IS 'Internal: checks a setting against its choices';

CREATE OR REPLACE FUNCTION datasync._name_parts(name text, most integer) RETURNS text[] LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(name);
BEGIN
    IF parts IS NULL OR cardinality(parts) > most OR EXISTS (SELECT FROM unnest(parts) p WHERE octet_length(p) > 63) THEN
        RAISE 'invalid name: %', coalesce(name, 'NULL') USING ERRCODE = 'invalid_name',
            HINT = 'Write a table as in SQL, such as orders or "My Schema"."T", with at most 63 bytes a part.';
    END IF;
    RETURN parts;
END $$;
COMMENT ON FUNCTION datasync._name_parts IS 'Internal: splits a name as SQL does';

CREATE OR REPLACE FUNCTION datasync._dialect(
    sync_id integer, OUT has_schemas boolean, OUT needs_key boolean, OUT can_rename boolean, OUT column_name_bytes integer,
    OUT can_partition boolean, OUT has_own_types boolean
) LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT c.* FROM datasync.sync s, json_to_record(datasync._capabilities(s.sink_kind)::json)
        AS c (has_schemas boolean, needs_key boolean, can_rename boolean, column_name_bytes integer, can_partition boolean, has_own_types boolean)
    WHERE s.id = sync_id;
END;
COMMENT ON FUNCTION datasync._dialect IS 'Internal: what a sync''s sink can do';

CREATE OR REPLACE FUNCTION datasync._target_name(sync_id integer, name text, default_schema text) RETURNS jsonb LANGUAGE plpgsql
STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (datasync._dialect(sync_id)).has_schemas THEN
        -- A name past any sink's limit stays past it, and the sink's own rule refuses it.
        RETURN jsonb_build_object('schema', '', 'name', left(name, 1025));
    END IF;
    RETURN (SELECT jsonb_build_object('schema', CASE cardinality(p) WHEN 2 THEN p[1] ELSE coalesce(target_schema, default_schema) END,
                                      'name', p[cardinality(p)])
            FROM datasync.sync s, datasync._name_parts(_target_name.name, 2) p WHERE s.id = sync_id);
END $$;
COMMENT ON FUNCTION datasync._target_name IS 'Internal: a target table''s name as it is stored';

-- Dialect::table_name says the same.
CREATE OR REPLACE FUNCTION datasync._usual_target(sync datasync.sync, schema_name text, table_name text) RETURNS jsonb LANGUAGE sql STABLE
RETURN CASE WHEN sync.sink_kind = 'postgres' AND sync.target_schema IS NULL THEN jsonb_build_object('schema', schema_name, 'name', table_name)
            ELSE jsonb_build_object('schema', coalesce(sync.target_schema, ''), 'name', concat_ws('_', nullif(schema_name, 'public'), table_name)) END;
COMMENT ON FUNCTION datasync._usual_target IS 'Internal: the name that a relation has at the target unless it is given another';

CREATE OR REPLACE FUNCTION datasync._check_column_name(sync_id integer, name text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most integer := (datasync._dialect(sync_id)).column_name_bytes;
BEGIN
    IF octet_length(name) NOT BETWEEN 1 AND most THEN
        RAISE 'a column''s name must have 1 to % bytes', most USING ERRCODE = 'invalid_name', HINT = 'Pass another target.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_column_name IS 'Internal: refuses a target column''s name for its length';

CREATE OR REPLACE FUNCTION datasync._mode(table_id integer) RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT coalesce(t.mode, s.mode) FROM datasync.sync_table t JOIN datasync.sync s ON s.id = t.sync_id WHERE t.id = table_id);
COMMENT ON FUNCTION datasync._mode IS 'Internal: a synced table''s own mode, or else its sync''s';

CREATE OR REPLACE FUNCTION datasync._planned_columns(synced_table datasync._sync_table) RETURNS SETOF datasync.column_plan
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT c.* FROM datasync.table_plan p JOIN datasync.column_plan c USING (table_id)
    WHERE p.table_id = synced_table.id AND c.state <> 'retained' AND p.relid = synced_table.relid;
END;
COMMENT ON FUNCTION datasync._planned_columns IS 'Internal: the state of each present column that a table''s plan knows';

CREATE OR REPLACE FUNCTION datasync._schemas_for(parts text[]) RETURNS text[] LANGUAGE sql STABLE
RETURN CASE WHEN cardinality(parts) = 1 THEN datasync._schemas_with(parts[1])
            WHEN parts[1] = 'pg_temp' THEN ARRAY[pg_my_temp_schema()::regnamespace::text] ELSE parts[1:1] END;
COMMENT ON FUNCTION datasync._schemas_for IS 'Internal: the schemas in which the caller would find a table''s name';

CREATE OR REPLACE FUNCTION datasync._relation(table_name text) RETURNS oid LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT (SELECT c.oid FROM unnest(datasync._schemas_for(parts)) WITH ORDINALITY p (name, ordinal)
                 JOIN pg_namespace n ON nspname = p.name::name JOIN pg_class c ON relnamespace = n.oid AND relname = parts[cardinality(parts)]::name
            ORDER BY ordinal LIMIT 1)
    FROM datasync._name_parts(table_name, 2) parts;
END;
COMMENT ON FUNCTION datasync._relation IS 'Internal: the relation that a name means to the caller';

-- A table goes by its present name, by the one that it had when it was dropped, and by the one at the stream's position.
CREATE OR REPLACE FUNCTION datasync._find_table(sync datasync.sync, table_name text) RETURNS datasync._sync_table
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := datasync._name_parts(table_name, 2);
    schemas text[] := datasync._schemas_for(parts);
    relation oid := datasync._relation(table_name);
    synced_table datasync._sync_table;
BEGIN
    PERFORM datasync._check_home(sync);
    FOR attempt IN 1..2 LOOP
        SELECT * INTO synced_table FROM datasync._sync_table m
        WHERE m.id IN (SELECT s.table_id FROM datasync.shape s
                       WHERE s.relid = relation OR s.schema_name = ANY (schemas) AND s.table_name = parts[cardinality(parts)])
          AND m.sync_id = sync.id AND NOT m.removed
        ORDER BY m.relid = relation DESC NULLS LAST, m.id DESC LIMIT 1;
        EXIT WHEN attempt = 2 OR relation IS NULL OR synced_table.relid = relation;
        -- It may be a table that has just arrived, or taken another's place.
        PERFORM datasync._catch_up(sync.id) WHERE synced_table.id IS NOT NULL OR EXISTS (
            SELECT FROM datasync.sync_schema f, datasync._followable(f.schema_name, sync.except_tables) r WHERE f.sync_id = sync.id AND r = relation);
    END LOOP;
    IF synced_table.id IS NULL THEN
        RAISE 'table % is not in sync "%"', table_name, sync.name USING ERRCODE = 'undefined_table',
            HINT = format('SELECT table_name FROM datasync.tables WHERE sync = %L;', sync.name);
    END IF;
    RETURN synced_table;
END $$;
COMMENT ON FUNCTION datasync._find_table IS 'Internal: finds a table of a sync by name';

CREATE OR REPLACE FUNCTION datasync._present_tables(sync_id integer) RETURNS SETOF datasync._sync_table LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT m.* FROM datasync._sync_table m WHERE m.sync_id = _present_tables.sync_id AND NOT m.removed
       AND EXISTS (SELECT FROM pg_class WHERE oid = m.relid)
       AND NOT EXISTS (SELECT FROM datasync.table_plan WHERE table_id = m.id AND state = 'excluded')
       AND NOT EXISTS (SELECT FROM datasync.change c WHERE c.sync_id = m.sync_id AND table_id = m.id AND open AND status = 'rejected' AND column_name IS NULL);
END;
COMMENT ON FUNCTION datasync._present_tables IS 'Internal: the tables of a sync that have been neither removed, dropped nor rejected';

CREATE OR REPLACE FUNCTION datasync._check_present(sync datasync.sync, synced_table datasync._sync_table) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF synced_table.relid IS NULL OR (SELECT state = 'excluded' FROM datasync.table_plan WHERE table_id = synced_table.id) THEN
        RAISE 'table % is not carried by sync "%"', synced_table.name, sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = CASE WHEN synced_table.relid IS NULL THEN 'It has been dropped.' ELSE 'It is excluded.' END, HINT = 'TABLE datasync.tables;';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_present IS 'Internal: refuses a table that has been dropped or rejected';

CREATE OR REPLACE FUNCTION datasync._change_verdicts(sync_id integer, table_id integer DEFAULT NULL)
RETURNS TABLE (id bigint, ordinal integer, route text, fit text, action text, possible text[], destructive text[], may_reject boolean,
               detail text, new_schema text, blocker_kind text, blocker text, fix text, fix_statement text)
LANGUAGE sql BEGIN ATOMIC
    SELECT v.* FROM json_each(datasync._judge(sync_id, table_id)::json) e, LATERAL (
        SELECT e.key::bigint, * FROM json_to_record(e.value) AS (
            ordinal integer, route text, fit text, action text, possible text[], destructive text[], may_reject boolean,
            detail text, new_schema text, blocker_kind text, blocker text, fix text, fix_statement text)) v;
END;
COMMENT ON FUNCTION datasync._change_verdicts IS 'Internal: _judge as rows';

CREATE OR REPLACE FUNCTION datasync._describe(text, text) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
@describe@
    );
END $$;
COMMENT ON FUNCTION datasync._describe IS 'Internal: describes some tables and some further types, each given as the text of an array of OIDs';
