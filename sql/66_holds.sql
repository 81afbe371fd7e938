-- Holding a table, so that its trouble neither stops the others nor keeps WAL.

CREATE OR REPLACE FUNCTION datasync._add_hold(sync_id integer, table_id integer, cause text, detail text, not_before pg_lsn) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.hold AS h (table_id, sync_id, cause, detail, not_before, keys)
    SELECT _add_hold.table_id, _add_hold.sync_id, _add_hold.cause, _add_hold.detail, _add_hold.not_before, count(*)
    FROM datasync.held_key k WHERE k.table_id = _add_hold.table_id
    ON CONFLICT ON CONSTRAINT hold_pkey DO UPDATE SET not_before = least(h.not_before, excluded.not_before),
        cause = CASE h.cause WHEN 'person' THEN h.cause ELSE excluded.cause END, detail = coalesce(excluded.detail, h.detail);
END;
COMMENT ON FUNCTION datasync._add_hold IS 'Internal: holds a table from a position on. A person''s hold stays theirs';

CREATE OR REPLACE FUNCTION datasync._go_on_without(sync_id integer, table_id integer) RETURNS void LANGUAGE sql BEGIN ATOMIC
    UPDATE datasync.sync_state t SET state = 'starting', detail = NULL FROM datasync.progress p
    WHERE t.sync_id = _go_on_without.sync_id AND p.sync_id = t.sync_id AND state = 'failed' AND failed_table = table_id;
END;
COMMENT ON FUNCTION datasync._go_on_without IS 'Internal: starts a sync again if it has failed for a table that is held now';

-- To catch up, a table may have to be read again in full, and rows that it retains can't then be told from deleted ones.
CREATE OR REPLACE FUNCTION datasync._hold_blocking(sync_id integer, table_ids integer[], cause text, detail text, is_urgent boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
#variable_conflict use_variable
DECLARE
    s datasync.sync := (SELECT y FROM datasync.sync y WHERE y.id = sync_id);
    slot datasync._slot := (SELECT r FROM datasync._slot r WHERE r.sync_id = sync_id);
    wal_limit bigint := least(slot.retained + slot.safe_wal_size, s.max_retained_wal);
    is_due boolean := s.hold_after IS NOT NULL AND slot.retained >= least(s.hold_after, wal_limit * 0.8);
    ours integer[] := ARRAY(SELECT t.id FROM datasync.sync_table t WHERE t.id = ANY (table_ids) AND t.sync_id = sync_id AND NOT removed);
    -- The stream is blocked before a person's hold has begun, or it has failed as the table was being released.
    chosen integer[] := ARRAY(SELECT h.table_id FROM datasync.hold h
                              WHERE h.table_id = ANY (ours) AND (h.not_before > '0/0' OR cause = 'failure' AND h.cause = 'change'));
    others integer[] := ARRAY(SELECT unnest(ours) EXCEPT SELECT h.table_id FROM datasync.hold h);
BEGIN
    IF EXISTS (SELECT FROM unnest(others) id WHERE datasync._mode(id) = 'append') THEN
        -- Its versions would be lost.
        NULL;
    ELSIF is_urgent OR is_due AND NOT EXISTS (SELECT FROM unnest(others) id WHERE datasync._retains(id) OR datasync._mode(id) = 'soft_delete') THEN
        chosen := chosen || others;
    END IF;
    PERFORM datasync._add_hold(sync_id, m.id, cause, detail, '0/0'), datasync._go_on_without(sync_id, m.id),
            datasync._audit(s.name, 'hold_table', jsonb_build_object('table_name', m.name, 'cause', cause))
    FROM datasync._sync_table m WHERE m.id = ANY (chosen) AND cause IN ('change', 'failure');
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
COMMENT ON FUNCTION datasync._hold_blocking IS 'Internal: holds the tables that a sync is parked or has failed for, if that is due. Says whether it did';

CREATE OR REPLACE FUNCTION datasync._set_hold_detail(sync_id integer, table_id integer, detail text) RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    UPDATE datasync.hold h SET detail = _set_hold_detail.detail
    WHERE (h.sync_id, h.table_id) = (_set_hold_detail.sync_id, _set_hold_detail.table_id) AND cause = 'change'
      AND h.detail IS DISTINCT FROM _set_hold_detail.detail;
END;
COMMENT ON FUNCTION datasync._set_hold_detail IS 'Internal: says what a table that is held for a change waits for';

CREATE OR REPLACE FUNCTION datasync._note_keys(sync_id integer, table_id integer, keys json, most bigint) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    added bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM datasync.hold h WHERE (h.sync_id, h.table_id) = (sync_id, table_id) AND NOT has_overflowed) THEN
        RETURN;
    END IF;
    WITH noted AS (
        INSERT INTO datasync.held_key AS k SELECT table_id, n.* FROM json_to_recordset(keys) n (key text[], deleted boolean)
        ON CONFLICT ON CONSTRAINT held_key_pkey DO UPDATE SET deleted = true WHERE excluded.deleted AND NOT k.deleted RETURNING k.xmax)
    SELECT count(*) FILTER (WHERE xmax = 0) INTO added FROM noted;
    UPDATE datasync.hold h SET has_writes = true, keys = h.keys + added, has_overflowed = keys IS NULL OR h.keys + added > most
    WHERE h.table_id = table_id AND (added > 0 OR keys IS NULL OR NOT has_writes);
