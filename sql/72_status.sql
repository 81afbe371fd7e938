-- How each sync is doing.

-- Jobs that have ended count for as long as one that was queued before their end is open, so the percentage only rises.
CREATE OR REPLACE VIEW datasync._loading AS
SELECT t.sync_id, least(99, coalesce(100 * read / nullif(read + ahead, 0), 0))::integer AS percent,
       CASE WHEN t.state = 'running' AND ahead > 0 THEN datasync._time_left(ahead, lately, began) END AS time_left
FROM datasync.sync_state t,
     LATERAL (SELECT min(created_at) AS queued FROM datasync.job
              WHERE sync_id = t.sync_id AND state IN ('queued', 'running') AND kind NOT IN ('verify', 'refetch') HAVING count(*) > 0) oldest,
     LATERAL (SELECT sum(rows_read) AS read, sum(greatest(rows_expected - rows_read, 0)) FILTER (WHERE ended_at IS NULL) AS ahead,
                     sum(rows_read - rows_before) FILTER (WHERE resumed_at >= t.since) AS lately,
                     min(resumed_at) FILTER (WHERE resumed_at >= t.since) AS began
              FROM datasync.job WHERE sync_id = t.sync_id AND kind NOT IN ('verify', 'refetch') AND coalesce(ended_at >= queued, true)) wave;
COMMENT ON VIEW datasync._loading IS 'Internal: how far the copies, backfills and resyncs of each sync that has any have come';

CREATE OR REPLACE FUNCTION datasync._is_deferred(change_id bigint) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp RETURN (SELECT deferred IS NOT NULL FROM datasync.change WHERE id = change_id);
COMMENT ON FUNCTION datasync._is_deferred IS 'Internal: whether the stream has passed a change, as its table is held';

