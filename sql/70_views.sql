-- What a person reads.

CREATE OR REPLACE VIEW datasync.syncs AS
SELECT s.name AS sync, s.sink_shown AS sink,
       ARRAY(SELECT format('%I.*', schema_name) FROM datasync.sync_schema WHERE sync_id = s.id
             UNION ALL SELECT name FROM datasync._sync_table WHERE sync_id = s.id AND NOT followed AND NOT removed
             ORDER BY 1) AS tables,
       policy, evolve_schema, auto_backfill, new_columns, on_truncate, guard, copy_workers, copy_rate,
       secret, auto_create_table, on_bad_value, flush_interval, deny_columns, slot_name, created_by, created_at,
       max_retained_wal, owner, datasync._level() AS capture, auto_approve, target_names, target_schema, except_tables, recreate_views,
       coalesce(datasync._shown_size(hold_after), 'never') AS hold_after, mode, metadata, source_id, types,
       CASE sink_kind WHEN 'bigquery' THEN coalesce(datasync._shown_size(daily_budget), 'none') END AS daily_budget
FROM datasync.sync s;
COMMENT ON VIEW datasync.syncs IS 'Each sync and its settings';

-- The changes are read after the verdicts, which may have waited for the sidecar to record them.
CREATE OR REPLACE FUNCTION datasync._changes(sync_id integer, with_closed boolean) RETURNS TABLE (
    id bigint, table_name text, column_name text, kind text, class text, fit text, detail text, action text, alternatives text[], changed_by text,
    changed_at timestamptz, statement text, status text, decided_by text, decided_at timestamptz, note text, needs_person boolean
) LANGUAGE plpgsql SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdicts json := (SELECT json_agg(v) FROM datasync._change_verdicts(sync_id) v);
BEGIN
    RETURN QUERY
    SELECT c.id, c.table_name, c.column_name, c.kind, c.class, v.fit, c.summary || '. ' || v.detail, v.action,
           CASE c.status WHEN 'pending' THEN array_remove(v.possible, v.action) ELSE '{}' END, c.changed_by, c.changed_at, c.statement,
           c.status, c.decided_by, c.decided_at, c.note, v.route IN ('wait', 'withhold', 'fail')
    FROM json_to_recordset(verdicts) v (id bigint, route text, fit text, action text, possible text[], detail text)
         JOIN datasync.change c ON c.id = v.id AND c.open
    UNION ALL
    SELECT c.id, c.table_name, c.column_name, c.kind, c.class, c.fit, c.summary || '. ' || c.detail, c.action, '{}', c.changed_by, c.changed_at,
           c.statement, c.status, c.decided_by, c.decided_at, c.note, false
    FROM datasync.change c WHERE with_closed AND c.sync_id = _changes.sync_id AND NOT c.open;
END $$;
COMMENT ON FUNCTION datasync._changes IS 'Internal: a sync''s open changes with what will become of them, and perhaps its closed ones';

CREATE OR REPLACE VIEW datasync.pending_approvals AS
SELECT c.id, s.name AS sync, table_name, column_name, kind, class, fit, detail, action, alternatives, changed_by, changed_at
FROM datasync.sync s, datasync._changes(s.id, false) c WHERE needs_person AND status = 'pending' ORDER BY c.id;
COMMENT ON VIEW datasync.pending_approvals IS 'The changes that need a person, and what approving each would do at the target';

CREATE OR REPLACE VIEW datasync.changes AS
SELECT c.id, s.name AS sync, table_name, column_name, kind, class, fit, detail, action, alternatives, changed_by, changed_at,
       statement, status, decided_by, decided_at, note
FROM datasync.sync s, datasync._changes(s.id, true) c ORDER BY c.id;
COMMENT ON VIEW datasync.changes IS 'Each schema change that is open, or has closed in the last 90 days, with its statement and its decision';

CREATE OR REPLACE VIEW datasync._mapping AS
SELECT s.name AS sync, m.id AS table_id, datasync._qualified(m.source) AS table_name,
       datasync._qualified(m.target) AS target_table, m.state, m.columns
FROM datasync.sync s, json_to_recordset(datasync._mappings(s.id)::json)
     AS m (id integer, source jsonb, target jsonb, state text, columns json);
COMMENT ON VIEW datasync._mapping IS 'Internal: _mappings as rows';

CREATE OR REPLACE FUNCTION datasync._time_left(rows_left numeric, rows_read numeric, since timestamptz) RETURNS interval LANGUAGE sql STABLE
RETURN CASE WHEN rows_read > 0 AND rows_left >= 0 THEN
    make_interval(secs => ceil(least(rows_left / rows_read * extract(epoch FROM greatest(now() - since, '0')), 1e9))) END;
COMMENT ON FUNCTION datasync._time_left IS 'Internal: how long some rows will take at the rate of those before';

CREATE OR REPLACE VIEW datasync._job AS
SELECT j.*, CASE j.state WHEN 'done' THEN 100 ELSE least(99, coalesce(100 * rows_read / nullif(rows_expected, 0), 0)) END::integer AS percent_done,
       CASE WHEN j.state = 'running' AND t.state = 'running' THEN
           datasync._time_left(rows_expected - rows_read, rows_read - rows_before, resumed_at) END AS time_left
FROM datasync.job j JOIN datasync.sync_state t USING (sync_id);
COMMENT ON VIEW datasync._job IS 'Internal: each job, with estimates of its progress';

