-- What pg_dump keeps: settings, mappings and history. It keeps no secret, and no value from a table.

DO $$
DECLARE
    name text;
BEGIN
    -- Each call updates the extension's row, so it needs a statement to itself.
    FOREACH name IN ARRAY '{defaults, sync, sync_state, progress, sync_schema, sync_table, former_name, shape, change, plan, table_plan,
                            claim, target, hold, audit_entry, alert, sync_id_seq, sync_table_id_seq, shape_id_seq, change_id_seq, job_id_seq,
                            audit_entry_id_seq, alert_id_seq, edit}'::text[] LOOP
        PERFORM pg_extension_config_dump(format('datasync.%I', name)::regclass, CASE name WHEN 'alert' THEN 'WHERE NOT dropped' ELSE '' END);
    END LOOP;
END $$;

SELECT set_config('datasync.dumped', ARRAY(
    SELECT relname FROM pg_extension, pg_class c WHERE extname = 'datasync' AND c.oid = ANY (extconfig))::text, true);
