-- What each role may do.
--
-- On a new object nobody else has a right, whether from PostgreSQL's defaults or from ALTER DEFAULT PRIVILEGES. An
-- update leaves the others' rights alone, and repeats no grant, after which pg_dump would take them for the extension's.

DO $$
DECLARE
    existing oid[] := current_setting('datasync.existing');
    dumped text[] := current_setting('datasync.dumped');
    statement text;
BEGIN
    FOR statement IN
        WITH object (oid, kind, name, sql, owner, acl) AS (
            SELECT oid, 'SCHEMA', nspname, 'datasync', nspowner, nspacl FROM pg_namespace WHERE nspname = 'datasync'
            UNION ALL SELECT oid, 'TABLE', relname, oid::regclass::text, relowner, relacl FROM pg_class
                      WHERE relnamespace = 'datasync'::regnamespace AND relkind IN ('r', 'v', 'S') AND relname NOT IN ('checkpoint', 'writers')
            UNION ALL SELECT oid, 'ROUTINE', proname, format('datasync.%I', proname), proowner, coalesce(proacl, acldefault('f', proowner))
                      FROM pg_proc WHERE pronamespace = 'datasync'::regnamespace),
        wanted (role, privileges, kind, names) AS (VALUES
            -- A view calls its functions with the reader's rights.
            ('datasync_monitor', '{USAGE}'::text[], 'SCHEMA', '{datasync}'::text[]),
            ('datasync_monitor', '{SELECT}', 'TABLE',
             '{status, pending_approvals, changes, tables, columns, jobs, differences, quarantine, errors, syncs, audit, alerts}'),
            ('datasync_monitor', '{EXECUTE}', 'ROUTINE',
             '{_level, _changes, _change_verdicts, _judge, _pending, _mappings, _qualified, _is_served, _home, _slot_fault, _source_warnings, _recovery, _time_left,
               _may_see, _unreadable, _retains, _mode, _is_deferred, _shown_size, _status, export}'),

            ('datasync_approver', '{EXECUTE}', 'ROUTINE', '{approve, approve_all, reject, note_changes, wait, _ticket, _await, wait_job, _await_job}'),

            ('datasync_admin', '{EXECUTE}', 'ROUTINE',
             '{set_default_policy, create_sync, alter_sync, start, stop, drop_sync, recover, add_table, remove_table, alter_table, take_over, hold_table, release_table,
               map_column, derive_column, target_ddl, cleanup_ddl, dry_run, check_sync, backfill, resync, verify, cancel_job, create_alert, drop_alert,
               test_alert, apply, _place, rehearse, verify_all, sequence_ddl, attach_triggers, detach_triggers, _follow_level, _raise_bare}'),

            -- The sidecar writes what it reports, and none of what people have set. Nothing that runs with more rights trusts that.
            ('datasync_sidecar', '{SELECT}', 'TABLE', '{sync, sync_table, shape, new_partition, suspect, observation, table_plan, claim, hold, _sync_table, _slot, ticket}'),
            ('datasync_sidecar', '{SELECT, DELETE}', 'TABLE', '{held_key, dropped_sync}'),
            ('datasync_sidecar', '{SELECT, UPDATE}', 'TABLE', '{sync_state, progress}'),
            ('datasync_sidecar', '{SELECT, INSERT, UPDATE, DELETE}', 'TABLE', '{change, plan, target, job, bad_value, row_error, forecast}'),
            ('datasync_sidecar', '{USAGE}', 'TABLE', '{change_id_seq, job_id_seq}'),
            ('datasync_sidecar', '{EXECUTE}', 'ROUTINE',
             '{_greet, _lease, _address, _move, _check, _record, _format, _create_publication, _prepare_identities, _publish, _unpublish_one,
               _publication_fault, _rights_fault, _timeline, _free_slot, _enforce_wal_limit, _finish_recovery, _finish_plan, _refill,
               _start_job, _advance_job, _expected_rows, _derive, _generated, _quarantine, _gather_output, _stand_aside, _writers,
               _taken_over, _usual_path, _look_at_alerts, _claim_alerts, _settle_alert, _version, _stored, _backlog, _store_recording,
               _basis, _fingerprint, _table_to_sample, _partition_query, _type_name, _hold_blocking, _set_hold_detail, _note_keys,
               _successor, _ask_for, _record_truncations, _prune, _republish}'),

            -- What pg_dump reads, and no more.
            ('pg_database_owner', '{USAGE}', 'SCHEMA', '{datasync}'),
            ('pg_database_owner', '{SELECT}', 'TABLE', dumped))
        SELECT format('REVOKE ALL ON %s %s FROM %s', kind, sql, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM object, LATERAL (SELECT grantee FROM aclexplode(acl) UNION SELECT 0) holder
        WHERE oid <> ALL (existing) AND grantee <> owner AND grantee::regrole::text !~ '^(datasync_|pg_database_owner$)'
        UNION ALL
        SELECT format('GRANT %s ON %s %s TO %I', privilege, kind, sql, role)
        FROM wanted JOIN object USING (kind), unnest(privileges) privilege
        WHERE name = ANY (names) AND (role::regrole, privilege) NOT IN (SELECT grantee, privilege_type FROM aclexplode(acl))
        UNION ALL
        SELECT format('COMMENT ON SEQUENCE %s IS %L', oid::regclass, 'Internal: numbers the rows of its table') FROM pg_class
        WHERE relnamespace = 'datasync'::regnamespace AND relkind = 'S' AND obj_description(oid, 'pg_class') IS NULL
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

GRANT UPDATE (sink_kind) ON datasync.sync TO datasync_sidecar;
