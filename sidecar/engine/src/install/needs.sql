-- What this server and role lack for an installation without the library, each with whether that rules one out.
WITH me AS (
    SELECT *, quote_ident(rolname) AS name, to_regrole('rds_replication') IS NOT NULL AS is_amazon FROM pg_roles WHERE rolname = current_user),
roles AS (
    SELECT r.name, to_regrole(r.name) AS oid FROM unnest('{datasync_monitor, datasync_approver, datasync_admin, datasync_sidecar}'::text[]) r (name))
SELECT is_fatal, problem, fix FROM me, LATERAL (VALUES
    (current_setting('server_version_num')::integer < 140000, true,
     format('the server is of version %s, and 14 is the oldest that works', current_setting('server_version')), 'Upgrade it.'),
    (pg_is_in_recovery(), true, 'the server is a standby', 'Connect to the primary.'),
    (NOT has_database_privilege(current_database(), 'CREATE'), true, format('role %s may not create a schema or a publication', name),
     format('GRANT CREATE ON DATABASE %I TO %s;', current_database(), name)),
    (NOT (rolsuper OR rolreplication OR pg_has_role(to_regrole('rds_replication'), 'MEMBER') IS TRUE), true, format('role %s may not replicate', name),
     format(CASE WHEN is_amazon THEN 'GRANT rds_replication TO %s;' ELSE 'ALTER ROLE %s REPLICATION;' END, name)),
    (NOT (rolsuper OR rolcreaterole) AND EXISTS (SELECT FROM roles WHERE oid IS NULL), true, format('role %s may not create the roles of datasync', name),
     format('ALTER ROLE %s CREATEROLE;', name)),
    (NOT rolsuper AND EXISTS (
         SELECT FROM roles r WHERE r.name IN ('datasync_admin', 'datasync_sidecar') AND NOT pg_has_role(r.oid, 'USAGE')
            AND NOT pg_has_role(r.oid, 'MEMBER WITH ADMIN OPTION') AND NOT (rolcreaterole AND current_setting('server_version_num')::integer < 160000)),
     true, format('the roles of datasync exist, and role %s may not join them', name), format('GRANT datasync_admin, datasync_sidecar TO %s;', name)),
    (current_setting('wal_level') <> 'logical', false, format('wal_level is %s, so no sync can start', current_setting('wal_level')),
     CASE WHEN is_amazon THEN 'Set rds.logical_replication to 1 in the parameter group, and reboot.'
          ELSE 'Turn logical replication on in the provider''s settings, or restart the server after: ALTER SYSTEM SET wal_level = logical;' END),
    ((SELECT count(*) FROM pg_replication_slots WHERE slot_name NOT LIKE 'datasync\_%') >= current_setting('max_replication_slots')::integer, false,
     'no replication slot is free, so no sync can start', 'Drop an unused slot, or raise max_replication_slots.'),
    (current_setting('max_wal_senders') = '0', false, 'max_wal_senders is 0, so no sync can start', 'Raise it.'),
    (NOT pg_has_role('pg_signal_backend', 'USAGE'), false,
     format('role %s may not end other roles'' sessions, so the sidecar must log in as %1$s', name), format('GRANT pg_signal_backend TO %s;', name)),
    (NOT has_function_privilege('pg_control_system()', 'EXECUTE'), false,
     'the cluster''s identifier is hidden, so a dump that is restored to another cluster is told from this database by its OIDs alone',
     format('Before the first sync: GRANT EXECUTE ON FUNCTION pg_control_system() TO %s;', name))
) need (is_lacking, is_fatal, problem, fix)
WHERE is_lacking
UNION ALL
SELECT false, format('role %s may not publish the tables of %s, such as %s', name, relowner::regrole, min(c.oid::regclass::text)),
       format('To sync them: GRANT %s TO %s;', relowner::regrole, name)
FROM me, pg_class c
WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT pg_has_role(relowner, 'USAGE')
  AND has_schema_privilege(relnamespace, 'USAGE') AND relnamespace::regnamespace::text <> 'datasync'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
GROUP BY name, relowner
