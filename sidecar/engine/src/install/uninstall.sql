-- Drops all that `datasync install` has made. The tables that a sync to this database keeps in the same schema stay.
DO $$
DECLARE
    ours oid[] := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = 'datasync'::regnamespace AND relkind IN ('r', 'v', 'S')
                           AND relname NOT IN ('checkpoint', 'writers'));
    functions oid[] := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = 'datasync'::regnamespace);
    dependents text;
    statement text;
BEGIN
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, 0), ', ') INTO dependents FROM pg_depend
    WHERE deptype = 'n' AND classid <> 'pg_event_trigger'::regclass AND (pg_identify_object_as_address(classid, objid, 0)).object_names[1] !~ '^datasync($|\.)'
      AND CASE refclassid WHEN 'pg_class'::regclass THEN refobjid = ANY (ours) WHEN 'pg_proc'::regclass THEN refobjid = ANY (functions)
                          WHEN 'pg_type'::regclass THEN refobjid IN (SELECT reltype FROM pg_class WHERE oid = ANY (ours)) END;
    IF dependents IS NOT NULL THEN
        RAISE 'other objects depend on datasync: %', dependents USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Drop them first.';
    ELSIF current_setting('datasync.only_checking', true) = 'on' THEN
        RETURN;
    END IF;

    PERFORM set_config('datasync.mending', 'on', true);
    FOREACH statement IN ARRAY ARRAY(
        SELECT format('DROP ROUTINE IF EXISTS datasync.%I CASCADE', proname) FROM pg_proc WHERE oid = ANY (functions) AND prorettype = 'event_trigger'::regtype
        UNION ALL SELECT format('DROP ROUTINE IF EXISTS datasync.%I CASCADE', proname) FROM pg_proc WHERE oid = ANY (functions)
        UNION ALL SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE 'SEQUENCE' END, oid::regclass)
                  FROM pg_class WHERE oid = ANY (ours))
    LOOP
        EXECUTE statement;
    END LOOP;
    IF EXISTS (SELECT FROM pg_class WHERE relnamespace = 'datasync'::regnamespace) THEN
        REVOKE ALL ON SCHEMA datasync FROM datasync_monitor, pg_database_owner;
        COMMENT ON SCHEMA datasync IS NULL;
    ELSE
        DROP SCHEMA datasync;
    END IF;

    BEGIN
        DROP ROLE datasync_monitor, datasync_approver, datasync_admin, datasync_sidecar;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
        -- Another database uses them, or another role has made them.
        NULL;
    END;
END $$
