-- Observing tables, for the sidecar to record.
--
-- Nothing here compares two shapes. A statement or a call stores its tables as they then are, in its own transaction,
-- and marks its position in the stream. The sidecar records the observations in order, as the library would have.

-- The locks that these take are given up at once, and one that would mean waiting leaves the answer open.
CREATE OR REPLACE FUNCTION datasync._survey_leaf(leaf oid, may_be_empty boolean) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS $$
DECLARE
    found_leaf json;
BEGIN
    found_leaf := json_build_object('oid', leaf::bigint, 'constraint', coalesce(pg_get_partition_constraintdef(leaf), 'true'),
                                    'is_empty', may_be_empty AND pg_relation_size(leaf) IS NOT DISTINCT FROM 0);
    RAISE SQLSTATE 'DS000';
EXCEPTION WHEN SQLSTATE 'DS000' OR lock_not_available OR internal_error THEN
    RETURN found_leaf;
END $$;
COMMENT ON FUNCTION datasync._survey_leaf IS 'Internal: a partition''s constraint and whether it is empty, unless it is locked';

CREATE OR REPLACE FUNCTION datasync._survey_column(relid oid, number smallint) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN json_build_object('relid', relid::bigint, 'number', number, 'expression', datasync._generated(relid, number)::json);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._survey_column IS 'Internal: a generated column''s expression, unless its table is locked';

-- Unless it is whole, it has only the partitions that this transaction has attached or altered, and the default ones.
-- On 14 one that was written to before it was attached stays silent until a job publishes it, so it never counts as empty.
CREATE OR REPLACE FUNCTION datasync._survey(relids oid[], is_whole boolean) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET standard_conforming_strings = on SET DateStyle = 'ISO'
SET IntervalStyle = postgres SET extra_float_digits = 3 SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN json_build_object(
        'snapshot', pg_current_snapshot()::text,
        'description', datasync._describe(relids::text, '{}')::json,
        'obstacles', ARRAY(SELECT o FROM datasync._obstacles(relids) o),
        'columns', ARRAY(SELECT c FROM pg_attribute, datasync._survey_column(attrelid, attnum) c
                         WHERE attrelid = ANY (relids) AND attgenerated <> '' AND NOT attisdropped AND c IS NOT NULL),
        'leaves', ARRAY(
            WITH RECURSIVE down (oid, kind, is_wanted, is_made) AS (
                SELECT r, 'p'::"char", is_whole OR EXISTS (SELECT FROM pg_attribute a WHERE attrelid = r AND age(a.xmin) <= 0), false
                FROM unnest(relids) r WHERE EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = r OFFSET 0)
              UNION
                SELECT inhrelid, c.relkind, is_wanted OR age(i.xmin) <= 0 OR age(c.xmin) <= 0
                                            OR inhrelid = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = down.oid),
                       (SELECT age(t.xmin) <= 0 FROM pg_type t WHERE t.oid = c.reltype)
                FROM down, LATERAL (SELECT xmin, inhrelid FROM pg_inherits WHERE inhparent = down.oid AND kind = 'p' OFFSET 0) i,
                     LATERAL (SELECT xmin, relkind, reltype FROM pg_class WHERE oid = inhrelid OFFSET 0) c)
            SELECT l FROM down, datasync._survey_leaf(oid, is_made OR current_setting('server_version_num')::integer >= 150000) l
            WHERE kind <> 'p' AND is_wanted AND l IS NOT NULL));
END $$;
COMMENT ON FUNCTION datasync._survey IS 'Internal: all that recording needs to know of some tables, under one snapshot';

CREATE OR REPLACE FUNCTION datasync._survey_partition(new_partition json) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET standard_conforming_strings = on SET DateStyle = 'ISO'
SET IntervalStyle = postgres SET extra_float_digits = 3 AS $$
BEGIN
    RETURN json_build_object('new_partition', new_partition, 'leaves', ARRAY(
        SELECT l FROM unnest('{leaf, sibling}'::text[]) role, CAST(new_partition -> role ->> 'oid' AS oid) leaf,
                      datasync._survey_leaf(leaf, role = 'leaf') l
        WHERE leaf IS NOT NULL AND l IS NOT NULL));
