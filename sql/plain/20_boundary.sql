-- What differs without the library, and needs no sidecar. Each function has its counterpart in library/.

CREATE OR REPLACE FUNCTION datasync._version() RETURNS text LANGUAGE sql STABLE RETURN '@version@';
COMMENT ON FUNCTION datasync._version IS 'Internal: the version that installed this catalog';

CREATE OR REPLACE FUNCTION datasync._migration() RETURNS integer LANGUAGE sql STABLE RETURN @migration@;
COMMENT ON FUNCTION datasync._migration IS 'Internal: the number of the last migration that this catalog has had';

CREATE OR REPLACE FUNCTION datasync._level() RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE count(*) WHEN 3 THEN 'triggers' ELSE 'polling' END FROM pg_event_trigger
        WHERE evtname IN ('datasync_drop', 'datasync_rewrite', 'datasync_ddl_end') AND evtenabled IN ('A', 'O'));
COMMENT ON FUNCTION datasync._level IS 'Internal: how changes are captured: library, triggers or polling';

CREATE OR REPLACE FUNCTION datasync._capabilities(sink_kind text) RETURNS text LANGUAGE sql STABLE STRICT RETURN '@capabilities@'::json ->> sink_kind;
COMMENT ON FUNCTION datasync._capabilities IS 'Internal: what a kind of sink can do';

-- The sidecar reads the address, and says if it can't. Whatever might be a secret is refused, so nothing need be hidden.
CREATE OR REPLACE FUNCTION datasync._sink(address text) RETURNS text LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scheme text := substring(address FROM '^\s*([A-Za-z][A-Za-z0-9+.-]*)://');
BEGIN
    IF address ~* '(password|secret|token|_key)\s*=' OR scheme IS NOT NULL AND address ~ '://[^@]*:[^@]*@|[?&][^=&]*%' THEN
        PERFORM datasync._check_private('datasync.credential', 'the password in the sink''s address');
    ELSIF coalesce(scheme NOT IN ('postgresql', 'postgres', 'bigquery', 'spanner'), address !~ '=') THEN
        RAISE 'invalid sink address: it is %', CASE WHEN address ~ '^\s*$' THEN 'empty' ELSE 'of no known form' END
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = 'Write it as for psql: ''postgresql://user@host/database'' or ''host=... dbname=...''. '
                         'The other sinks are ''bigquery://project/dataset'' and ''spanner://projects/p/instances/i/databases/d''.';
    END IF;
    RETURN json_build_object('kind', CASE WHEN scheme IN ('bigquery', 'spanner') THEN scheme ELSE 'postgres' END, 'shown', address, 'has_password', false);
END $$;
COMMENT ON FUNCTION datasync._sink IS 'Internal: checks a sink''s address, and gives its kind and a form without secrets';

-- A function that has a search path of its own can't learn its caller's, so a bare name must be of one table only.
CREATE OR REPLACE FUNCTION datasync._schemas_with(table_name text) RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usable text[] := ARRAY(SELECT nspname FROM pg_namespace WHERE has_schema_privilege(datasync._caller(), oid, 'USAGE')
                              AND (nspname <> ALL ('{datasync, information_schema}') AND nspname NOT LIKE 'pg\_%' OR oid = pg_my_temp_schema())
                           ORDER BY 1);
    having_it text[] := ARRAY(SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                              WHERE relname = table_name::name AND nspname = ANY (usable) ORDER BY 1);
BEGIN
    IF cardinality(having_it) > 1 THEN
        RAISE 'table name % is ambiguous', quote_ident(table_name) USING ERRCODE = 'ambiguous_alias',
            DETAIL = format('These schemas have it: %s.', array_to_string(having_it[:10], ', ')),
            HINT = format('Write its schema too, as in %I.%I.', having_it[1], table_name);
    END IF;
    RETURN coalesce(nullif(having_it, '{}'), usable);
END $$;
COMMENT ON FUNCTION datasync._schemas_with IS 'Internal: the schemas in which to look for a table''s bare name, in order';

-- The transaction is made read-only, as the API would take the code's calls for the session's. The sidecar does this
-- on a connection that it has no other use for, since a rollback undoes neither PREPARE nor an advisory lock.
CREATE OR REPLACE FUNCTION datasync._evaluate(role oid, query text, parameter text, search_path text) RETURNS text LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
    is_done boolean;
BEGIN
    PERFORM datasync._runner(role);
    BEGIN
        SET LOCAL transaction_read_only = on;
        result := datasync._run_as(role, query, parameter, search_path);
        is_done := true;
        RAISE SQLSTATE 'DS000';
    EXCEPTION WHEN SQLSTATE 'DS000' THEN
        IF is_done IS NOT TRUE THEN
            RAISE raise_exception USING MESSAGE = SQLERRM;
        END IF;
    END;
    RETURN result;
