-- Alerts: what a person calls and reads. The next two files have what the sidecar calls.
--
-- A person's transaction only writes alert and alert_address, and adds to alert_message. The sidecar waits for none of
-- those rows, so an open transaction holds up no message.

CREATE OR REPLACE VIEW datasync.alerts AS
SELECT a.name AS alert, a.kind, a.channel, a.destination || CASE WHEN a.concealed THEN '/...' ELSE '' END AS destination,
       a.secret, a.sustained, s.name AS sync,
       CASE a.kind WHEN 'lag' THEN a.most_lag::text
                   WHEN 'wal_retention' THEN coalesce(pg_size_pretty(a.most_wal), '1 GB, or half of the limit') END AS threshold,
       e.since IS NOT NULL AS firing, e.syncs AS firing_for, e.since AS firing_since,
       m.queued, d.last_delivery_at, d.last_error, d.last_error_at,
       CASE WHEN m.tests > 0 THEN 'queued' ELSE d.last_test END AS last_test,
       CASE WHEN a.concealed AND NOT EXISTS (SELECT FROM datasync.alert_address WHERE alert_id = a.id) THEN
                format('It is silent, as dumps leave its destination out. Create it again after: SELECT datasync.drop_alert(%L);', a.name)
            WHEN NOT at_home THEN
                'It is silent, as this database is a copy of the one that it was created in. datasync.recover() ends that.'
            WHEN d.last_error_at > coalesce(d.last_delivery_at, '-infinity') THEN
                format('A message was not delivered: %s. To try now: SELECT datasync.test_alert(%L);', d.last_error, a.name)
       END AS problem,
       a.created_by, a.created_at
FROM datasync.alert a
     LEFT JOIN datasync.sync s ON s.id = a.sync_id
     LEFT JOIN datasync.alert_delivery d ON d.alert_id = a.id,
     LATERAL (SELECT a.home = datasync._home()) h (at_home),
     LATERAL (SELECT min(since) AS since, array_agg(sync ORDER BY sync) AS syncs
              FROM datasync.alert_episode WHERE alert_id = a.id AND firing AND at_home) e,
     LATERAL (SELECT count(*) AS queued, count(*) FILTER (WHERE event = 'test') AS tests
              FROM datasync.alert_message WHERE alert_id = a.id AND at_home) m
WHERE NOT a.dropped ORDER BY a.name;
COMMENT ON VIEW datasync.alerts IS 'Each alert, its settings, whether it is firing, and how its deliveries are going';

CREATE OR REPLACE FUNCTION datasync._alert(alert text) RETURNS datasync.alert LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_alert datasync.alert;
BEGIN
    SELECT * INTO found_alert FROM datasync.alert a WHERE a.name = _alert.alert AND NOT a.dropped FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE 'alert "%" does not exist', left(alert, 100) USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.alerts;';
    END IF;
    RETURN found_alert;
END $$;
COMMENT ON FUNCTION datasync._alert IS 'Internal: finds an alert by name, and locks it';

