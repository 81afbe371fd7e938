-- Other people's publications.

-- Before 15, no publication has a schema.
CREATE OR REPLACE FUNCTION datasync._publishes_schema(publication oid, namespace oid) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = publication AND pnnspid = namespace);
END $$;
COMMENT ON FUNCTION datasync._publishes_schema IS 'Internal: whether a publication has all the tables of a schema';

CREATE OR REPLACE FUNCTION datasync._publisher(relation regclass) RETURNS text LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT min(pubname::text) FROM pg_publication p
    WHERE puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = relation)
       OR datasync._publishes_schema(p.oid, (SELECT relnamespace FROM pg_class WHERE oid = relation));
END;
COMMENT ON FUNCTION datasync._publisher IS 'Internal: a publication that sends the rows of a table of the catalog';

CREATE OR REPLACE FUNCTION datasync._check_private(relation regclass, what text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    instead text := 'Put it in a file in the sidecar''s --secrets-dir, and pass the file''s name as secret.';
BEGIN
    IF datasync._level() <> 'library' THEN
        RAISE 'every dump of this database would have %', what USING ERRCODE = 'invalid_parameter_value',
            DETAIL = 'Only an extension can keep a table out of dumps.', HINT = instead;
    ELSIF datasync._publisher(relation) IS NOT NULL THEN
        RAISE 'publication "%" would send % to its subscribers', datasync._publisher(relation), what
            USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = format('It includes table %s.', relation), HINT = instead;
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_private IS 'Internal: refuses to store a secret in a table that is dumped, or that someone publishes';

CREATE OR REPLACE FUNCTION datasync._for_subscribers() RETURNS text LANGUAGE sql STABLE
RETURN CASE datasync._level() WHEN 'library' THEN 'run this in each database that subscribes to it: CREATE EXTENSION datasync;'
                              ELSE 'run this for each database that subscribes to it: datasync install --source <conninfo>' END;
COMMENT ON FUNCTION datasync._for_subscribers IS 'Internal: how to give the subscribers of a publication the tables of the catalog';
