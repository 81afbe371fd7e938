-- The event triggers' functions, without the library.
--
-- The application comes first: whatever goes wrong here, short of a cancel, its statement goes through, and the sidecar
-- finds the change by polling. What one trigger passes to the next is in a setting of the transaction's, so that it
-- rolls back with a savepoint.

CREATE OR REPLACE FUNCTION datasync._pass_on(setting text, relids oid[]) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config(setting, (nullif(current_setting(setting, true), '')::oid[] || relids)::text, true);
END $$;
COMMENT ON FUNCTION datasync._pass_on IS 'Internal: adds to the relations that the end of the statement will look at';

-- The catalogs have forgotten the table of a dropped index and the parent of a dropped partition, but the statement
-- still has them locked. A default or a constraint that goes by CASCADE comes with its table's name.
CREATE OR REPLACE FUNCTION datasync._on_drop() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relids oid[];
    names text[];
    drops_index boolean;
    drops_table boolean;
BEGIN
    SELECT array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass AND object_type NOT IN ('index', 'toast table', 'sequence')),
           array_agg(format('%I.%I', address_names[1], address_names[2])) FILTER (WHERE object_type IN ('default value', 'table constraint')),
           bool_or(object_type = 'index'), bool_or(object_type IN ('table', 'foreign table'))
    INTO relids, names, drops_index, drops_table FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
    IF drops_index IS NULL THEN
        RETURN;
    END IF;
    drops_index := drops_index AND TG_TAG NOT IN ('DROP TABLE', 'ALTER TABLE');
    IF TG_TAG NOT IN ('DROP TABLE', 'ALTER TABLE') THEN
        relids := relids || ARRAY(SELECT c.oid FROM unnest(names) name, parse_ident(name) p, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                                  WHERE (nspname, relname) = (p[1]::name, p[2]::name));
    END IF;
    IF drops_index OR drops_table AND EXISTS (SELECT FROM pg_partitioned_table) THEN
        relids := relids || ARRAY(
            SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode IN ('AccessExclusiveLock', 'ShareUpdateExclusiveLock')
               AND relation >= 16384 AND (drops_index OR EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = relation OFFSET 0)));
    END IF;
    PERFORM datasync._pass_on('datasync.dropped', relids);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'datasync could not note what this statement drops: %', SQLERRM;
END $$;
COMMENT ON FUNCTION datasync._on_drop IS 'Internal: notes which tables a DDL statement drops, or drops parts of';

CREATE OR REPLACE FUNCTION datasync._on_rewrite() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The reasons are new defaults or expressions, and a column's type.
    IF pg_event_trigger_table_rewrite_reason() & 6 <> 0 THEN
        PERFORM datasync._pass_on('datasync.rewritten', ARRAY[pg_event_trigger_table_rewrite_oid()]);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'datasync could not note what this statement rewrites: %', SQLERRM;
END $$;
COMMENT ON FUNCTION datasync._on_rewrite IS 'Internal: notes which tables a DDL statement rewrites';

-- A change goes down to partitions and children and to the tables that use a type, and concerns the tables above a
-- partition too. Each OFFSET 0 keeps the planner to an index.
CREATE OR REPLACE FUNCTION datasync._reach(classes oid[], objects oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE walk (class, oid, goes_down) AS (
            SELECT c, o, true FROM unnest(classes, objects) named (c, o)
          UNION
            SELECT step.* FROM walk, LATERAL (
                SELECT class, indrelid, true FROM pg_index WHERE class = 'pg_class'::regclass AND indexrelid = walk.oid
                UNION ALL SELECT class, inhrelid, true FROM pg_inherits WHERE class = 'pg_class'::regclass AND goes_down AND inhparent = walk.oid
                UNION ALL SELECT class, inhparent, false FROM pg_inherits WHERE class = 'pg_class'::regclass AND inhrelid = walk.oid
                UNION ALL SELECT 'pg_type'::regclass, reltype, true FROM pg_class c
                          WHERE class = 'pg_class'::regclass AND goes_down AND c.oid = walk.oid AND reltype <> 0
                UNION ALL SELECT classid, objid, true FROM pg_depend
                          WHERE class <> 'pg_class'::regclass AND (refclassid, refobjid) = (class, walk.oid)
                            AND classid IN ('pg_type'::regclass, 'pg_class'::regclass)
                UNION ALL SELECT CASE conrelid WHEN 0 THEN 'pg_type'::regclass ELSE 'pg_class'::regclass END, greatest(conrelid, contypid), true
                          FROM pg_constraint c WHERE class = 'pg_constraint'::regclass AND c.oid = walk.oid
                OFFSET 0) step)
        SELECT DISTINCT oid FROM walk WHERE class = 'pg_class'::regclass);
