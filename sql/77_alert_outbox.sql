-- How messages leave the outbox.
--
-- A sidecar claims an alert, sends its oldest message, and settles it. An alert has one claim at a time, so a sync's
-- messages go in order and no two sidecars send the same one. A sidecar abandons its attempt before its claim runs out;
-- after that any other may claim. A message is repeated only if its sender never learnt, or never said, that it arrived.

CREATE OR REPLACE FUNCTION datasync._claim_alerts(only_syncs text[], lease_seconds integer, most integer) RETURNS SETOF text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    due record;
    token uuid;
BEGIN
    IF NOT EXISTS (SELECT FROM datasync.alert_message) THEN
        RETURN;
    END IF;
    LOCK TABLE datasync.alert_episode IN SHARE ROW EXCLUSIVE MODE;
    FOR due IN
        SELECT m.*, a.channel, a.secret, a.key, coalesce(u.url, a.destination) AS url, w.latest
        FROM datasync.alert a JOIN datasync._live_alert USING (id)
             LEFT JOIN datasync.alert_address u ON u.alert_id = a.id
             LEFT JOIN datasync.alert_delivery d ON d.alert_id = a.id,
             LATERAL (SELECT * FROM datasync.alert_message
                      WHERE alert_id = a.id AND (only_syncs = '{}' OR coalesce(body ->> 'sync' = ANY (only_syncs), true))
                      ORDER BY outbox_id LIMIT 1) m,
             LATERAL (SELECT max(outbox_id) AS latest, max(outbox_id) FILTER (WHERE event = 'test') AS test
                      FROM datasync.alert_message WHERE alert_id = a.id) w
        WHERE d.alert_id IS NULL OR d.not_before <= clock_timestamp() OR d.claim IS NULL AND w.test > d.latest
        ORDER BY d.not_before NULLS FIRST LIMIT most
    LOOP
        INSERT INTO datasync.alert_delivery (alert_id, claim, not_before, latest)
        VALUES (due.alert_id, gen_random_uuid(), clock_timestamp() + make_interval(secs => lease_seconds), due.latest)
        ON CONFLICT (alert_id) DO UPDATE SET claim = excluded.claim, not_before = excluded.not_before, latest = excluded.latest
        RETURNING claim INTO token;
        RETURN NEXT json_build_object(
            'claim', token, 'id', due.id, 'channel', due.channel, 'url', due.url, 'secret', due.secret,
            'incident', CASE due.event WHEN 'test' THEN format('datasync-test-%s', due.id) ELSE format('datasync-%s-%s', due.key, due.sync_id) END,
            'event', due.event, 'queued_at', due.queued_at, 'body', due.body);
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._claim_alerts IS 'Internal: claims the alerts that have a message due for these syncs, or for any, and gives each one''s oldest';

CREATE OR REPLACE FUNCTION datasync._give_up_alert(m datasync.alert_message, error text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM datasync.alert_message WHERE outbox_id = m.outbox_id;
    PERFORM datasync._note_alert_error(m.alert_id, error);
    UPDATE datasync.alert_delivery SET last_test = 'refused' WHERE alert_id = m.alert_id AND m.event = 'test';
    -- Nobody has heard of the episode, unless a later message tells of it.
    UPDATE datasync.alert_episode SET retell_at = now() + interval '1 hour'
    WHERE (alert_id, sync_id) = (m.alert_id, m.sync_id) AND firing
      AND NOT EXISTS (SELECT FROM datasync.alert_message WHERE (alert_id, sync_id) = (m.alert_id, m.sync_id));
END $$;
COMMENT ON FUNCTION datasync._give_up_alert IS 'Internal: takes a message that will not be delivered out of the outbox';

CREATE OR REPLACE FUNCTION datasync._settle_alert(message uuid, token uuid, outcome text, error text, retry_seconds double precision)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m datasync.alert_message;
    held boolean;
BEGIN
    PERFORM datasync._choice('outcome', coalesce(outcome, 'NULL'), 'delivered', 'retry', 'refused');
    LOCK TABLE datasync.alert_episode IN SHARE ROW EXCLUSIVE MODE;
    UPDATE datasync.alert_delivery SET claim = NULL, failures = CASE outcome WHEN 'retry' THEN failures + 1 ELSE 0 END,
        not_before = clock_timestamp() + make_interval(secs => CASE outcome
            WHEN 'retry' THEN greatest(least(2 ^ least(failures, 6), 60) * (1 - random() / 4), least(coalesce(retry_seconds, 0), 3600))
            ELSE 0 END)
    WHERE claim = token;
    held := FOUND;
    SELECT * INTO m FROM datasync.alert_message WHERE id = message;
    -- A delivery counts however late the word of it comes. A failure doesn't, once another sidecar has taken over.
    IF FOUND AND outcome = 'delivered' THEN
        DELETE FROM datasync.alert_message WHERE outbox_id = m.outbox_id;
        UPDATE datasync.alert_delivery
        SET last_delivery_at = clock_timestamp(), last_test = CASE m.event WHEN 'test' THEN 'delivered' ELSE last_test END
        WHERE alert_id = m.alert_id;
        UPDATE datasync.alert_episode SET retell_at = now() WHERE alert_id = m.alert_id AND retell_at IS NOT NULL;
    ELSIF FOUND AND held AND outcome = 'refused' THEN
        PERFORM datasync._give_up_alert(m, error);
    ELSIF FOUND AND held THEN
        PERFORM datasync._note_alert_error(m.alert_id, error);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._settle_alert IS 'Internal: ends a claim, with its message delivered, refused, or to be tried again';
