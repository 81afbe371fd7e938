-- What the sidecar reads and writes to record shapes and changes, without the library.

-- Transactions that alter one table take turns, so they are in order by their last observations.
CREATE OR REPLACE FUNCTION datasync._backlog(sync_id integer, with_survey boolean) RETURNS json LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    xids bigint[] := ARRAY(SELECT xid FROM datasync.observation o WHERE o.sync_id = sync_id GROUP BY xid ORDER BY max(id) LIMIT 101);
    relids oid[] := CASE WHEN with_survey AND cardinality(xids) <= 100 THEN datasync._watched(sync_id) END;
BEGIN
    RETURN json_build_object(
        'observations', ARRAY(SELECT json_build_object(
                'id', id, 'xid', xid, 'kind', kind, 'recording', recording, 'table_ids', table_ids, 'relids', o.relids::bigint[], 'survey', survey,
                'statement', statement, 'key', statement -> 'key', 'observed_at', observed_at)
            FROM datasync.observation o WHERE o.sync_id = sync_id AND xid = ANY (xids[:100]) ORDER BY array_position(xids, xid), id),
        'has_more', cardinality(xids) > 100,
        'joining', ARRAY(SELECT unnest(table_ids) FROM datasync.observation o WHERE o.sync_id = sync_id AND kind = 'join'),
        'leaving', ARRAY(SELECT unnest(table_ids) FROM datasync.observation o WHERE o.sync_id = sync_id AND kind = 'remove'),
        'reserved', ARRAY(SELECT unnest(o.relids)::bigint FROM datasync.observation o WHERE o.sync_id = sync_id AND kind = 'join'),
        'relids', relids::bigint[], 'survey', CASE WHEN relids IS NOT NULL THEN datasync._survey(relids, true) END,
        'basis', datasync._basis(sync_id), 'fingerprint', datasync._fingerprint(sync_id), 'taken_at', statement_timestamp());
END $$;
COMMENT ON FUNCTION datasync._backlog IS 'Internal: a sync''s oldest observations, and perhaps a survey of its tables as they are now';

-- A mapping that a person has changed since the sidecar read it fails the whole, and the sidecar reads it again.
CREATE OR REPLACE FUNCTION datasync._remap(sync_id integer, version text, mapping jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m datasync.sync_table := jsonb_populate_record(NULL::datasync.sync_table, mapping);
BEGIN
    UPDATE datasync.sync_table t SET target = m.target, key = m.key, columns = m.columns, selection = m.selection, retains = m.retains,
        derived = datasync._own_rules(t.sync_id, m.derived), auto_create_table = m.auto_create_table, new_columns = m.new_columns, on_truncate = m.on_truncate,
        mode = m.mode, partition_by = m.partition_by
    WHERE t.id = m.id AND t.sync_id = _remap.sync_id AND t.xmin::text = version;
    IF NOT FOUND THEN
        RAISE 'a table''s mappings were changed meanwhile' USING ERRCODE = 'lock_not_available';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._remap IS 'Internal: stores what a table has inherited as it joined, or leaves to a later one as it is removed';

-- New tables come with ids that stand for their real ones. A row without a transaction's id is of a comparison, and
-- reaches the gate in the stream as part of this transaction. The calls that end a recording are those that need SQL next.
CREATE OR REPLACE FUNCTION datasync._store_recording(sync_id integer, recording json) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
#variable_conflict use_variable
DECLARE
    s datasync.sync := (SELECT t FROM datasync.sync t WHERE id = sync_id FOR KEY SHARE);
    recorded bigint[] := ARRAY(SELECT json_array_elements_text(recording -> 'observations'));
    forgotten integer[] := ARRAY(SELECT t.id FROM json_array_elements_text(recording -> 'forgotten_tables') f
                                      JOIN datasync.sync_table t ON t.id = f::integer WHERE t.sync_id = sync_id);
    real_ids jsonb;
    item jsonb;
    change_id bigint;
    last datasync.observation;
BEGIN
    IF s.id IS NULL THEN
        RETURN;
    END IF;
    DELETE FROM datasync.change c WHERE c.sync_id = sync_id AND id IN (SELECT json_array_elements_text(recording -> 'deleted_changes')::bigint);
    DELETE FROM datasync.shape WHERE table_id = ANY (forgotten);
    DELETE FROM datasync.sync_table WHERE id = ANY (forgotten);
    PERFORM datasync._remap(sync_id, r ->> 0, (r -> 1)::jsonb) FROM json_array_elements(recording -> 'remapped') r;
    SELECT jsonb_object_agg(t ->> 'id', (datasync._new_table(sync_id, true, t || jsonb_build_object('derived', datasync._own_rules(sync_id, t -> 'derived')))).id)
    INTO real_ids FROM jsonb_array_elements((recording -> 'added_tables')::jsonb) t;

    INSERT INTO datasync.shape (sync_id, table_id, xid, relid, schema_name, table_name, before, after, facts, observation)
    SELECT sync_id, t.id, coalesce(h.xid, pg_current_xact_id()::text::bigint), h.relid, h.schema_name, h.table_name, h.before, h.after, h.facts, h.observation
    FROM json_populate_recordset(NULL::datasync.shape, recording -> 'shapes') h
         JOIN datasync.sync_table t ON t.id = coalesce((real_ids ->> h.table_id::text)::integer, h.table_id) AND t.sync_id = sync_id
    ORDER BY h.id;
    FOR item IN SELECT json_array_elements(recording -> 'changes') LOOP
        change_id := datasync._record(item || jsonb_build_object(
            'sync_id', sync_id, 'table_id', coalesce(real_ids -> (item ->> 'table_id'), item -> 'table_id'),
            'xid', coalesce(item ->> 'xid', pg_current_xact_id()::text)));
        INSERT INTO datasync.audit_entry (sync, action, detail, done_by, logged_in_as, done_at)
        SELECT s.name, 'approve', datasync._decision(c), o.statement ->> 'role', o.logged_in_as, o.observed_at
        FROM datasync.change c, datasync.observation o
        WHERE c.id = change_id AND o.id = (item ->> 'approved_in')::bigint AND o.sync_id = sync_id AND o.statement -> 'approved_kinds' <> '[]';
    END LOOP;

    SELECT * INTO last FROM datasync.observation o WHERE o.sync_id = sync_id AND id = recorded[cardinality(recorded)];
    DELETE FROM datasync.observation o WHERE o.sync_id = sync_id AND id = ANY (recorded);
    IF last.kind = 'start' THEN
        PERFORM datasync._forget_history(sync_id, last.xid);
    ELSIF last.kind = 'remove' THEN
        PERFORM datasync._welcome_back(sync_id, last.table_ids) WHERE last.statement -> 'may_return' = 'true';
        PERFORM datasync._close_changes(sync_id, last.table_ids);
    ELSIF last.kind = 'rehearse' THEN
        PERFORM datasync._store_rehearsal(sync_id, (recording -> 'outcome')::jsonb);
    ELSIF last.kind = 'restore' THEN
        PERFORM datasync._settle(sync_id, recording -> 'outcome');
    END IF;
END $$;
COMMENT ON FUNCTION datasync._store_recording IS 'Internal: stores the shapes and changes that the sidecar has worked out, and deletes their observations';