END $$;
COMMENT ON FUNCTION datasync._reach IS 'Internal: every relation that a statement on some objects may have changed';

CREATE OR REPLACE FUNCTION datasync._syncs_of(relation oid) RETURNS SETOF integer LANGUAGE sql STABLE ROWS 1 BEGIN ATOMIC
    SELECT sync_id FROM datasync.shape WHERE relid = relation
    UNION ALL
    SELECT sync_id FROM datasync.observation WHERE relids @> ARRAY[relation]
    UNION ALL
    SELECT sync_id FROM pg_class c, LATERAL (SELECT nspname::text COLLATE "C" FROM pg_namespace WHERE oid = relnamespace OFFSET 0) n (schema), LATERAL (
        SELECT sync_id FROM datasync.shape WHERE (schema_name, table_name) = (schema, relname::text)
        UNION ALL SELECT sync_id FROM datasync.observation WHERE names @> ARRAY[relnamespace::regnamespace || '.' || relname]
        UNION ALL SELECT sync_id FROM datasync.sync_schema WHERE schema_name = schema AND NOT relispartition AND relpersistence = 'p') found
    WHERE c.oid = relation AND relkind IN ('r', 'p');
END;
COMMENT ON FUNCTION datasync._syncs_of IS 'Internal: the syncs that have a relation, a table of its name or all of its schema, perhaps more than once';

-- The sidecar adds it to the last shape of the table at the top, so each sync that is concerned must have a plan of just that.
CREATE OR REPLACE FUNCTION datasync._lone_partition(leaf oid, reached oid[]) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF (SELECT relispartition FROM pg_class WHERE oid = leaf) AND reached <@ ARRAY(SELECT datasync._ancestors(leaf)) AND NOT EXISTS (
        SELECT FROM unnest(reached) r, datasync._syncs_of(r) sync
        WHERE (SELECT relispartition FROM pg_class WHERE oid = r) OR NOT EXISTS (
            SELECT FROM datasync.shape h JOIN datasync.table_plan p USING (table_id) JOIN datasync.sync_table t ON t.id = table_id
            WHERE h.relid = r AND p.relid = r AND h.sync_id = sync AND NOT removed))
    THEN
        RETURN datasync._new_partition(leaf::text);
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._lone_partition IS 'Internal: describes a new partition, if its statement has done no more to synced tables than to add it';

CREATE OR REPLACE FUNCTION datasync._after_ddl(reached oid[], tag text, callers text, named oid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off SET enable_seqscan = off AS $$
DECLARE
    rewritten oid[] := nullif(current_setting('datasync.rewritten', true), '');
    new_partition json := CASE WHEN tag = 'CREATE TABLE' THEN datasync._lone_partition(named[1], reached) END;
    concerned record;
    statement jsonb;
    survey json;
    obstacle record;
    tables text;
BEGIN
    BEGIN
        PERFORM datasync._mend_identity(CASE WHEN new_partition IS NULL THEN reached ELSE named[:1] END);
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'datasync could not check the replica identity of a synced table: %', SQLERRM;
    END;
    statement := datasync._read_statement(tag, callers, named, ARRAY(SELECT unnest(rewritten) INTERSECT SELECT unnest(reached)));
    -- Another event trigger's DDL may end before the statement that has rewritten them does.
    IF callers !~ '\n' OR statement -> 'may_retype' = 'true' THEN
        PERFORM set_config('datasync.rewritten', ARRAY(SELECT unnest(rewritten) EXCEPT SELECT unnest(reached))::text, true);
    END IF;
    statement := statement - 'may_retype' || datasync._author();
    FOR concerned IN
        SELECT s AS sync, relids FROM (SELECT id, array_agg(DISTINCT r) AS relids FROM unnest(reached) r, datasync._syncs_of(r) id GROUP BY id) c
             JOIN datasync.sync s USING (id)
        -- In a restored dump, the recorded OIDs are another database's.
        WHERE home = datasync._home() ORDER BY id
    LOOP
        survey := datasync._observe(concerned.sync, 'ddl', concerned.relids, '{}', statement, new_partition);
        FOR obstacle IN SELECT * FROM json_to_recordset(survey -> 'obstacles') AS (message text, detail text, hint text) LOOP
            RAISE WARNING '%', obstacle.message USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = obstacle.detail, HINT = obstacle.hint;
        END LOOP;
        CONTINUE WHEN NOT (concerned.sync).recording OR tag ~ ' (INDEX|PUBLICATION)$';
        SELECT string_agg(name, ', ' ORDER BY name) INTO tables FROM (
            SELECT coalesce((SELECT r::regclass::text FROM pg_class WHERE oid = r),
                            (SELECT format('%I.%I', schema_name, table_name) FROM datasync.shape WHERE relid = r ORDER BY id DESC LIMIT 1))
            FROM unnest(concerned.relids[:5]) r) t (name);
        RAISE NOTICE 'sync "%" has seen a change to %', (concerned.sync).name,
                concat(coalesce(tables, 'a table'), CASE WHEN cardinality(concerned.relids) > 5 THEN ' and more' END)
            USING HINT = 'After the commit, see whether it needs a decision: TABLE datasync.pending_approvals;';
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._after_ddl IS 'Internal: mends replica identities and observes synced tables after a DDL statement';

CREATE OR REPLACE FUNCTION datasync._full_elsewhere() RETURNS oid[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname NOT LIKE 'datasync\_%') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT array_agg(c.oid) FROM pg_class c
            WHERE relreplident = 'f' AND EXISTS (SELECT FROM datasync._other_publications(c.oid) WHERE omits_columns));
