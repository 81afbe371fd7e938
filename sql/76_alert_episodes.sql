-- When alerts fire and resolve.
--
-- An episode begins when a sidecar finds an alert's condition to hold for a sync, fires once it has lasted, and ends
-- when a sidecar finds otherwise. Its messages are queued in the transaction that moves it, and sidecars take turns by
-- locking alert_episode, so each is queued once. The lock lasts for one statement, so a frozen sidecar doesn't hold it.
-- A look that finds nothing new writes nothing.

CREATE OR REPLACE VIEW datasync._live_alert AS
SELECT id FROM datasync.alert WHERE home = datasync._home() AND (NOT concealed OR id IN (SELECT alert_id FROM datasync.alert_address));
COMMENT ON VIEW datasync._live_alert IS 'Internal: the alerts that may send from this database';

CREATE OR REPLACE FUNCTION datasync._alert_body(a datasync.alert, sync text, since timestamptz, summary text) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('alert', a.name, 'kind', a.kind, 'database', current_database(), 'sync', sync,
                          'since', since, 'summary', summary, 'changes', '[]'::jsonb);
COMMENT ON FUNCTION datasync._alert_body IS 'Internal: what every message says';

CREATE OR REPLACE FUNCTION datasync._note_alert_error(alert_id integer, error text) RETURNS void LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.alert_delivery (alert_id, last_error, last_error_at) VALUES (alert_id, left(error, 500), clock_timestamp())
    ON CONFLICT ON CONSTRAINT alert_delivery_pkey DO UPDATE SET last_error = excluded.last_error, last_error_at = excluded.last_error_at;
END;
COMMENT ON FUNCTION datasync._note_alert_error IS 'Internal: notes why a message was not delivered';

