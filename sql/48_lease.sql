-- Which sidecar serves a sync.
--
-- A lease is an advisory lock, held by the connection through which the sidecar writes the catalog. It ends with that
-- connection, so a sidecar that has lost it can change nothing here, and its epoch keeps it from the sink. The holder
-- sends a statement each second, and its lease lapses once it has been silent for seven.
--
-- A sidecar that has fewer syncs asks for one. The holder then lets go, and for five seconds nobody else gets that lease.

CREATE OR REPLACE FUNCTION datasync._holder(sync_id integer) RETURNS TABLE (pid integer, alive boolean) LANGUAGE sql BEGIN ATOMIC
    SELECT l.pid, coalesce(pg_has_role(a.usesysid, 'datasync_sidecar', 'MEMBER') AND (
               a.state = 'active' AND a.wait_event_type IS DISTINCT FROM 'Client' OR greatest(a.state_change, p.seen_at) > now() - interval '7 s'),
               -- It has connected since this transaction first looked at the sessions.
               a.pid IS NULL)
    FROM pg_locks l LEFT JOIN LATERAL pg_stat_get_activity(l.pid) a ON true, datasync.progress p
    WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ('datasync.sync'::regclass::oid, p.sync_id::oid, 2)
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND p.sync_id = _holder.sync_id;
END;
COMMENT ON FUNCTION datasync._holder IS 'Internal: the session that holds a sync''s lease, and whether its sidecar is alive';

CREATE OR REPLACE FUNCTION datasync._is_served(sync_id integer) RETURNS boolean LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM datasync._holder(sync_id) WHERE alive);
COMMENT ON FUNCTION datasync._is_served IS 'Internal: whether a sidecar serves a sync';

-- A transaction that has written may have changed the sync, and the sidecar can't judge that before the commit.
CREATE OR REPLACE FUNCTION datasync._catch_up_if_served(sync_id integer) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._catch_up(sync_id) WHERE pg_current_xact_id_if_assigned() IS NULL AND datasync._is_served(sync_id);
END $$;
COMMENT ON FUNCTION datasync._catch_up_if_served IS 'Internal: _catch_up, for a call that can do without a sidecar';

CREATE OR REPLACE FUNCTION datasync._successor(sync_id integer) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT successor FROM datasync.progress p WHERE p.sync_id = _successor.sync_id AND asked_at > now() - interval '5 s');
COMMENT ON FUNCTION datasync._successor IS 'Internal: the sidecar that a sync is being handed to';

-- Started syncs are shared out apart from the others, which cost little. One with a running job stays, as that would lose work.
CREATE OR REPLACE FUNCTION datasync._ask_for(sync_id integer, sidecar text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock('datasync.progress'::regclass::oid::integer, 0);
    WITH served AS (
        SELECT p.sync_id AS id, coalesce(next, p.sidecar) AS holder, next, state NOT IN ('stopped', 'failed') AS is_started
        FROM datasync.progress p JOIN datasync.sync_state t ON t.sync_id = p.sync_id, datasync._successor(p.sync_id) next
        WHERE next IS NOT NULL OR p.sync_id::oid IN (
            SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND granted AND (classid, objsubid) = ('datasync.sync'::regclass::oid, 2)
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))
    UPDATE datasync.progress SET successor = sidecar, asked_at = now()
    WHERE ctid = (SELECT ctid FROM datasync.progress p WHERE p.sync_id = sync_id FOR NO KEY UPDATE SKIP LOCKED)
      AND NOT EXISTS (SELECT FROM datasync.job j WHERE j.sync_id = sync_id AND state = 'running')
      AND (SELECT count(*) FILTER (WHERE other.holder = this.holder) - count(*) FILTER (WHERE other.holder = sidecar) > 1
           FROM served this JOIN served other USING (is_started) WHERE this.id = sync_id AND this.next IS NULL);
END $$;
COMMENT ON FUNCTION datasync._ask_for IS 'Internal: asks a sync''s sidecar to hand it over, if that has at least two more than this one';

CREATE OR REPLACE FUNCTION datasync._lease(sync_id integer, sidecar text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM pg_terminate_backend(h.pid, 1000) FROM datasync._holder(sync_id) h WHERE NOT alive;
    IF datasync._successor(sync_id) <> sidecar THEN
        RETURN false;
    ELSIF NOT pg_try_advisory_lock('datasync.sync'::regclass::oid::integer, sync_id) THEN
        RETURN false;
    END IF;
    -- This waits for a recover that is under way.
    UPDATE datasync.progress p SET sidecar = sidecar, sidecar_role = session_user, seen_at = now(), asked_at = NULL WHERE p.sync_id = sync_id;
    -- The readers of a frozen sidecar would keep their locks on the application's tables.
    PERFORM pg_terminate_backend(a.pid) FROM pg_stat_activity a JOIN datasync.sync s ON s.slot_name = a.application_name
    WHERE s.id = sync_id AND datname = current_database() AND pg_has_role(usesysid, 'datasync_sidecar', 'MEMBER');
    RETURN true;
END $$;
COMMENT ON FUNCTION datasync._lease IS 'Internal: makes this connection''s sidecar the one that serves a sync, unless a live one does';

-- Every version of the sidecar calls this first, so its signature and meaning never change.
CREATE OR REPLACE FUNCTION datasync._greet(sidecar text) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    library text := datasync._version();
    installed text := coalesce((SELECT extversion FROM pg_extension WHERE extname = 'datasync'), library);
    mismatch text := CASE
        WHEN library <> installed THEN
            format('the extension is of version %s and its library of %s. Run: ALTER EXTENSION datasync UPDATE;', installed, library)
        WHEN _greet.sidecar <> installed AND datasync._level() <> 'library' THEN
            format('the sidecar is of version %s and the catalog of %s. Run the later sidecar, after its: datasync install --source <conninfo>',
                   left(_greet.sidecar, 40), installed)
        WHEN _greet.sidecar <> installed THEN
            format('the sidecar is of version %s and the extension of %s. Install the same version of both.', left(_greet.sidecar, 40), installed) END;
    told text := 'A sidecar serves nothing, as ' || mismatch;
BEGIN
    UPDATE datasync.progress p SET trouble = told WHERE trouble IS DISTINCT FROM told AND told IS NOT NULL AND NOT datasync._is_served(sync_id);
    RETURN mismatch;
END $$;
COMMENT ON FUNCTION datasync._greet IS 'Internal: why a sidecar of some version may not serve this database, or NULL if it may';
