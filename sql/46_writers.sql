-- Which sync writes a target table. The target has the record, and the sidecar keeps it: see writers/ in the engine.

CREATE OR REPLACE FUNCTION datasync.take_over(sync text, table_name text, confirm boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    PERFORM datasync._check_present(s, synced_table);
    IF confirm IS NOT TRUE THEN
        RAISE 'taking a target table over stops any other sync from writing it, and needs confirm => true'
            USING ERRCODE = 'invalid_parameter_value', DETAIL = 'Its rows that have the key of one of this table''s are written over.',
                  HINT = format('SELECT datasync.take_over(%L, %L, confirm => true);', sync, table_name);
    END IF;
    PERFORM datasync._touch(s.id);
    UPDATE datasync.sync_table SET takes_over = true WHERE id = synced_table.id;
    PERFORM datasync._audit(sync, 'take_over', jsonb_build_object('table_name', synced_table.name));
END $$;
COMMENT ON FUNCTION datasync.take_over IS 'Makes a sync the one writer of a table''s target, in place of any other';

CREATE OR REPLACE FUNCTION datasync._taken_over(sync_id integer, table_ids integer[]) RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    UPDATE datasync.sync_table t SET takes_over = false WHERE t.sync_id = _taken_over.sync_id AND id = ANY (table_ids);
END;
COMMENT ON FUNCTION datasync._taken_over IS 'Internal: notes that the sidecar has done what take_over asked';

-- A sink's role has made the table, so nothing is read that could run its code.
CREATE OR REPLACE FUNCTION datasync._writers() RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                   WHERE c.oid = to_regclass('datasync.writers') AND relkind = 'r' AND NOT relhasindex AND has_table_privilege(c.oid, 'SELECT')
                     AND attname = 'body' AND atttypid = 'json'::regtype AND attgenerated = '') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT body::text FROM ONLY datasync.writers LIMIT 1);
END $$;
COMMENT ON FUNCTION datasync._writers IS 'Internal: the record of the syncs that write to this database, if it is a target too';
