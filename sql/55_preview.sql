-- What a sync would do, from the catalog alone.

CREATE OR REPLACE FUNCTION datasync._note_undescribed(sync datasync.sync) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT described_at IS NULL FROM datasync.progress WHERE sync_id = sync.id) THEN
        RAISE NOTICE 'no sidecar has described the target of sync "%" yet, so it is taken to be empty', sync.name;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._note_undescribed IS 'Internal: says so if a sync''s target is unknown';

CREATE OR REPLACE FUNCTION datasync.target_ddl(sync text) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._catch_up(s.id);
    PERFORM datasync._note_undescribed(s), datasync._report_blockers(s.id, NULL, '{}');
    RETURN QUERY SELECT json_array_elements_text(datasync._target_ddl(s.id)::json);
END $$;
COMMENT ON FUNCTION datasync.target_ddl IS
    'Idempotent statements that make the target fit the sync, pending changes included. They destroy nothing';

CREATE OR REPLACE FUNCTION datasync.cleanup_ddl(sync text) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._check_home(s), datasync._catch_up(s.id);
    IF EXISTS (SELECT FROM datasync.change WHERE sync_id = s.id AND open) THEN
        RAISE NOTICE 'tables with open changes are left out' USING HINT = 'Ask again once those have been applied.';
    END IF;
    RETURN QUERY SELECT json_array_elements_text(datasync._cleanup_ddl(s.id)::json);
END $$;
COMMENT ON FUNCTION datasync.cleanup_ddl IS 'Statements that would drop the columns and tables that the target retains, with their data, for a person to run';

