-- A sync's slot: whether it still has every change, and giving it up.

-- A copy of the database in the same cluster names the original's slot too.
CREATE OR REPLACE VIEW datasync._slot AS
SELECT s.id AS sync_id, plugin::text, active_pid, confirmed_flush_lsn, wal_status, safe_wal_size,
       pg_wal_lsn_diff(CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END, restart_lsn)::bigint AS retained
FROM datasync.sync s JOIN pg_replication_slots r ON r.slot_name = s.slot_name AND database = current_database();
COMMENT ON VIEW datasync._slot IS 'Internal: each sync''s slot, if this database has it';

CREATE OR REPLACE FUNCTION datasync._timeline() RETURNS integer LANGUAGE sql
RETURN CASE WHEN NOT pg_is_in_recovery() THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer END;
COMMENT ON FUNCTION datasync._timeline IS 'Internal: the server''s timeline, which each promotion changes';

CREATE OR REPLACE FUNCTION datasync._slot_fault(sync_id integer) RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT format('replication slot %s %s, so changes are missing', s.slot_name, cause)
    FROM datasync.sync s JOIN datasync.progress p ON p.sync_id = s.id LEFT JOIN datasync._slot r USING (sync_id),
         LATERAL (SELECT CASE
             WHEN p.released = 'stop' THEN 'was released'
             WHEN p.released IS NOT NULL THEN 'was released at max_retained_wal'
             WHEN r.plugin IS NULL AND p.timeline <> datasync._timeline() THEN 'is lost, as this server has been promoted or restored'
             WHEN r.plugin IS NULL THEN 'is lost'
             WHEN r.wal_status = 'lost' THEN 'is lost, as the server has invalidated it'
             WHEN r.plugin <> 'pgoutput' OR r.confirmed_flush_lsn > p.resting_lsn THEN 'has been made again or read by something else'
             END) f (cause)
    WHERE s.id = _slot_fault.sync_id AND p.origin_lsn IS NOT NULL AND cause IS NOT NULL;
END;
COMMENT ON FUNCTION datasync._slot_fault IS 'Internal: why a sync''s slot no longer has every change, if it does not';

CREATE OR REPLACE FUNCTION datasync._free_slot(sync_id integer) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT pg_terminate_backend(active_pid, 1000) FROM datasync._slot r WHERE r.sync_id = _free_slot.sync_id AND active_pid IS NOT NULL;
END;
COMMENT ON FUNCTION datasync._free_slot IS 'Internal: ends whatever session is reading a sync''s slot';

CREATE OR REPLACE FUNCTION datasync._needs_slot(slot_name text) RETURNS boolean LANGUAGE sql
RETURN EXISTS (
    SELECT FROM datasync.sync s JOIN datasync.progress p ON p.sync_id = s.id JOIN datasync.sync_state t USING (sync_id)
    WHERE s.slot_name = _needs_slot.slot_name AND released IS NULL AND (origin_lsn IS NOT NULL OR state <> 'stopped'));
COMMENT ON FUNCTION datasync._needs_slot IS 'Internal: whether a slot that was to be dropped at commit is still in use, as after a rollback to a savepoint';

-- Before the origin is set, nothing has been read from the slot, and the next start makes another.
CREATE OR REPLACE FUNCTION datasync._release(sync datasync.sync, cause text) RETURNS void LANGUAGE sql BEGIN ATOMIC
    UPDATE datasync.sync_state SET state = 'stopped', detail = NULL WHERE sync_id = sync.id;
    UPDATE datasync.progress SET released = coalesce(released, cause) WHERE sync_id = sync.id AND origin_lsn IS NOT NULL;
    SELECT datasync._drop_slot_at_commit(sync.slot_name), datasync._wake(sync.id);
END;
COMMENT ON FUNCTION datasync._release IS 'Internal: stops a sync, and drops its slot at commit';

CREATE OR REPLACE FUNCTION datasync._enforce_wal_limit(sync_id integer) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    retained bigint := (SELECT r.retained FROM datasync._slot r WHERE r.sync_id = _enforce_wal_limit.sync_id);
    s datasync.sync;
BEGIN
    SELECT * INTO s FROM datasync.sync WHERE id = sync_id AND max_retained_wal < retained FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM datasync._release(s, 'max_retained_wal'), datasync._audit(s.name, 'release_slot', jsonb_build_object(
        'retained_wal', retained, 'max_retained_wal', s.max_retained_wal));
    RETURN retained;
EXCEPTION WHEN lock_not_available THEN
    -- A person's open transaction is changing the sync, perhaps to raise the limit.
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._enforce_wal_limit IS 'Internal: releases a slot that keeps more than max_retained_wal, and gives how much that was';