CREATE OR REPLACE FUNCTION datasync._alert_threshold(kind text, threshold text, OUT most_lag interval, OUT most_wal bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF kind NOT IN ('lag', 'wal_retention') AND threshold IS NOT NULL THEN
        RAISE 'an alert of kind % takes no threshold', kind USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Leave it out. To have the alert wait before it fires, pass sustained => ''5 min''.';
    END IF;
    IF kind = 'lag' THEN
        BEGIN
            most_lag := make_interval(secs => extract(epoch FROM coalesce(threshold, '5 min')::interval));
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
        IF most_lag IS NULL OR most_lag NOT BETWEEN '0' AND '30 days' THEN
            RAISE 'invalid value for threshold: "%"', left(threshold, 100) USING ERRCODE = 'invalid_parameter_value',
                HINT = 'Use an interval from 0 to 30 days, such as threshold => ''5 min''.';
        END IF;
    ELSIF threshold IS NOT NULL THEN
        BEGIN
            most_wal := pg_size_bytes(threshold);
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
        IF most_wal IS NULL OR most_wal < 0 THEN
            RAISE 'invalid value for threshold: "%"', left(threshold, 100) USING ERRCODE = 'invalid_parameter_value',
                HINT = 'Use a size, such as threshold => ''10 GB''.';
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._alert_threshold IS 'Internal: reads a threshold as the interval or the size that its kind takes';

-- Either argument may be a secret in the wrong place, so no message repeats one.
CREATE OR REPLACE FUNCTION datasync._alert_destination(channel text, destination text, secret text, OUT shown text, OUT concealed boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The scheme, the user, the host, the port and the rest.
    parts text[] := regexp_match(left(destination, 2049),
        '^(https?://)([^][:space:][:cntrl:]/?#@\\]*@)?([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?([/?#][^[:space:][:cntrl:]]*)?$', 'i');
BEGIN
    IF secret !~ '^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,254}$' THEN
        RAISE 'invalid value for secret: it is not the name of a file' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name a file in the sidecar''s --secrets-dir, with letters, digits and _.@- only.';
    ELSIF octet_length(destination) > 2048 THEN
        RAISE 'invalid value for destination: it is longer than 2048 bytes' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Pass a shorter URL.';
    ELSIF destination IS NOT NULL AND (parts IS NULL OR substr(parts[4], 2)::integer NOT BETWEEN 1 AND 65535) THEN
        RAISE 'invalid value for destination: it is not an http or https URL' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Pass one such as destination => ''https://hooks.example/datasync''.';
    ELSIF channel = 'pagerduty' AND secret IS NULL THEN
        RAISE 'a PagerDuty alert needs a routing key' USING ERRCODE = 'null_value_not_allowed',
            HINT = 'Put the key in a file in the sidecar''s --secrets-dir, and pass its name, such as secret => ''pagerduty''.';
    ELSIF destination IS NULL AND secret IS NULL THEN
        RAISE 'the alert has nowhere to go' USING ERRCODE = 'null_value_not_allowed',
            HINT = format('Put the URL in a file in the sidecar''s --secrets-dir, and pass its name, such as secret => %L.', channel);
    ELSIF channel = 'slack' AND destination IS NOT NULL AND secret IS NOT NULL THEN
        RAISE 'a Slack alert takes a destination or a secret, not both' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Leave destination out, and put the URL in the secret''s file.';
    END IF;

    concealed := parts[2] IS NOT NULL OR coalesce(parts[5], '') NOT IN ('', '/', '/v2/enqueue');
    PERFORM datasync._check_private('datasync.alert_address', 'the alert''s URL') WHERE concealed;
    shown := CASE WHEN concealed THEN concat(parts[1], parts[3], parts[4])
                  WHEN channel = 'pagerduty' THEN coalesce(destination, 'https://events.pagerduty.com/v2/enqueue')
                  ELSE destination END;
    IF channel = 'slack' AND destination IS NOT NULL OR parts[2] IS NOT NULL OR parts[5] LIKE '%?%' THEN
        RAISE WARNING 'the alert''s destination holds a secret, and servers log statements'
            USING DETAIL = 'Dumps leave it out.',
                  HINT = 'Put the URL in a file in the sidecar''s --secrets-dir, and pass its name as secret.';
    ELSIF concealed THEN
        RAISE NOTICE 'views and dumps leave out the path of the alert''s destination'
            USING HINT = 'For a webhook that outlasts a restore, leave destination out and make the URL the first line of the secret''s file.';
    END IF;
    IF channel = 'webhook' AND secret IS NULL THEN
        RAISE WARNING 'the alert has no secret, so its messages are not signed'
            USING HINT = 'Put a key in a file in the sidecar''s --secrets-dir, and pass its name as secret.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._alert_destination IS 'Internal: checks where an alert goes, and says how much of that may be shown';

CREATE OR REPLACE FUNCTION datasync.create_alert(
    alert text, kind text, channel text, destination text DEFAULT NULL, secret text DEFAULT NULL,
    sustained interval DEFAULT NULL, sync text DEFAULT NULL, threshold text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made datasync.alert;
BEGIN
    IF alert IS NULL OR octet_length(alert) NOT BETWEEN 1 AND 63 THEN
        RAISE 'an alert''s name must have 1 to 63 bytes' USING ERRCODE = 'invalid_name', HINT = 'Give it a short name, such as ''drift''.';
    ELSIF extract(epoch FROM sustained) NOT BETWEEN 0 AND 30 * 86400 THEN
        RAISE 'invalid value for sustained: %', sustained USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use an interval from 0 to 30 days, such as sustained => ''5 min''.';
    END IF;
    PERFORM datasync._choice('kind', coalesce(left(kind, 20), 'NULL'), 'schema_drift', 'lag', 'wal_retention', 'failed'),
            datasync._choice('channel', coalesce(left(channel, 20), 'NULL'), 'slack', 'pagerduty', 'webhook');
    SELECT * INTO made.most_lag, made.most_wal FROM datasync._alert_threshold(kind, threshold);
    IF sync IS NOT NULL THEN
        -- The lock keeps drop_sync from missing this alert.
        PERFORM FROM datasync.sync s WHERE s.name = create_alert.sync FOR KEY SHARE;
        made.sync_id := (datasync._sync(sync)).id;
    END IF;
    SELECT * INTO made.destination, made.concealed FROM datasync._alert_destination(channel, destination, secret);
    -- A sync has no sidecar while one takes over from another, which the default for failed outlasts.
    made.sustained := make_interval(secs => coalesce(
        extract(epoch FROM sustained), CASE kind WHEN 'schema_drift' THEN 0 WHEN 'failed' THEN 30 ELSE 60 END));

    INSERT INTO datasync.alert (name, kind, channel, destination, concealed, secret, sustained, sync_id, most_lag, most_wal, home, created_by)
    VALUES (alert, kind, channel, made.destination, made.concealed, secret, made.sustained, made.sync_id, made.most_lag,
            made.most_wal, datasync._home(), datasync._role())
    ON CONFLICT (name) WHERE NOT dropped DO NOTHING RETURNING id INTO made.id;
    IF NOT FOUND THEN
        RAISE 'alert "%" already exists', alert USING ERRCODE = 'duplicate_object',
            HINT = format('Choose another name, or drop it first: SELECT datasync.drop_alert(%L);', alert);
    END IF;
    INSERT INTO datasync.alert_address SELECT made.id, destination WHERE made.concealed;
    PERFORM datasync._audit(sync, 'create_alert', jsonb_strip_nulls(jsonb_build_object(
        'alert', alert, 'kind', kind, 'channel', channel, 'destination', made.destination, 'secret', secret,
        'sustained', made.sustained, 'threshold', threshold)));
    NOTIFY datasync_alerts;
END $$;
COMMENT ON FUNCTION datasync.create_alert IS
    'Has the sidecar tell slack, pagerduty or a webhook of schema_drift, lag, wal_retention or a sync that has failed, for one sync or for all';

CREATE OR REPLACE FUNCTION datasync.drop_alert(alert text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a datasync.alert := datasync._alert(alert);
BEGIN
    UPDATE datasync.alert SET dropped = true WHERE id = a.id;
    PERFORM datasync._audit((SELECT name FROM datasync.sync WHERE id = a.sync_id), 'drop_alert', jsonb_build_object('alert', alert));
    NOTIFY datasync_alerts;
END $$;
COMMENT ON FUNCTION datasync.drop_alert IS 'Drops an alert. If it is firing, the sidecar sends a resolve';

CREATE OR REPLACE FUNCTION datasync.test_alert(alert text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a datasync.alert := datasync._alert(alert);
    sync_name text := (SELECT name FROM datasync.sync WHERE id = a.sync_id);
    look text := format('SELECT last_test, problem FROM datasync.alerts WHERE alert = %L;', alert);
BEGIN
    IF NOT EXISTS (SELECT FROM datasync._live_alert WHERE id = a.id) THEN
        RAISE 'alert "%" cannot send from this database', alert USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = (SELECT problem FROM datasync.alerts v WHERE v.alert = a.name), HINT = 'TABLE datasync.alerts;';
    ELSIF (SELECT count(*) FROM datasync.alert_message WHERE alert_id = a.id AND event = 'test') >= 20 THEN
        RAISE 'alert "%" already has 20 tests waiting', alert USING ERRCODE = 'program_limit_exceeded', HINT = look;
    END IF;
    INSERT INTO datasync.alert_message (alert_id, event, body)
    VALUES (a.id, 'test', datasync._alert_body(a, sync_name, now(), format('This is a test of alert "%s"', alert)));
    PERFORM datasync._audit(sync_name, 'test_alert', jsonb_build_object('alert', alert));
    NOTIFY datasync_alerts;
    RAISE NOTICE 'a sidecar will send the test once this transaction commits' USING HINT = look;
END $$;
COMMENT ON FUNCTION datasync.test_alert IS 'Has the sidecar send a test message. The result is last_test in the view alerts';

CREATE OR REPLACE FUNCTION datasync._drop_alerts() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE datasync.alert SET dropped = true WHERE sync_id = OLD.id;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._drop_alerts IS 'Internal: drops a sync''s own alerts with it';

CREATE OR REPLACE TRIGGER drop_alerts AFTER DELETE ON datasync.sync FOR EACH ROW EXECUTE FUNCTION datasync._drop_alerts();
ALTER TABLE datasync.sync ENABLE ALWAYS TRIGGER drop_alerts;
COMMENT ON TRIGGER drop_alerts ON datasync.sync IS 'Drops a sync''s own alerts with it';

CREATE OR REPLACE FUNCTION datasync._recover_alerts(sync_id integer) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moved integer;
BEGIN
    -- What a clone has inherited is the original's to send and to resolve.
    FOR moved IN
        UPDATE datasync.alert a SET home = datasync._home(), key = DEFAULT
        WHERE (a.sync_id IS NULL OR a.sync_id = _recover_alerts.sync_id) AND NOT a.dropped AND a.home <> datasync._home()
        RETURNING a.id
    LOOP
        DELETE FROM datasync.alert_episode WHERE alert_id = moved;
        DELETE FROM datasync.alert_message WHERE alert_id = moved;
        DELETE FROM datasync.alert_delivery WHERE alert_id = moved;
        NOTIFY datasync_alerts;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._recover_alerts IS 'Internal: binds a sync''s alerts, and those of every sync, to this database';
