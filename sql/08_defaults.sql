-- The functions that columns have as defaults.

-- A provider may keep the cluster's identifier to itself.
CREATE OR REPLACE FUNCTION datasync._home() RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cluster numeric := 0;
BEGIN
    IF has_function_privilege('pg_control_system()'::regprocedure::oid, 'EXECUTE') THEN
        cluster := mod((pg_control_system()).system_identifier + 2::numeric ^ 64, 2::numeric ^ 64);
    END IF;
    RETURN format('%s/%s/%s', trunc(cluster), (SELECT oid FROM pg_database WHERE datname = current_database()), to_regclass('datasync.defaults')::oid);
END $$;
COMMENT ON FUNCTION datasync._home IS 'Internal: identifies this very database. A standby has the same, and a restored dump or a copy another';

CREATE OR REPLACE FUNCTION datasync._role() RETURNS text LANGUAGE sql STABLE
RETURN CASE current_setting('role') WHEN 'none' THEN session_user::text ELSE current_setting('role') END;
COMMENT ON FUNCTION datasync._role IS 'Internal: the role that the session acts as';
