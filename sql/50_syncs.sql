-- A sync's life: defining it, starting, stopping and dropping it.

CREATE OR REPLACE FUNCTION datasync.set_default_policy(policy text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO datasync.defaults (policy)
    VALUES (datasync._choice('policy', coalesce(set_default_policy.policy, 'NULL'), 'approve', 'widen', 'fail'))
    ON CONFLICT (only_row) DO UPDATE SET policy = excluded.policy;
    PERFORM datasync._audit(NULL, 'set_default_policy', jsonb_build_object('policy', set_default_policy.policy));
END $$;
COMMENT ON FUNCTION datasync.set_default_policy IS 'Sets the policy of syncs that are created without one: approve, widen or fail';

CREATE OR REPLACE FUNCTION datasync._set_owner(sync_id integer, owner text) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role oid := (SELECT oid FROM pg_roles WHERE rolname = owner);
BEGIN
    IF role IS NULL THEN
        RAISE 'role "%" does not exist', owner USING ERRCODE = 'undefined_object', HINT = 'SELECT rolname FROM pg_roles;';
    ELSIF NOT pg_has_role(datasync._caller(), role, 'MEMBER') THEN
        RAISE 'only a member of role "%" may give it a sync', owner USING ERRCODE = 'insufficient_privilege',
            HINT = format('GRANT %I TO %s;', owner, datasync._caller()::regrole);
    END IF;
    PERFORM datasync._give(sync_id, role);
END $$;
COMMENT ON FUNCTION datasync._set_owner IS 'Internal: gives a sync to a role that the caller is a member of';

CREATE OR REPLACE FUNCTION datasync._settings(sync text) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT to_jsonb(s) - '{id, name, home, sink_kind, sink_shown, slot_name, recording, rehearsing, flush_ms, auto_approved_by, era, created_by, created_at}'::text[]
               || jsonb_build_object('sink', sink_shown) FROM datasync.sync s WHERE name = sync);
COMMENT ON FUNCTION datasync._settings IS 'Internal: a sync''s settings, for the audit log';

