-- Who is calling, and what they may sync.
--
-- The API runs with its owner's rights, so it checks the caller's itself. A sync that no superuser made has an owner,
-- who must be able to read every table in it for as long as it runs: tables join a sync without anyone's call.
--
-- What runs for each table is in PL/pgSQL, as a function in SQL is planned again for each statement that calls it.

-- Where the server runs one role's code in another's session, as for an index's expression, the session's role says
-- nothing about who is calling. The server refuses UNLISTEN in just those places.
CREATE OR REPLACE FUNCTION datasync._refuse_restricted() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UNLISTEN datasync_unused;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE 'cannot call datasync within a security-restricted operation' USING ERRCODE = 'insufficient_privilege';
END $$;
COMMENT ON FUNCTION datasync._refuse_restricted IS 'Internal: refuses a call from code that the server runs for another role';

CREATE OR REPLACE FUNCTION datasync._caller() RETURNS oid LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._refuse_restricted();
    RETURN quote_ident(datasync._role())::regrole;
END $$;
COMMENT ON FUNCTION datasync._caller IS 'Internal: the role whose rights a call of the API is held to';

-- It is called with the rights of the catalog's owner. Publishing a table and setting its identity take its ownership.
CREATE OR REPLACE FUNCTION datasync._unowned(relation oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN (
        WITH RECURSIVE down (oid) AS (
            SELECT relation UNION SELECT inhrelid FROM down JOIN pg_partitioned_table ON partrelid = down.oid JOIN pg_inherits ON inhparent = down.oid)
        SELECT format('GRANT %s TO %I;', relowner::regrole, current_user) FROM down JOIN pg_class USING (oid)
        WHERE datasync._level() <> 'library' AND relkind <> 'f' AND NOT pg_has_role(relowner, 'USAGE') LIMIT 1);
END $$;
COMMENT ON FUNCTION datasync._unowned IS 'Internal: the statement that would let datasync publish a table, unless it may';

CREATE OR REPLACE FUNCTION datasync._unreadable(reader oid, relation oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN (
        SELECT CASE
            WHEN NOT has_schema_privilege(r.oid, relnamespace, 'USAGE') THEN
                format('GRANT USAGE ON SCHEMA %I TO %I; GRANT SELECT ON %1$I.%3$I TO %2$I;', nspname, rolname, relname)
            WHEN NOT has_table_privilege(r.oid, c.oid, 'SELECT') THEN format('GRANT SELECT ON %I.%I TO %I;', nspname, relname, rolname)
            WHEN relrowsecurity AND NOT (rolsuper OR rolbypassrls) AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))
                THEN format('ALTER ROLE %I BYPASSRLS;', rolname) END
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, pg_roles r WHERE c.oid = relation AND r.oid = reader);
END $$;
COMMENT ON FUNCTION datasync._unreadable IS 'Internal: the statement that would let a role read every row of a table, unless it may';

CREATE OR REPLACE FUNCTION datasync._may_see(relation oid) RETURNS boolean LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT rolsuper OR EXISTS (SELECT FROM pg_class WHERE oid = relation) AND datasync._unreadable(r.oid, relation) IS NULL
    FROM pg_roles r WHERE rolname = current_user;
END;
COMMENT ON FUNCTION datasync._may_see IS 'Internal: whether a view may show values of a table to its reader';

CREATE OR REPLACE FUNCTION datasync._check_reader(reader oid, relation oid) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fix text := datasync._unreadable(reader, relation);
BEGIN
    IF fix IS NOT NULL THEN
        RAISE 'permission denied for table %', relation::regclass USING ERRCODE = 'insufficient_privilege', HINT = fix,
            DETAIL = format('Role %s may not read all its rows, so it cannot sync them.', reader::regrole);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_reader IS 'Internal: refuses a table that a role may not read in full';

CREATE OR REPLACE FUNCTION datasync._owner(sync datasync.sync) RETURNS oid LANGUAGE sql STABLE
RETURN to_regrole(quote_ident(sync.owner))::oid;
COMMENT ON FUNCTION datasync._owner IS 'Internal: a sync''s owner, if it has one that still exists';

CREATE OR REPLACE FUNCTION datasync._give(sync_id integer, owner oid) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT datasync._check_reader(r, m.relid) FROM datasync._sync_table m, unnest(ARRAY[datasync._caller(), owner]) r
    WHERE m.sync_id = _give.sync_id AND NOT m.removed;
    UPDATE datasync.sync SET owner = (SELECT rolname FROM pg_roles WHERE oid = _give.owner AND NOT rolsuper) WHERE id = sync_id;