END $$;
COMMENT ON FUNCTION datasync._note_keys IS 'Internal: notes the keys that have changed in a held table. NULL stands for keys that cannot be noted';

CREATE OR REPLACE FUNCTION datasync._forget_keys(table_ids integer[]) RETURNS void LANGUAGE sql BEGIN ATOMIC
    DELETE FROM datasync.held_key WHERE table_id = ANY (table_ids);
    UPDATE datasync.hold SET has_writes = false, keys = 0, has_overflowed = false WHERE table_id = ANY (table_ids);
END;
COMMENT ON FUNCTION datasync._forget_keys IS 'Internal: forgets which rows of some tables have changed, as they are all read anyway or not at all';

CREATE OR REPLACE FUNCTION datasync._finish_holds(sync_id integer, number bigint, steps jsonb, released integer[], ended integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE datasync.hold h SET steps = n.steps, shape_id = greatest(h.shape_id, n.shape_id)
    FROM jsonb_to_recordset(steps) n (table_id integer, steps jsonb, shape_id bigint) WHERE h.table_id = n.table_id AND h.sync_id = sync_id;
    UPDATE datasync.change c SET deferred = number FROM jsonb_to_recordset(steps) n (change_ids bigint[])
    WHERE c.id = ANY (n.change_ids) AND c.deferred IS NULL;

    -- The job that the plan queues reads the keys that one from an earlier hold has left, too.
    DELETE FROM datasync.job j USING datasync.hold h
    WHERE h.table_id = ANY (released) AND has_writes AND j.table_id = h.table_id AND kind = 'catch_up' AND state IN ('queued', 'running');
    PERFORM datasync._forget_keys(ended || ARRAY(SELECT table_id FROM datasync.hold WHERE table_id = ANY (released) AND has_overflowed));
    UPDATE datasync.held_key SET deleted = false WHERE table_id = ANY (released) AND deleted;
    DELETE FROM datasync.hold WHERE table_id = ANY (released) AND cause = 'change';
    -- A person has held it again meanwhile.
    UPDATE datasync.hold SET has_writes = false WHERE table_id = ANY (released);
END $$;
COMMENT ON FUNCTION datasync._finish_holds IS 'Internal: stores what a plan does to the held tables. Those that have ended are no longer carried as they were';

CREATE OR REPLACE FUNCTION datasync.hold_table(sync text, table_name text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._find_table(s, table_name);
BEGIN
    PERFORM datasync._check_started(s), datasync._touch(s.id);
    IF datasync._mode(synced_table.id) = 'append' THEN
        RAISE 'table % is in append mode, and cannot be held', synced_table.name USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'The versions that it gets meanwhile would be lost. A sync that is stopped keeps them in the WAL.',
            HINT = format('SELECT datasync.stop(%L);', sync);
    END IF;
    PERFORM datasync._add_hold(s.id, synced_table.id, 'person', NULL, pg_current_wal_insert_lsn()), datasync._go_on_without(s.id, synced_table.id);
    PERFORM datasync._audit(sync, 'hold_table', jsonb_build_object('table_name', synced_table.name));
END $$;
COMMENT ON FUNCTION datasync.hold_table IS
    'Keeps a table at the target as it is until release_table, while the rest of the sync goes on and keeps no WAL for it';

CREATE OR REPLACE FUNCTION datasync.release_table(sync text, table_name text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._find_table(s, table_name);
BEGIN
    PERFORM datasync._touch(s.id);
    UPDATE datasync.hold SET cause = 'change', detail = CASE cause WHEN 'change' THEN detail END WHERE table_id = synced_table.id;
    IF NOT FOUND THEN
        RAISE 'table % is not held by sync "%"', synced_table.name, sync USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'TABLE datasync.tables;';
    END IF;
    DELETE FROM datasync.row_error WHERE table_id = synced_table.id;
    UPDATE datasync.change SET obstacle = NULL WHERE sync_id = s.id AND table_id = synced_table.id AND open AND obstacle IS NOT NULL;
    PERFORM datasync._audit(sync, 'release_table', jsonb_build_object('table_name', synced_table.name));
END $$;
COMMENT ON FUNCTION datasync.release_table IS 'Lets a held table catch up, as soon as its changes may pass';