CREATE OR REPLACE FUNCTION datasync._queue_alert(e datasync.alert_episode, event text, body jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO datasync.alert_message (alert_id, sync_id, sync, event, body) VALUES (e.alert_id, e.sync_id, e.sync, event, body);
    -- The oldest give way, so the last word on a sync is always the true one.
    DELETE FROM datasync.alert_message WHERE outbox_id IN (
        SELECT outbox_id FROM datasync.alert_message WHERE (alert_id, sync_id) = (e.alert_id, e.sync_id) ORDER BY outbox_id DESC OFFSET 20);
    IF FOUND THEN
        PERFORM datasync._note_alert_error(e.alert_id, format('20 messages wait for sync "%s", so an older one was discarded', e.sync));
    END IF;
END $$;
COMMENT ON FUNCTION datasync._queue_alert IS 'Internal: adds a message to the outbox, which keeps 20 for each alert and sync';

CREATE OR REPLACE FUNCTION datasync._alert_status(seen record) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_build_object(
        'state', seen.state, 'health', seen.health, 'detail', left(seen.detail, 2000), 'next_step', seen.next_step,
        'lag_seconds', round(extract(epoch FROM seen.lag), 3), 'retained_wal', seen.retained_wal,
        'wal_headroom', seen.wal_headroom, 'pending', seen.pending, 'held', seen.held, 'held_seconds', round(extract(epoch FROM seen.held_for)));
END $$;
COMMENT ON FUNCTION datasync._alert_status IS 'Internal: a row of status, as a message has it';

CREATE OR REPLACE FUNCTION datasync._alert_condition(a datasync.alert, seen record) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN a.kind = 'schema_drift' AND seen.pending = 1 THEN 'has a schema change that waits for a decision'
        WHEN a.kind = 'schema_drift' AND seen.pending > 1 THEN format('has %s schema changes that wait for a decision', seen.pending)
        WHEN a.kind = 'schema_drift' AND seen.state = 'pending_schema_approval' THEN 'is parked at a schema change'
        WHEN a.kind = 'schema_drift' AND EXISTS (SELECT FROM datasync.hold WHERE sync_id = seen.sync_id AND cause = 'change' AND detail IS NOT NULL) THEN
            'holds a table at a schema change'
        WHEN a.kind = 'lag' AND seen.lag > a.most_lag THEN format('is %s behind', date_trunc('second', seen.lag))
        WHEN a.kind = 'wal_retention' AND seen.retained_wal > coalesce(a.most_wal, least(1 << 30, seen.wal_headroom)) THEN
            concat('retains ', pg_size_pretty(seen.retained_wal), ' of WAL',
                   ', and loses its slot after another ' || pg_size_pretty(CASE WHEN seen.wal_headroom < 0 THEN 0 ELSE seen.wal_headroom END))
        WHEN a.kind = 'failed' AND seen.state = 'failed' THEN 'has failed'
        WHEN a.kind = 'failed' AND seen.health = 'error' THEN 'is in error'
        WHEN a.kind = 'failed' AND EXISTS (SELECT FROM datasync.hold WHERE sync_id = seen.sync_id AND cause = 'failure') THEN 'holds a table that has failed'
    END;
END $$;
COMMENT ON FUNCTION datasync._alert_condition IS 'Internal: what an alert finds wrong in a row of status, or NULL';

CREATE OR REPLACE FUNCTION datasync._advance_alert(a datasync.alert, seen record) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    finding text := datasync._alert_condition(a, seen);
    e datasync.alert_episode;
    waiting bigint[];
    changes jsonb;
    news boolean;
BEGIN
    SELECT * INTO e FROM datasync.alert_episode WHERE (alert_id, sync_id) = (a.id, seen.sync_id);
    IF a.kind = 'schema_drift' AND seen.pending IS NULL THEN
        RETURN;
    ELSIF finding IS NULL THEN
        IF FOUND THEN
            DELETE FROM datasync.alert_episode WHERE (alert_id, sync_id) = (a.id, seen.sync_id);
            PERFORM datasync._queue_alert(e, 'resolved', datasync._alert_status(seen) || datasync._alert_body(
                a, e.sync, e.since, format('Sync "%s" %s', e.sync, CASE a.kind
                    WHEN 'schema_drift' THEN 'no longer waits at a schema change' WHEN 'lag' THEN 'is no longer too far behind'
                    WHEN 'wal_retention' THEN 'no longer retains too much WAL' ELSE 'is no longer in error' END)))
            WHERE e.firing;
        END IF;
        RETURN;
    ELSIF NOT FOUND THEN
        INSERT INTO datasync.alert_episode (alert_id, sync_id, sync) VALUES (a.id, seen.sync_id, seen.sync) RETURNING * INTO e;
    END IF;
    IF now() < e.since + a.sustained THEN
        RETURN;
    END IF;
    IF a.kind = 'schema_drift' THEN
        SELECT array_agg(id), bool_or(id <> ALL (e.told) AND now() >= changed_at + a.sustained),
               jsonb_agg(jsonb_build_object(
                   'id', id, 'table_name', table_name, 'column_name', column_name, 'kind', kind, 'class', class,
                   'detail', left(detail, 1000), 'changed_by', changed_by,
                   'approve', format('SELECT datasync.approve(%s);', id)) ORDER BY id) FILTER (WHERE ordinal <= 20)
        INTO waiting, news, changes
        FROM (SELECT *, row_number() OVER (ORDER BY id) AS ordinal FROM datasync.pending_approvals WHERE sync = seen.sync) p;
    END IF;
    IF NOT e.firing OR news OR now() >= e.retell_at THEN
        UPDATE datasync.alert_episode SET firing = true, told = coalesce(waiting, '{}'), retell_at = NULL
        WHERE (alert_id, sync_id) = (a.id, seen.sync_id);
        PERFORM datasync._queue_alert(e, 'firing', datasync._alert_status(seen)
            || datasync._alert_body(a, e.sync, e.since, format('Sync "%s" %s', e.sync, finding))
            || jsonb_build_object('changes', coalesce(changes, '[]')));
    END IF;
END $$;
COMMENT ON FUNCTION datasync._advance_alert IS 'Internal: begins, fires or ends an alert''s episode for the sync in a row of status';

CREATE OR REPLACE FUNCTION datasync._look_at_alerts(only_syncs text[]) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live integer[];
    watched text[];
    seen record;
    e datasync.alert_episode;
BEGIN
    IF NOT EXISTS (SELECT FROM datasync.alert) THEN
        RETURN false;
    END IF;
    LOCK TABLE datasync.alert_episode IN SHARE ROW EXCLUSIVE MODE;
    live := ARRAY(SELECT id FROM datasync._live_alert);

    FOR e IN
        DELETE FROM datasync.alert_episode p USING datasync.alert a
        WHERE a.id = p.alert_id AND a.id = ANY (live) AND (a.dropped OR p.sync_id NOT IN (SELECT id FROM datasync.sync))
        RETURNING p.*
    LOOP
        PERFORM datasync._queue_alert(e, 'resolved', datasync._alert_body(a, e.sync, e.since,
            CASE WHEN e.sync_id IN (SELECT id FROM datasync.sync) THEN format('Alert "%s" was dropped', a.name)
                 ELSE format('Sync "%s" was dropped', e.sync) END))
        FROM datasync.alert a WHERE a.id = e.alert_id AND e.firing;
    END LOOP;
    PERFORM datasync._give_up_alert(m, 'it was still not delivered after 3 days')
    FROM datasync.alert_message m WHERE m.queued_at < now() - interval '3 days';
    DELETE FROM datasync.alert WHERE id IN (
        SELECT id FROM datasync.alert a WHERE dropped AND (id <> ALL (live) OR NOT EXISTS (
            SELECT FROM datasync.alert_message WHERE alert_id = a.id AND event <> 'test'
            UNION ALL SELECT FROM datasync.alert_episode WHERE alert_id = a.id))
        FOR UPDATE SKIP LOCKED);

    watched := ARRAY(
        SELECT DISTINCT s.name FROM datasync.sync s JOIN datasync.alert a ON coalesce(a.sync_id, s.id) = s.id
        WHERE a.id = ANY (live) AND NOT a.dropped AND (only_syncs = '{}' OR s.name = ANY (only_syncs)));
    FOR seen IN SELECT s.id AS sync_id, v.* FROM datasync.status v JOIN datasync.sync s ON s.name = v.sync WHERE v.sync = ANY (watched) LOOP
        PERFORM datasync._advance_alert(a, seen) FROM datasync.alert a
        WHERE a.id = ANY (live) AND NOT a.dropped AND coalesce(a.sync_id, seen.sync_id) = seen.sync_id;
    END LOOP;
    RETURN live <> '{}';
END $$;
COMMENT ON FUNCTION datasync._look_at_alerts IS
    'Internal: holds each alert against the status of these syncs, or of all. Gives false if there is no alert to look at again';
