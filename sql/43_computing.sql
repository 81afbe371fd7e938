-- Computing generated and derived columns for the sidecar and for dry_run.

-- One that has been dropped is read as text, and a domain as its base, since stored values may break a later constraint.
CREATE OR REPLACE FUNCTION datasync._type_name(type oid, typmod integer) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_type;
BEGIN
    SELECT * INTO t FROM pg_type WHERE oid = type;
    RETURN CASE WHEN t.oid IS NULL THEN 'text' WHEN t.typtype = 'd' THEN datasync._type_name(t.typbasetype, t.typtypmod) ELSE format_type(type, typmod) END;
END $$;
COMMENT ON FUNCTION datasync._type_name IS 'Internal: the type as which stored values of a type are read, as SQL';

-- It takes an array with an array of the inputs' texts for each row, and gives an array of the values' texts.
CREATE OR REPLACE FUNCTION datasync._query(expression text) RETURNS text LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    e jsonb := expression;
BEGIN
    IF datasync._is_sealed(e::text) IS NOT TRUE THEN
        RAISE 'the expression of a computed column was not written by this database' USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN format(
        'SELECT json_agg(CASE WHEN num_nulls(v) = 0 THEN format(''%%s'', v) END ORDER BY n) FROM ('
        'SELECT e.n, (SELECT (%s)::%s FROM (SELECT %s) t) AS v FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY e (r, n) OFFSET 0) computed',
        e ->> 'sql', datasync._type_name((e #>> '{ty,0}')::oid, (e #>> '{ty,1}')::integer),
        (SELECT string_agg(format('(e.r ->> %s)::%s%s AS %I', n - 1, datasync._type_name((i #>> '{ty,0}')::oid, (i #>> '{ty,1}')::integer),
                                  ' COLLATE ' || (i ->> 'collation'), i ->> 'name'), ', ' ORDER BY n)
         FROM jsonb_array_elements(e -> 'inputs') WITH ORDINALITY inputs (i, n)));
END $$;
COMMENT ON FUNCTION datasync._query IS 'Internal: the query that computes an expression for many rows, if this database has sealed it';

-- The rows are halved until each that raises is alone. An error that isn't the rows' fault is the caller's.
-- Only an expression that fails to find a name under pg_catalog alone is given the usual path. What it says is kept from
-- the caller, as that could quote values.
CREATE OR REPLACE FUNCTION datasync._compute(runner oid, query text, arguments jsonb, usual_path text) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    count integer := jsonb_array_length(arguments);
    raised jsonb;
BEGIN
    BEGIN
        IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = runner) THEN
            RAISE 'the role that wrote it has been dropped' USING ERRCODE = 'undefined_object';
        END IF;
        BEGIN
            RETURN coalesce(datasync._evaluate(runner, query, arguments::text, 'pg_catalog, pg_temp'), '[]');
        EXCEPTION WHEN undefined_function OR undefined_object OR undefined_table THEN
            RETURN coalesce(datasync._evaluate(runner, query, arguments::text, usual_path), '[]');
        END;
    EXCEPTION WHEN OTHERS THEN
        IF left(SQLSTATE, 2) IN ('08', '40', '53', '55', '57', '58') THEN
            RAISE;
        END IF;
        raised := jsonb_build_object('state', SQLSTATE, 'message', left(SQLERRM, 500));
    END;
    IF count <= 1 OR left(raised ->> 'state', 2) = '42' AND datasync._compute(runner, query, '[]', usual_path) <> '[]' THEN
        RETURN to_jsonb(array_fill(raised, ARRAY[greatest(count, 1)]));
    END IF;
    RETURN datasync._compute(runner, query, jsonb_path_query_array(arguments, 'strict $[0 to $n - 1]', jsonb_build_object('n', count / 2)), usual_path)
        || datasync._compute(runner, query, jsonb_path_query_array(arguments, 'strict $[$n to last]', jsonb_build_object('n', count / 2)), usual_path);
END $$;
COMMENT ON FUNCTION datasync._compute IS 'Internal: runs a query over many rows, giving for each its value or its error';

CREATE OR REPLACE FUNCTION datasync._derive(expression jsonb, arguments jsonb) RETURNS jsonb LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT datasync._compute(runner, datasync._query(expression::text), arguments, datasync._usual_path(runner, (expression ->> 'owner_of')::oid))
    FROM coalesce((SELECT relowner FROM pg_class WHERE oid = (expression ->> 'owner_of')::oid), (expression ->> 'role')::oid) runner;
END;
COMMENT ON FUNCTION datasync._derive IS 'Internal: computes a sealed expression for many rows, with the rights of its author';
