-- A rehearsal: a sync that records and judges changes, and never runs.
--
-- The catalog gets the plans, and the description of a target, that a sidecar would have stored after `target_ddl` and
-- `start`. So nothing that judges a change knows the difference.

CREATE OR REPLACE FUNCTION datasync._check_real(sync datasync.sync) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF sync.rehearsing THEN
        RAISE 'sync "%" is a rehearsal, and never runs', sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'For one that runs, define it anew, and give it a sink.',
            HINT = format('SELECT datasync.apply(definition) FROM datasync.export(%1$L) definition, datasync.drop_sync(definition ->> ''sync'');', sync.name);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_real IS 'Internal: refuses a sync that is a rehearsal';

CREATE OR REPLACE FUNCTION datasync._check_started(sync datasync.sync) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._check_real(sync);
    IF NOT sync.recording THEN
        RAISE 'sync "%" has never been started', sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('SELECT datasync.start(%L);', sync.name);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_started IS 'Internal: refuses a sync that has never been started';

CREATE OR REPLACE FUNCTION datasync._store_rehearsal(sync_id integer, rehearsal jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    DELETE FROM datasync.change c WHERE c.sync_id = sync_id;
    DELETE FROM datasync.table_plan p WHERE p.sync_id = sync_id;
    DELETE FROM datasync.target t WHERE t.sync_id = sync_id;
    PERFORM datasync._store_table_plans(sync_id, rehearsal -> 'plans');
    INSERT INTO datasync.target SELECT sync_id, t.*, false FROM jsonb_to_recordset(rehearsal -> 'target') t (kind text, name text, body jsonb);
    UPDATE datasync.progress p SET described_at = now(), trouble = NULL WHERE p.sync_id = sync_id;
END $$;
COMMENT ON FUNCTION datasync._store_rehearsal IS 'Internal: gives a sync the plans and the target that it would have once it had started, and no changes';

CREATE OR REPLACE FUNCTION datasync._files(sync_id integer) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT coalesce(jsonb_object_agg(leaf, pg_relation_filenode(leaf)), '{}')
        FROM datasync._sync_table m, datasync._leaves(m.relid) leaf WHERE m.sync_id = _files.sync_id AND NOT m.removed);
COMMENT ON FUNCTION datasync._files IS 'Internal: the file of each relation that holds rows of a sync';

CREATE OR REPLACE FUNCTION datasync.rehearse(sync text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    PERFORM datasync._check_home(s), datasync._touch(s.id);
    s := datasync._sync(sync);
    IF s.recording AND s.rehearsing IS NOT TRUE THEN
        RAISE 'sync "%" has been started, so it records changes already', sync USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'A rehearsal is for a throwaway database.', HINT = 'TABLE datasync.pending_approvals;';
    END IF;
    UPDATE datasync.sync SET recording = false, rehearsing = true WHERE id = s.id;
    PERFORM datasync._begin_recording(datasync._sync(sync));
    IF NOT datasync._defer(s.id, 'rehearse') THEN
        PERFORM datasync._store_rehearsal(s.id, datasync._rehearsal(s.id)::jsonb);
    END IF;
    UPDATE datasync.progress SET rehearsed_files = datasync._files(s.id) WHERE sync_id = s.id;
    PERFORM datasync._audit(sync, 'rehearse');
END $$;
COMMENT ON FUNCTION datasync.rehearse IS
    'For a throwaway database: records and judges changes from now on, as if the sync had started and its target fitted. The sync never runs';

-- Only a stream shows a TRUNCATE, and a rehearsal has none. But it gives a table a new file, as few other things do.
CREATE OR REPLACE FUNCTION datasync._record_truncations(sync_id integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    was jsonb := (SELECT rehearsed_files FROM datasync.progress p WHERE p.sync_id = sync_id);
BEGIN
    IF was IS NULL THEN
        RETURN;
    END IF;
    PERFORM datasync._record(jsonb_build_object(
        'sync_id', sync_id, 'table_id', m.id, 'xid', pg_current_xact_id()::text, 'table_name', m.name, 'kind', 'truncate', 'class', 'breaking',
        'summary', m.name || ' truncated, unless VACUUM FULL or the like gave it its new file', 'unseen', true, 'reached', false, 'held', false,
        'body', jsonb_build_object('format', datasync._format(), 'kind', 'truncate', 'leaves', '[]'::jsonb, 'removed', false)))
    FROM datasync._sync_table m
    WHERE m.sync_id = sync_id AND NOT m.removed
      AND EXISTS (SELECT FROM datasync._leaves(m.relid) leaf WHERE (was ->> leaf::text)::oid <> pg_relation_filenode(leaf))
      AND NOT EXISTS (
          SELECT FROM datasync.change c WHERE c.sync_id = sync_id AND c.table_id = m.id AND open AND (
              kind IN ('widen_type', 'change_type', 'change_values', 'change_key') OR kind = 'add_column' AND EXISTS (
                  SELECT FROM pg_attribute WHERE attrelid = m.relid AND attnum = (body #> '{column,number}')::smallint
                     AND (atthasdef OR attidentity <> '') AND NOT atthasmissing)))
    ORDER BY m.id;
    UPDATE datasync.progress p SET rehearsed_files = datasync._files(sync_id) WHERE p.sync_id = sync_id;
END $$;
COMMENT ON FUNCTION datasync._record_truncations IS 'Internal: in a rehearsal, records a truncation of each table that has a new file and no change that rewrites it';
