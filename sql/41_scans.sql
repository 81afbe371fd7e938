-- Reading a synced table in a call of the API. That is done with the caller's rights, as it can run the code of the
-- table's types and indexes, and a few partitions at a time, as the server's table of locks is the application's too.

-- The settings of the calling session have no say, as it could then choose the code that runs as another role.
CREATE OR REPLACE FUNCTION datasync._usual_path(runner oid, relation oid) RETURNS text LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT concat_ws(', ', 'pg_catalog', coalesce((
        SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setting LIKE 'search\_path=%' AND setrole IN (0, runner)
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole = 0, setdatabase = 0 LIMIT 1), '"$user", public'),
        (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relation), 'pg_temp');
END;
COMMENT ON FUNCTION datasync._usual_path IS 'Internal: the search path that a role''s own sessions start with, and then a table''s schema';

-- A role that may read it only through its root gets the bounds, by which the planner leaves out the others.
CREATE OR REPLACE FUNCTION datasync._partition_query(reader oid, root regclass, leaf regclass, columns text, sample text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT CASE WHEN has_schema_privilege(reader, relnamespace, 'USAGE') AND has_table_privilege(reader, leaf, 'SELECT') AND NOT relrowsecurity
                THEN format('SELECT %s FROM ONLY %s %s', columns, leaf, sample)
                ELSE format('SELECT %s FROM %s %s WHERE %s AND tableoid = %s::oid', columns, root, sample,
                            coalesce(pg_get_partition_constraintdef(leaf), 'true'), leaf::oid) END
    FROM pg_class WHERE oid = leaf;
END;
COMMENT ON FUNCTION datasync._partition_query IS 'Internal: a query for the rows of one partition';

CREATE OR REPLACE FUNCTION datasync._leaves(root oid) RETURNS SETOF oid LANGUAGE sql STABLE BEGIN ATOMIC
    WITH RECURSIVE down (oid, kind) AS (
        SELECT oid, relkind FROM pg_class WHERE oid = root
        UNION ALL SELECT inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid)
                  FROM down, LATERAL (SELECT * FROM pg_inherits WHERE inhparent = down.oid AND kind = 'p' OFFSET 0) i)
    SELECT oid FROM down WHERE kind <> 'p';
END;
COMMENT ON FUNCTION datasync._leaves IS 'Internal: a table''s partitions that hold rows, found without locking them';

CREATE OR REPLACE FUNCTION datasync._partition_keys(reader oid, root oid, names text) RETURNS SETOF text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    leaf oid;
    keys text;
BEGIN
    FOR leaf IN SELECT datasync._leaves(root) LOOP
        -- Rolling back frees the partition's locks.
        BEGIN
            keys := datasync._evaluate(reader, format(
                'SELECT pg_catalog.array_agg(ROW(%1$s)::text) FROM (%2$s) t WHERE ROW(%1$s) IS NOT NULL',
                names, datasync._partition_query(reader, root, leaf, names, '')), '', datasync._usual_path(reader, root));
            RAISE SQLSTATE 'DS000';
        EXCEPTION WHEN SQLSTATE 'DS000' THEN
            RETURN QUERY SELECT unnest(keys::text[]);
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._partition_keys IS 'Internal: the text of some columns in each row of a partitioned table';

CREATE OR REPLACE FUNCTION datasync._repeated_key(reader oid, relation regclass, names text) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT count(*) > 32 FROM datasync._leaves(relation)) THEN
        RETURN (SELECT min(key) FROM (SELECT key FROM datasync._partition_keys(reader, relation, names) key GROUP BY key HAVING count(*) > 1) t);
    END IF;
    RETURN datasync._evaluate(reader, format(
        'SELECT ROW(%1$s)::text FROM %2$s %3$s WHERE ROW(%1$s) IS NOT NULL GROUP BY %1$s HAVING count(*) > 1::int8 ORDER BY %1$s LIMIT 1',
        names, CASE (SELECT relkind FROM pg_class WHERE oid = relation) WHEN 'r' THEN 'ONLY' END, relation),
        '', datasync._usual_path(reader, relation));
END $$;
COMMENT ON FUNCTION datasync._repeated_key IS 'Internal: values of some columns that several rows have, if there are such';
