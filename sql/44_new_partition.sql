-- A new partition is recorded by itself, so that the statement doesn't take as long as its table's partitions are many.

-- A default partition's place in the tree and an obstacle take the whole shape to tell, so it gives NULL for those.
CREATE OR REPLACE FUNCTION datasync._new_partition(relation text) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    leaf oid := relation;
    lineage oid[] := ARRAY(SELECT datasync._ancestors(leaf));
    root oid := (SELECT up FROM unnest(lineage) up WHERE NOT (SELECT relispartition FROM pg_class WHERE oid = up));
    sibling oid := (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = (SELECT inhparent FROM pg_inherits WHERE inhrelid = leaf));
BEGIN
    IF EXISTS (SELECT FROM unnest(lineage) up, LATERAL (SELECT * FROM pg_inherits WHERE inhrelid = up OFFSET 0) i
               WHERE inhdetachpending OR up = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = inhparent))
       OR EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid IN (leaf, sibling))
       OR EXISTS (SELECT FROM datasync._identities(root, leaf) WHERE needs_full AND num_nonnulls(virtual_column, objector) > 0)
    THEN
        RETURN NULL;
    END IF;
    RETURN (
        WITH described AS (
            SELECT role, relfilenode, json_build_object(
                'oid', c.oid::int8, 'streams', relkind = 'r' AND relpersistence = 'p', 'default', c.oid = sibling,
                'name', json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'name', relname)) AS body
            FROM (VALUES ('leaf', leaf), ('sibling', sibling)) t (role, relid), LATERAL (SELECT * FROM pg_class WHERE oid = relid OFFSET 0) c)
        SELECT json_build_object('root', root::int8, 'leaf', body, 'file', relfilenode::int8,
                                 'sibling', (SELECT body FROM described WHERE role = 'sibling'))
        FROM described WHERE role = 'leaf');
END $$;
COMMENT ON FUNCTION datasync._new_partition IS 'Internal: describes a new partition, if it can be recorded without the rest of its table';
