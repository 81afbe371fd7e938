-- Keeping published tables updatable.
--
-- PostgreSQL refuses UPDATE and DELETE on a published table with no replica identity, and the sidecar can't find a row
-- unless each partition's identity covers the key of every synced table that it is part of. REPLICA IDENTITY FULL mends
-- both, and gives append its whole rows. When polling, nothing can mend an identity in time, so every table that can have
-- FULL gets it. So does one with a where_clause, which tells by a row's old values whether the target has it.
--
-- PostgreSQL refuses updates under FULL too on a table with a virtual generated column, or one of which another
-- publication sends only some columns. A table that needs FULL and can't have it can't be added to a sync. One that a
-- statement turns into such leaves the publication at once, and is recorded as dropped, to be copied afresh if it comes back.
--
-- This runs in the application's transaction, so it reads the catalog's own tables only through _chosen_key, _old_rows and _forced.

CREATE OR REPLACE FUNCTION datasync._ancestors(relation oid) RETURNS SETOF oid LANGUAGE sql STABLE ROWS 2 BEGIN ATOMIC
    WITH RECURSIVE up (oid) AS (
        SELECT relation UNION SELECT (SELECT inhparent FROM pg_inherits WHERE inhrelid = up.oid) FROM up
        WHERE (SELECT relispartition FROM pg_class WHERE oid = up.oid))
    SELECT oid FROM up WHERE oid IS NOT NULL;
END;
COMMENT ON FUNCTION datasync._ancestors IS 'Internal: a table and the partitioned tables above it, found without locking them';

-- Its own key is its identity index, or else its primary key. A generated column doesn't stream, so it makes no key.
CREATE OR REPLACE FUNCTION datasync._key_names(relation oid) RETURNS name[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers smallint[] := datasync._chosen_key(relation) || (
        SELECT columns FROM pg_class c JOIN pg_index ON indrelid = c.oid, LATERAL (SELECT (indkey::smallint[])[0:indnkeyatts - 1]) k (columns)
        WHERE c.oid = relation AND indimmediate AND (indisprimary AND indisvalid OR indisreplident AND indislive AND relreplident = 'i')
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (columns) AND attgenerated <> '')
        ORDER BY indisreplident AND relreplident = 'i' DESC LIMIT 1);
BEGIN
    RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (numbers) AND NOT attisdropped);
END $$;
COMMENT ON FUNCTION datasync._key_names IS 'Internal: the columns by which any sync finds a table''s rows';

-- The columns of these catalogs differ between versions.
CREATE OR REPLACE FUNCTION datasync._other_publications(leaf oid) RETURNS TABLE (name text, filters boolean, omits_columns boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT pubname::text, listed ->> 'prqual' IS NOT NULL,
           listed ->> 'prattrs' IS NOT NULL AND (up = leaf OR pubviaroot)
           OR lacks_generated IS TRUE AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = leaf AND attgenerated = 's' AND NOT attisdropped)
    FROM datasync._ancestors(leaf) up, pg_publication p,
         LATERAL (SELECT to_jsonb(p) ->> 'pubgencols' = 'n',
                         (SELECT to_jsonb(r) FROM pg_publication_rel r WHERE prrelid = up AND prpubid = p.oid)) r (lacks_generated, listed)
    WHERE pubname NOT LIKE 'datasync\_%' AND (pubupdate OR pubdelete) AND (
        listed IS NOT NULL OR puballtables OR datasync._publishes_schema(p.oid, (SELECT relnamespace FROM pg_class WHERE oid = up)));
END $$;
COMMENT ON FUNCTION datasync._other_publications IS 'Internal: what other publications that send updates or deletes make of a table';

-- "previous" is what a table had before a FULL of ours, and "undoing" what it can go back to. Another's row filter may
-- need FULL by now. An objector is a publication whose updates FULL would break, unless the table's owner chose that.
-- With a "part", it looks only at that partition and those below it.
CREATE OR REPLACE FUNCTION datasync._identities(root oid, part oid DEFAULT NULL) RETURNS TABLE (
    relid oid, identity "char", identity_key smallint[], previous "char", undoing "char", needs_full boolean, wants_full boolean,
    has_covering_primary_key boolean, virtual_column text, objector text
) LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    old_rows text := datasync._old_rows(root);
    key name[] := CASE old_rows WHEN 'needed' THEN '{}' ELSE datasync._key_names(root) END;
    is_full_wanted boolean := datasync._level() = 'polling' OR old_rows IS NOT NULL;
    has_others boolean := EXISTS (SELECT FROM pg_publication WHERE pubname NOT LIKE 'datasync\_%');
