-- Going on after changes have been lost, or in a copy of the database.
--
-- A recovered sync is one that starts for the first time and has its plans already. It gets a new slot and a new
-- checkpoint, passes the changes that were recorded before that slot, and then reads every table again.

-- An author or a type that isn't here gets no OID, and the expression then raises. Only the shapes have the types' old OIDs.
CREATE OR REPLACE FUNCTION datasync._reseal(table_id integer, rule jsonb) RETURNS jsonb LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT rule || jsonb_build_object(
        'ty', coalesce(datasync._described_type(result, (rule #>> '{ty,typmod}')::integer), rule -> 'ty'),
        'expression', datasync._sealed((rule -> 'expression') || jsonb_build_object(
            'role', coalesce((SELECT oid::bigint FROM pg_roles WHERE rolname = rule ->> 'author'), 0),
            'ty', jsonb_build_array(coalesce(result::oid::bigint, 0), rule #> '{expression,ty,1}'),
            'inputs', ARRAY(
                SELECT CASE WHEN (input #>> '{ty,0}')::bigint < 16384 THEN input ELSE jsonb_set(input, '{ty,0}', to_jsonb(coalesce((
                    SELECT to_regtype(c #>> '{ty,bare}')::oid::bigint FROM datasync.shape h, jsonb_array_elements(h.after -> 'columns') c
                    WHERE h.table_id = _reseal.table_id AND c #> '{ty,oid}' = input #> '{ty,0}' ORDER BY h.id DESC LIMIT 1), 0))) END
                FROM jsonb_array_elements(rule #> '{expression,inputs}') input))))
    FROM to_regtype(rule #>> '{ty,bare}') result;
END;
COMMENT ON FUNCTION datasync._reseal IS 'Internal: a restored derived column, with the OIDs that its author and types have here';

-- In a restored dump, every OID and column number in the catalog means something else. So each table keeps only its
-- plan, matched with the live table by name, and whatever was pending is found again as the difference between the two.
CREATE OR REPLACE FUNCTION datasync._settle(sync_id integer, tables json) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    m record;
BEGIN
    DELETE FROM datasync.change c WHERE c.sync_id = sync_id AND open;
    DELETE FROM datasync.suspect s WHERE s.sync_id = sync_id;
    DELETE FROM datasync.new_partition n WHERE n.sync_id = sync_id;
    FOR m IN SELECT r.* FROM json_to_recordset(tables) AS r (id integer, relid oid, schema_name text, table_name text, shape jsonb, plan jsonb,
                                                             columns jsonb, selection jsonb, derived jsonb)
                             JOIN datasync.sync_table t USING (id) WHERE t.sync_id = sync_id LOOP
        DELETE FROM datasync.shape WHERE table_id = m.id AND id < (SELECT max(id) FROM datasync.shape WHERE table_id = m.id);
        -- The lowest transaction id is one that every snapshot sees.
        UPDATE datasync.shape SET xid = 3, before = NULL, after = m.shape, facts = datasync._listed(), relid = m.relid, observation = NULL,
            schema_name = coalesce(m.schema_name, schema_name), table_name = coalesce(m.table_name, table_name)
        WHERE table_id = m.id;
        PERFORM datasync._store_table_plans(sync_id, jsonb_build_array(m.plan)) WHERE m.plan IS NOT NULL;
        UPDATE datasync.sync_table SET columns = m.columns, selection = m.selection, derived = datasync._own_rules(sync_id, m.derived) WHERE id = m.id;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._settle IS 'Internal: stores a restored sync''s shapes, plans and mappings, in the numbers that this database has for their names';

-- The sidecar may say which columns a derived one reads, but neither what it computes nor for whom.
CREATE OR REPLACE FUNCTION datasync._own_rules(sync_id integer, rules jsonb) RETURNS jsonb LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT coalesce(jsonb_agg(own || jsonb_build_object('relid', rule -> 'relid', 'expression', rule -> 'expression') ORDER BY n), '[]')
    FROM jsonb_array_elements(rules) WITH ORDINALITY r (rule, n),
         LATERAL (SELECT own FROM datasync.sync_table t, jsonb_array_elements(t.derived) own
                  WHERE t.sync_id = _own_rules.sync_id AND t.derived <> '[]' AND own -> 'version' = rule -> 'version'
                    AND own #> '{expression,seal}' = rule #> '{expression,seal}' LIMIT 1) o
    WHERE datasync._is_sealed((rule -> 'expression')::text);
END;
COMMENT ON FUNCTION datasync._own_rules IS 'Internal: those of some derived columns that a person has defined in a sync';

CREATE OR REPLACE FUNCTION datasync._settle_in(restored datasync.sync) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relations oid[] := ARRAY(SELECT c.oid FROM datasync._sync_table m JOIN pg_namespace n ON nspname = schema_name::name
                                  JOIN pg_class c ON relnamespace = n.oid AND relname = table_name::name
                             WHERE sync_id = restored.id AND NOT removed AND relid IS NOT NULL AND relkind IN ('r', 'p'));
BEGIN
    PERFORM datasync._make_seal();
    PERFORM datasync._check_reader(datasync._caller(), r) FROM unnest(relations) r;
    PERFORM datasync._lock_generated(relations);
    UPDATE datasync.sync_table t SET derived = to_jsonb(ARRAY(SELECT datasync._reseal(t.id, rule) FROM jsonb_array_elements(derived) rule))
    WHERE sync_id = restored.id AND derived <> '[]';
    UPDATE datasync.sync SET home = DEFAULT WHERE id = restored.id;
    IF NOT datasync._defer(restored.id, 'restore') THEN
        PERFORM datasync._settle(restored.id, datasync._rematch(restored.id)::json);
        PERFORM datasync._check_identities(relations), datasync._compare(restored.id, NULL, '[]');
    END IF;
END $$;
COMMENT ON FUNCTION datasync._settle_in IS 'Internal: binds a sync that has been restored to this database';

CREATE OR REPLACE FUNCTION datasync.recover(sync text, confirm boolean DEFAULT false) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    IF confirm IS NOT TRUE THEN
        RAISE 'recovering makes the target equal this database, deletes included, and needs confirm => true'
            USING ERRCODE = 'invalid_parameter_value', HINT = datasync._recovery(sync),
                  DETAIL = format('The target is %s. If this database is a copy for testing, give the sync another sink first.', s.sink_shown);
    END IF;
    PERFORM datasync._touch(s.id);
    s := datasync._sync(sync);
    -- No sidecar gets the lease until this commits, so nothing of the old slot's is noted after it.
    PERFORM FROM datasync.progress WHERE sync_id = s.id FOR UPDATE;
    PERFORM pg_terminate_backend(pid, 5000) FROM datasync._holder(s.id);

    UPDATE datasync.sync_state SET state = 'stopped', detail = NULL WHERE sync_id = s.id;
    UPDATE datasync.progress SET
        former_slots = former_slots || s.slot_name, past_slots = past_slots || s.slot_name, epoch = 0, origin_snapshot = NULL, origin_lsn = NULL, checkpoint_lsn = NULL,
        resting_lsn = NULL, timeline = NULL, released = NULL, lag = NULL, trouble = NULL, answered = 0, proved = 0
    WHERE sync_id = s.id;
    UPDATE datasync.sync SET slot_name = DEFAULT, era = greatest(era + 1, floor(extract(epoch FROM now()))) WHERE id = s.id;
    PERFORM datasync._drop_publication(s), datasync._drop_slot_at_commit(s.slot_name);
    DELETE FROM datasync.plan WHERE sync_id = s.id AND NOT finished;
    UPDATE datasync.job SET unmended = false, ended_at = coalesce(ended_at, now()), state = CASE WHEN unmended THEN state ELSE 'failed' END,
        detail = CASE WHEN unmended THEN detail ELSE 'recover reads the table again' END
    WHERE sync_id = s.id AND (state IN ('queued', 'running') OR unmended);
    -- Only the old stream showed these. Comparing with the live catalog finds them again, and the resync does for a TRUNCATE.
    UPDATE datasync.change SET open = false, status = 'ignored', fit = 'fits', detail = 'The sync was recovered, which read the table again.'
    WHERE sync_id = s.id AND open AND reached AND NOT held;
    -- A held table's changes are met again with the shapes that its plan lacks, and its rows with the resync.
    UPDATE datasync.change SET deferred = NULL WHERE sync_id = s.id AND open;
    DELETE FROM datasync.hold WHERE sync_id = s.id AND cause <> 'person';
    UPDATE datasync.hold SET not_before = DEFAULT, steps = DEFAULT, shape_id = DEFAULT WHERE sync_id = s.id;
    PERFORM datasync._forget_keys(ARRAY(SELECT id FROM datasync.sync_table WHERE sync_id = s.id));

    IF s.home <> datasync._home() THEN
        PERFORM datasync._settle_in(s);
    END IF;
    PERFORM datasync._recover_alerts(s.id);
    -- Until the sidecar has matched a restored sync's tables, their OIDs are another database's.
    PERFORM datasync._check_reader(datasync._caller(), relid) FROM datasync._sync_table
    WHERE sync_id = s.id AND NOT removed AND (s.home = datasync._home() OR datasync._level() = 'library');
    PERFORM datasync._audit(sync, 'recover', jsonb_build_object('sink', s.sink_shown)), datasync._check_slot_free(s), datasync.start(sync);
END $$;
COMMENT ON FUNCTION datasync.recover IS
    'After a lost slot, a failover or a restore: makes a new slot, matches the mappings by name, resyncs every table and starts the sync';

-- Rows that were retained on purpose can't be told from those that were deleted meanwhile, so such a table keeps both.
CREATE OR REPLACE FUNCTION datasync._finish_recovery(sync_id integer) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT datasync._add_job(t.table_id, format('%I.%I', t.schema_name, t.table_name), CASE j.state WHEN 'done' THEN 'resync' ELSE 'copy' END,
                             jsonb_build_object('prune', NOT t.retains))
    FROM datasync.table_plan t JOIN datasync.progress p USING (sync_id)
         LEFT JOIN LATERAL (SELECT state FROM datasync.job WHERE table_id = t.table_id AND kind = 'copy' ORDER BY id DESC LIMIT 1) j ON true
    WHERE t.sync_id = _finish_recovery.sync_id AND former_slots <> '{}' AND t.state = 'carried'
      AND coalesce(j.state NOT IN ('queued', 'running'), true)
    ORDER BY t.table_id;
    UPDATE datasync.progress p SET former_slots = '{}' WHERE p.sync_id = _finish_recovery.sync_id;
END;
COMMENT ON FUNCTION datasync._finish_recovery IS 'Internal: queues a job that reads each table of a recovered sync again';