CREATE OR REPLACE VIEW datasync.tables AS
SELECT sync, m.table_name, target_table,
       CASE WHEN h.since IS NOT NULL THEN 'held' WHEN m.state = 'carried' AND j.state IS DISTINCT FROM 'done' THEN 'copying'
            WHEN m.state = 'carried' THEN 'streaming' ELSE m.state END AS state,
       CASE WHEN m.state = 'carried' THEN coalesce(j.rows_read, 0) END AS rows_copied,
       CASE WHEN m.state = 'carried' THEN coalesce(j.percent_done, 0) END AS percent_copied, j.time_left, now() - h.since AS held_for,
       datasync._mode(t.id) AS mode, jsonb_path_query_first(t.derived, '$[*] ? (@.name == "").text') #>> '{}' AS where_clause, t.partition_by
FROM datasync._mapping m
     LEFT JOIN datasync.sync_table t ON t.id = m.table_id AND m.state IN ('carried', 'missing')
     LEFT JOIN datasync.hold h ON h.table_id = m.table_id AND m.state IN ('carried', 'missing')
     LEFT JOIN LATERAL (SELECT * FROM datasync._job WHERE table_id = m.table_id AND kind = 'copy' ORDER BY id DESC LIMIT 1) j ON true
UNION ALL
-- A new table has no mapping until its add_table has passed.
SELECT s.name, m.name COLLATE "default", NULL, 'held', NULL, NULL, NULL, now() - h.since, datasync._mode(m.id), NULL, NULL
FROM datasync.hold h JOIN datasync.sync s ON s.id = h.sync_id JOIN datasync._sync_table m ON m.id = h.table_id
WHERE m.followed AND EXISTS (SELECT FROM datasync.change c WHERE c.sync_id = s.id AND c.table_id = m.id AND open AND kind = 'add_table');
COMMENT ON VIEW datasync.tables IS 'Each synced table, where it goes, and how far its copy has come';

CREATE OR REPLACE VIEW datasync.columns AS
SELECT sync, table_name, c.*
FROM datasync._mapping m, json_to_recordset(m.columns)
     AS c (column_name text, source_type text, target_column text, target_type text, state text, seam boolean,
           expression text);
COMMENT ON VIEW datasync.columns IS 'Each column of each synced table, where it goes, and whether its older rows differ (a seam)';

CREATE OR REPLACE VIEW datasync.jobs AS
SELECT j.id, s.name AS sync, table_name, kind, state, rows_read, rows_differing,
       CASE WHEN findings IS NOT NULL AND detail IS NULL THEN
           format('%s missing, %s extra, %s changed', findings -> 'missing', findings -> 'extra', findings -> 'changed')
            WHEN scope ? 'retained_since' AND detail IS NULL THEN 'it has stopped deleting, as rows were retained after it was queued'
            ELSE detail END AS detail,
       percent_done, time_left,
       (findings -> 'missing')::bigint AS rows_missing, (findings -> 'extra')::bigint AS rows_extra,
       (findings -> 'changed')::bigint AS rows_changed, j.created_by, j.created_at, ended_at,
       (findings -> 'retained')::bigint AS rows_retained, (findings -> 'quarantined')::bigint AS rows_quarantined
FROM datasync._job j JOIN datasync.sync s ON s.id = j.sync_id WHERE kind <> 'refetch' OR state = 'failed' ORDER BY j.id;
COMMENT ON VIEW datasync.jobs IS 'Each copy, backfill, resync and verify, and how far it has come';

CREATE OR REPLACE VIEW datasync.differences AS
SELECT j.id AS job, s.name AS sync, j.table_name, CASE WHEN datasync._may_see(m.relid) THEN d.key END AS key, d.problem, d.columns
FROM datasync.job j JOIN datasync.sync s ON s.id = j.sync_id JOIN datasync._sync_table m ON m.id = j.table_id,
     jsonb_to_recordset(findings -> 'listed') AS d (key jsonb, problem text, columns text[]);
COMMENT ON VIEW datasync.differences IS 'The first 100 rows that each verify has found missing, extra or changed at the target';

CREATE OR REPLACE VIEW datasync.quarantine AS
SELECT s.name AS sync, m.name AS table_name, CASE WHEN seen THEN jsonb_object(key_names, key_values) END AS key, column_name,
       CASE WHEN seen THEN value END AS value, CASE WHEN seen THEN reason END AS reason, quarantined_at
FROM datasync.bad_value b JOIN datasync.sync s ON s.id = b.sync_id JOIN datasync._sync_table m ON m.id = b.table_id,
     datasync._may_see(m.relid) seen;
COMMENT ON VIEW datasync.quarantine IS
    'The values that the target could not hold and has NULL for, and with no column the rows that it has refused. Each leaves once it is written or deleted';

CREATE OR REPLACE VIEW datasync.errors AS
SELECT s.name AS sync, m.name AS table_name, CASE WHEN datasync._may_see(m.relid) THEN message END AS message, raised_at
FROM datasync.row_error e JOIN datasync.sync s ON s.id = e.sync_id LEFT JOIN datasync._sync_table m ON m.id = e.table_id;
COMMENT ON VIEW datasync.errors IS 'The latest error of each table that quotes keys or values, in full, for a role that may read that table';