BEGIN
    RETURN QUERY
    SELECT c.oid, relreplident, CASE WHEN relreplident = 'i' THEN i.identity_key END, f.previous,
           CASE WHEN NOT w.is_spare THEN u.undoing END, n.needs_full, n.needs_full OR w.is_spare, i.by_primary IS TRUE, v.name, o.objector
    FROM datasync._leaves(coalesce(part, root)) leaf,
         LATERAL (SELECT * FROM pg_class WHERE oid = leaf AND relkind = 'r' AND relpersistence = 'p' OFFSET 0) c,
         json_to_record(CASE WHEN c.oid IS NOT NULL THEN coalesce(datasync._forced(c.oid), '{}')::json END) f (previous "char", previous_key smallint[]),
         LATERAL (SELECT bool_or(covers AND indisprimary) AS by_primary, bool_or(covers AND indisreplident) AS by_index,
                         bool_or(covers) FILTER (WHERE columns = f.previous_key) AS by_former, max(columns) FILTER (WHERE indisreplident) AS identity_key
                  FROM pg_index, LATERAL (SELECT ARRAY(SELECT unnest((indkey::smallint[])[0:indnkeyatts - 1]))) k (columns),
                       LATERAL (SELECT key <> '{}' AND key <@ array_agg(attname) AS covers FROM pg_attribute
                                WHERE attrelid = c.oid AND attnum = ANY (columns) HAVING bool_and(attnotnull)) a
                  WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL) i,
         LATERAL (SELECT min(attname::text) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) v (name),
         LATERAL (SELECT bool_or(filters) AS filters, min(p.name) FILTER (WHERE omits_columns AND (relreplident <> 'f' OR f.previous IS NOT NULL)) AS objector
                  FROM datasync._other_publications(c.oid) p WHERE has_others) o,
         LATERAL (SELECT CASE WHEN relreplident = 'f' AND f.previous <> 'n' AND o.filters IS NOT TRUE THEN CASE
                      WHEN i.by_former THEN 'i' WHEN i.by_former IS NULL AND i.by_primary THEN 'd' END END::"char") u (undoing),
         LATERAL (SELECT u.undoing IS NULL AND CASE relreplident WHEN 'd' THEN i.by_primary WHEN 'i' THEN i.by_index END IS NOT TRUE) n (needs_full),
         LATERAL (SELECT is_full_wanted AND v.name IS NULL AND o.objector IS NULL) w (is_spare)
    ORDER BY c.oid;
END $$;
COMMENT ON FUNCTION datasync._identities IS 'Internal: the replica identity of each relation that holds a table''s rows, and what the syncs need of it';

CREATE OR REPLACE FUNCTION datasync._obstacles(relids oid[]) RETURNS TABLE (relid bigint, message text, detail text, hint text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    has_others boolean := EXISTS (SELECT FROM pg_publication WHERE pubname NOT LIKE 'datasync\_%');
    root regclass;
    unfit record;
BEGIN
    FOR root IN SELECT r FROM unnest(relids) r WHERE has_others OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = r AND attgenerated = 'v' OFFSET 0) LOOP
        SELECT *, format('PostgreSQL would refuse UPDATE and DELETE on %s', i.relid::regclass) AS refusal INTO unfit
        FROM datasync._identities(root) i WHERE needs_full AND num_nonnulls(virtual_column, objector) > 0 LIMIT 1;
        CONTINUE WHEN NOT FOUND;
        relid := root::oid;
        IF datasync._old_rows(root) = 'needed' THEN
            message := format('table %s cannot be in append mode, which needs REPLICA IDENTITY FULL', root);
            detail := format('%s, for %s.', unfit.refusal, coalesce('its virtual column ' || quote_ident(unfit.virtual_column),
                                                                    format('the columns that publication %I leaves out', unfit.objector)));
            hint := 'Give it another mode, or remove that cause.';
        ELSIF unfit.virtual_column IS NULL THEN
            message := format('table %s cannot be synced by that key, as publication %I leaves some of its columns out', root, unfit.objector);
            detail := format('It would need REPLICA IDENTITY FULL, and %s.', unfit.refusal);
            hint := 'Sync it by a primary key, or have that publication send all its columns.';
        ELSE
            message := format('table %s cannot be synced, as it has a virtual column and no usable replica identity', root);
            detail := format('%s: REPLICA IDENTITY FULL cannot cover column %I.', unfit.refusal, unfit.virtual_column);
            hint := CASE WHEN unfit.has_covering_primary_key THEN format('ALTER TABLE %s REPLICA IDENTITY DEFAULT;', unfit.relid::regclass)
                         ELSE 'Give it a primary key that covers any key of the sync''s, or make its generated columns STORED.' END;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._obstacles IS 'Internal: those of some tables that cannot be published, each with the reason';

