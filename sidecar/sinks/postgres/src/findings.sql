-- What the sink's role would run into in the tables $1, if it is a replica ($2) or not, which the statement $3 mends.
-- One JSON object, keyed by OID.
SELECT coalesce(json_object_agg(oid, findings), '{}')::text FROM (
    SELECT c.oid, json_agg(json_build_object(
               'severity', severity, 'object', 'target table ' || c.oid::regclass, 'problem', problem, 'fix', fix)) AS findings
    FROM pg_class c, quote_ident(current_user) me,
         LATERAL (SELECT string_agg(DISTINCT quote_ident(conname), ', ') FILTER (WHERE tgenabled = 'O' AND contype = 'f') AS keys,
                         string_agg(DISTINCT quote_ident(tgname), ', ') FILTER (WHERE tgenabled = 'O' AND NOT tgisinternal) AS skipped,
                         string_agg(DISTINCT quote_ident(tgname), ', ') FILTER (WHERE tgenabled IN ('A', 'R') AND NOT tgisinternal) AS fired
                  FROM pg_trigger LEFT JOIN pg_constraint k ON k.oid = tgconstraint WHERE c.relhastriggers AND tgrelid = c.oid) t,
         LATERAL (VALUES
             (NOT (has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
                   AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE')),
              'error', format('role %s may not read and write it', me),
              format('Run this at the target: GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %2$s;',
                     relnamespace::regnamespace, me, c.oid::regclass)),
             (relrowsecurity AND row_security_active(c.oid),
              'error', format('row-level security applies to role %s', me), format('Run this at the target: ALTER ROLE %s BYPASSRLS;', me)),
             (NOT $2 AND coalesce(keys, skipped) IS NOT NULL,
              'error', format('role %s may not skip its foreign keys and triggers: %s', me, concat_ws(', ', keys, skipped)),
              'Run this at the target: ' || $3),
             ($2 AND keys IS NOT NULL,
              'warning', 'these foreign keys neither check nor cascade the rows that the sync writes: ' || keys,
              'Sync the tables at both their ends.'),
             ($2 AND skipped IS NOT NULL,
              'warning', 'these triggers do not fire for the rows that the sync writes: ' || skipped,
              'If one should, enable it at the target with ALTER TABLE ... ENABLE REPLICA TRIGGER.'),
             (fired IS NOT NULL,
              'warning', 'these triggers fire for the rows that the sync writes, and can make them differ: ' || fired,
              'If one should not, reset it at the target with ALTER TABLE ... ENABLE TRIGGER.'),
             (relpersistence = 'u', 'warning', 'it is unlogged, so a crash of the target empties it until it has been read again, and what it retained is lost',
              format('Run this at the target: ALTER TABLE %s SET LOGGED;', c.oid::regclass)),
             ((SELECT EXISTS (SELECT FROM pg_publication WHERE puballtables)),
              'warning', 'a publication of all tables there includes datasync.checkpoint and datasync.writers, and a subscriber that lacks them stops',
              'Create those two tables in each database that subscribes to it.'),
             (NOT pg_has_role(relowner, 'USAGE'),
              'info', format('role %s does not own it, so the sidecar cannot alter it', me),
              format('For evolve_schema, run this at the target: ALTER TABLE %s OWNER TO %s;', c.oid::regclass, me)),
             ((SELECT NOT has_database_privilege(current_database(), 'TEMPORARY') OR NOT has_database_privilege(current_database(), 'CREATE')
                      AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'datasync')),
              'error', format('role %s may not make the checkpoint table or temporary ones', me),
              format('Run this at the target: GRANT CREATE, TEMPORARY ON DATABASE %I TO %s;', current_database(), me))
         ) f (holds, severity, problem, fix)
    WHERE c.oid = ANY ($1::text::oid[]) AND holds GROUP BY c.oid) found
