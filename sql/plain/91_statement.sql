-- Reading a DDL statement from its text, which is all that PL/pgSQL has of it.

-- Each comes as it was written, and as code without comments or the contents of strings. There are none if the text is
-- too long, or has quoting that takes more than a pattern to read.
CREATE OR REPLACE FUNCTION datasync._statements(source text) RETURNS TABLE (written text, code text) LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    WITH token AS MATERIALIZED (
        SELECT m[1] AS token, n, count(*) FILTER (WHERE m[1] = ';') OVER (ORDER BY n) AS statement
        FROM regexp_matches(source, '"[^"]*"|''[^'']*''|--[^\n\r]*|/\*(?:[^*]|\*+[^*/])*\*+/|[^-/;"'']+|.', 'g') WITH ORDINALITY t (m, n)
        WHERE octet_length(source) <= 65536 AND source !~* '\\|U&"')
    SELECT btrim(string_agg(token, '' ORDER BY n), E' \t\r\n'),
           string_agg(CASE WHEN token ~ '^(--|/\*)' THEN ' ' WHEN token ~ '^''' THEN '''''' ELSE token END, '' ORDER BY n)
    FROM token WHERE token <> ';' AND NOT EXISTS (SELECT FROM token t WHERE t.token ~ '^/\*.*/\*|^["'']$|^(?!["'']|--|/\*).*\$')
    GROUP BY statement HAVING string_agg(token, '') ~ '\S';
END;
COMMENT ON FUNCTION datasync._statements IS 'Internal: splits SQL into its statements';

CREATE OR REPLACE FUNCTION datasync._bare_name(identifier text) RETURNS text LANGUAGE sql IMMUTABLE STRICT RETURN (parse_ident(identifier))[1]::name;
COMMENT ON FUNCTION datasync._bare_name IS 'Internal: the name that an identifier stands for';

-- A clause is left out if it is just the column, or the column cast to the very type that is named. Any other single
-- cast goes with its type, if that has no modifier. All else is taken to change values.
CREATE OR REPLACE FUNCTION datasync._using_clauses(code text) RETURNS SETOF jsonb LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := '((?:"[^"]*")+|[^\s,()":.]+)';
    inside CONSTANT text := '(?:[^,()"]|"[^"]*"|\((?:[^()"]|"[^"]*"|\([^()]*\))*\))';
    clause text[];
    parts text[];
    operand text[];
    cast_to regtype;
BEGIN
    FOR clause IN SELECT regexp_matches(code || ',', format('\mALTER\s*(?:COLUMN\M\s*)?%s\s*\m(SET\s+EXPRESSION|(?:SET\s+DATA\s+)?TYPE)\M(%s*)(.)', name, inside), 'gi') LOOP
        parts := regexp_match(clause[3], '^(.*)\mUSING\M(.*)$', 'i');
        CONTINUE WHEN parts IS NULL AND clause[2] !~* 'EXPRESSION';
        operand := CASE WHEN clause[4] = ',' THEN coalesce(regexp_match(parts[2], format('^\s*%s\s*(?:::(.*))?$', name)),
                                                           regexp_match(parts[2], format('^\s*CAST\s*\(\s*%s\s+AS\M(.*)\)\s*$', name), 'i')) END;
        cast_to := NULL;
        IF operand[1] ~ '^("|[[:alpha:]_][[:alnum:]_]*$)' AND datasync._bare_name(operand[1]) = datasync._bare_name(clause[1]) THEN
            CONTINUE WHEN operand[2] IS NULL OR regexp_replace(operand[2], '\s', '', 'g') = regexp_replace(parts[1], '\mCOLLATE\M.*|\s', '', 'gi');
            BEGIN
                cast_to := CASE WHEN operand[2] ~* '^[\w\s]+$' AND operand[2] !~* '^\s*(char|character|bit|interval\M.*)\s*$' THEN to_regtype(operand[2]) END;
            EXCEPTION WHEN syntax_error THEN
                NULL;
            END;
        END IF;
        RETURN NEXT jsonb_build_object('column', datasync._bare_name(clause[1]), 'recomputes', parts IS NULL,
                                       'cast', CASE WHEN cast_to IS NOT NULL THEN ARRAY[cast_to::oid::bigint, -1] END);
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._using_clauses IS 'Internal: the USING and SET EXPRESSION clauses of an ALTER TABLE that may change values';

-- Inside a function, only the stack of callers has the text, and only if that is PL/pgSQL. Nothing has an
-- extension's script. The text that is kept is of the DDL alone, as its neighbours may hold data. Clauses can change
-- values only if the server has rewritten the table.
CREATE OR REPLACE FUNCTION datasync._read_statement(tag text, callers text, named oid[], rewritten oid[]) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source text := CASE WHEN callers !~ '\n' THEN current_query() ELSE substring(callers FROM '^[^\n]*?\nSQL statement "(.*?)"\nPL/pgSQL function ') END;
    kind text := format('^\s*%s\M.*\m%s\M', split_part(tag, ' ', 1), split_part(tag, ' ', 2));
    written text[];
    codes text[];
BEGIN
    BEGIN
        PERFORM convert_to(source, 'UTF8');
    EXCEPTION WHEN data_exception THEN
        source := NULL;
    END;
    SELECT array_agg(s.written), array_agg(code) INTO written, codes FROM datasync._statements(source) s
    WHERE code ~* kind AND (named IS NULL OR tag <> 'ALTER TABLE' OR EXISTS (
        SELECT FROM pg_class WHERE oid = ANY (named) AND (strpos(lower(code), lower(relname)) > 0 OR strpos(code, quote_ident(relname)) > 0)));
    RETURN jsonb_build_object(
        'text', CASE cardinality(written) WHEN 1 THEN left(written[1], 16384) ELSE tag END,
        'altered', ARRAY(SELECT DISTINCT a::bigint FROM unnest(rewritten) r, datasync._ancestors(r) a),
        'using', ARRAY(SELECT datasync._using_clauses(code) FROM unnest(codes) code WHERE rewritten <> '{}'),
        'may_retype', codes IS NULL OR array_to_string(codes, ' ') ~* 'TYPE|EXPRESSION',
        'is_opaque', rewritten <> '{}' AND (source IS NULL OR source ~* '\mEXTENSION\M' OR codes IS NULL AND source ~* 'USING|EXPRESSION'));
END $$;
COMMENT ON FUNCTION datasync._read_statement IS 'Internal: the text and the clauses of the DDL statement that has fired an event trigger';