CREATE OR REPLACE FUNCTION datasync._check_identities(relids oid[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle record;
BEGIN
    FOR obstacle IN SELECT * FROM datasync._obstacles(relids) LOOP
        RAISE '%', obstacle.message USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = obstacle.detail, HINT = obstacle.hint;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._check_identities IS 'Internal: refuses a table that cannot be published';

-- A step takes a row out of pg_publication_rel, or gives a table an identity and notes or forgets what it had.
CREATE OR REPLACE FUNCTION datasync._take_identity_steps(steps json) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step record;
BEGIN
    FOR step IN SELECT * FROM json_to_recordset(steps) AS (membership oid, relid oid, identity "char", had "char", had_key smallint[], notice text) LOOP
        IF step.membership IS NOT NULL THEN
            PERFORM datasync._unpublish_now(step.membership);
            CONTINUE;
        END IF;
        PERFORM datasync._set_identity(step.relid, step.identity) WHERE step.identity IS NOT NULL;
        PERFORM datasync._forget_forced(step.relid);
        IF step.had IS NOT NULL THEN
            BEGIN
                INSERT INTO datasync.forced_identity VALUES (step.relid, step.had, step.had_key);
            EXCEPTION WHEN unique_violation THEN
                -- The transaction's snapshot is too old to see that row.
                NULL;
            END;
        END IF;
        IF step.notice IS NOT NULL THEN
            RAISE NOTICE 'table % %', step.relid::regclass, step.notice;
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION datasync._take_identity_steps IS 'Internal: alters replica identities';

CREATE OR REPLACE FUNCTION datasync._alter_identities(steps json) RETURNS void LANGUAGE sql STRICT
RETURN datasync._run_quietly('SELECT datasync._take_identity_steps($1::json)', steps::text);
COMMENT ON FUNCTION datasync._alter_identities IS 'Internal: alters replica identities, without capturing that';

-- Most tables stand alone and are synced by their primary key, which is much quicker to tell than all that others may need.
CREATE OR REPLACE FUNCTION datasync._goes_by_primary_key(relation oid) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF datasync._level() = 'polling' OR NOT EXISTS (
        SELECT FROM pg_class WHERE oid = relation AND relkind = 'r' AND NOT relispartition AND relreplident = 'd'
           AND EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indisprimary AND indisvalid AND indimmediate)
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated <> ''))
    THEN
        RETURN false;
    END IF;
    RETURN datasync._chosen_key(relation) = '{}' AND datasync._old_rows(relation) IS NULL AND datasync._forced(relation) IS NULL;
END $$;
COMMENT ON FUNCTION datasync._goes_by_primary_key IS 'Internal: whether a table plainly has the identity that any sync needs';

