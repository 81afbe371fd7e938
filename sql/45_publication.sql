-- A sync's publication.
--
-- A partitioned table is published whole, so that a new partition streams at once. When polling, that partition could
-- lack a replica identity, so partitions are published by name, each once it has been found.
--
-- These statements lock the application's tables, so they give up at once if a table is busy, and are tried again.

-- PostgreSQL 18 refuses updates under REPLICA IDENTITY FULL otherwise. A publication that came through pg_upgrade lacks it.
CREATE OR REPLACE FUNCTION datasync._publish_generated(sync_id integer) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication text := (SELECT pubname FROM datasync.sync s JOIN pg_publication p ON pubname = slot_name
                         WHERE s.id = sync_id AND to_jsonb(p) ->> 'pubgencols' = 'n');
BEGIN
    IF publication IS NOT NULL THEN
        EXECUTE format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', publication);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._publish_generated IS 'Internal: has a sync''s publication send stored generated columns, where it can';

CREATE OR REPLACE FUNCTION datasync._check_publishable(sync_id integer, relation oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault text := datasync._rights_fault(sync_id, relation);
BEGIN
    IF fault IS NOT NULL THEN
        RAISE '%', fault USING ERRCODE = 'insufficient_privilege';
    ELSIF NOT EXISTS (SELECT FROM datasync.shape s WHERE s.relid = relation AND s.sync_id = _check_publishable.sync_id) THEN
        RAISE 'table % is not in the sync', relation::regclass USING ERRCODE = 'undefined_table';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_publishable IS 'Internal: refuses a table that a sync may not publish';

CREATE OR REPLACE FUNCTION datasync._published(sync_id integer) RETURNS SETOF oid LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT prrelid FROM datasync.sync s JOIN pg_publication p ON pubname = slot_name JOIN pg_publication_rel ON prpubid = p.oid WHERE s.id = sync_id;
END;
COMMENT ON FUNCTION datasync._published IS 'Internal: the relations that a sync''s publication names';

CREATE OR REPLACE FUNCTION datasync._to_publish(relation oid) RETURNS SETOF oid LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT relation WHERE datasync._level() <> 'polling'
    UNION ALL
    SELECT leaf FROM datasync._leaves(relation) leaf
    WHERE datasync._level() = 'polling' AND (SELECT relkind = 'r' AND relpersistence = 'p' FROM pg_class WHERE oid = leaf);
END;
COMMENT ON FUNCTION datasync._to_publish IS 'Internal: the relations that a publication should name for a table';

-- Publishing takes a weak lock, and FULL a strong one. To wait for that while holding the other would deadlock a migration that
-- has written to the table, so FULL comes first. An autovacuum gives way only to a longer wait, which a trial makes.
CREATE OR REPLACE FUNCTION datasync._force_before_publishing(statement text, relation oid, lacking oid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needy oid[];
    steps json;
    patience text := current_setting('lock_timeout');
BEGIN
    SELECT array_agg(relid), json_agg(step) INTO needy, steps FROM datasync._forcing_steps(relation) WHERE relid = ANY (lacking);
    IF needy IS NULL THEN
        RETURN;
    END IF;
    BEGIN
        PERFORM datasync._on_table(statement, r) FROM unnest(needy) r;
        RAISE SQLSTATE 'DS000';
    EXCEPTION WHEN SQLSTATE 'DS000' THEN
        PERFORM set_config('lock_timeout', '50ms', true);
    END;
    PERFORM datasync._alter_identities(steps);
    PERFORM set_config('lock_timeout', patience, true);
END $$;
COMMENT ON FUNCTION datasync._force_before_publishing IS 'Internal: gives REPLICA IDENTITY FULL to those of some relations that publishing will need it for';

CREATE OR REPLACE FUNCTION datasync._add_to_publication(sync_id integer, relation oid, most integer DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication pg_publication := (SELECT p FROM datasync.sync s JOIN pg_publication p ON pubname = slot_name WHERE s.id = sync_id);
    lacking oid[] := ARRAY(SELECT r FROM datasync._to_publish(relation) r
                           WHERE NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = r AND prpubid = publication.oid OFFSET 0) LIMIT most);
    statement text := (SELECT format('ALTER PUBLICATION %I ADD TABLE ONLY %%s', slot_name) FROM datasync.sync WHERE id = sync_id);
BEGIN
    IF lacking <> '{}' AND statement IS NOT NULL AND NOT datasync._goes_by_primary_key(relation) THEN
        PERFORM datasync._force_before_publishing(statement, relation, lacking);
    END IF;
    PERFORM datasync._on_table(statement, r) FROM unnest(lacking) r WHERE statement IS NOT NULL;
    RETURN cardinality(lacking);
END $$;
COMMENT ON FUNCTION datasync._add_to_publication IS 'Internal: adds what a sync''s publication lacks of a table, and gives how many relations that was';

-- Publishing gives all partitions their identities at once, and so locks them all. This does that a few at a time before.
CREATE OR REPLACE FUNCTION datasync._prepare_identities(sync_id integer, relation oid) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
BEGIN
    PERFORM datasync._check_publishable(sync_id, relation);
    IF datasync._force_identities(relation, 50) THEN
        RETURN true;
    ELSIF datasync._level() = 'polling' AND datasync._add_to_publication(sync_id, relation, 50) > 0 THEN
        PERFORM datasync._mend_identity(ARRAY[relation]);
        RETURN NOT EXISTS (SELECT FROM datasync._obstacles(ARRAY[relation]));
    END IF;
    RETURN false;
END $$;
COMMENT ON FUNCTION datasync._prepare_identities IS 'Internal: gives some partitions of a table the identity that publishing demands, and says whether more are left';

CREATE OR REPLACE FUNCTION datasync._publish(sync_id integer, relation oid) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1200ms' AS $$
BEGIN
    PERFORM datasync._check_publishable(sync_id, relation);
    -- No read or write queues behind this lock, so it may wait until the server cancels an autovacuum.
    PERFORM datasync._add_to_publication(sync_id, relation);
    -- On 14 the stream remembers whether each table is published until a publication changes, so one that was attached is silent.
    IF current_setting('server_version_num')::integer < 150000 AND datasync._level() = 'triggers'
       AND EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = relation)
    THEN
        EXECUTE format('ALTER PUBLICATION %I SET (publish_via_partition_root = false)', (SELECT slot_name FROM datasync.sync WHERE id = sync_id));
    END IF;
    SET LOCAL lock_timeout = '50ms';
    PERFORM datasync._mend_identity(ARRAY[relation]);
END $$;
COMMENT ON FUNCTION datasync._publish IS 'Internal: adds a table to a sync''s publication';

-- A partition that the plan has and the stream lacks is published by its job. If it has none, the table is read again.
CREATE OR REPLACE FUNCTION datasync._republish(sync_id integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    publication text := (SELECT pubname FROM datasync.sync s JOIN pg_publication ON pubname = slot_name WHERE s.id = sync_id);
    is_polling boolean := datasync._level() = 'polling';
    t record;
BEGIN
    FOR t IN
        SELECT p.*, relid IN (SELECT datasync._published(sync_id)) AS is_whole, has_job,
               EXISTS (SELECT FROM datasync._leaves(relid) leaf JOIN pg_class c ON c.oid = leaf JOIN unnest(relations) r ON r = leaf
                       WHERE relkind = 'r' AND relpersistence = 'p' AND leaf NOT IN (SELECT datasync._published(sync_id))) AS lacks_leaf
        FROM datasync.table_plan p JOIN datasync.sync_table m ON m.id = p.table_id JOIN pg_partitioned_table ON partrelid = relid,
             LATERAL (SELECT count(*) > 0 AS has_job, bool_or(kind = 'copy' AND cursor IS NULL) AS awaits_copy FROM datasync.job j
                      WHERE j.table_id = p.table_id AND j.state IN ('queued', 'running') AND kind NOT IN ('verify', 'refetch')) j
        WHERE p.sync_id = sync_id AND p.state = 'carried' AND NOT removed AND publication IS NOT NULL AND datasync._level() <> 'library'
          AND (SELECT g.former_slots = '{}' FROM datasync.progress g WHERE g.sync_id = sync_id)
          AND (awaits_copy IS NOT TRUE OR relations && ARRAY(SELECT datasync._published(sync_id)))
    LOOP
        CONTINUE WHEN CASE WHEN is_polling THEN NOT t.is_whole AND (t.has_job OR NOT t.lacks_leaf) ELSE t.is_whole END
                      OR EXISTS (SELECT FROM datasync._obstacles(ARRAY[t.relid]));
        PERFORM datasync._add_to_publication(sync_id, t.relid);
        PERFORM datasync._on_table(format('ALTER PUBLICATION %I DROP TABLE ONLY %%s', publication), t.relid) WHERE is_polling AND t.is_whole;
        PERFORM datasync._mend_identity(ARRAY[t.relid]);
        PERFORM datasync._add_job(t.table_id, format('%I.%I', t.schema_name, t.table_name), 'resync', jsonb_build_object('prune', NOT t.retains)),
                datasync._wake(sync_id)
        WHERE t.lacks_leaf AND NOT t.is_whole;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._republish IS 'Internal: without the library, has a sync''s partitioned tables published as the level of capture demands';

-- With the library, only DDL that no trigger saw can have left a table with the wrong identity, and only by taking it away.
CREATE OR REPLACE FUNCTION datasync._mend_published(sync_id integer) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT datasync._mend_identity(ARRAY(
        SELECT c.oid FROM datasync._published(sync_id) r JOIN pg_class c ON c.oid = r, datasync._level() level
        WHERE relnamespace <> 'datasync'::regnamespace AND (relkind = 'p' OR NOT datasync._has_identity(c) OR relreplident <> 'f' AND EXISTS (
            SELECT FROM datasync.sync_table t JOIN datasync.sync s ON s.id = t.sync_id WHERE coalesce(t.mode, s.mode) = 'append' OR t.derived <> '[]'
        ) AND datasync._old_rows(c.oid) IS NOT NULL OR level <> 'library' AND (
            (relreplident = 'f') <> (level = 'polling')
            OR EXISTS (SELECT FROM datasync.sync_table WHERE key IS NOT NULL) AND datasync._chosen_key(c.oid) <> '{}'
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')
            OR EXISTS (SELECT FROM pg_publication WHERE pubname NOT LIKE 'datasync\_%')))));
END;
COMMENT ON FUNCTION datasync._mend_published IS 'Internal: gives all of a sync''s published tables the identities that they need';

CREATE OR REPLACE FUNCTION datasync._unpublish_one(sync_id integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
    publication text := (SELECT slot_name FROM datasync.sync WHERE id = sync_id);
    relation regclass;
BEGIN
    -- A table stays for as long as a plan or a shape that the stream has yet to reach names it. So do its partitions, if it isn't there whole.
    WITH published AS MATERIALIZED (SELECT * FROM datasync._published(sync_id) relid),
         wanted AS MATERIALIZED (
             SELECT s.relid, tp.relations FROM datasync.shape s JOIN datasync.sync_table t ON t.id = s.table_id
                                               LEFT JOIN datasync.table_plan tp ON tp.table_id = t.id
             WHERE t.sync_id = _unpublish_one.sync_id AND NOT t.removed AND (tp.state IS DISTINCT FROM 'excluded' OR s.id > tp.shape_id))
    SELECT relid INTO relation FROM (
        TABLE published EXCEPT SELECT 'datasync.shape'::regclass EXCEPT SELECT relid FROM wanted
        EXCEPT SELECT unnest(relations || ARRAY(SELECT datasync._leaves(relid))) FROM wanted JOIN pg_partitioned_table ON partrelid = relid
               WHERE relid NOT IN (TABLE published)) spare
    ORDER BY random() LIMIT 1;
    IF relation IS NOT NULL THEN
        BEGIN
            PERFORM datasync._on_table(format('ALTER PUBLICATION %I DROP TABLE ONLY %%s', publication), relation);
            RETURN true;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END IF;
    -- Identities wait for a transaction of their own, which has no weaker lock on their tables.
    PERFORM datasync._restore_identities();
    RETURN false;
END $$;
COMMENT ON FUNCTION datasync._unpublish_one IS 'Internal: takes one table that is no longer carried out of a sync''s publication';

CREATE OR REPLACE FUNCTION datasync._drop_publication(sync datasync.sync) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_publication WHERE pubname = sync.slot_name) THEN
        EXECUTE format('DROP PUBLICATION %I', sync.slot_name);
    END IF;
END $$;
COMMENT ON FUNCTION datasync._drop_publication IS 'Internal: drops a sync''s publication, if it is there';

-- A job publishes its table before it reads, so one that will read all of a table makes up for its absence.
CREATE OR REPLACE FUNCTION datasync._publication_fault(sync_id integer) RETURNS text LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT CASE
        WHEN p.oid IS NULL THEN format('publication %I is lost, so changes are missing', slot_name)
        WHEN NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot)
             OR NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = 'datasync.shape'::regclass)
        THEN format('publication %I has been altered, so changes may be missing', slot_name)
        WHEN (SELECT former_slots = '{}' FROM datasync.progress g WHERE g.sync_id = s.id) THEN (
            SELECT format('table %s was taken out of publication %I, so its changes are missing', m.name, slot_name)
            FROM datasync._sync_table m JOIN datasync.table_plan t ON t.table_id = m.id JOIN pg_class c ON c.oid = m.relid
            WHERE m.sync_id = s.id AND NOT m.removed AND t.state = 'carried' AND t.relid = m.relid
              -- _republish sees to the others.
              AND (relkind = 'r' OR datasync._level() = 'library')
              AND m.relid NOT IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid)
              AND NOT EXISTS (SELECT FROM datasync.change WHERE table_id = m.id AND open AND kind = 'replace_table')
              AND NOT EXISTS (SELECT FROM datasync.job WHERE table_id = m.id AND state IN ('queued', 'running') AND cursor IS NULL
                                 AND (kind = 'copy' OR kind = 'resync' AND created_by IS NULL AND NOT scope @> '{"prune_only": true}'))
            LIMIT 1) END
    FROM datasync.sync s LEFT JOIN pg_publication p ON pubname = slot_name WHERE s.id = _publication_fault.sync_id;
END;
COMMENT ON FUNCTION datasync._publication_fault IS 'Internal: what someone has done to a sync''s publication that loses changes';
