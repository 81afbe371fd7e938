-- Queueing jobs.

-- The statistics of a table that was never analyzed say nothing, so its live rows are counted too.
CREATE OR REPLACE FUNCTION datasync._expected_rows(table_id integer) RETURNS bigint LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN (
        SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(c.oid)))
        FROM datasync.table_plan t, unnest(t.relations) r, LATERAL (SELECT * FROM pg_class WHERE oid = r AND relkind = 'r' OFFSET 0) c
        WHERE t.table_id = _expected_rows.table_id);
END $$;
COMMENT ON FUNCTION datasync._expected_rows IS 'Internal: about how many rows a synced table has';

CREATE OR REPLACE FUNCTION datasync._retains(table_id integer) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM datasync.table_plan p WHERE p.table_id = _retains.table_id AND p.retains)
    OR EXISTS (SELECT FROM datasync.claim c JOIN datasync.target t ON (t.sync_id, t.name) = (c.sync_id, c.target)
               WHERE c.table_id = _retains.table_id AND live AND kind = 'table' AND is_shared);
COMMENT ON FUNCTION datasync._retains IS 'Internal: whether a table''s target has rows that a person chose to keep, or that another sync writes';

CREATE OR REPLACE FUNCTION datasync._add_job(table_id integer, table_name text, kind text, scope jsonb, asked boolean DEFAULT false) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    job datasync.job;
BEGIN
    INSERT INTO datasync.job (sync_id, table_id, table_name, kind, scope, rows_expected, not_before, created_by)
    SELECT t.sync_id, table_id, table_name, kind, jsonb_build_object('format', datasync._format()) || scope, datasync._expected_rows(table_id),
           CASE WHEN asked THEN pg_current_wal_insert_lsn() ELSE '0/0' END, CASE WHEN asked THEN datasync._role() END
    FROM datasync.sync_table t WHERE t.id = table_id RETURNING * INTO job;
    PERFORM datasync._audit(s.name, kind, jsonb_build_object('job', job.id, 'table_name', table_name, 'where_clause', scope -> 'filter'))
    FROM datasync.sync s WHERE s.id = job.sync_id;
    RETURN job.id;
END $$;
COMMENT ON FUNCTION datasync._add_job IS 'Internal: queues a job that a person has asked for, or that a plan needs';

