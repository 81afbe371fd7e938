-- Drops the views that read a column or a table, and those that read them, runs the steps, and makes the views again.
-- ddl.rs declares the constants. Whatever couldn't be made again as it was fails the whole.
    views oid[];
    drops text[];
    makes text[];
    later text[];
    statement text;
BEGIN
    EXECUTE format('LOCK TABLE %s', subject);
    views := ARRAY(
        WITH RECURSIVE reader (oid, depth) AS (
            SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
            WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = subject::regclass AND deptype = 'n'
              AND (subject_column IS NULL OR refobjsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = refobjid AND attname = subject_column))
          UNION
            SELECT ev_class, depth + 1 FROM reader JOIN pg_depend ON refobjid = reader.oid JOIN pg_rewrite r ON r.oid = objid
            WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_class <> reader.oid AND depth < 100)
        SELECT oid FROM reader GROUP BY oid ORDER BY max(depth), oid);
    SELECT pg_describe_object('pg_class'::regclass, oid, 0) INTO statement FROM pg_class c
    WHERE oid = ANY (views) AND (
        relkind <> 'v' OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid) OR EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid)
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
        OR EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = c.oid));
    IF FOUND THEN
        RAISE dependent_objects_still_exist USING MESSAGE =
            format('%s cannot be made again, as it is more than a query: it is materialized, or has a trigger, a rule, a default or a label', statement);
    END IF;

    SELECT array_agg(format('DROP VIEW %s', v::regclass) ORDER BY n DESC),
           array_agg(format('CREATE VIEW %s %s AS %s', v::regclass, 'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(v)) ORDER BY n)
           || array_agg(format('ALTER VIEW %s OWNER TO %s', v::regclass, relowner::regrole))
    INTO drops, makes FROM unnest(views) WITH ORDINALITY o (v, n) JOIN pg_class c ON c.oid = v;
    later := ARRAY(
        SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', v::regclass,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT oid, NULL::name, relacl FROM pg_class UNION ALL SELECT attrelid, attname, attacl FROM pg_attribute) held (v, name, acl),
             aclexplode(acl)
        WHERE v = ANY (views)
        UNION ALL
        SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || objoid::regclass || '.' || quote_ident(attname), 'VIEW ' || objoid::regclass), description)
        FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
        WHERE classoid = 'pg_class'::regclass AND objoid = ANY (views));
    DECLARE
        names text[] := views::regclass[];
    BEGIN
        FOREACH statement IN ARRAY drops || steps || makes LOOP
            EXECUTE statement;
        END LOOP;
        -- Default privileges may have given the new views more than the old ones had.
        FOREACH statement IN ARRAY ARRAY(
            SELECT format('REVOKE ALL ON %s FROM %s', c.oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM pg_class c, aclexplode(relacl) WHERE c.oid = ANY (names::regclass[]) AND grantee <> relowner) || later
        LOOP
            EXECUTE statement;
        END LOOP;
    END;
END
