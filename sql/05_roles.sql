-- The roles. They belong to the cluster, so another database may have made them, and this role may not be let alter them.

DO $$
DECLARE
    wanted record;
BEGIN
    -- Whoever can add to the schema could have the functions in it call theirs.
    IF EXISTS (SELECT FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = 'datasync' AND NOT rolsuper AND rolname <> current_user) THEN
        RAISE 'schema datasync is not a superuser''s, nor yours' USING ERRCODE = 'insufficient_privilege',
            HINT = 'Check what it holds, and then: ALTER SCHEMA datasync OWNER TO CURRENT_USER;';
    END IF;
    FOR wanted IN SELECT * FROM (VALUES
        ('datasync_monitor', NULL, 'Reads the views of datasync'),
        ('datasync_approver', 'datasync_monitor', 'Decides schema changes, and monitors'),
        ('datasync_admin', 'datasync_approver', 'Defines and runs syncs of the tables that it may read, and decides'),
        ('datasync_sidecar', 'datasync_monitor', 'For the role that the sidecar logs in as, which also needs REPLICATION and SELECT')
    ) r (name, parent, purpose) LOOP
        IF to_regrole(wanted.name) IS NULL THEN
            EXECUTE format('CREATE ROLE %I; COMMENT ON ROLE %1$I IS %L', wanted.name, wanted.purpose);
        END IF;
        IF NOT pg_has_role(wanted.name, wanted.parent, 'USAGE') THEN
            EXECUTE format('GRANT %I TO %I', wanted.parent, wanted.name);
        END IF;
    END LOOP;
END $$;
