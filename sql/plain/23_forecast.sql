-- The planner's answers, without the library: the sidecar stores them, and these functions read them.
--
-- A forecast is current if the catalog and the tables are still as it found them, or if it was taken after the question
-- was asked. Any other is never given: the reader waits, and then says why there is none.

-- Each write to a row gives it a new place or a new xmin.
CREATE OR REPLACE FUNCTION datasync._basis(sync_id integer) RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT concat(count(*), '/', sum(hashtextextended(version::text COLLATE "C", 0))) FROM (
        SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.sync WHERE id = sync_id
        UNION ALL SELECT (described_at IS NULL)::text FROM datasync.progress t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.sync_schema t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.sync_table t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.shape t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.observation t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.change t WHERE t.sync_id = sync_id AND open
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.table_plan t WHERE t.sync_id = sync_id
        UNION ALL SELECT ROW(tableoid, ctid, xmin)::text FROM datasync.target t WHERE t.sync_id = sync_id) r (version));
END $$;
COMMENT ON FUNCTION datasync._basis IS 'Internal: a value that changes with any row of the catalog that a sync''s forecast is made from';

CREATE OR REPLACE FUNCTION datasync._fingerprint(sync_id integer) RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    relids oid[] := datasync._watched(sync_id);
BEGIN
    RETURN (
        WITH RECURSIVE relation (oid) AS (
            SELECT unnest(relids) UNION SELECT inhrelid FROM relation, LATERAL (SELECT * FROM pg_inherits WHERE inhparent = relation.oid OFFSET 0) i),
        attribute AS MATERIALIZED (SELECT xmin, attrelid, attnum, atttypid FROM pg_attribute WHERE attrelid = ANY (relids) AND attnum > 0),
        used (oid) AS (
            SELECT atttypid FROM attribute WHERE atttypid >= 16384
            UNION SELECT part FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t, LATERAL (
                VALUES (typelem), (typbasetype) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
                UNION ALL SELECT unnest(ARRAY[rngsubtype, rngtypid]) FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) p (part)
                  WHERE part >= 16384)
        SELECT concat(datasync._level(), '/', count(*), '/', sum(hashtextextended(version COLLATE "C", 0))) FROM (
            SELECT ROW(attrelid, attnum, xmin)::text FROM attribute
            UNION ALL SELECT ROW(r.oid, c.xmin, (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
                                 ARRAY(SELECT ROW(indexrelid, xmin) FROM pg_index WHERE indrelid = r.oid AND indisunique ORDER BY indexrelid),
                                 ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = r.oid),
                                 ARRAY(SELECT oid FROM pg_publication_rel WHERE prrelid = r.oid ORDER BY oid))::text
                      FROM relation r, LATERAL (SELECT xmin, relnamespace FROM pg_class WHERE oid = r.oid OFFSET 0) c
            UNION ALL SELECT ROW(used.oid, t.xmin, (SELECT xmin FROM pg_namespace WHERE oid = typnamespace),
                                 ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = used.oid ORDER BY oid),
                                 ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum))::text
                      FROM used, LATERAL (SELECT xmin, typnamespace, typrelid FROM pg_type WHERE oid = used.oid OFFSET 0) t
            UNION ALL SELECT ROW(oid, xmin)::text FROM pg_publication) r (version));
END $$;
COMMENT ON FUNCTION datasync._fingerprint IS 'Internal: a value that changes with any row of the system catalogs that a sync''s shapes are made from';

