-- Running SQL that may call a role's code, with that role's rights and no more.
--
-- SET ROLE won't do, as the code could undo it. Inside a SECURITY DEFINER function the role can't be changed, so the
-- SQL runs in a temporary copy of _run that the role owns. Whoever calls _run_as rolls back what the SQL has done.

CREATE OR REPLACE FUNCTION datasync._run(statement text, parameter text, path text) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE statement INTO result USING parameter;
    RETURN result;
END $$;
COMMENT ON FUNCTION datasync._run IS 'Internal: runs SQL under a search path. Granting it is as good as granting its owner';

CREATE OR REPLACE FUNCTION datasync._may_act_as(role oid) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(role, quote_ident(current_user)::regrole, 'USAGE')
    OR pg_has_role(role, 'USAGE') AND pg_has_role(role, CASE WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END);
COMMENT ON FUNCTION datasync._may_act_as IS 'Internal: whether the catalog''s owner can run SQL with a role''s rights';

CREATE OR REPLACE FUNCTION datasync._runner(role oid) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := 'pg_temp.datasync_as_' || role;
    signature text := name || '(statement text, parameter text, path text)';
    holder text;
BEGIN
    -- A role that has the owner's rights gains nothing by them.
    IF pg_has_role(role, quote_ident(current_user)::regrole, 'USAGE') THEN
        RETURN 'datasync._run';
    ELSIF EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(name || '(text, text, text)') AND proowner = role AND prosecdef) THEN
        RETURN name;
    ELSIF NOT datasync._may_act_as(role) THEN
        RAISE 'role %, which installed datasync, may not run SQL as %. To let it: GRANT % TO %;',
            quote_ident(current_user), role::regrole, role::regrole, quote_ident(current_user) USING ERRCODE = 'insufficient_privilege';
    ELSIF NOT has_database_privilege(role, current_database(), 'TEMP') THEN
        RAISE 'role % needs a temporary function. To let it have one: GRANT TEMP ON DATABASE % TO %;',
            role::regrole, quote_ident(current_database()), role::regrole USING ERRCODE = 'insufficient_privilege';
    END IF;
    EXECUTE format('CREATE FUNCTION %s RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
                   signature, (SELECT prosrc FROM pg_proc WHERE oid = 'datasync._run'::regproc));
    FOR holder IN
        SELECT 'PUBLIC' UNION SELECT grantee::regrole::text FROM pg_proc, aclexplode(proacl)
        WHERE oid = to_regprocedure(name || '(text, text, text)') AND grantee NOT IN (0, proowner)
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', signature, holder);
    END LOOP;
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', signature, role::regrole);
    RETURN name;
END $$;
COMMENT ON FUNCTION datasync._runner IS 'Internal: the name of a function like _run that has a role''s rights, made if need be';

CREATE OR REPLACE FUNCTION datasync._run_as(role oid, statement text, parameter text, path text) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('SELECT %s($1, $2, $3)', datasync._runner(role)) INTO result USING statement, parameter, path;
    RETURN result;
END $$;
COMMENT ON FUNCTION datasync._run_as IS 'Internal: runs SQL with a role''s rights, and gives the first value of its last statement';