CREATE OR REPLACE FUNCTION datasync._queue(sync datasync.sync, synced_table datasync._sync_table, kind text, scope jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state text := (SELECT p.state FROM datasync.table_plan p WHERE table_id = synced_table.id);
BEGIN
    PERFORM datasync._check_started(sync), datasync._check_present(sync, synced_table);
    IF state = 'missing' THEN
        RAISE 'table % is not carried by sync "%"', synced_table.name, sync.name USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'It is missing at the target.', HINT = 'TABLE datasync.tables;';
    END IF;
    PERFORM datasync._wake(sync.id);
    RETURN datasync._add_job(synced_table.id, synced_table.name, kind, scope, asked => true);
END $$;
COMMENT ON FUNCTION datasync._queue IS 'Internal: queues a job for a table';

CREATE OR REPLACE FUNCTION datasync._backfill(sync text, table_name text, columns text[], where_clause text, caller_path text)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
    numbers smallint[];
    named record;
BEGIN
    IF cardinality(columns) = 0 THEN
        RAISE 'a backfill needs at least one column' USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Leave columns out to backfill whole rows.';
    END IF;
    FOR named IN
        SELECT n.name, coalesce((SELECT min(c.column_id) FROM datasync._planned_columns(synced_table) c WHERE c.name = n.name AND c.is_derived),
                                (datasync._column(synced_table, n.name)).attnum) AS attnum
        FROM unnest(columns) n (name)
    LOOP
        IF EXISTS (SELECT FROM datasync._planned_columns(synced_table) WHERE column_id = named.attnum AND state <> 'synced') THEN
            RAISE 'column "%" of table % is not carried by sync "%"', named.name, synced_table.name, sync
                USING ERRCODE = 'object_not_in_prerequisite_state',
                HINT = format('SELECT * FROM datasync.columns WHERE sync = %L AND table_name = %L;', sync, synced_table.name);
        END IF;
        numbers := numbers || named.attnum;
    END LOOP;
    RETURN datasync._queue(s, synced_table, 'backfill', jsonb_build_object(
        'columns', numbers, 'filter', datasync._condition(synced_table.relid, where_clause, caller_path),
        'names', ARRAY(SELECT jsonb_build_array(attnum, attname) FROM pg_attribute
                       WHERE attrelid = synced_table.relid AND attnum > 0 AND NOT attisdropped AND where_clause IS NOT NULL)));
END $$;
COMMENT ON FUNCTION datasync._backfill IS 'Internal: backfill, under a search path of its own';

-- It has no SET clause, for the same reason as derive_column.
CREATE OR REPLACE FUNCTION datasync.backfill(sync text, table_name text, columns text[] DEFAULT NULL, where_clause text DEFAULT NULL)
RETURNS bigint LANGUAGE sql SECURITY DEFINER RETURN datasync._backfill(sync, table_name, columns, where_clause, current_setting('search_path'));
COMMENT ON FUNCTION datasync.backfill IS
    'Queues a job that reads a table again, or some of its columns and rows, while the stream flows. It deletes nothing';

CREATE OR REPLACE FUNCTION datasync.resync(sync text, table_name text, confirm boolean DEFAULT false) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    synced_table datasync._sync_table := datasync._readable_table(s, table_name);
BEGIN
    IF confirm IS NOT TRUE THEN
        RAISE 'a resync deletes the target''s rows that the source lacks, and needs confirm => true'
            USING ERRCODE = 'invalid_parameter_value',
            DETAIL = CASE WHEN datasync._retains(synced_table.id) THEN 'Those include the rows that it retains, or that another sync writes. A backfill deletes none.'
                          ELSE 'A backfill deletes none.' END,
            HINT = format(CASE WHEN datasync._retains(synced_table.id) THEN 'SELECT datasync.backfill(%L, %L);'
                               ELSE 'SELECT datasync.resync(%L, %L, confirm => true);' END, sync, table_name);
    END IF;
    -- It is meant for the rows of partitions that are gone by now, even if the stream has their removal after this call.
    RETURN datasync._queue(s, synced_table, 'resync', jsonb_build_object('prune', true, 'gone', ARRAY(
        SELECT unnest(relations)::bigint FROM datasync.table_plan WHERE table_id = synced_table.id
        EXCEPT SELECT datasync._leaves(synced_table.relid)::bigint EXCEPT SELECT synced_table.relid::bigint)));
END $$;
COMMENT ON FUNCTION datasync.resync IS 'Queues a job that makes a target table equal to its source in place, deletes included';

CREATE OR REPLACE FUNCTION datasync.verify(sync text, table_name text) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
BEGIN
    RETURN datasync._queue(s, datasync._readable_table(s, table_name), 'verify', '{}');
END $$;
COMMENT ON FUNCTION datasync.verify IS
    'Queues a job that compares every carried value of a table while the stream flows, and writes nothing. See the view jobs';

CREATE OR REPLACE FUNCTION datasync.cancel_job(id bigint) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job datasync.job;
BEGIN
    SELECT * INTO job FROM datasync.job j WHERE j.id = cancel_job.id AND j.kind <> 'refetch' FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'job % does not exist', id USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.jobs;';
    ELSIF job.state IN ('done', 'failed') THEN
        RAISE 'job % has ended already', id USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'TABLE datasync.jobs;';
    ELSIF job.kind IN ('copy', 'catch_up') THEN
        RAISE 'job % is a %, without which its table is of no use', id, job.kind USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('SELECT datasync.%s(%L, %L);', CASE datasync._mode(job.table_id) WHEN 'append' THEN 'remove_table' ELSE 'hold_table' END,
                          (SELECT s.name FROM datasync.sync s WHERE s.id = job.sync_id), job.table_name);
    END IF;
    -- What a decision has asked for is still owed, so the status goes on saying so.
    UPDATE datasync.job j SET state = 'failed', detail = format('cancelled by %s', datasync._role()), ended_at = now(),
        unmended = j.created_by IS NULL
    WHERE j.id = job.id;
    PERFORM datasync._wake(s.id), datasync._audit(s.name, 'cancel_job', jsonb_build_object('job', job.id, 'table_name', job.table_name))
    FROM datasync.sync s WHERE s.id = job.sync_id;
END $$;
COMMENT ON FUNCTION datasync.cancel_job IS 'Ends a backfill, resync or verify as failed. What it has written stays';