END;
COMMENT ON FUNCTION datasync._give IS 'Internal: gives a sync to a role that may read its tables';

CREATE OR REPLACE FUNCTION datasync._answer_for(sync datasync.sync) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT datasync._give(sync.id, CASE WHEN pg_has_role(r.oid, datasync._owner(sync), 'MEMBER') THEN datasync._owner(sync) ELSE r.oid END)
    FROM pg_roles r WHERE r.oid = datasync._caller() AND NOT rolsuper;
END;
COMMENT ON FUNCTION datasync._answer_for IS 'Internal: makes the caller the owner of a sync whose reach they change, unless they act for its owner';

CREATE OR REPLACE FUNCTION datasync._rights_fault(sync_id integer, relation oid DEFAULT NULL) RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN (
        SELECT CASE
            WHEN s.owner IS NOT NULL AND datasync._owner(s) IS NULL THEN
                format('the sync''s owner %I does not exist. Give it another: SELECT datasync.alter_sync(%L, owner => current_user);', s.owner, s.name)
            WHEN datasync._unowned(relation) IS NOT NULL THEN
                format('role %I, which installed datasync, may not publish %s. To let it: %s', current_user, relation::regclass, datasync._unowned(relation))
            ELSE (SELECT format('%s %s may not read all rows of %s. To let it: %s', who, reader::regrole, relid::regclass, fix)
                  FROM (SELECT 'the sync''s owner', datasync._owner(s), t.relid FROM datasync.table_plan t
                        WHERE s.owner IS NOT NULL AND relation IS NULL AND t.sync_id = s.id AND t.state = 'carried'
                          AND NOT (SELECT removed FROM datasync.sync_table WHERE id = t.table_id)
                        UNION ALL SELECT 'the sync''s owner', datasync._owner(s), relation
                        UNION ALL SELECT 'the sidecar''s role', datasync._caller(), relation) r (who, reader, relid),
                       datasync._unreadable(reader, relid) fix
                  WHERE fix IS NOT NULL LIMIT 1) END
        FROM datasync.sync s WHERE s.id = _rights_fault.sync_id);
END $$;
COMMENT ON FUNCTION datasync._rights_fault IS 'Internal: why a sync may not carry its tables, or the sidecar may not copy one';

-- The sidecar runs a backfill's condition with its own rights, so nobody else's code may be in it. The tree is the
-- server's printout of the parsed condition, in which a constant is a list of numbers.
CREATE OR REPLACE FUNCTION datasync._check_condition(tree text) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    culprit text;
BEGIN
    WITH named AS (SELECT m[1] AS field, unnest(string_to_array(m[2], ' '))::oid AS oid
                   FROM regexp_matches(tree, ':(funcid|opnos?|consttype|resulttype|array_typeid|row_typeid) (?:\(o )?(\d+(?: \d+)*)', 'g') m)
    SELECT 'function ' || p.oid::regprocedure INTO culprit FROM pg_proc p
    WHERE p.oid IN (SELECT oid FROM named WHERE field = 'funcid'
                    UNION SELECT oprcode FROM named JOIN pg_operator USING (oid) WHERE field LIKE 'opno%')
      AND NOT CASE WHEN p.oid >= 16384 THEN provolatile = 'i' AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
                   ELSE provolatile = 'i' OR proname NOT LIKE 'pg\_%' AND EXISTS (
                       SELECT FROM pg_type WHERE oid = ANY (proargtypes::oid[] || prorettype) AND typcategory IN ('D', 'T')) END
    UNION ALL
    SELECT 'type ' || t.oid::regtype FROM named JOIN pg_type t USING (oid) LEFT JOIN pg_type e ON e.typarray = t.oid
    WHERE field LIKE '%type%' AND t.oid >= 16384 AND coalesce(e.typtype, t.typtype) NOT IN ('b', 'e');
    IF FOUND AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = datasync._caller()) THEN
        RAISE 'only a superuser may use % in where_clause', culprit USING ERRCODE = 'insufficient_privilege',
            HINT = 'Compare columns with constants, with immutable built-in functions or those of dates and times.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_condition IS 'Internal: refuses a condition through which its author could act as the sidecar';

CREATE OR REPLACE FUNCTION datasync._readable_table(sync datasync.sync, table_name text) RETURNS datasync._sync_table LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    synced_table datasync._sync_table := datasync._find_table(sync, table_name);
BEGIN
    PERFORM datasync._check_reader(datasync._caller(), synced_table.relid);
    RETURN synced_table;
END $$;
COMMENT ON FUNCTION datasync._readable_table IS 'Internal: finds a table of a sync that the caller may read';
