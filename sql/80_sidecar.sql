-- What the sidecar does to the catalog in more than one statement.

CREATE OR REPLACE FUNCTION datasync._create_publication(sync_id integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication text := (SELECT slot_name FROM datasync.sync WHERE id = sync_id FOR KEY SHARE);
BEGIN
    -- Rows stream under their partitions, as the truncation of one is otherwise not sent.
    IF publication NOT IN (SELECT pubname FROM pg_publication UNION ALL SELECT '') THEN
        EXECUTE format('CREATE PUBLICATION %I FOR TABLE datasync.shape WITH (publish_via_partition_root = false)', publication);
        PERFORM datasync._publish_generated(sync_id);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._create_publication IS 'Internal: makes a sync''s publication, which must be older than its slot';

CREATE OR REPLACE FUNCTION datasync._move(sync_id integer, state text, detail text, lost boolean) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    was text := (SELECT t.state FROM datasync.sync_state t WHERE t.sync_id = sync_id FOR UPDATE);
BEGIN
    IF was IS NULL OR was IN ('stopped', 'failed') THEN
        RETURN false;
    ELSIF was = 'pending_schema_approval' AND state IN ('running', 'failed') THEN
        UPDATE datasync.sync_state t SET state = 'starting' WHERE t.sync_id = sync_id;
    END IF;
    UPDATE datasync.sync_state t SET state = state, detail = detail, lost = lost
    WHERE t.sync_id = sync_id AND (t.state, t.detail) IS DISTINCT FROM (state, detail);
    RETURN true;
END $$;
COMMENT ON FUNCTION datasync._move IS 'Internal: moves a started sync to a state. Gives false if a person has stopped it';

CREATE OR REPLACE FUNCTION datasync._check(sync_id integer, table_id integer DEFAULT NULL) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
    suspects text;
BEGIN
    -- Without the library, the sidecar has just compared them.
    IF datasync._level() = 'library' THEN
        WITH taken AS (DELETE FROM datasync.suspect s WHERE s.sync_id = _check.sync_id AND table_id IS NULL RETURNING statement)
        SELECT coalesce(json_agg(statement), '[]') INTO suspects FROM taken;
        PERFORM datasync._compare(sync_id, table_id, suspects);
    END IF;
    -- DDL that no trigger saw can also leave a published table refusing updates.
    BEGIN
        PERFORM datasync._publish_generated(sync_id);
        PERFORM datasync._mend_published(sync_id) WHERE table_id IS NULL;
    EXCEPTION WHEN lock_not_available THEN
        NULL;
    END;
END $$;
COMMENT ON FUNCTION datasync._check IS 'Internal: holds a sync''s tables, or one, against the live catalog, to find what no trigger saw';

CREATE OR REPLACE FUNCTION datasync._refill(sync_id integer, table_id integer) RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT datasync._add_job(m.id, m.name, 'backfill', '{}') FROM datasync._sync_table m
    WHERE m.sync_id = _refill.sync_id AND m.id = _refill.table_id AND NOT EXISTS (
        SELECT FROM datasync.job j WHERE j.table_id = m.id AND state IN ('queued', 'running') AND cursor IS NULL
           AND (kind = 'copy' OR kind = 'backfill' AND created_by IS NULL AND scope - 'format' = '{}'));
END;
COMMENT ON FUNCTION datasync._refill IS 'Internal: has a table read again, as a crash of the target may have emptied it';

CREATE OR REPLACE FUNCTION datasync._start_job(sync_id integer, id bigint, afresh boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    UPDATE datasync.job j SET state = 'running', detail = NULL,
        rows_read = CASE WHEN afresh THEN 0 ELSE rows_read END,
        rows_before = CASE WHEN afresh THEN 0 ELSE rows_read END, resumed_at = now(),
        rows_differing = CASE WHEN afresh AND kind = 'verify' THEN 0 ELSE rows_differing END,
        findings = CASE WHEN NOT afresh THEN findings END,
        rows_expected = CASE kind WHEN 'catch_up' THEN (SELECT count(*) FROM datasync.held_key k WHERE k.table_id = j.table_id)
                                  ELSE datasync._expected_rows(table_id) END
    WHERE j.sync_id = _start_job.sync_id AND j.id = _start_job.id AND state IN ('queued', 'running');
END $$;
COMMENT ON FUNCTION datasync._start_job IS 'Internal: marks a job as running. Its counts start over if it does';

CREATE OR REPLACE FUNCTION datasync._advance_job(
    sync_id integer, id bigint, cursor jsonb, read bigint, differing bigint, more jsonb, most_listed integer, done boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    this datasync.job;
BEGIN
    UPDATE datasync.job j SET cursor = cursor, rows_read = j.rows_read + read, rows_differing = j.rows_differing + differing,
        findings = CASE WHEN more IS NOT NULL THEN
            (SELECT jsonb_object_agg(n, coalesce((j.findings -> n)::bigint, 0) + (more -> n)::bigint) FROM unnest('{missing, extra, changed, retained, quarantined}'::text[]) n)
            || jsonb_build_object('format', more -> 'format', 'listed', ARRAY(
                SELECT jsonb_array_elements(coalesce(j.findings -> 'listed', '[]') || (more -> 'listed')) LIMIT most_listed)) END,
        detail = NULL, state = CASE WHEN done THEN 'done' ELSE j.state END, ended_at = CASE WHEN done THEN now() END,
        unmended = done AND j.kind = 'verify' AND j.rows_differing + differing > 0
    WHERE j.sync_id = sync_id AND j.id = id AND j.state = 'running' RETURNING * INTO this;
    IF NOT FOUND OR NOT done THEN
        RETURN;
    END IF;
    DELETE FROM datasync.held_key k WHERE k.table_id = this.table_id AND this.kind = 'catch_up';
    DELETE FROM datasync.job j WHERE j.kind = 'refetch' AND j.state = 'done' AND j.table_id = this.table_id AND j.id <> id;
    UPDATE datasync.job j SET unmended = false WHERE j.unmended AND j.table_id = this.table_id AND j.id <> id AND CASE
        WHEN this.kind = 'verify' THEN j.kind = 'verify' OR this.rows_differing = 0
        WHEN j.kind <> 'verify' AND j.id > id THEN false
        WHEN j.kind <> 'verify' AND j.scope - 'format' = this.scope - 'format' THEN true
        ELSE coalesce(this.scope ->> 'columns', this.scope ->> 'filter', this.scope ->> 'leaf', this.scope ->> 'keys') IS NULL
             AND (this.scope @> '{"prune": true}' AND NOT this.scope ? 'retained_since' OR j.kind = 'verify' AND datasync._retains(this.table_id)
                  OR NOT (j.scope @> '{"prune": true}' OR coalesce(j.findings -> 'extra' <> '0', false))) END;
END $$;
COMMENT ON FUNCTION datasync._advance_job IS 'Internal: notes a job''s chunk, and at its end forgets the troubles that it has mended';

CREATE OR REPLACE FUNCTION datasync._store_table_plans(sync_id integer, tables jsonb) RETURNS void LANGUAGE sql BEGIN ATOMIC
    DELETE FROM datasync.table_plan WHERE table_id = ANY (ARRAY(SELECT t.table_id FROM jsonb_to_recordset(tables) t (table_id integer)));
    INSERT INTO datasync.table_plan (table_id, sync_id, shape_id, body, state, relid, relations, schema_name, table_name, target, retains, selected)
    SELECT t.table_id, _store_table_plans.sync_id, t.shape_id, t.body, t.state, t.relid, t.relations, t.schema_name, t.table_name, t.target, t.retains,
           t.selected
    FROM jsonb_populate_recordset(NULL::datasync.table_plan, tables) t;
    INSERT INTO datasync.claim SELECT sync_id, c.target, t.table_id, c.live
    FROM jsonb_to_recordset(tables) t (table_id integer, claims jsonb), jsonb_to_recordset(t.claims) c (target text, live boolean);
    INSERT INTO datasync.column_plan SELECT t.table_id, c.column_id, c.name, c.is_derived, c.target, c.state, c.is_unlisted, c.denied_by
    FROM jsonb_to_recordset(tables) t (table_id integer, columns jsonb), jsonb_populate_recordset(NULL::datasync.column_plan, t.columns) c;
END;
COMMENT ON FUNCTION datasync._store_table_plans IS 'Internal: replaces the plans of some tables, each with its claims and columns';

-- The tables that have ended start afresh or are dropped at the target, so their jobs and quarantined values have no use.
CREATE OR REPLACE FUNCTION datasync._finish_plan(
    sync_id integer, number bigint, tables jsonb, removed integer[], ended integer[], outcomes jsonb, jobs jsonb, passed_xid bigint,
    steps jsonb, released integer[], retained jsonb
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    changed integer[] := ARRAY(SELECT t.table_id FROM jsonb_to_recordset(tables) t (table_id integer));
    uncarried integer[];
BEGIN
    UPDATE datasync.plan p SET finished = true WHERE p.sync_id = sync_id AND p.number = number AND NOT p.finished;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM datasync.plan p WHERE p.sync_id = sync_id AND p.number < number;

    DELETE FROM datasync.table_plan t WHERE t.table_id = ANY (removed);
    PERFORM datasync._store_table_plans(sync_id, tables);
    DELETE FROM datasync.new_partition n WHERE n.table_id = ANY (removed || changed) AND NOT EXISTS (
        SELECT FROM datasync.table_plan t WHERE t.table_id = n.table_id AND n.id > t.shape_id AND n.relid <> ALL (t.relations));
    UPDATE datasync.shape s SET observation = NULL WHERE s.xid = passed_xid AND s.sync_id = sync_id AND s.observation IS NOT NULL;
    IF datasync._may_forget_shapes(sync_id) THEN
        PERFORM datasync._remember_names(ARRAY(
            SELECT s FROM datasync.table_plan t JOIN datasync.shape s ON s.table_id = t.table_id AND s.id < t.shape_id
            WHERE t.table_id = ANY (changed) AND (s.schema_name, s.table_name) <> (t.schema_name, t.table_name)));
        DELETE FROM datasync.shape s USING datasync.table_plan t
        WHERE t.table_id = ANY (changed) AND s.table_id = t.table_id AND s.id < t.shape_id AND s.observation IS NULL;
    END IF;

    DELETE FROM datasync.bad_value b WHERE b.table_id = ANY (removed || changed) AND (
        b.table_id = ANY (removed || ended) OR b.column_name IS NOT NULL AND (b.table_id, lower(b.target_column)) NOT IN (
            SELECT t.table_id, lower(c.target) FROM datasync.table_plan t JOIN datasync.column_plan c USING (table_id)
            WHERE t.table_id = ANY (changed) AND t.state <> 'gone' AND c.state IN ('synced', 'retained')));

    UPDATE datasync.change c SET
        held = o.route = 'withhold', open = o.route = 'withhold', fit = o.fit, detail = o.detail,
        action = CASE o.route WHEN 'withhold' THEN c.action ELSE o.action END,
        decided_by = coalesce(c.decided_by, o.approved_by), decided_at = coalesce(c.decided_at, CASE WHEN o.approved_by IS NOT NULL THEN now() END),
        status = CASE WHEN o.route = 'withhold' OR c.status = 'rejected' AND o.action IS NULL THEN c.status
                      WHEN o.route = 'ignore' THEN 'ignored' ELSE 'applied' END
    FROM jsonb_to_recordset(outcomes) o (id bigint, route text, fit text, action text, detail text, approved_by text)
    WHERE c.id = o.id AND c.open;
    INSERT INTO datasync.audit_entry (sync, action, detail, done_by)
    SELECT s.name, 'auto_approve', datasync._decision(c), c.decided_by
    FROM jsonb_to_recordset(outcomes) o (id bigint, approved_by text) JOIN datasync.change c USING (id) JOIN datasync.sync s ON s.id = c.sync_id
    WHERE o.approved_by = s.auto_approved_by ORDER BY c.id;
    PERFORM datasync._audit_decision(c, 'decide_by_settings')
    FROM jsonb_to_recordset(outcomes) o (id bigint) JOIN datasync.change c USING (id)
    WHERE c.decided_by IS NULL AND NOT c.open ORDER BY c.id;

    uncarried := removed || ended || ARRAY(SELECT t.table_id FROM datasync.table_plan t WHERE t.table_id = ANY (changed) AND t.state <> 'carried');
    PERFORM datasync._finish_holds(sync_id, number, steps, released, uncarried);
    UPDATE datasync.job j SET
        unmended = false, ended_at = coalesce(j.ended_at, now()), state = CASE WHEN j.unmended THEN j.state ELSE 'failed' END,
        detail = CASE WHEN j.unmended THEN j.detail ELSE 'the table is no longer carried to that target' END
    WHERE j.table_id = ANY (uncarried) AND (j.state IN ('queued', 'running') OR j.unmended);
    -- Whoever confirmed a resync didn't mean rows that the source still had then. In append mode it deletes none.
    UPDATE datasync.job j SET scope = j.scope || '{"retained_since": true}'
    FROM jsonb_to_recordset(retained) r (table_id integer, lsn numeric, partitions jsonb)
    WHERE j.table_id = r.table_id AND j.kind = 'resync' AND j.state IN ('queued', 'running') AND j.created_by IS NOT NULL
      AND j.not_before - '0/0' < r.lsn AND (j.scope -> 'gone' @> r.partitions) IS NOT TRUE AND datasync._mode(j.table_id) <> 'append';
    PERFORM datasync._add_job(t.table_id, format('%I.%I', t.schema_name, t.table_name), j.kind, j.scope)
    FROM ROWS FROM (jsonb_to_recordset(jobs) AS (table_id integer, kind text, scope jsonb)) WITH ORDINALITY j (table_id, kind, scope, ordinal)
         JOIN datasync.table_plan t USING (table_id)
    ORDER BY ordinal;
END $$;
COMMENT ON FUNCTION datasync._finish_plan IS
    'Internal: puts a plan into force once the sink has committed under it, closing its changes and queueing its jobs';

CREATE OR REPLACE FUNCTION datasync._stored(sync_id integer) RETURNS json LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT json_build_object(
        'settings', s, 'is_described', p.described_at IS NOT NULL,
        'streams_generated', current_setting('server_version_num')::integer >= 180000,
        'sync_tables', ARRAY(SELECT json_build_array(t, t.xmin::text) FROM datasync.sync_table t WHERE t.sync_id = s.id),
        'schemas', ARRAY(SELECT schema_name FROM datasync.sync_schema f WHERE f.sync_id = s.id),
        'former_names', ARRAY(SELECT json_build_array(json_build_object('schema', schema_name, 'name', table_name), table_id)
                              FROM datasync.former_name f WHERE f.sync_id = s.id),
        'shapes', ARRAY(SELECT h FROM datasync.shape h WHERE h.sync_id = s.id ORDER BY id),
        'plans', ARRAY(SELECT body FROM datasync.table_plan t WHERE t.sync_id = s.id),
        'claims', ARRAY(SELECT json_build_array(target, c) FROM datasync.claim c WHERE c.sync_id = s.id),
        'changes', ARRAY(SELECT c FROM datasync.change c WHERE c.sync_id = s.id AND open),
        'target_tables', ARRAY(SELECT json_build_array(name, body) FROM datasync.target t WHERE t.sync_id = s.id AND kind = 'table'),
        'target_types', ARRAY(SELECT json_build_array(name, body) FROM datasync.target t WHERE t.sync_id = s.id AND kind = 'type'))
    FROM datasync.sync s JOIN datasync.progress p ON p.sync_id = s.id WHERE s.id = _stored.sync_id;
END;
COMMENT ON FUNCTION datasync._stored IS 'Internal: all of a sync''s catalog that the planner reads';