CREATE OR REPLACE FUNCTION datasync.alter_sync(
    sync text, sink text DEFAULT NULL, policy text DEFAULT NULL, evolve_schema boolean DEFAULT NULL,
    auto_backfill boolean DEFAULT NULL, new_columns text DEFAULT NULL, on_truncate text DEFAULT NULL,
    guard boolean DEFAULT NULL, copy_workers integer DEFAULT NULL, copy_rate bigint DEFAULT NULL,
    secret text DEFAULT NULL, auto_create_table boolean DEFAULT NULL, on_bad_value text DEFAULT NULL,
    flush_interval interval DEFAULT NULL, deny_columns text[] DEFAULT NULL, max_retained_wal text DEFAULT NULL, owner text DEFAULT NULL,
    auto_approve text[] DEFAULT NULL, target_names text DEFAULT NULL, target_schema text DEFAULT NULL, except_tables text[] DEFAULT NULL,
    recreate_views boolean DEFAULT NULL, hold_after text DEFAULT NULL, mode text DEFAULT NULL, metadata boolean DEFAULT NULL,
    source_id text DEFAULT NULL, types text DEFAULT NULL, daily_budget text DEFAULT NULL, confirm boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old_sync datasync.sync := datasync._sync(sync);
    address json := datasync._sink(sink);
    moves boolean := sink <> datasync._address(old_sync.id);
    was jsonb := datasync._settings(sync);
BEGIN
    IF copy_workers NOT BETWEEN 1 AND 16 THEN
        RAISE 'invalid value for copy_workers: %', copy_workers USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use a number from 1 to 16.';
    ELSIF copy_rate < 0 THEN
        RAISE 'invalid value for copy_rate: %', copy_rate USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use a number of rows a second, or 0 for no limit.';
    ELSIF flush_interval NOT BETWEEN '0' AND '1 day' OR extract(epoch FROM flush_interval) NOT BETWEEN 0 AND 86400 THEN
        RAISE 'invalid value for flush_interval: %', flush_interval USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use an interval from 0 to 1 day.';
    ELSIF secret !~ '^([A-Za-z0-9_][A-Za-z0-9_.@-]{0,254})?$' THEN
        -- It may well be the secret itself, so it isn't repeated.
        RAISE 'invalid value for secret: it is not the name of a file' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Name a file in the sidecar''s --secrets-dir, with letters, digits and _.@- only, or pass '''' for none.';
    ELSIF daily_budget NOT IN ('none', '') AND old_sync.sink_kind <> 'bigquery' THEN
        RAISE 'daily_budget is only for BigQuery' USING ERRCODE = 'invalid_parameter_value', HINT = 'Leave it out. No other sink bills by the byte.';
    ELSIF address ->> 'kind' <> split_part(old_sync.sink_kind, '_', 1) THEN
        RAISE 'sync "%" cannot move to another kind of sink', sync USING ERRCODE = 'feature_not_supported',
            HINT = 'Create another sync for it.';
    END IF;
    PERFORM datasync._require_library('guard', 'Run your migrations in CI, and then: datasync check --source <conninfo>') WHERE guard;
    PERFORM datasync._check_naming(old_sync, target_names, target_schema), datasync._check_source_id(old_sync, source_id, target_names),
            datasync._check_types(old_sync, types);
    PERFORM datasync._answer_for(old_sync) WHERE num_nonnulls(sink, secret, deny_columns, except_tables) > 0;
    PERFORM datasync._set_owner(old_sync.id, owner);
    UPDATE datasync.sync s SET
        sink_kind = CASE WHEN moves THEN address ->> 'kind' ELSE s.sink_kind END,
        secret = nullif(coalesce(secret, s.secret), ''),
        sink_shown = coalesce(address ->> 'shown', s.sink_shown),
        policy = coalesce(datasync._choice('policy', policy, 'approve', 'widen', 'fail'), s.policy),
        evolve_schema = coalesce(evolve_schema, s.evolve_schema),
        auto_create_table = coalesce(auto_create_table, s.auto_create_table),
        on_bad_value = coalesce(datasync._choice('on_bad_value', on_bad_value, 'fail', 'quarantine'), s.on_bad_value),
        flush_interval = coalesce(flush_interval, s.flush_interval),
        auto_backfill = coalesce(auto_backfill, s.auto_backfill),
        new_columns = coalesce(datasync._choice('new_columns', new_columns, 'include', 'ignore', 'require_approval'), s.new_columns),
        on_truncate = coalesce(datasync._choice('on_truncate', on_truncate, 'approve', 'ignore', 'mirror'), s.on_truncate),
        deny_columns = coalesce(datasync._check_patterns('deny_columns', deny_columns), s.deny_columns),
        except_tables = coalesce(datasync._check_patterns('except_tables', except_tables), s.except_tables),
        auto_approve = coalesce(datasync._check_kinds(auto_approve), s.auto_approve),
        auto_approved_by = CASE WHEN auto_approve IS NULL THEN s.auto_approved_by ELSE datasync._role() END,
        target_names = coalesce(target_names, s.target_names),
        target_schema = nullif(coalesce(target_schema, s.target_schema), ''),
        recreate_views = coalesce(recreate_views, s.recreate_views),
        mode = coalesce(datasync._choice('mode', mode, 'mirror', 'soft_delete', 'append'), s.mode),
        metadata = coalesce(metadata, s.metadata),
        source_id = nullif(coalesce(source_id, s.source_id), ''),
        types = coalesce(datasync._choice('types', types, 'text', 'native'), s.types),
        guard = coalesce(guard, s.guard),
        copy_workers = coalesce(copy_workers, s.copy_workers),
        copy_rate = coalesce(copy_rate, s.copy_rate),
        daily_budget = CASE WHEN daily_budget IS NULL THEN s.daily_budget ELSE datasync._size('daily_budget', daily_budget, 'none', 1) END,
        hold_after = CASE WHEN hold_after IS NULL THEN s.hold_after ELSE datasync._size('hold_after', hold_after, 'never', 0) END,
        max_retained_wal = CASE WHEN max_retained_wal IS NULL THEN s.max_retained_wal
                                ELSE datasync._size('max_retained_wal', max_retained_wal, 'none', 1) END
    WHERE s.id = old_sync.id;
    IF moves THEN
        PERFORM datasync._check_private('datasync.credential', 'the sink''s password') WHERE sink <> address ->> 'shown';
        DELETE FROM datasync.credential WHERE sync_id = old_sync.id;
        INSERT INTO datasync.credential SELECT old_sync.id, sink WHERE sink <> address ->> 'shown';
        UPDATE datasync.progress SET described_at = NULL, may_share = may_share AND old_sync.sink_shown = address ->> 'shown'
        WHERE sync_id = old_sync.id AND old_sync.rehearsing IS NOT TRUE;
    END IF;
    IF (address ->> 'has_password')::boolean THEN
        RAISE WARNING 'the sink''s address holds a password, and servers log statements'
            USING HINT = 'Put the password in a file in the sidecar''s --secrets-dir and pass its name as secret, or in its .pgpass.';
    END IF;
    IF guard AND NOT old_sync.recording THEN
        RAISE NOTICE 'guard is not armed until sync "%" is started or rehearsed', sync
            USING HINT = format('In a throwaway database: SELECT datasync.rehearse(%L);', sync);
    END IF;
    PERFORM datasync._touch(old_sync.id);
    PERFORM datasync._follow_exceptions(datasync._sync(sync), old_sync.except_tables) WHERE except_tables <> old_sync.except_tables;
    PERFORM datasync._check_mode(old_sync, m, old_sync.mode, datasync._is_copied(m.id), CASE WHEN confirm IS NOT TRUE THEN
                format('SELECT datasync.alter_sync(%L, mode => %L, confirm => true);', sync, mode) END)
    FROM datasync._sync_table m JOIN datasync.sync_table t USING (id)
    WHERE mode <> old_sync.mode AND m.sync_id = old_sync.id AND NOT m.removed AND t.mode IS NULL;
    -- A view may have been what the target refused.
    UPDATE datasync.change SET obstacle = NULL WHERE sync_id = old_sync.id AND open AND obstacle IS NOT NULL AND recreate_views;
    PERFORM datasync._report_blockers(old_sync.id, NULL, '{excluded_key}') WHERE num_nonnulls(deny_columns, mode, metadata) > 0;
    -- A new sync has no address yet, and create_sync logs all its settings.
    PERFORM datasync._audit(sync, 'alter_sync', (
        SELECT coalesce(jsonb_object_agg(key, jsonb_build_object('from', was -> key, 'to', value)), '{}')
        FROM jsonb_each(datasync._settings(sync)) WHERE value <> was -> key OR key = 'sink' AND moves))
    WHERE old_sync.sink_shown <> '' OR old_sync.created_at <> now();
END $$;
COMMENT ON FUNCTION datasync.alter_sync IS 'Changes a sync''s settings, running or not. NULL leaves a setting alone';

CREATE OR REPLACE FUNCTION datasync._new_sync(sync text, kind text) RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_id integer;
BEGIN
    IF sync IS NULL OR octet_length(sync) NOT BETWEEN 1 AND 63 THEN
        RAISE 'a sync''s name must have 1 to 63 bytes' USING ERRCODE = 'invalid_name', HINT = 'Give it a short name, such as ''dw''.';
    END IF;
    INSERT INTO datasync.sync (name, sink_kind, sink_shown, policy, created_by, evolve_schema, auto_create_table, flush_interval, hold_after, types)
    VALUES (sync, kind, '', coalesce((SELECT d.policy FROM datasync.defaults d), 'approve'), datasync._role(), kind <> 'postgres', kind = 'bigquery',
            CASE kind WHEN 'bigquery' THEN interval '1 min' ELSE '0' END, pg_size_bytes('10 GB'), CASE kind WHEN 'bigquery' THEN 'native' ELSE 'text' END)
    ON CONFLICT (name) DO NOTHING RETURNING id INTO new_id;
    IF NOT FOUND THEN
        RAISE 'sync "%" already exists', sync USING ERRCODE = 'duplicate_object',
            HINT = format('Choose another name, or drop it first: SELECT datasync.drop_sync(%L);', sync);
    END IF;
    INSERT INTO datasync.sync_state (sync_id) VALUES (new_id);
    INSERT INTO datasync.progress (sync_id, may_share) VALUES (new_id, false);
    PERFORM datasync._make_seal(), datasync._answer_for(datasync._sync(sync));
    RETURN new_id;
END $$;
COMMENT ON FUNCTION datasync._new_sync IS 'Internal: makes a sync with the defaults for a kind of sink, and with no address or table';

CREATE OR REPLACE FUNCTION datasync.create_sync(
    sync text, sink text, tables text[], policy text DEFAULT NULL, evolve_schema boolean DEFAULT NULL,
    auto_backfill boolean DEFAULT NULL, new_columns text DEFAULT NULL, on_truncate text DEFAULT NULL,
    guard boolean DEFAULT NULL, copy_workers integer DEFAULT NULL, copy_rate bigint DEFAULT NULL,
    secret text DEFAULT NULL, auto_create_table boolean DEFAULT NULL, on_bad_value text DEFAULT NULL,
    flush_interval interval DEFAULT NULL, deny_columns text[] DEFAULT NULL, max_retained_wal text DEFAULT NULL, owner text DEFAULT NULL,
    auto_approve text[] DEFAULT NULL, target_names text DEFAULT NULL, target_schema text DEFAULT NULL, except_tables text[] DEFAULT NULL,
    recreate_views boolean DEFAULT NULL, hold_after text DEFAULT NULL, mode text DEFAULT NULL, metadata boolean DEFAULT NULL,
    source_id text DEFAULT NULL, types text DEFAULT NULL, daily_budget text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_id integer;
    kind text;
    table_name text;
BEGIN
    IF sink IS NULL THEN
        RAISE 'a sync needs a sink' USING ERRCODE = 'null_value_not_allowed', HINT = 'Pass sink => ''postgresql://host/database''.';
    ELSIF coalesce(cardinality(tables), 0) = 0 THEN
        RAISE 'a sync needs at least one table' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Pass tables => ''{orders, items}'' or tables => ''{public.*}''.';
    END IF;

    kind := datasync._sink(sink)::json ->> 'kind';
    new_id := datasync._new_sync(sync, kind);
    PERFORM datasync.alter_sync(sync, sink, policy, evolve_schema, auto_backfill, new_columns, on_truncate, guard,
                                copy_workers, copy_rate, secret, auto_create_table, on_bad_value, flush_interval,
                                deny_columns, max_retained_wal, owner, auto_approve, target_names, target_schema, except_tables, recreate_views,
                                hold_after, mode, metadata, source_id, types, daily_budget);
    FOREACH table_name IN ARRAY tables LOOP
        PERFORM datasync._add(datasync._sync(sync), table_name);
    END LOOP;
    -- The others are only warnings, as the calls that mend them need the sync.
    PERFORM datasync._report_blockers(new_id, NULL, '{excluded_key}') WHERE kind <> 'postgres' OR num_nonnulls(deny_columns, target_schema, mode) > 0;
    PERFORM datasync._audit(sync, 'create_sync', datasync._settings(sync) || jsonb_build_object('tables', tables));
END $$;
COMMENT ON FUNCTION datasync.create_sync IS
    'Defines a stopped sync of some tables, or of all of schema.*, to a sink. Run target_ddl at the target, then start';

CREATE OR REPLACE FUNCTION datasync._check_slot_free(starting datasync.sync) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> starting.slot_name OR database <> current_database())
       + (SELECT count(*) FROM datasync.sync s JOIN datasync.sync_state t ON t.sync_id = s.id
          WHERE t.state = 'starting' AND s.slot_name NOT IN (SELECT slot_name FROM pg_replication_slots))
       >= current_setting('max_replication_slots')::integer
    THEN
        RAISE 'no replication slot is free for sync "%"', starting.name USING ERRCODE = 'configuration_limit_exceeded',
            DETAIL = format('max_replication_slots is %s.', current_setting('max_replication_slots')),
            HINT = format('Drop an unused slot, or restart the server after: ALTER SYSTEM SET max_replication_slots = %s;',
                          current_setting('max_replication_slots')::integer + 4);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_slot_free IS 'Internal: refuses a sync that could get no slot, even in place of its own';

-- What happened to the tables before the first start is no change: each begins with the shape that it has then.
CREATE OR REPLACE FUNCTION datasync._forget_history(sync_id integer, started_in bigint) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    -- These have joined since, and have only their names yet.
    spared integer[] := ARRAY(SELECT unnest(table_ids) FROM datasync.observation o WHERE o.sync_id = sync_id AND kind = 'join');
BEGIN
    DELETE FROM datasync.sync_table t USING datasync._sync_table m
    WHERE m.id = t.id AND m.sync_id = sync_id AND m.relid IS NULL AND m.followed AND m.id <> ALL (spared);
    DELETE FROM datasync.shape s WHERE s.sync_id = sync_id AND (
        NOT EXISTS (SELECT FROM datasync.sync_table t WHERE t.id = s.table_id)
        OR EXISTS (SELECT FROM datasync.shape later WHERE later.table_id = s.table_id AND later.id > s.id));
    UPDATE datasync.shape s SET before = NULL, facts = datasync._listed(), xid = started_in, observation = NULL
    WHERE s.sync_id = sync_id AND s.table_id <> ALL (spared);
END $$;
COMMENT ON FUNCTION datasync._forget_history IS 'Internal: leaves each table of a sync only its last shape, as of the transaction that starts it';

CREATE OR REPLACE FUNCTION datasync._begin_recording(starting datasync.sync) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT datasync._defer(starting.id, 'start') THEN
        PERFORM datasync._forget_history(starting.id, pg_current_xact_id()::text::bigint);
    END IF;
    UPDATE datasync.sync SET recording = true WHERE id = starting.id;
END $$;
COMMENT ON FUNCTION datasync._begin_recording IS 'Internal: has a sync record changes from now on';

CREATE OR REPLACE FUNCTION datasync.start(sync text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._check_home(s), datasync._check_real(s);
    IF s.sink_shown = '' THEN
        RAISE 'sync "%" has no sink', sync USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('SELECT datasync.alter_sync(%L, sink => <address>);', sync);
    ELSIF datasync._slot_fault(s.id) IS NOT NULL THEN
        RAISE 'sync "%" cannot go on, as %', sync, datasync._slot_fault(s.id) USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = datasync._recovery(sync);
    ELSIF current_setting('wal_level') <> 'logical' THEN
        RAISE 'sync "%" needs wal_level = logical', sync USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = format('wal_level is %s.', current_setting('wal_level')),
            HINT = 'Restart the server after: ALTER SYSTEM SET wal_level = logical;';
    END IF;
    PERFORM datasync._touch(s.id);
    s := datasync._sync(sync);
    PERFORM datasync._check_real(s);
    IF NOT s.recording THEN
        PERFORM datasync._report_blockers(s.id, NULL, '{table_name, key, excluded_key, width, column_name, derivation}');
        PERFORM datasync._check_slot_free(s), datasync._begin_recording(s);
    END IF;
    DELETE FROM datasync.row_error WHERE sync_id = s.id;
    UPDATE datasync.hold SET cause = 'change', detail = NULL WHERE sync_id = s.id AND cause = 'failure';
    UPDATE datasync.change SET obstacle = NULL WHERE sync_id = s.id AND open AND obstacle IS NOT NULL;
    UPDATE datasync.sync_state SET state = 'starting', detail = NULL WHERE sync_id = s.id AND state IN ('stopped', 'failed');
    PERFORM datasync._audit(sync, 'start');
END $$;
COMMENT ON FUNCTION datasync.start IS 'Starts a stopped or failed sync, which goes on where it left off, and tries again what the target has refused';

CREATE OR REPLACE FUNCTION datasync.stop(sync text, release_slot boolean DEFAULT false) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._touch(s.id);
    UPDATE datasync.sync_state SET state = 'stopped', detail = NULL WHERE sync_id = s.id;
    PERFORM datasync._release(s, 'stop') WHERE release_slot;
    PERFORM datasync._audit(sync, 'stop', jsonb_build_object('release_slot', nullif(release_slot, false)));
END $$;
COMMENT ON FUNCTION datasync.stop IS
    'Stops a sync. It keeps its position and so the source''s WAL, unless release_slot gives both up, after which it takes recover';

CREATE OR REPLACE FUNCTION datasync.drop_sync(sync text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    -- A copy of the database lacks the slot, and must leave the original's target alone. No password outlasts its sync.
    INSERT INTO datasync.dropped_sync
    SELECT s.slot_name, coalesce(past_slots, '{}'), s.id, s.name, s.sink_shown, s.sink_kind, s.secret
    FROM datasync.progress p LEFT JOIN datasync._slot r USING (sync_id)
    WHERE sync_id = s.id AND s.home = datasync._home() AND (plugin IS NOT NULL OR released IS NOT NULL)
      AND NOT EXISTS (SELECT FROM datasync.credential c WHERE c.sync_id = s.id);
    DELETE FROM datasync.sync WHERE id = s.id;
    PERFORM datasync._forget_keys(ARRAY(SELECT id FROM datasync.sync_table WHERE sync_id = s.id));
    DELETE FROM datasync.sync_table WHERE sync_id = s.id;
    DELETE FROM datasync.shape WHERE sync_id = s.id;
    DELETE FROM datasync.new_partition WHERE sync_id = s.id;
    DELETE FROM datasync.change WHERE sync_id = s.id;
    DELETE FROM datasync.suspect WHERE sync_id = s.id;
    DELETE FROM datasync.observation WHERE sync_id = s.id;
    PERFORM datasync._drop_publication(s);
    PERFORM datasync._give_back_identities();
    PERFORM datasync._drop_slot_at_commit(s.slot_name), datasync._wake(s.id), datasync._audit(sync, 'drop_sync');
END $$;
COMMENT ON FUNCTION datasync.drop_sync IS 'Drops a sync with its slot and publication, sidecar or not. The target keeps its tables, and a sidecar removes its checkpoint';