END $$;
COMMENT ON FUNCTION datasync._evaluate IS 'Internal: runs a query as another role, and undoes whatever else it does';

-- No key could be kept from dumps, so the catalog lists the hashes. Those of another database count for nothing.
CREATE OR REPLACE FUNCTION datasync._hash(expression jsonb) RETURNS text LANGUAGE sql STABLE
RETURN encode(sha256(convert_to(jsonb_build_array(
    datasync._home(), expression -> 'sql', expression -> 'ty', expression -> 'role', expression -> 'owner_of',
    ARRAY(SELECT input - 'number' FROM jsonb_array_elements(expression -> 'inputs') input))::text, getdatabaseencoding())), 'hex');
COMMENT ON FUNCTION datasync._hash IS 'Internal: a hash of all in an expression but its inputs'' numbers';

CREATE OR REPLACE FUNCTION datasync._is_sealed(expression text) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM datasync.sealed_expression WHERE seal = (SELECT datasync._hash(expression::jsonb)));
COMMENT ON FUNCTION datasync._is_sealed IS 'Internal: whether an expression is one that this database has checked';

CREATE OR REPLACE FUNCTION datasync._seal(expression text) RETURNS text LANGUAGE sql STRICT BEGIN ATOMIC
    INSERT INTO datasync.sealed_expression SELECT datasync._hash(expression::jsonb) WHERE NOT datasync._is_sealed(expression);
    SELECT datasync._hash(expression::jsonb);
END;
COMMENT ON FUNCTION datasync._seal IS 'Internal: this database''s mark on an expression that it has checked';

CREATE OR REPLACE FUNCTION datasync._make_seal() RETURNS void LANGUAGE sql BEGIN ATOMIC END;
COMMENT ON FUNCTION datasync._make_seal IS 'Internal: nothing, as seals need no key here';

CREATE OR REPLACE FUNCTION datasync._newcomers(sync_id integer, relids oid[]) RETURNS text LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_json(ARRAY(SELECT json_build_object('relid', r, 'has_key', EXISTS (
        SELECT FROM pg_index WHERE indrelid = r AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = r AND attnum = ANY ((indkey::smallint[])[0:indnkeyatts - 1])
                              AND (NOT attnotnull OR attgenerated <> ''))))
        FROM unnest(relids) r));
END $$;
COMMENT ON FUNCTION datasync._newcomers IS 'Internal: whether each of some tables would join a sync with a key. The sidecar works out the rest';

-- A deferred trigger fires at the commit, but also at SET CONSTRAINTS, and before those that were queued after it, which
-- may yet fail. A commit goes on firing until nothing is left, so this one queues itself again, and acts on its eighth
-- turn within one message of the client's.
CREATE OR REPLACE FUNCTION datasync._drop_doomed_slot() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    firings integer := CASE WHEN NEW.fired_in = statement_timestamp() THEN NEW.firings + 1 ELSE 1 END;
BEGIN
    DELETE FROM datasync.doomed_slot WHERE slot_name = NEW.slot_name;
    IF firings < 8 THEN
        SET CONSTRAINTS datasync.drop_slot DEFERRED;
        INSERT INTO datasync.doomed_slot VALUES (NEW.slot_name, firings);
    ELSIF NOT datasync._needs_slot(NEW.slot_name) THEN
        LOOP
            PERFORM pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots
            WHERE slot_name = NEW.slot_name AND database = current_database() AND active;
            EXIT WHEN NOT FOUND;
        END LOOP;
        PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = NEW.slot_name AND database = current_database();
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._drop_doomed_slot IS 'Internal: drops a slot as the last thing that a transaction does';

DROP TRIGGER IF EXISTS drop_slot ON datasync.doomed_slot;
CREATE CONSTRAINT TRIGGER drop_slot AFTER INSERT ON datasync.doomed_slot INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION datasync._drop_doomed_slot();
ALTER TABLE datasync.doomed_slot ENABLE ALWAYS TRIGGER drop_slot;
COMMENT ON TRIGGER drop_slot ON datasync.doomed_slot IS 'Drops the slot at the commit';

CREATE OR REPLACE FUNCTION datasync._drop_slot_at_commit(slot_name text) RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SET CONSTRAINTS datasync.drop_slot DEFERRED;
    INSERT INTO datasync.doomed_slot VALUES (slot_name);
END $$;
COMMENT ON FUNCTION datasync._drop_slot_at_commit IS 'Internal: drops a slot of this database when the transaction commits, unless it is then needed';

CREATE OR REPLACE FUNCTION datasync._raise_bare(code text, message text, detail text, hint text) RETURNS void LANGUAGE sql BEGIN ATOMIC END;
COMMENT ON FUNCTION datasync._raise_bare IS 'Internal: raises an error without any context, if there is a library to do that';
