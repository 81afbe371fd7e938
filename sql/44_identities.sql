-- The replica identity that publishing demands. Which tables need FULL is in the next file.
--
-- These statements lock the application's tables, so they give up at once if a table is busy, and are tried again.

-- A statement finds its table by name, and the name may pass to another table while it waits for the lock.
CREATE OR REPLACE FUNCTION datasync._on_table(statement text, relation oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := relation::regclass;
BEGIN
    IF name <> relation::text THEN
        EXECUTE format(statement, name);
    END IF;
    IF name = relation::text OR name <> relation::regclass::text THEN
        RAISE 'table % was renamed or dropped meanwhile', relation USING ERRCODE = 'lock_not_available';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._on_table IS 'Internal: runs a statement with the name of exactly this table for its %s';

CREATE OR REPLACE FUNCTION datasync._has_identity(c pg_class) RETURNS boolean LANGUAGE sql STABLE
RETURN c.relreplident = 'f' OR EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END);
COMMENT ON FUNCTION datasync._has_identity IS 'Internal: whether a table can be updated while it is published';

-- An index's OID doesn't outlast a REINDEX CONCURRENTLY, nor its name a rename, so it is found again by its columns.
CREATE OR REPLACE FUNCTION datasync._former_index(relation oid) RETURNS name LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT relname FROM datasync.forced_identity JOIN pg_index ON indrelid = relid JOIN pg_class c ON c.oid = indexrelid
    WHERE relid = relation AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
      AND ARRAY(SELECT unnest((indkey::smallint[])[0:indnkeyatts - 1])) = previous_key
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attnum = ANY (previous_key) AND NOT attnotnull)
    ORDER BY c.oid LIMIT 1;
END;
COMMENT ON FUNCTION datasync._former_index IS 'Internal: the index that a table had as its identity before FULL, if it still can';

CREATE OR REPLACE FUNCTION datasync._set_identity(relation oid, identity "char") RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._on_table('ALTER TABLE ONLY %s REPLICA IDENTITY ' || coalesce(CASE identity
        WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING'
        WHEN 'i' THEN 'USING INDEX ' || replace(quote_ident(datasync._former_index(relation)), '%', '%%') END, 'DEFAULT'), relation);
END $$;
COMMENT ON FUNCTION datasync._set_identity IS 'Internal: sets one table''s replica identity';

-- Another publication may count on FULL: if it sends updates and the table has no other identity, or if it filters rows.
CREATE OR REPLACE FUNCTION datasync._is_full_needed(forced datasync.forced_identity) RETURNS boolean LANGUAGE sql STABLE BEGIN ATOMIC
    WITH RECURSIVE up (oid) AS (
        SELECT forced.relid::oid UNION SELECT inhparent FROM up JOIN pg_class c USING (oid) JOIN pg_inherits ON inhrelid = up.oid WHERE relispartition)
    SELECT EXISTS (
            SELECT FROM up JOIN pg_publication_rel r ON prrelid = up.oid JOIN pg_publication p ON p.oid = prpubid
            WHERE pubname LIKE 'datasync\_%' OR (pubupdate OR pubdelete) AND to_jsonb(r) ->> 'prqual' IS NOT NULL)
        -- A job is about to publish it.
        OR EXISTS (SELECT FROM up JOIN datasync.shape ON relid = up.oid JOIN datasync.job USING (table_id) WHERE state = 'running')
        OR (forced.previous = 'n' OR datasync._former_index(forced.relid) IS NULL
                                     AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = forced.relid AND indisprimary AND indimmediate))
           AND EXISTS (SELECT FROM up JOIN pg_class c USING (oid), pg_publication p WHERE (pubupdate OR pubdelete) AND (
                           puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)
                           OR datasync._publishes_schema(p.oid, relnamespace)));
END;
COMMENT ON FUNCTION datasync._is_full_needed IS 'Internal: whether a table that was given REPLICA IDENTITY FULL must keep it';

-- The server's table of locks is shared, so one transaction alters no more tables than a tenth of what that holds.
CREATE OR REPLACE FUNCTION datasync._restore_identities() RETURNS SETOF regclass LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
    room integer := current_setting('max_locks_per_transaction')::integer * current_setting('max_connections')::integer / 10;
    forced record;
BEGIN
    FOR forced IN
        SELECT f.*, relreplident FROM datasync.forced_identity f LEFT JOIN pg_class c ON c.oid = f.relid WHERE NOT datasync._is_full_needed(f)
    LOOP
        BEGIN
            IF forced.relreplident = 'f' THEN
                room := room - 1;
                IF room < 0 THEN
                    RAISE lock_not_available;
                END IF;
                PERFORM datasync._set_identity(forced.relid, forced.previous);
            END IF;
            DELETE FROM datasync.forced_identity WHERE relid = forced.relid;
        EXCEPTION WHEN lock_not_available THEN
            RETURN NEXT forced.relid;
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._restore_identities IS
    'Internal: undoes REPLICA IDENTITY FULL on tables that need it no more, and lists those that it could not lock';

CREATE OR REPLACE FUNCTION datasync._give_back_identities() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    busy regclass;
BEGIN
    FOR busy IN SELECT datasync._restore_identities() LOOP
        RAISE WARNING 'table % could not be locked, so it keeps REPLICA IDENTITY FULL', busy USING HINT = format(
            'ALTER TABLE %s REPLICA IDENTITY %s;', busy, coalesce('USING INDEX ' || quote_ident(datasync._former_index(busy)), 'DEFAULT'));
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._give_back_identities IS 'Internal: _restore_identities for a person, who is told of the tables that are left';