-- A partition can be synced by itself too, and must then suit both.
CREATE OR REPLACE FUNCTION datasync._identity_steps(relids oid[]) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF cardinality(relids) = 1 AND datasync._goes_by_primary_key(relids[1]) THEN
        RETURN NULL;
    END IF;
    RETURN (
        WITH kin AS (
            SELECT r AS oid, r AS part FROM unnest(relids) r
            UNION SELECT k.* FROM unnest(relids) r, LATERAL (SELECT relkind, relispartition FROM pg_class WHERE oid = r OFFSET 0) c,
                       LATERAL (SELECT up, CASE WHEN up = ANY (relids) THEN up ELSE r END FROM datasync._ancestors(r) up WHERE relispartition
                                UNION ALL SELECT leaf, leaf FROM datasync._leaves(r) leaf WHERE relkind = 'p') k),
        published AS MATERIALIZED (
            SELECT kin.oid AS root, part, m.oid AS membership
            FROM kin, LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = kin.oid OFFSET 0) m JOIN pg_publication p ON p.oid = prpubid
            WHERE pubname LIKE 'datasync\_%'),
        found AS MATERIALIZED (
            SELECT DISTINCT ON (root, relid) root, i.*,
                   bool_or(needs_full AND num_nonnulls(virtual_column, objector) > 0) OVER (PARTITION BY root) AS is_barred
            FROM (SELECT DISTINCT root, part FROM published) t, datasync._identities(root, part) i)
        SELECT json_agg(step) FROM (
            SELECT json_build_object('membership', membership)
            FROM (SELECT DISTINCT membership FROM published WHERE root IN (SELECT root FROM found WHERE is_barred)) barred
            UNION ALL
            SELECT json_build_object('relid', relid, 'identity', previous) FROM found
            WHERE is_barred AND objector IS NOT NULL AND identity = 'f' AND previous IS NOT NULL
            UNION ALL
            SELECT CASE
                WHEN undoing IS NOT NULL THEN json_build_object('relid', relid, 'identity', undoing, 'notice',
                    'has a key again, so it is back to REPLICA IDENTITY ' || CASE undoing WHEN 'i' THEN 'USING INDEX' ELSE 'DEFAULT' END)
                WHEN wants_full THEN json_build_object('relid', relid, 'identity', 'f', 'had', identity, 'had_key', identity_key, 'notice',
                    CASE WHEN needs_full THEN 'has no usable replica identity, so it gets REPLICA IDENTITY FULL while it is synced' END)
                ELSE json_build_object('relid', relid) END
            FROM (SELECT DISTINCT ON (relid) * FROM found WHERE NOT is_barred ORDER BY relid, wants_full DESC) neediest
            WHERE undoing IS NOT NULL OR identity <> 'f' AND (wants_full OR previous IS NOT NULL)) steps (step));
END $$;
COMMENT ON FUNCTION datasync._identity_steps IS 'Internal: what gives those of some tables that a sync publishes the identities that they need';

CREATE OR REPLACE FUNCTION datasync._mend_identity(relids oid[]) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._alter_identities(datasync._read_latest('SELECT datasync._identity_steps($1::oid[])', relids::text)::json);
END $$;
COMMENT ON FUNCTION datasync._mend_identity IS 'Internal: gives published tables a replica identity that lets them be updated';

CREATE OR REPLACE FUNCTION datasync._give_back_index(relation oid) RETURNS void LANGUAGE sql BEGIN ATOMIC
    SELECT datasync._alter_identities(json_agg(json_build_object('relid', relid, 'identity', 'i')))
    FROM datasync._identities(relation) WHERE identity = 'f' AND previous = 'i';
END;
COMMENT ON FUNCTION datasync._give_back_index IS 'Internal: gives a table back the identity index that it had before a FULL of ours';

CREATE OR REPLACE FUNCTION datasync._forcing_steps(relation oid) RETURNS TABLE (relid oid, step json) LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT i.relid, json_build_object('relid', i.relid, 'identity', 'f', 'had', identity, 'had_key', identity_key)
    FROM datasync._identities(relation) i WHERE identity <> 'f' AND wants_full AND NOT EXISTS (SELECT FROM datasync._obstacles(ARRAY[relation]));
END;
COMMENT ON FUNCTION datasync._forcing_steps IS 'Internal: what gives a table''s relations the REPLICA IDENTITY FULL that they will need, if it can be published';

CREATE OR REPLACE FUNCTION datasync._force_identities(relation oid, most integer) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    steps json[] := ARRAY(SELECT step FROM datasync._forcing_steps(relation));
BEGIN
    PERFORM datasync._alter_identities(to_json(steps[:most])) WHERE cardinality(steps) > most;
    RETURN cardinality(steps) > most;
END $$;
COMMENT ON FUNCTION datasync._force_identities IS
    'Internal: gives REPLICA IDENTITY FULL to the first partitions that will need it, if more than those do, and says whether it did';