-- Its locks say what it has written. Every call that changes a sync writes to shape, and so does the event trigger.
CREATE OR REPLACE FUNCTION datasync._own_work(sync_id integer, OUT has_altered boolean, OUT has_decided boolean) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT bool_or(relation = 'datasync.shape'::regclass AND mode = 'RowExclusiveLock'
                   OR mode = 'AccessExclusiveLock' AND relation IN (SELECT unnest(datasync._watched(sync_id)))),
           bool_or(relation = 'datasync.change'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock'))
    INTO has_altered, has_decided FROM pg_locks WHERE pid = pg_backend_pid() AND pg_current_xact_id_if_assigned() IS NOT NULL;
END $$;
COMMENT ON FUNCTION datasync._own_work IS 'Internal: what this transaction has done to a sync that the sidecar cannot see yet';

-- A transaction that has begun to decide goes on with the forecast that it has, to which _judge adds its decisions.
-- The wait counts from the start of the statement, so that it doesn't add up over many syncs.
CREATE OR REPLACE FUNCTION datasync._forecast(sync_id integer) RETURNS datasync.forecast LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    asked_at timestamptz := clock_timestamp();
    s datasync.sync := (SELECT t FROM datasync.sync t WHERE id = sync_id);
    stored datasync.forecast;
    own record;
    is_served boolean;
BEGIN
    PERFORM datasync._check_home(s);
    FOR turn IN 0..1000000 LOOP
        SELECT * INTO stored FROM datasync.forecast f WHERE f.sync_id = sync_id AND (
            taken_at >= asked_at AND turn > 0 OR basis = datasync._basis(sync_id) AND fingerprint = datasync._fingerprint(sync_id));
        EXIT WHEN FOUND OR NOT EXISTS (SELECT FROM datasync.sync WHERE id = sync_id);
        IF turn = 0 THEN
            own := datasync._own_work(sync_id);
            IF own.has_altered THEN
                RAISE 'sync "%" cannot be judged before this transaction commits', s.name USING ERRCODE = 'feature_not_supported',
                    DETAIL = 'That needs the extension''s library. The sidecar sees only what is committed.',
                    HINT = 'Commit first. To approve a migration''s changes as it runs, SET datasync.approve. '
                           'To try one out, run it on a scratch database, and then: datasync check --source <conninfo>';
            ELSIF own.has_decided THEN
                SELECT * INTO stored FROM datasync.forecast f WHERE f.sync_id = sync_id;
                EXIT WHEN FOUND;
            END IF;
        END IF;
        PERFORM pg_stat_clear_snapshot();
        is_served := datasync._is_served(sync_id);
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            RAISE 'the sidecar had not judged sync "%" when this transaction began', s.name USING ERRCODE = 'object_not_in_prerequisite_state',
                HINT = 'Ask again in another transaction. One that is READ COMMITTED can wait for the answer.';
        ELSIF is_served AND clock_timestamp() > asked_at + interval '30 s' THEN
            RAISE 'the sidecar has not judged sync "%" as it is now', s.name USING ERRCODE = 'object_not_in_prerequisite_state',
                DETAIL = 'It has had 30 seconds. An open transaction that has changed the sync can hold it up.', HINT = 'Read the sidecar''s log.';
        ELSIF NOT is_served AND clock_timestamp() > statement_timestamp() + interval '5 s' THEN
            RAISE 'no sidecar has judged sync "%" as it is now', s.name USING ERRCODE = 'object_not_in_prerequisite_state',
                DETAIL = 'Without the extension''s library, the sidecar works out what becomes of tables and changes.',
                HINT = 'Start one: datasync run --source <conninfo>';
        END IF;
        PERFORM pg_sleep(least(0.005 * (turn + 1), 0.1));
    END LOOP;
    RETURN stored;
END $$;
COMMENT ON FUNCTION datasync._forecast IS 'Internal: a sync''s current forecast, once there is one';

CREATE OR REPLACE FUNCTION datasync._catch_up(sync_id integer) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT FROM datasync._forecast(sync_id);
END;
COMMENT ON FUNCTION datasync._catch_up IS 'Internal: waits until all that has been committed is recorded and judged';

-- A change that was pending has previews. If none is of the decision that was made, the sidecar has the last word, and
-- reopens the change if that isn't possible. A target's name can make two more actions possible.
CREATE OR REPLACE FUNCTION datasync._with_decision(verdict jsonb, c datasync.change) RETURNS jsonb LANGUAGE sql STABLE RETURN CASE
    WHEN NOT verdict ? 'previews' THEN verdict
    WHEN c.status = 'rejected' THEN verdict || '{"route": "ignore", "action": null, "detail": "It is rejected."}'
    WHEN c.status = 'approved' THEN coalesce(
        (SELECT preview || jsonb_build_object('ordinal', verdict -> 'ordinal') FROM jsonb_array_elements(verdict -> 'previews') preview
         WHERE preview ->> 'action' = c.action AND num_nonnulls(c.target_column, c.target_table, c.backfill) = 0),
        verdict - '{blocker_kind, blocker, fix, fix_statement}'::text[] || jsonb_build_object('route', 'apply', 'action', c.action, 'detail',
            format('With action %s. What that does shows in datasync.changes once this commits.', c.action)))
    WHEN num_nonnulls(c.target_column, c.target_table) > 0 AND verdict -> 'possible' ?| '{new_column, new_table}' THEN verdict || jsonb_build_object(
        'possible', (verdict -> 'possible') || to_jsonb(ARRAY(SELECT a FROM unnest('{adopt, rename}'::text[]) a
                                                              WHERE NOT verdict -> 'possible' ? a AND (a = 'adopt' OR c.kind LIKE 'rename%'))),
        'destructive', (verdict -> 'destructive') || '"adopt"')
    ELSE verdict END;
COMMENT ON FUNCTION datasync._with_decision IS 'Internal: a stored verdict, with what this transaction has decided since';

CREATE OR REPLACE FUNCTION datasync._judge(sync_id integer, table_id integer DEFAULT NULL) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    verdicts jsonb;
BEGIN
    -- With no change to judge and none to be found, the answer needs no planner.
    IF EXISTS (SELECT FROM datasync.sync s WHERE id = sync_id AND (NOT recording OR (
        NOT EXISTS (SELECT FROM datasync.change c WHERE c.sync_id = s.id AND open)
        AND NOT EXISTS (SELECT FROM datasync.observation o WHERE o.sync_id = s.id AND kind <> 'start')
        AND (SELECT fingerprint FROM datasync.forecast f WHERE f.sync_id = s.id) = datasync._fingerprint(s.id))))
    THEN
        RETURN '{}';
    END IF;
    verdicts := (datasync._forecast(sync_id)).verdicts;
    RETURN (SELECT coalesce(jsonb_object_agg(key, datasync._with_decision(value, c) - 'previews'), '{}')
            FROM jsonb_each(verdicts) JOIN datasync.change c ON c.id = key::bigint WHERE coalesce(c.table_id = table_id, true));
END $$;
COMMENT ON FUNCTION datasync._judge IS 'Internal: what will become of each open change of a sync, or of one of its tables';

CREATE OR REPLACE FUNCTION datasync._mappings(sync_id integer) RETURNS text LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (datasync._forecast(sync_id)).mappings;
COMMENT ON FUNCTION datasync._mappings IS 'Internal: where each table and column of a sync goes';

CREATE OR REPLACE FUNCTION datasync._findings(sync_id integer) RETURNS text LANGUAGE sql STRICT RETURN (datasync._forecast(sync_id)).findings;
COMMENT ON FUNCTION datasync._findings IS 'Internal: what would stop a sync''s tables, or surprise a person';

CREATE OR REPLACE FUNCTION datasync._target_ddl(sync_id integer) RETURNS text LANGUAGE sql STRICT RETURN (datasync._forecast(sync_id)).target_ddl;
COMMENT ON FUNCTION datasync._target_ddl IS 'Internal: the statements that make the target fit';

CREATE OR REPLACE FUNCTION datasync._cleanup_ddl(sync_id integer) RETURNS text LANGUAGE sql STRICT RETURN (datasync._forecast(sync_id)).cleanup_ddl;
COMMENT ON FUNCTION datasync._cleanup_ddl IS 'Internal: the statements that drop what is retained';

-- A call that has just changed the sync gets none: check_sync and status have them once it has committed.
CREATE OR REPLACE FUNCTION datasync._blockers(sync_id integer, table_id integer, is_joining boolean) RETURNS text LANGUAGE sql
RETURN (SELECT json_agg(b) FROM datasync.forecast f, json_array_elements(blockers) b
        WHERE f.sync_id = _blockers.sync_id AND coalesce((b ->> 'table_id')::integer = table_id, true)
          AND basis = (SELECT datasync._basis(_blockers.sync_id)) AND fingerprint = (SELECT datasync._fingerprint(_blockers.sync_id)));
COMMENT ON FUNCTION datasync._blockers IS 'Internal: what a sink cannot take of a sync, or of one of its tables, as far as that is known';
