-- The views, functions and policies that are tied to the tables $1. One JSON object, keyed by OID.
SELECT coalesce(json_object_agg(oid, readers), '{}')::text FROM (
    SELECT oid, json_agg(reader ORDER BY name) AS readers FROM (
        SELECT refobjid AS oid, name, json_build_object(
                   'name', name, 'is_view', is_view, 'is_own', is_own, 'columns', array_remove(array_agg(DISTINCT attname), NULL)) AS reader
        FROM pg_depend LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
             LEFT JOIN LATERAL (SELECT c.* FROM pg_rewrite r JOIN pg_class c ON c.oid = ev_class
                                WHERE classid = 'pg_rewrite'::regclass AND r.oid = objid AND rulename = '_RETURN' OFFSET 0) v ON true,
             LATERAL (SELECT coalesce(pg_describe_object(refclassid, v.oid, 0), pg_describe_object(classid, objid, 0)),
                             v.relkind IS NOT DISTINCT FROM 'v',
                             EXISTS (SELECT FROM pg_policy p WHERE classid = 'pg_policy'::regclass AND p.oid = objid AND polrelid = refobjid)
                     ) found (name, is_view, is_own)
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1::text::oid[]) AND deptype = 'n' AND name IS NOT NULL
          AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass, 'pg_policy'::regclass)
        GROUP BY refobjid, name, is_view, is_own) each_reader
    GROUP BY oid) each_table
