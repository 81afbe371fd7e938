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

CREATE OR REPLACE FUNCTION datasync._check_unpublished(relation regclass, what text) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF datasync._publisher(relation) IS NOT NULL THEN
        RAISE 'publication "%" would send % to its subscribers', datasync._publisher(relation), what
            USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = format('It includes table %s.', relation),
                  HINT = 'Put it in a file in the sidecar''s --secrets-dir, and pass the file''s name as secret.';
    END IF;
END $$;
COMMENT ON FUNCTION datasync._check_unpublished IS 'Internal: refuses to store a secret in a table that someone publishes';