CREATE OR REPLACE FUNCTION datasync._table_to_sample(sync text, table_name text, sample integer, OUT sync_id integer, OUT table_id integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    IF sample IS NULL OR sample NOT BETWEEN 1 AND 10000 THEN
        RAISE 'invalid value for sample: %', sample USING ERRCODE = 'invalid_parameter_value', HINT = 'Use a number from 1 to 10000.';
    END IF;
    PERFORM datasync._check_present(s, synced_table), datasync._note_undescribed(s),
            datasync._report_blockers(s.id, synced_table.id, '{table_name, key, excluded_key, width}');
    sync_id := s.id;
    table_id := synced_table.id;
END $$;
COMMENT ON FUNCTION datasync._table_to_sample IS 'Internal: checks the arguments of a dry run, and finds its table';

CREATE OR REPLACE FUNCTION datasync.dry_run(sync text, table_name text, sample integer DEFAULT 10) RETURNS SETOF jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._require_library('dry_run in SQL', 'Run this in a shell: datasync dry-run --source <conninfo> SYNC TABLE');
    RETURN QUERY SELECT sampled::jsonb FROM datasync._table_to_sample(sync, table_name, sample) t,
                                            json_array_elements_text(datasync._dry_run(t.sync_id, t.table_id, sample)::json) sampled;
END $$;
COMMENT ON FUNCTION datasync.dry_run IS
    'Some of a table''s rows as the sink would get them, with _problems where a value would not fit. It writes nothing';

CREATE OR REPLACE FUNCTION datasync._source_warnings(sync_id integer) RETURNS TABLE (object text, problem text, fix text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT inhparent::regclass::text, format('%s inherits from %s, and its rows are not carried', inhrelid::regclass, inhparent::regclass),
           CASE WHEN child.relkind = 'r' AND child.relpersistence = 'p'
                THEN format('SELECT datasync.add_table(%L, %L);', s.name, inhrelid::regclass) END
    FROM datasync.sync s, pg_inherits JOIN pg_class child ON child.oid = inhrelid
    WHERE s.id = _source_warnings.sync_id AND NOT child.relispartition AND child.relpersistence <> 't'
      AND EXISTS (SELECT FROM datasync._sync_tables_of(s.id, inhparent) m LEFT JOIN datasync.table_plan p ON p.table_id = m.id
                  WHERE NOT removed AND p.state IS DISTINCT FROM 'excluded')
      -- A child that was removed or rejected is left out by choice.
      AND NOT EXISTS (SELECT FROM datasync._sync_tables_of(s.id, inhrelid))
    UNION ALL
    SELECT 'sink', format('Publication %I sends the password in the sink''s address to its subscribers; use a secret instead', publication), NULL
    FROM datasync.credential c, datasync._publisher('datasync.credential') publication
    WHERE c.sync_id = _source_warnings.sync_id AND publication IS NOT NULL;
END;
COMMENT ON FUNCTION datasync._source_warnings IS 'Internal: what at the source keeps rows from a sync, or gives its password away';

-- Amazon's servers go by a role instead of the attribute.
CREATE OR REPLACE FUNCTION datasync._may_replicate(role oid) RETURNS boolean LANGUAGE sql STABLE
RETURN (SELECT rolsuper OR rolreplication OR pg_has_role(oid, to_regrole('rds_replication'), 'MEMBER') IS TRUE FROM pg_roles WHERE oid = role);
COMMENT ON FUNCTION datasync._may_replicate IS 'Internal: whether a role may use replication slots';

CREATE OR REPLACE FUNCTION datasync._source_findings(sync datasync.sync) RETURNS TABLE (severity text, object text, problem text, fix text)
LANGUAGE sql BEGIN ATOMIC
    SELECT f.severity, f.object, f.problem, f.fix
    FROM datasync.progress p LEFT JOIN pg_roles r ON rolname = p.sidecar_role,
         LATERAL (SELECT count(*) AS slots, bool_or(slot_name = sync.slot_name) IS TRUE AS has_slot,
                         bool_or(slot_name = sync.slot_name AND active) IS TRUE AS is_read FROM pg_replication_slots) s,
         LATERAL (SELECT string_agg(format('ALTER EVENT TRIGGER %I ENABLE ALWAYS;', evtname), ' ' ORDER BY evtname DESC) FROM pg_event_trigger
                  WHERE evtname LIKE 'datasync\_%' AND evtenabled <> 'A') e (lax),
         LATERAL (VALUES
             (current_setting('wal_level') <> 'logical', 'error', 'wal_level', format('it is %s, not logical', current_setting('wal_level')),
              'Restart the server after: ALTER SYSTEM SET wal_level = logical;'),
             (NOT has_slot AND slots >= current_setting('max_replication_slots')::integer, 'error', 'max_replication_slots', 'no slot is free',
              format('Restart the server after: ALTER SYSTEM SET max_replication_slots = %s;', slots + 4)),
             (NOT is_read AND (SELECT count(*) FROM pg_stat_replication) >= current_setting('max_wal_senders')::integer,
              'error', 'max_wal_senders', 'no WAL sender is free',
              format('Restart the server after: ALTER SYSTEM SET max_wal_senders = %s;', current_setting('max_wal_senders')::integer + 4)),
             (sync.home <> datasync._home(), 'error', 'source', 'the sync was made in another database', datasync._recovery(sync.name)),
             (sync.home = datasync._home() AND datasync._slot_fault(sync.id) IS NOT NULL, 'error', 'slot', datasync._slot_fault(sync.id),
              datasync._recovery(sync.name)),
             (current_setting('max_slot_wal_keep_size') = '-1' AND sync.max_retained_wal IS NULL, 'info', 'max_slot_wal_keep_size',
              'there is no limit, so a sync that is parked or stopped keeps WAL until the disk is full',
              'To lose the slot instead: ALTER SYSTEM SET max_slot_wal_keep_size = ''100GB'';'),
             (NOT has_slot AND EXISTS (SELECT FROM pg_prepared_xacts), 'warning', 'prepared transactions',
              'the slot cannot be made until they end', 'TABLE pg_prepared_xacts;'),
             (datasync._level() = 'polling', 'info', 'event triggers', 'there are none, so changes are only found after their commit',
              'SELECT datasync.attach_triggers();'),
             (datasync._level() <> 'polling' AND lax IS NOT NULL, 'warning', 'event triggers',
              'they do not always fire, so some changes are only found after their commit', lax),
             (datasync._publisher('datasync.sync') IS NOT NULL, 'warning', 'publication ' || quote_ident(datasync._publisher('datasync.sync')),
              'it includes the tables of datasync, and a subscriber that lacks them stops',
              'R' || substr(datasync._for_subscribers(), 2)),
             (NOT datasync._is_served(sync.id), 'warning', 'sidecar', 'none serves this sync', 'Start one: datasync run --source <conninfo>'),
             (NOT datasync._may_replicate(r.oid), 'error', 'sidecar', format('its role %s may not replicate', r.oid::regrole),
              format('ALTER ROLE %s REPLICATION;', r.oid::regrole)),
             (sync.sink_shown = '', 'error', 'sink', 'the sync has none', format('SELECT datasync.alter_sync(%L, sink => <address>);', sync.name)),
             (p.trouble IS NOT NULL, 'error', 'sink', p.trouble, 'Mend that, or set another sink or secret with datasync.alter_sync().'),
             (datasync._address(sync.id) <> sync.sink_shown, 'warning', 'sink', 'its address holds a password',
              'Put it in a file in the sidecar''s --secrets-dir, and set sink and secret with datasync.alter_sync().')
         ) f (holds, severity, object, problem, fix)
    WHERE p.sync_id = sync.id AND holds
    UNION ALL
    SELECT 'error', m.name, format('%s %I may not read all its rows', who, rolname), fix
    FROM datasync.progress p, LATERAL (VALUES ('the sidecar''s role', p.sidecar_role), ('the sync''s owner', sync.owner)) w (who, name)
         JOIN pg_roles r ON rolname = w.name AND NOT rolsuper JOIN datasync._sync_table m ON m.sync_id = sync.id AND NOT m.removed,
         datasync._unreadable(r.oid, m.relid) fix
    WHERE p.sync_id = sync.id AND fix IS NOT NULL
    UNION ALL
    SELECT 'error', m.name, format('role %I, which installed datasync, may not publish it', current_user), fix
    FROM datasync._sync_table m, datasync._unowned(m.relid) fix
    WHERE m.sync_id = sync.id AND NOT m.removed AND datasync._level() <> 'library' AND fix IS NOT NULL
    UNION ALL
    SELECT 'warning', object, problem, fix FROM datasync._source_warnings(sync.id)
    UNION ALL
    SELECT 'warning', m.name, 'its row-level security is not carried, so whoever may read the target table sees every row',
           'Give the target table policies of its own, or grant it only to roles that may see all rows.'
    FROM datasync._sync_table m JOIN pg_class c ON c.oid = m.relid WHERE m.sync_id = sync.id AND NOT m.removed AND relrowsecurity;
END;
COMMENT ON FUNCTION datasync._source_findings IS 'Internal: what in the source''s settings and rights would stop a sync';

CREATE OR REPLACE FUNCTION datasync._planner_findings(sync datasync.sync) RETURNS TABLE (severity text, object text, problem text, fix text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    BEGIN
        PERFORM datasync._catch_up(sync.id);
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, fix = PG_EXCEPTION_HINT;
        RETURN QUERY SELECT 'error', 'tables', problem, fix;
        RETURN;
    END;
    PERFORM datasync._note_undescribed(sync);
    RETURN QUERY
        SELECT * FROM json_to_recordset(datasync._findings(sync.id)::json) AS (severity text, object text, problem text, fix text)
        UNION SELECT 'warning', c.table_name, format('change %s needs a decision: %s', c.id, c.summary),
                     coalesce(nullif(v.fix, CASE v.blocker_kind WHEN 'readers' THEN v.fix ELSE '' END), format('SELECT datasync.approve(%s);', c.id))
              FROM datasync._change_verdicts(sync.id) v JOIN datasync.change c USING (id) WHERE v.route IN ('wait', 'withhold', 'fail')
        UNION SELECT 'error', c.table_name, format('change %s must wait, as %s', c.id, v.blocker), v.fix
              FROM datasync._change_verdicts(sync.id) v JOIN datasync.change c USING (id) WHERE v.blocker_kind = 'readers';
END $$;
COMMENT ON FUNCTION datasync._planner_findings IS 'Internal: what in a sync''s tables and changes would stop it, or why that is not known';

CREATE OR REPLACE FUNCTION datasync.check_sync(sync text) RETURNS TABLE (severity text, object text, problem text, fix text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    RETURN QUERY SELECT f.* FROM (SELECT * FROM datasync._planner_findings(s) UNION SELECT * FROM datasync._source_findings(s)) f
    ORDER BY array_position('{error, warning, info}', f.severity), f.object, f.problem;
END $$;
COMMENT ON FUNCTION datasync.check_sync IS
    'Lists what would stop a sync or surprise you, at the source and at the target as last described, each with its fix';