-- A catalog that can't be read, or verdicts that no sidecar has stored, are something for status to report.
CREATE OR REPLACE FUNCTION datasync._pending(sync_id integer, OUT count bigint, OUT first bigint, OUT fix text, OUT error text, OUT unknown text,
                                             OUT blocking bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An empty step is for a change that waits for something which no statement here can do.
    SELECT count(*) FILTER (WHERE route <> 'await_target'), min(id) FILTER (WHERE route <> 'await_target'),
           (array_agg(CASE WHEN route = 'await_target' THEN coalesce(v.fix_statement, '') WHEN blocker_kind <> 'readers' THEN v.fix_statement END
                      ORDER BY ordinal) FILTER (WHERE route <> 'await_target' OR blocker_kind = 'readers'))[1],
           min(id) FILTER (WHERE route <> 'withhold' AND NOT datasync._is_deferred(id))
    INTO count, first, fix, blocking
    FROM datasync._change_verdicts(sync_id) v WHERE route IN ('wait', 'withhold', 'fail', 'await_target');
EXCEPTION WHEN internal_error THEN
    error := SQLERRM;
WHEN object_not_in_prerequisite_state OR feature_not_supported THEN
    unknown := SQLERRM;
END $$;
COMMENT ON FUNCTION datasync._pending IS 'Internal: how many of a sync''s changes need a person, the first of them, what must be run before that, and the first that blocks the stream';

-- Each finding is a health, a sentence and a command. They come by their health, and then in the order in which a person
-- should see to them. The next step is the first one's, or that of a remark if all is well.
CREATE OR REPLACE VIEW datasync._sync_status AS
SELECT s.name AS sync, h.state, f.health, f.detail COLLATE "default" AS detail, f.next_step COLLATE "default" AS next_step,
       t.since,
       CASE WHEN away THEN NULL WHEN t.state = 'running' AND served THEN p.lag
            WHEN p.lag IS NOT NULL THEN p.lag + greatest(now() - least(t.since, p.seen_at), '0') END AS lag,
       r.retained AS retained_wal, wal.headroom AS wal_headroom, pending.count AS pending,
       l.percent AS percent_copied, CASE WHEN served THEN l.time_left END AS time_left,
       CASE WHEN served THEN p.sidecar END AS sidecar, CASE WHEN NOT away THEN p.seen_at END AS sidecar_seen_at,
       held.count AS held, now() - held.since AS held_for,
       CASE s.sink_kind WHEN 'bigquery' THEN CASE p.billed_on WHEN (now() AT TIME ZONE 'UTC')::date THEN p.billed ELSE 0 END END AS billed_today
FROM datasync.sync s
     JOIN datasync.sync_state t ON t.sync_id = s.id
     JOIN datasync.progress p ON p.sync_id = s.id
     LEFT JOIN datasync._slot r ON r.sync_id = s.id
     LEFT JOIN datasync._loading l ON l.sync_id = s.id,
     datasync._is_served(s.id) served, datasync._slot_fault(s.id) fault, datasync._recovery(s.name) recovery,
     format('SELECT datasync.start(%L);', s.name) start,
     LATERAL (SELECT s.home <> datasync._home() AS copied, s.home <> datasync._home() OR pg_is_in_recovery() AS away,
                     CASE WHEN s.home = datasync._home() THEN t.state ELSE 'stopped' END AS state) h,
     LATERAL (SELECT least(r.safe_wal_size, s.max_retained_wal - r.retained) AS headroom) wal,
     LATERAL (SELECT count(*), min(since) AS since FROM datasync.hold WHERE sync_id = s.id) held,
     datasync._pending(s.id) pending,
     LATERAL (SELECT (SELECT format('SELECT datasync.hold_table(%L, %L);', s.name, m.name) FROM datasync._sync_table m
                             WHERE datasync._mode(m.id) <> 'append' AND m.id = CASE t.state
                  WHEN 'failed' THEN p.failed_table
                  WHEN 'pending_schema_approval' THEN (SELECT c.table_id FROM datasync.change c WHERE c.id = pending.blocking) END) AS hold_call) b,
     LATERAL (SELECT coalesce(pending.fix, 'SELECT datasync.approve(' || pending.first || ');') AS decision) d,
     LATERAL (
         SELECT CASE WHEN bool_or(health = 'error') THEN 'error' WHEN bool_or(health = 'warn') THEN 'warn' ELSE 'ok' END AS health,
                string_agg(nullif(sentence, ''), ' ' ORDER BY health <> 'error', health = 'ok', priority) AS detail,
                nullif((array_agg(command ORDER BY health <> 'error', health = 'ok', health = 'ok' AND command IS NULL, priority))[1], '') AS next_step
         FROM (VALUES
             (1, away, 'warn', CASE WHEN copied THEN 'This database is a copy of the one that the sync was made in, and leaves its slot and target alone.'
                                    ELSE 'This server is a standby. Ask the primary.' END, CASE WHEN copied THEN recovery END),
             (2, fault IS NOT NULL AND NOT t.lost, CASE p.released WHEN 'stop' THEN 'warn' ELSE 'error' END,
              format('R%s. To copy the tables again: %s', substr(fault, 2), recovery), recovery),
             (2, pending.error IS NOT NULL, 'error', format('The sync''s changes cannot be judged, as %s.', pending.error), NULL),
             (3, t.state = 'failed', 'error', t.detail, CASE WHEN t.lost THEN recovery ELSE start END),
             (4, t.state NOT IN ('stopped', 'failed') AND NOT served, 'error',
              'No sidecar serves this sync. Start one: datasync run --source <conninfo>', 'datasync run --source <conninfo>'),
             (5, t.state = 'pending_schema_approval', 'warn', t.detail, coalesce(decision, format('SELECT datasync.target_ddl(%L);', s.name))),
             (CASE WHEN hold_call IS NULL THEN 6 ELSE 2.5 END, wal.headroom < r.retained / 4,
              CASE WHEN t.state = 'failed' AND hold_call IS NOT NULL THEN 'error' ELSE 'warn' END,
              format('The slot keeps %s of WAL, and will be lost after %s more.%s', pg_size_pretty(r.retained), pg_size_pretty(greatest(wal.headroom, 0)),
                     ' To go on without the table that it waits for: ' || hold_call), hold_call),
             (7, p.trouble IS NOT NULL, 'warn', p.trouble, NULL),
             (8, p.warning IS NOT NULL, 'warn', p.warning, p.next_step),
             (9, pending.count > 0 AND t.state <> 'pending_schema_approval', 'warn',
              format('Changes that need a decision: %s; see datasync.pending_approvals.', pending.count), decision),
             (9, pending.unknown IS NOT NULL, CASE WHEN served THEN 'warn' ELSE 'ok' END, upper(left(pending.unknown, 1)) || substr(pending.unknown, 2) || '.', NULL),
             (9.5, p.overspending IS NOT NULL AND s.daily_budget IS NOT NULL, 'warn', p.overspending,
              format('SELECT datasync.alter_sync(%L, daily_budget => %L);', s.name, datasync._shown_size(s.daily_budget * 2))),
             (13, t.state = 'running' AND p.flush_due > now(), 'ok',
              format('Rows wait for daily_budget until %s.', to_char(p.flush_due AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')), NULL),
             (13, p.remark IS NOT NULL, 'ok', p.remark, NULL),
             (13, s.rehearsing, 'ok', 'It is a rehearsal, and never runs.', 'datasync check --source <conninfo>'),
             (14, s.sink_shown = '' AND s.rehearsing IS NOT TRUE, 'ok', 'It has no sink yet.', format('SELECT datasync.alter_sync(%L, sink => <address>);', s.name)),
             (15, t.state = 'stopped', 'ok', NULL, start)
             UNION ALL (SELECT 5.5, true, 'warn',
                               format('%s has been held since %s %s', m.name, to_char(since AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'), CASE cause
                                   WHEN 'person' THEN 'by hand. To let it go on: ' || release
                                   WHEN 'failure' THEN format('after: %s. Once that is mended: %s', rtrim(detail, '.'), release)
                                   -- The sidecar doesn't judge it meanwhile, so its detail may be out of date.
                                   ELSE CASE t.state WHEN 'pending_schema_approval' THEN 'and waits for the sync to go on.'
                                                     ELSE coalesce('at ' || detail, 'and is about to go on.') END END),
                               CASE WHEN cause <> 'change' THEN release
                                    WHEN detail IS NOT NULL THEN coalesce(decision, format('SELECT datasync.target_ddl(%L);', s.name)) END
                        FROM datasync.hold o JOIN datasync._sync_table m ON m.id = o.table_id,
                             format('SELECT datasync.release_table(%L, %L);', s.name, m.name) release
                        WHERE o.sync_id = s.id ORDER BY since, m.id LIMIT 10)
             UNION ALL (SELECT 8.5, true, 'warn', concat(problem, coalesce(': ' || fix, '.')), fix
                        FROM datasync._source_warnings(s.id) ORDER BY problem LIMIT 10)
             UNION ALL (SELECT 10, true, 'warn', format('Values that the target lacks, as they do not fit: %s; see datasync.quarantine.', count(*)),
                               'TABLE datasync.quarantine;' FROM datasync.bad_value WHERE sync_id = s.id AND column_name IS NOT NULL HAVING count(*) > 0)
             UNION ALL (SELECT 10, true, 'warn', format('Rows that the target has refused: %s; see datasync.quarantine.', count(*)),
                               'TABLE datasync.quarantine;' FROM datasync.bad_value WHERE sync_id = s.id AND column_name IS NULL HAVING count(*) > 0)
             UNION ALL (SELECT 11, true, 'warn', format('Job %s of %s is %s.', id, table_name, detail), NULL FROM datasync.job
                        WHERE sync_id = s.id AND state = 'running' AND detail IS NOT NULL ORDER BY id LIMIT 1)
             UNION ALL (SELECT 12, true, 'warn', CASE state
                               WHEN 'failed' THEN format('Job %s of %s failed: %s.', id, table_name, rtrim(detail, '.'))
                               ELSE format('Job %s found %s rows of %s to differ; see datasync.differences. To mend them: %s',
                                           id, rows_differing, table_name, repair) END,
                               CASE state WHEN 'failed' THEN 'TABLE datasync.jobs;' ELSE repair END
                        FROM datasync.job, format(CASE WHEN datasync._retains(table_id) THEN 'SELECT datasync.backfill(%L, %L);'
                                                       ELSE 'SELECT datasync.resync(%L, %L, confirm => true);' END, s.name, table_name) repair
                        WHERE sync_id = s.id AND unmended ORDER BY id DESC LIMIT 1)
         ) finding (priority, holds, health, sentence, command)
         -- What keeps a sync from running at all makes the rest moot.
         WHERE holds AND CASE WHEN away THEN priority = 1 WHEN t.state = 'failed' THEN priority IN (2, 2.5, 3, 6) ELSE true END) f;
COMMENT ON VIEW datasync._sync_status IS 'Internal: the view status, as it is worked out';

-- The planner's guess at that view's cost would have it compiled, which takes many times as long as to run it.
CREATE OR REPLACE FUNCTION datasync._status(sync_name text) RETURNS SETOF datasync._sync_status LANGUAGE plpgsql SECURITY DEFINER ROWS 1
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM datasync._sync_status WHERE sync = sync_name;
END $$;
COMMENT ON FUNCTION datasync._status IS 'Internal: one sync''s row of status';

CREATE OR REPLACE VIEW datasync.status AS
SELECT s.name AS sync, state, health, detail, next_step, since, lag, retained_wal, wal_headroom, pending, percent_copied, time_left, sidecar, sidecar_seen_at,
       held, held_for, billed_today
FROM datasync.sync s, datasync._status(s.name);
COMMENT ON VIEW datasync.status IS 'Each sync''s state and health, why, and the command to run next';
