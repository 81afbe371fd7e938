-- Checking the SQL that people hand to a sync, so that the sidecar never gets anything but an expression over one row.
--
-- What is stored is the server's own rendering of the parsed expression, which means the same in any session. A tree is
-- the server's printout of that, in which a constant is a list of numbers.

-- IMMUTABLE is only a claim, and anything that a user has made can be replaced or altered. Of what is built in, text
-- search depends on dictionaries, time zones on the server's tables, and the text of floats, bytes and XML on the session.
CREATE OR REPLACE FUNCTION datasync._may_drift(tree text) RETURNS boolean LANGUAGE sql STABLE BEGIN ATOMIC
    WITH named AS (SELECT m[1] LIKE '%type%' AS is_type, unnest(string_to_array(m[2], ' '))::oid AS oid
                   FROM regexp_matches(tree, ':(funcid|opnos?|\w*type|\w+_typeid) (?:\(o )?(\d+(?: \d+)*)', 'g') m)
    SELECT tree LIKE '%{XMLEXPR %' OR EXISTS (
        SELECT FROM named LEFT JOIN LATERAL (SELECT * FROM pg_proc WHERE oid = named.oid AND NOT is_type OFFSET 0) p ON true
                          LEFT JOIN LATERAL (SELECT * FROM pg_type WHERE oid = named.oid AND is_type OFFSET 0) t ON true
        WHERE named.oid >= 16384 OR proname IN ('timezone', 'date_trunc') AND 'timestamptz'::regtype = ANY (proargtypes::oid[] || prorettype)
           OR typname IN ('regconfig', 'regdictionary', 'xml')
           OR tree LIKE '%{COERCEVIAIO %' AND (typname IN ('float4', 'float8', 'bytea') OR typcategory = 'G'));
END;
COMMENT ON FUNCTION datasync._may_drift IS 'Internal: whether an immutable expression can give another value later, or in another session';

CREATE OR REPLACE FUNCTION datasync._columns_in(tree text) RETURNS smallint[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT m[1]::smallint FROM regexp_matches(tree, ':varattno (-?\d+)', 'g') m);
COMMENT ON FUNCTION datasync._columns_in IS 'Internal: the columns that an expression reads. Zero is the whole row, and less a system column';

-- The tree is over parsed_on, which is the relation or a copy of it whose columns have other numbers.
CREATE OR REPLACE FUNCTION datasync._expression(relation oid, parsed_on oid, tree pg_node_tree) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET standard_conforming_strings = on SET DateStyle = 'ISO'
SET IntervalStyle = postgres SET extra_float_digits = 3 SET jit = off AS $$
BEGIN
    RETURN jsonb_build_object('sql', pg_get_expr(tree, parsed_on), 'drifts', datasync._may_drift(tree), 'inputs', ARRAY(
        SELECT jsonb_build_object('number', a.attnum, 'name', attname, 'ty', ARRAY[a.atttypid::bigint, a.atttypmod],
                                  'collation', nullif(a.attcollation, 0)::regcollation::text)
        FROM pg_attribute p JOIN pg_attribute a USING (attname)
        WHERE p.attrelid = parsed_on AND a.attrelid = relation AND p.attnum = ANY (datasync._columns_in(tree)) ORDER BY a.attnum));
END $$;
COMMENT ON FUNCTION datasync._expression IS 'Internal: a parsed expression written out in full, with its inputs and whether it may drift';

