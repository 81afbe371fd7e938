-- The role that installs is the first to define syncs and to run a sidecar.

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{datasync_admin, datasync_sidecar}'::text[] LOOP
        IF NOT pg_has_role(name, 'USAGE') THEN
            EXECUTE format('GRANT %I TO %I', name, current_user);
        END IF;
    END LOOP;
END $$;
