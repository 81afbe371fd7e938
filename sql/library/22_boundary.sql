-- The rest of what differs with the library. Each function has its counterpart in plain/.

CREATE OR REPLACE FUNCTION datasync._level() RETURNS text LANGUAGE sql STABLE RETURN 'library';
COMMENT ON FUNCTION datasync._level IS 'Internal: how changes are captured: library, triggers or polling';

CREATE OR REPLACE FUNCTION datasync._defer(sync_id integer, kind text, table_ids integer[] DEFAULT '{}', details jsonb DEFAULT '{}')
RETURNS boolean LANGUAGE sql RETURN false;
COMMENT ON FUNCTION datasync._defer IS 'Internal: leaves the part of a call that needs the planner to the sidecar, and says whether it did';

CREATE OR REPLACE FUNCTION datasync._catch_up(sync_id integer) RETURNS void LANGUAGE sql BEGIN ATOMIC END;
COMMENT ON FUNCTION datasync._catch_up IS 'Internal: waits until all that has been committed is recorded and judged';

CREATE OR REPLACE FUNCTION datasync._may_forget_shapes(sync_id integer) RETURNS boolean LANGUAGE sql RETURN true;
COMMENT ON FUNCTION datasync._may_forget_shapes IS 'Internal: whether the shapes that the stream has passed are needed no more';

CREATE OR REPLACE FUNCTION datasync._schemas_with(table_name text) RETURNS text[] LANGUAGE sql STABLE RETURN datasync._caller_schemas()::text[];
COMMENT ON FUNCTION datasync._schemas_with IS 'Internal: the schemas in which to look for a table''s bare name, in order';

-- It is made with the first sync, as CREATE EXTENSION must write no row: see 98_neighbours.sql.
CREATE OR REPLACE FUNCTION datasync._make_seal() RETURNS void LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.seal SELECT gen_random_uuid()::text || gen_random_uuid() ON CONFLICT DO NOTHING;
END;
COMMENT ON FUNCTION datasync._make_seal IS 'Internal: makes the key that signs expressions, unless there is one';

CREATE OR REPLACE FUNCTION datasync._is_sealed(expression text) RETURNS boolean LANGUAGE sql STABLE
RETURN expression::json ->> 'seal' = datasync._seal(expression);
COMMENT ON FUNCTION datasync._is_sealed IS 'Internal: whether an expression is one that this database has checked';

CREATE OR REPLACE FUNCTION datasync._raise_bare(code text, message text, detail text, hint text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    BEGIN
        PERFORM datasync._version();
    EXCEPTION WHEN OTHERS THEN
        RETURN;
    END;
    PERFORM datasync._raise_in_c(code, message, detail, hint);
END $$;
COMMENT ON FUNCTION datasync._raise_bare IS 'Internal: raises an error without any context, if there is a library to do that';
