-- Moving an application to the target.

CREATE OR REPLACE FUNCTION datasync.verify_all(sync text) RETURNS SETOF bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table;
BEGIN
    PERFORM datasync._check_home(s), datasync._check_started(s), datasync._catch_up_if_served(s.id);
    FOR synced_table IN SELECT * FROM datasync._present_tables(s.id) ORDER BY name LOOP
        PERFORM datasync._check_reader(datasync._caller(), synced_table.relid);
        RETURN NEXT datasync._queue(s, synced_table, 'verify', '{}');
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync.verify_all IS 'Queues a verify of each table of a sync, and gives the jobs'' ids. It fails if a table is missing at the target';

CREATE OR REPLACE FUNCTION datasync._sequences(sync_id integer, OUT sequence regclass, OUT target_table text, OUT target_column text)
RETURNS SETOF record LANGUAGE sql STABLE BEGIN ATOMIC
    WITH carried AS (
        SELECT m.relid, c.column_id, datasync._qualified(p.target) AS target_table, c.target AS target_column
        FROM datasync._present_tables(sync_id) m JOIN datasync.table_plan p ON p.table_id = m.id, datasync._planned_columns(m) c
        WHERE c.state = 'synced'),
    found AS (
        SELECT objid, target_table, target_column FROM carried JOIN pg_depend ON (refobjid, refobjsubid) = (relid, column_id)
        WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype IN ('a', 'i')
        UNION ALL
        SELECT refobjid, NULL, NULL FROM carried JOIN pg_attrdef a ON (adrelid, adnum) = (relid, column_id) JOIN pg_depend ON objid = a.oid
        WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
        UNION ALL
        SELECT c.oid, NULL, NULL FROM datasync.sync_schema f JOIN pg_namespace n ON nspname = schema_name::name JOIN pg_class c ON relnamespace = n.oid
        WHERE f.sync_id = _sequences.sync_id AND relkind = 'S'
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i', 'e')))
    SELECT DISTINCT ON (objid) objid, target_table, target_column FROM found JOIN pg_class c ON c.oid = objid AND relkind = 'S'
    ORDER BY objid, target_table;
END;
COMMENT ON FUNCTION datasync._sequences IS
    'Internal: the sequences that carried columns own, each with its column at the target, those that their defaults use, and those of no table in a followed schema';

CREATE OR REPLACE FUNCTION datasync.sequence_ddl(sync text) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    q record;
    state record;
BEGIN
    IF s.sink_kind <> 'postgres' THEN
        RAISE 'sequence_ddl is only for PostgreSQL' USING ERRCODE = 'feature_not_supported', HINT = 'No other sink has the source''s sequences.';
    ELSIF s.source_id IS NOT NULL THEN
        RAISE 'sequence_ddl is not for a sync with a source_id' USING ERRCODE = 'feature_not_supported',
            DETAIL = 'The target''s tables have other sources'' keys too.', HINT = 'Set each sequence past the highest key there.';
    END IF;
    PERFORM datasync._check_home(s), datasync._check_started(s);
    IF EXISTS (SELECT FROM datasync._present_tables(s.id) m WHERE NOT datasync._is_copied(m.id)) THEN
        RAISE 'a table of sync "%" has not reached the target', sync USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'TABLE datasync.tables;';
    END IF;
    FOR q IN
        SELECT f.*, quote_literal(datasync._qualified(datasync._usual_target(s, nspname, relname))) AS name
        FROM datasync._sequences(s.id) f JOIN pg_class c ON c.oid = f.sequence JOIN pg_namespace n ON n.oid = relnamespace ORDER BY nspname, relname
    LOOP
        IF NOT has_sequence_privilege(datasync._caller(), q.sequence, 'SELECT, USAGE') THEN
            RAISE 'permission denied for sequence %', q.sequence USING ERRCODE = 'insufficient_privilege',
                HINT = format('GRANT SELECT ON %s TO %s;', q.sequence, datasync._caller()::regrole);
        END IF;
        EXECUTE format('SELECT last_value, is_called FROM %s', q.sequence) INTO state;
        -- To set NULL would do nothing. With the name to fall back on, a sequence that the target lacks is an error there.
        RETURN NEXT format('SELECT pg_catalog.setval(%s, %s, %s);', CASE WHEN q.target_table IS NULL THEN q.name ELSE
            format('coalesce(pg_catalog.pg_get_serial_sequence(%L, %L), %s)', q.target_table, q.target_column, q.name) END,
            state.last_value, state.is_called::text);
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync.sequence_ddl IS 'Statements that set a PostgreSQL target''s sequences to where the source''s are now, for a cutover';