END $$;
COMMENT ON FUNCTION datasync._survey_partition IS 'Internal: what stands for the survey of a table that has only gained a partition';

-- The lock comes before the survey: see _may_forget_shapes.
CREATE OR REPLACE FUNCTION datasync._observe(
    sync datasync.sync, kind text, relids oid[], table_ids integer[], statement jsonb, new_partition json DEFAULT NULL
) RETURNS json LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    observed datasync.observation;
    marker bigint;
BEGIN
    INSERT INTO datasync.observation AS o (sync_id, kind, recording, table_ids, relids, names, survey, statement)
    VALUES (sync.id, kind, sync.recording, table_ids, relids,
            ARRAY(SELECT (SELECT relnamespace::regnamespace || '.' || relname FROM pg_class WHERE oid = r) FROM unnest(relids) r),
            CASE WHEN new_partition IS NULL THEN datasync._survey(relids, kind <> 'ddl') ELSE datasync._survey_partition(new_partition) END, statement)
    RETURNING o.* INTO observed;
    INSERT INTO datasync.shape AS h (sync_id, table_id, schema_name, table_name, facts, observation)
    VALUES (sync.id, 0, '', '', '{}', observed.id) RETURNING h.id INTO marker;
    DELETE FROM datasync.shape WHERE id = marker;
    RETURN observed.survey;
END $$;
COMMENT ON FUNCTION datasync._observe IS 'Internal: stores a survey of some tables for the sidecar, marks this position in the stream, and gives the survey';

CREATE OR REPLACE FUNCTION datasync._watched(sync_id integer) RETURNS oid[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT r FROM datasync.shape h JOIN datasync.sync_table t ON t.id = h.table_id, LATERAL (
            SELECT h.relid UNION ALL SELECT oid FROM pg_class
            WHERE relname = h.table_name::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = h.schema_name::name) OFFSET 0) both_ways (r)
        WHERE h.sync_id = sync_id AND NOT removed AND r IS NOT NULL
        UNION SELECT c.oid FROM datasync.sync_schema f JOIN pg_namespace n ON nspname = f.schema_name::name JOIN pg_class c ON relnamespace = n.oid
              WHERE f.sync_id = sync_id AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
        UNION SELECT unnest(relids) FROM datasync.observation o WHERE o.sync_id = sync_id AND kind IN ('ddl', 'note', 'start'));
END $$;
COMMENT ON FUNCTION datasync._watched IS 'Internal: the relations that are a sync''s tables or have their names, and the tables of its followed schemas';

CREATE OR REPLACE FUNCTION datasync._defer(sync_id integer, kind text, table_ids integer[] DEFAULT '{}', details jsonb DEFAULT '{}')
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    relids oid[] := CASE
        WHEN kind IN ('join', 'rekey') THEN ARRAY(
            SELECT relid FROM unnest(table_ids) WITH ORDINALITY t (id, n) JOIN datasync._sync_table m USING (id) WHERE relid IS NOT NULL ORDER BY n)
        WHEN kind IN ('remove', 'rehearse') THEN '{}' ELSE datasync._watched(sync_id) END;
BEGIN
    PERFORM datasync._observe(s, kind, relids, table_ids, jsonb_build_object('role', datasync._role()) || details) FROM datasync.sync s WHERE id = sync_id;
    RETURN true;
END $$;
COMMENT ON FUNCTION datasync._defer IS 'Internal: leaves the part of a call that needs the planner to the sidecar, and says whether it did';

-- An observation is recorded against the last shape that its own snapshot saw, which may be older than the stream's.
CREATE OR REPLACE FUNCTION datasync._may_forget_shapes(sync_id integer) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_locks WHERE relation = 'datasync.observation'::regclass AND mode = 'RowExclusiveLock'
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM datasync.observation o WHERE o.sync_id = _may_forget_shapes.sync_id);
END $$;
COMMENT ON FUNCTION datasync._may_forget_shapes IS 'Internal: whether the shapes that the stream has passed are needed no more';