-- The sidecar hands expressions back to be computed, as of its own position in the stream. Without a seal, its role
-- could have any SQL run as any other.
CREATE OR REPLACE FUNCTION datasync._sealed(expression jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN expression || jsonb_build_object('seal', datasync._seal((expression || '{"seal": ""}')::text));
COMMENT ON FUNCTION datasync._sealed IS 'Internal: an expression that has been checked, with this database''s mark';

CREATE OR REPLACE FUNCTION datasync._generated(relid oid, number smallint) RETURNS text LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS $$
BEGIN
    RETURN coalesce((
        SELECT datasync._sealed(datasync._expression(relid, relid, adbin) || jsonb_build_object(
            'ty', ARRAY[atttypid::bigint, atttypmod], 'role', relowner::bigint, 'owner_of', relid::bigint))
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE c.oid = relid AND attnum = number AND attgenerated <> '' AND 0 < ALL (datasync._columns_in(adbin))), 'null');
END $$;
COMMENT ON FUNCTION datasync._generated IS 'Internal: the expression that a generated column has now, which runs as the table''s owner';

CREATE OR REPLACE FUNCTION datasync._lock_generated(relations oid[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._on_table('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', r) FROM unnest(relations) r
    WHERE EXISTS (SELECT FROM pg_attribute WHERE attrelid = r AND attgenerated <> '' OFFSET 0);
END $$;
COMMENT ON FUNCTION datasync._lock_generated IS 'Internal: for a person''s own call, waits for the locks without which _generated gives up';

CREATE OR REPLACE FUNCTION datasync._refuse_sql(argument text, problem text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE '% %', argument, problem USING ERRCODE = 'invalid_parameter_value', HINT = CASE argument
        WHEN 'where_clause' THEN 'Write one condition on the table''s own columns, such as: id > 1000 AND region = ''eu'''
        ELSE 'Write one immutable expression over the table''s own columns, such as: lower(email)' END;
END $$;
COMMENT ON FUNCTION datasync._refuse_sql IS 'Internal: refuses a where_clause or an expression';

-- The server reads all of a string before it runs its first statement, which fails, so nothing of the text is run.
-- Text that reads well in both places can neither end the statement nor close a bracket around it.
CREATE OR REPLACE FUNCTION datasync._check_syntax(argument text, sql text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(sql) > 1 << 20 THEN
        PERFORM datasync._refuse_sql(argument, 'is longer than 1 MiB');
    END IF;
    BEGIN
        EXECUTE 'SELECT 1 / 0; SELECT WHERE ' || sql;
    EXCEPTION WHEN division_by_zero THEN
        NULL;
    WHEN syntax_error THEN
        RAISE syntax_error USING MESSAGE = SQLERRM;
    END;
    BEGIN
        EXECUTE format(E'SELECT 1 / 0; SELECT CASE WHEN %s\nTHEN 1 END', sql);
    EXCEPTION WHEN division_by_zero THEN
        NULL;
    WHEN syntax_error THEN
        PERFORM datasync._refuse_sql(argument, 'must be a single expression');
    END;
END $$;
COMMENT ON FUNCTION datasync._check_syntax IS 'Internal: refuses text that is not one expression';

-- Temporary objects come last, and "$user" must not come to mean the role that reads.
CREATE OR REPLACE FUNCTION datasync._author_path(search_path text) RETURNS text LANGUAGE sql STABLE RETURN array_to_string(ARRAY(
    SELECT CASE WHEN m[1] IN ('"$user"', '$user') THEN quote_ident(datasync._role()) ELSE m[1] END
    FROM regexp_matches(search_path, '(?:"[^"]*")+|[^,\s]+', 'g') m WHERE m[1] !~* '^"?pg_temp') || 'pg_temp'::text, ', ');
COMMENT ON FUNCTION datasync._author_path IS 'Internal: the search path under which the caller''s expressions are read';

-- Reading an expression can run code, so its author does that, on an empty copy of the table. The view gives its type,
-- the policy its tree, and a generated column the server's word that it is immutable. All that is rolled back.
CREATE OR REPLACE FUNCTION datasync._parse(argument text, relation regclass, sql text, caller_path text, must_be_immutable boolean)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    author oid := datasync._caller();
    path text := datasync._author_path(caller_path);
    copy text := (SELECT format('pg_temp.%I', relname) FROM pg_class WHERE oid = relation);
    value text := format(E'(%s\n)', sql);
    condition text := CASE argument WHEN 'where_clause' THEN value ELSE format('pg_catalog.num_nulls(%s) IS NULL', value) END;
    tree pg_node_tree;
    result pg_attribute;
    parsed jsonb;
BEGIN
    PERFORM datasync._check_syntax(argument, sql), datasync._on_table('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', relation);
    BEGIN
        IF NOT has_database_privilege(author, current_database(), 'TEMP') THEN
            EXECUTE format('GRANT TEMP ON DATABASE %I TO %s', current_database(), author::regrole);
        END IF;
        PERFORM datasync._run_as(author, format(
            'CREATE TEMP TABLE %1$s (LIKE %2$s); CREATE TEMP VIEW datasync_parsed AS SELECT %3$s AS expression FROM %1$s WHERE %4$s; '
            'CREATE POLICY parsed ON %1$s USING (%4$s); SELECT 1', copy, relation, value, condition), '', path);
        SELECT polqual INTO tree FROM pg_policy WHERE polrelid = copy::regclass;
        SELECT * INTO result FROM pg_attribute WHERE attrelid = 'pg_temp.datasync_parsed'::regclass AND attnum = 1;
        IF tree LIKE '%{SUBLINK %' THEN
            PERFORM datasync._refuse_sql(argument, 'cannot have a subquery');
        ELSIF must_be_immutable THEN
            PERFORM datasync._refuse_sql(argument, 'cannot read a system column or the whole row') WHERE 0 >= ANY (datasync._columns_in(tree));
            BEGIN
                PERFORM datasync._run_as(author, format('ALTER TABLE %s ADD datasync_parsed %s GENERATED ALWAYS AS %s STORED; SELECT 1',
                                                        copy, datasync._type_sql(result.atttypid, result.atttypmod), value), '', path);
            EXCEPTION WHEN invalid_object_definition THEN
                PERFORM datasync._refuse_sql(argument, 'is not immutable: it calls a volatile or stable function');
            END;
            SELECT adbin INTO tree FROM pg_attrdef WHERE adrelid = copy::regclass;
        END IF;
        parsed := datasync._expression(relation, copy::regclass, tree)
                  || jsonb_build_object('tree', tree::text, 'ty', ARRAY[result.atttypid::bigint, result.atttypmod]);
        RAISE SQLSTATE 'DS000';
    EXCEPTION WHEN SQLSTATE 'DS000' THEN
        IF parsed IS NULL THEN
            RAISE;
        END IF;
    END;
    RETURN parsed;
END $$;
COMMENT ON FUNCTION datasync._parse IS 'Internal: reads a where_clause or an expression as the caller means it, and gives it with its tree and type';

-- A type of another schema may have the name of a built-in one, and come before it on the author's path.
CREATE OR REPLACE FUNCTION datasync._type_sql(type oid, typmod integer) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
RETURN (SELECT CASE WHEN typmod < 0 THEN format('%s.%I', typnamespace::regnamespace, typname) ELSE format_type(oid, typmod) END FROM pg_type WHERE oid = type);
COMMENT ON FUNCTION datasync._type_sql IS 'Internal: a type as SQL, for any search path';

CREATE OR REPLACE FUNCTION datasync._condition(relid oid, clause text, caller_path text) RETURNS text LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed jsonb := datasync._parse('where_clause', relid, clause, caller_path, false);
BEGIN
    PERFORM datasync._refuse_sql('where_clause', 'cannot call a volatile function')
    FROM regexp_matches(parsed ->> 'tree', ':(?:op)?funcid (\d+)', 'g') m JOIN pg_proc p ON p.oid = m[1]::oid WHERE provolatile = 'v';
    PERFORM datasync._check_condition(parsed ->> 'tree');
    RETURN parsed ->> 'sql';
END $$;
COMMENT ON FUNCTION datasync._condition IS 'Internal: checks a condition on a table''s rows, and writes it out in full';

CREATE OR REPLACE FUNCTION datasync._described_type(type oid, typmod integer) RETURNS jsonb LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
RETURN jsonb_build_object('oid', type::bigint, 'typmod', typmod, 'sql', format_type(type, typmod), 'bare', format_type(type, -1),
                          'description', datasync._describe('{}', ARRAY[type]::text)::jsonb);
COMMENT ON FUNCTION datasync._described_type IS 'Internal: a derived column''s type, with all the types that it is made of';

-- The stream lacks generated columns, so their own expressions stand in for them.
CREATE OR REPLACE FUNCTION datasync._derivation(argument text, relid oid, expression text, caller_path text) RETURNS text LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    parsed jsonb := datasync._parse(argument, relid, expression, caller_path, true);
    inputs jsonb := '[]';
    stand_ins text[];
    input record;
BEGIN
    -- A job has the source test a where_clause as it reads, with the sidecar's rights.
    PERFORM datasync._check_condition(parsed ->> 'tree') WHERE argument = 'where_clause';
    parsed := parsed - 'tree';
    FOR input IN
        SELECT i AS itself, a.*, CASE WHEN attgenerated <> '' THEN datasync._generated(relid, attnum)::jsonb END AS generated
        FROM jsonb_array_elements(parsed -> 'inputs') i JOIN pg_attribute a ON attrelid = relid AND attnum = (i ->> 'number')::smallint
    LOOP
        IF input.generated = 'null' THEN
            PERFORM datasync._refuse_sql(argument, 'cannot read a system column');
        ELSIF input.generated -> 'drifts' = 'true' THEN
            PERFORM datasync._refuse_sql(argument, format(
                'cannot read generated column %s, whose stored values may differ from what its expression gives now', input.attname));
        ELSIF input.generated IS NOT NULL THEN
            stand_ins := stand_ins || format('(%s)::%s%s AS %I', input.generated ->> 'sql', format_type(input.atttypid, input.atttypmod),
                                             ' COLLATE ' || (input.itself ->> 'collation'), input.attname);
        END IF;
        inputs := inputs || coalesce(input.generated -> 'inputs', input.itself);
    END LOOP;
    RETURN jsonb_build_object(
        'ty', datasync._described_type((parsed #>> '{ty,0}')::oid, (parsed #>> '{ty,1}')::integer),
        'expression', datasync._sealed(parsed || jsonb_build_object(
            'sql', coalesce('(SELECT ' || (parsed ->> 'sql') || ' FROM (SELECT ' || array_to_string(stand_ins, ', ') || ') generated)', parsed ->> 'sql'),
            'inputs', ARRAY(SELECT i FROM jsonb_array_elements(inputs) i GROUP BY i ORDER BY i -> 'number'),
            'role', datasync._caller()::bigint, 'owner_of', 0)));
END $$;
COMMENT ON FUNCTION datasync._derivation IS 'Internal: checks an expression over a table''s rows, which runs as the caller, and gives its type and inputs';
