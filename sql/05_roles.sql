-- The roles. They belong to the cluster, so another database may have made them, and they outlast the extension.

DO $$
DECLARE
    name text;
BEGIN
    -- Whoever can add to the schema could have the functions in it call theirs.
    IF EXISTS (SELECT FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = 'datasync' AND NOT rolsuper) THEN
        RAISE 'schema datasync is not a superuser''s' USING ERRCODE = 'insufficient_privilege',
            HINT = 'Check what it holds, and then: ALTER SCHEMA datasync OWNER TO CURRENT_USER;';
    END IF;
    FOREACH name IN ARRAY '{datasync_monitor, datasync_approver, datasync_admin, datasync_sidecar}'::text[] LOOP
        IF to_regrole(name) IS NULL THEN
            EXECUTE format('CREATE ROLE %I', name);
        END IF;
    END LOOP;
END $$;

GRANT datasync_monitor TO datasync_approver, datasync_sidecar;
GRANT datasync_approver TO datasync_admin;
COMMENT ON ROLE datasync_monitor IS 'Reads the views of datasync';
COMMENT ON ROLE datasync_approver IS 'Decides schema changes, and monitors';
COMMENT ON ROLE datasync_admin IS 'Defines and runs syncs of the tables that it may read, and decides';
COMMENT ON ROLE datasync_sidecar IS 'For the role that the sidecar logs in as, which also needs REPLICATION and SELECT';
