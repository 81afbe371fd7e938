-- A sync's publication.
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

-- Publishing gives all partitions their identities at once, and so locks them all. This does that a few at a time before.
CREATE OR REPLACE FUNCTION datasync._prepare_identities(sync_id integer, relation oid) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
BEGIN
    PERFORM datasync._check_publishable(sync_id, relation);
    RETURN datasync._force_identities(relation, 100);
END $$;
COMMENT ON FUNCTION datasync._prepare_identities IS 'Internal: gives some partitions of a table the identity that publishing demands, and says whether more are left';

CREATE OR REPLACE FUNCTION datasync._publish(sync_id integer, relation oid) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1200ms' AS $$
DECLARE
    publication text := (SELECT slot_name FROM datasync.sync WHERE id = sync_id);
BEGIN
    PERFORM datasync._check_publishable(sync_id, relation);
    IF NOT EXISTS (SELECT FROM pg_publication_rel
                   WHERE prrelid = relation AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = publication)) THEN
        -- No read or write queues behind this lock, so it may wait until the server cancels an autovacuum.
        PERFORM datasync._on_table(format('ALTER PUBLICATION %I ADD TABLE ONLY %%s', publication), relation);
    END IF;
    SET LOCAL lock_timeout = '50ms';
    PERFORM datasync._mend_identity(ARRAY[relation]);
END $$;
COMMENT ON FUNCTION datasync._publish IS 'Internal: adds a table to a sync''s publication';

CREATE OR REPLACE FUNCTION datasync._unpublish_one(sync_id integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
    publication text := (SELECT slot_name FROM datasync.sync WHERE id = sync_id);
    relation regclass;
BEGIN
    -- A table stays for as long as a plan or a shape that the stream has yet to reach names it.
    SELECT prrelid INTO relation FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE pubname = publication AND prrelid <> 'datasync.shape'::regclass AND NOT EXISTS (
        SELECT FROM datasync.shape s JOIN datasync.sync_table t ON t.id = s.table_id
                    LEFT JOIN datasync.table_plan tp ON tp.table_id = t.id
        WHERE s.relid = prrelid AND t.sync_id = _unpublish_one.sync_id AND NOT t.removed
          AND (tp.state IS DISTINCT FROM 'excluded' OR s.id > tp.shape_id))
    ORDER BY random() LIMIT 1;
    IF relation IS NOT NULL THEN
        PERFORM datasync._on_table(format('ALTER PUBLICATION %I DROP TABLE ONLY %%s', publication), relation);
    END IF;
    PERFORM datasync._restore_identities();
    RETURN relation IS NOT NULL;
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
              AND m.relid NOT IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid)
              AND NOT EXISTS (SELECT FROM datasync.change WHERE table_id = m.id AND open AND kind = 'replace_table')
              AND NOT EXISTS (SELECT FROM datasync.job WHERE table_id = m.id AND state IN ('queued', 'running') AND cursor IS NULL
                                 AND (kind = 'copy' OR kind = 'resync' AND created_by IS NULL AND NOT scope @> '{"prune_only": true}'))
            LIMIT 1) END
    FROM datasync.sync s LEFT JOIN pg_publication p ON pubname = slot_name WHERE s.id = _publication_fault.sync_id;
END;
COMMENT ON FUNCTION datasync._publication_fault IS 'Internal: what someone has done to a sync''s publication that loses changes';
