-- What 44_identity_needs.sql needs of its surroundings, without the library.
--
-- Under SERIALIZABLE, reading the catalog's own tables in one migration could fail another. So at any isolation level
-- but READ COMMITTED, the event trigger sets datasync.blind, and these go without them.

CREATE OR REPLACE FUNCTION datasync._is_blind() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('datasync.blind', true) IS NOT DISTINCT FROM 'on';
COMMENT ON FUNCTION datasync._is_blind IS 'Internal: whether the catalog''s own tables must not be read';

CREATE OR REPLACE FUNCTION datasync._read_latest(query text, parameter text) RETURNS text LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    EXECUTE query INTO result USING parameter;
    RETURN result;
END $$;
COMMENT ON FUNCTION datasync._read_latest IS 'Internal: runs a query on the system catalogs, as new as the isolation level lets them be';

-- Only a superuser may give a function a SET clause for a parameter that the server doesn't know.
CREATE OR REPLACE FUNCTION datasync._run_quietly(query text, parameter text) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('datasync.mending', 'on', true);
    EXECUTE query USING parameter;
    PERFORM set_config('datasync.mending', '', true);
END $$;
COMMENT ON FUNCTION datasync._run_quietly IS 'Internal: runs a query whose DDL is not to be captured';

CREATE OR REPLACE FUNCTION datasync._tables_like(relation oid) RETURNS SETOF integer LANGUAGE sql STABLE ROWS 2 BEGIN ATOMIC
    SELECT table_id FROM datasync.shape WHERE relid = relation
    UNION SELECT table_id FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
              SELECT table_id FROM datasync.shape WHERE (schema_name, table_name) = (nspname::text, relname::text) OFFSET 0) h
          WHERE c.oid = relation;
END;
COMMENT ON FUNCTION datasync._tables_like IS 'Internal: the synced tables that have been a relation, or had its name';

-- A key goes by the names that it was given until the sidecar has recorded it, and then by its columns' numbers.
CREATE OR REPLACE FUNCTION datasync._chosen_key(relation oid) RETURNS smallint[] LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF datasync._is_blind() THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT attnum
        FROM datasync._tables_like(relation) concerned (table_id),
             LATERAL (SELECT * FROM datasync.sync_table WHERE id = concerned.table_id AND key IS NOT NULL AND NOT removed OFFSET 0) t,
             LATERAL (SELECT * FROM datasync.shape WHERE table_id = t.id ORDER BY id DESC LIMIT 1) h, pg_attribute
        WHERE attrelid = relation AND attnum > 0 AND CASE
            WHEN h.after IS NULL OR EXISTS (SELECT FROM datasync.observation o WHERE o.sync_id = t.sync_id AND kind = 'rekey' AND t.id = ANY (table_ids))
            THEN attname::text = ANY (t.key) ELSE h.relid = relation AND h.after -> 'key' @> to_jsonb(attnum) END);
END $$;
COMMENT ON FUNCTION datasync._chosen_key IS 'Internal: the columns of a table that people have named as its key, in any sync';

CREATE OR REPLACE FUNCTION datasync._old_rows(relation oid) RETURNS text LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF datasync._is_blind() THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT min(CASE WHEN coalesce(t.mode, s.mode) = 'append' THEN 'needed' WHEN t.derived @> '[{"name": ""}]' THEN 'wanted' END)
        FROM datasync._tables_like(relation) table_id,
             LATERAL (SELECT * FROM datasync.sync_table WHERE id = table_id AND NOT removed OFFSET 0) t JOIN datasync.sync s ON s.id = t.sync_id);
END $$;
COMMENT ON FUNCTION datasync._old_rows IS 'Internal: whether a table''s rows as they were before each change are needed, for append, or wanted, for a where_clause';

CREATE OR REPLACE FUNCTION datasync._forced(relation oid) RETURNS text LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF datasync._is_blind() THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT to_json(f) FROM datasync.forced_identity f WHERE relid = relation);
END $$;
COMMENT ON FUNCTION datasync._forced IS 'Internal: a table''s row in forced_identity, if it has one';

CREATE OR REPLACE FUNCTION datasync._forget_forced(relation oid) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT datasync._is_blind() THEN
        DELETE FROM datasync.forced_identity WHERE relid = relation;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._forget_forced IS 'Internal: deletes a table''s row in forced_identity';

-- It locks the publication until the commit, so it gives up before the server would look for a deadlock.
CREATE OR REPLACE FUNCTION datasync._unpublish_now(membership oid) RETURNS void LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM datasync._on_table(format('ALTER PUBLICATION %I DROP TABLE ONLY %%s', pubname), prrelid)
    FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE r.oid = membership;
END $$;
COMMENT ON FUNCTION datasync._unpublish_now IS 'Internal: deletes a row of pg_publication_rel, in the application''s transaction';

-- An old snapshot may not show that a table has been published since, or has lost its FULL. The executor knows.
CREATE OR REPLACE FUNCTION datasync._refuses_deletes(relation oid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS $$
BEGIN
    IF pg_get_replica_identity_index(relation) IS NULL THEN
        EXECUTE format('EXPLAIN DELETE FROM ONLY %s', relation::regclass);
    END IF;
    RAISE SQLSTATE 'DS000';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE = '55000';
END $$;
COMMENT ON FUNCTION datasync._refuses_deletes IS 'Internal: whether a table is published and has no replica identity, whatever the snapshot';

CREATE OR REPLACE FUNCTION datasync._mend_blindly(relids oid[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('datasync.blind', 'on', true);
    PERFORM datasync._mend_identity(relids);
    PERFORM datasync._alter_identities(json_agg(json_build_object('relid', c.oid, 'identity', 'f', 'had', replace(relreplident, 'f', 'd'))))
    FROM unnest(relids) r, LATERAL (SELECT * FROM pg_class WHERE oid = r AND relkind = 'r' AND relpersistence = 'p' OFFSET 0) c
    WHERE datasync._refuses_deletes(c.oid) AND NOT EXISTS (SELECT FROM datasync._other_publications(c.oid));
    PERFORM set_config('datasync.blind', '', true);
END $$;
COMMENT ON FUNCTION datasync._mend_blindly IS 'Internal: keeps published tables updatable, under a snapshot that may be old';