END $$;
COMMENT ON FUNCTION datasync._full_elsewhere IS 'Internal: the tables whose REPLICA IDENTITY FULL does not suit another publication';

-- Most DDL is of no concern, so that is found out with as few queries as can be. A table that is alone, with no partitions,
-- children or parents and a row type that nothing uses, needs no walk.
CREATE OR REPLACE FUNCTION datasync._ddl_end() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    dropped oid[];
    classes oid[];
    objects oid[];
    reached oid[];
    callers text;
BEGIN
    SELECT array_agg(classid), array_agg(objid) INTO classes, objects FROM pg_event_trigger_ddl_commands()
    WHERE classid = ANY ('{pg_class, pg_type, pg_namespace, pg_constraint, pg_extension}'::regclass[]) AND schema_name IS DISTINCT FROM 'pg_temp';
    dropped := nullif(current_setting('datasync.dropped', true), '');
    -- The sidecar alters its publication for each table that it copies, and never so that it leaves a column out.
    IF TG_TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION') AND NOT EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity ~ '(^| in publication )datasync_[0-9a-f]{32}$') THEN
        dropped := dropped || datasync._full_elsewhere();
    END IF;
    IF objects IS NULL AND dropped IS NULL OR TG_TAG IN ('COMMENT', 'SECURITY LABEL') OR current_setting('datasync.mending', true) = 'on' THEN
        RETURN;
    ELSIF dropped IS NOT NULL THEN
        callers := set_config('datasync.dropped', '', true);
    END IF;
    SELECT ARRAY[c.oid] INTO reached FROM pg_class c
    WHERE c.oid = objects[1] AND c.oid = ALL (objects || dropped) AND classes[1] = 'pg_class'::regclass
      AND relkind = 'r' AND NOT relhassubclass AND NOT relispartition
      AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND deptype <> 'i'
                         AND refobjid = ANY (ARRAY[reltype, (SELECT typarray FROM pg_type WHERE oid = reltype)]) OFFSET 0);
    IF reached IS NULL THEN
        -- A partition that has been detached is no longer below its table, but the statement still has it locked.
        IF TG_TAG = 'ALTER TABLE' AND EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (objects)) THEN
            dropped := dropped || ARRAY(SELECT relation FROM pg_locks, LATERAL (SELECT xmin, * FROM pg_class WHERE oid = relation OFFSET 0) c
                                        WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relkind IN ('r', 'p') AND NOT relispartition);
        END IF;
        reached := datasync._reach(classes || array_fill('pg_class'::regclass::oid, ARRAY[coalesce(cardinality(dropped), 0)]), objects || dropped);
    END IF;

    -- An old snapshot shows neither the tables nor our own catalog as they are, so the sidecar must find the change.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM datasync._mend_blindly(reached);
        IF current_setting('datasync.approve', true) <> '' THEN
            RAISE WARNING 'datasync.approve is ignored, as the transaction is not READ COMMITTED'
                USING HINT = 'After the DDL, in the same transaction: SELECT datasync.note_changes();';
        END IF;
    ELSIF EXISTS (SELECT FROM unnest(reached) r, datasync._syncs_of(r)) THEN
        GET DIAGNOSTICS callers = PG_CONTEXT;
        PERFORM datasync._after_ddl(reached, TG_TAG, callers, objects);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'datasync could not record this statement: %', SQLERRM
        USING DETAIL = 'The sidecar will compare the synced tables with their last known shapes.';
END $$;
COMMENT ON FUNCTION datasync._ddl_end IS 'Internal: observes what a DDL statement did to synced tables';
