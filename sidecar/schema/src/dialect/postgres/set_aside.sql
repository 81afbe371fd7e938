-- Sets a column or a table aside, unless that has been done. A new successor gets its owner, grants and row-level security.
-- ddl.rs declares the constants.
    old oid := to_regclass(subject);
    readers text;
    access text[];
    statement text;
BEGIN
    IF to_regclass(aside) IS NOT NULL AND (aside_column IS NULL OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = old AND attname = aside_column)) THEN
        RETURN;
    END IF;
    EXECUTE format('LOCK TABLE %s', subject);
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, 0), ', ') INTO readers FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = old AND deptype = 'n'
      AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass, 'pg_policy'::regclass)
      AND CASE WHEN subject_column IS NULL THEN classid <> 'pg_policy'::regclass OR objid NOT IN (SELECT oid FROM pg_policy WHERE polrelid = old)
               ELSE refobjsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = old AND attname = subject_column) END;
    IF readers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING MESSAGE = format('%s would go on reading what is set aside', readers);
    END IF;

    access := ARRAY(
        SELECT format('ALTER TABLE %s OWNER TO %s', subject, relowner::regrole)
               || CASE WHEN relrowsecurity THEN ', ENABLE ROW LEVEL SECURITY' ELSE '' END
               || CASE WHEN relforcerowsecurity THEN ', FORCE ROW LEVEL SECURITY' ELSE '' END
        FROM pg_class WHERE oid = old AND subject_column IS NULL)
    || ARRAY(
        SELECT concat(format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, subject,
                             CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                             CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                             (SELECT string_agg(CASE r WHEN 0 THEN 'PUBLIC' ELSE r::regrole::text END, ', ') FROM unnest(polroles) r)),
                      ' USING (' || pg_get_expr(polqual, old) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, old) || ')')
        FROM pg_policy WHERE polrelid = old AND subject_column IS NULL);
    FOREACH statement IN ARRAY steps LOOP
        EXECUTE statement;
    END LOOP;
    IF NOT has_new_successor THEN
        RETURN;
    END IF;
    FOREACH statement IN ARRAY access LOOP
        EXECUTE statement;
    END LOOP;
    -- Default privileges may have given the new table more than the old one had.
    FOREACH statement IN ARRAY ARRAY(
        SELECT format('REVOKE ALL ON %s FROM %s', subject, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_class c, aclexplode(relacl) WHERE c.oid = subject::regclass AND subject_column IS NULL AND grantee <> relowner)
    || ARRAY(
        SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', subject,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT NULL::name, relacl FROM pg_class WHERE oid = old AND subject_column IS NULL
              UNION ALL
              SELECT n.attname, o.attacl FROM pg_attribute o JOIN pg_attribute n ON n.attname = coalesce(subject_column, o.attname)
              WHERE o.attrelid = old AND n.attrelid = subject::regclass AND o.attname = coalesce(aside_column, o.attname)
                AND NOT n.attisdropped) held (name, acl), aclexplode(acl))
    LOOP
        EXECUTE statement;
    END LOOP;
END
