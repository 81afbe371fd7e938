-- Describes the tables in $1, and the types in $2, as one JSON value. It reads only pg_catalog and locks no table.
-- Each OFFSET 0 keeps the planner to an index, where it would otherwise hash a whole catalog for a few rows.
WITH RECURSIVE used (oid, typmod) AS (
    SELECT atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = ANY ($1::text::oid[]) AND attnum > 0 AND NOT attisdropped
  UNION
    SELECT unnest($2::text::oid[]), -1
  UNION
    SELECT part.* FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t, LATERAL (
        SELECT e.oid, used.typmod FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid
        UNION ALL SELECT t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT atttypid, atttypmod FROM pg_attribute
                  WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT rngsubtype, -1 FROM pg_range WHERE rngtypid = t.oid
        UNION ALL SELECT rngtypid, -1 FROM pg_range WHERE rngmultitypid = t.oid) part
)
SELECT json_build_object(
    'types', ARRAY(
        SELECT json_build_object(
            'oid', t.oid::int8, 'typmod', typmod, 'typtype', typtype, 'not_null', typnotnull,
            'sql', format_type(t.oid, typmod), 'bare', format_type(t.oid, -1),
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = typnamespace),
            'extension', CASE WHEN typtype = 'b' AND t.oid >= 16384 THEN (
                SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') END,
            'part', CASE typtype
                WHEN 'b' THEN (SELECT ARRAY[e.oid::int8, typmod] FROM pg_type e
                               WHERE e.oid = t.typelem AND e.typarray = t.oid)
                WHEN 'd' THEN ARRAY[typbasetype::int8, typtypmod]
                WHEN 'r' THEN (SELECT ARRAY[rngsubtype::int8, -1] FROM pg_range WHERE rngtypid = t.oid)
                WHEN 'm' THEN (SELECT ARRAY[rngtypid::int8, -1] FROM pg_range WHERE rngmultitypid = t.oid) END,
            'labels', ARRAY(SELECT json_build_object('oid', oid::int8, 'name', enumlabel) FROM pg_enum
                            WHERE enumtypid = t.oid ORDER BY enumsortorder),
            'own_order', typtype = 'r' AND EXISTS (SELECT FROM pg_range WHERE rngtypid = t.oid AND (
                rngcollation <> 0 OR NOT (SELECT opcdefault FROM pg_opclass WHERE oid = rngsubopc))),
            'standalone', EXISTS (SELECT FROM pg_class WHERE oid = typrelid AND relkind = 'c' OFFSET 0),
            'fields', ARRAY(SELECT json_build_array(attnum, attname, ARRAY[atttypid::int8, atttypmod])
                            FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
                            ORDER BY attnum))
        FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t),
    'tables', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::int8, 'name', json_build_object('schema', nspname, 'name', relname),
            'partitioned', relkind = 'p', 'logged', relpersistence = 'p', 'identity', relreplident, 'file', relfilenode::int8,
            'in_extension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e' OFFSET 0),
            'ancestors', ARRAY(
                WITH RECURSIVE up (oid) AS (
                    SELECT c.oid WHERE c.relispartition
                    UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid AND NOT inhdetachpending)
                SELECT (SELECT json_build_array(a.oid::int8, json_build_object('schema', m.nspname, 'name', a.relname))
                        FROM pg_class a JOIN pg_namespace m ON m.oid = a.relnamespace WHERE a.oid = up.oid)
                FROM up WHERE oid <> c.oid),
            'columns', ARRAY(
                SELECT json_build_object(
                    'number', attnum, 'name', attname, 'ty', ARRAY[atttypid::int8, atttypmod],
                    'collation', attcollation::int8, 'not_null', attnotnull, 'generated', attgenerated <> '',
                    'unchecked', attnotnull AND attnum IN (SELECT conkey[1] FROM pg_constraint
                                                           WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated),
                    'identity', CASE attidentity WHEN 'a' THEN 'always' WHEN 'd' THEN 'by_default' END,
                    'inherited', attinhcount > 0 AND NOT c.relispartition,
                    'defaulted', atthasdef OR atthasmissing OR attidentity <> ''
                                 OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid),
                    'version', json_build_object(
                        'number', attnum, 'xmin', a.xmin::text::int8, 'is_own', age(a.xmin) <= 0, 'default', coalesce(d.oid::int8, 0),
                        -- Some servers keep an option of their own, which changes with the row.
                        'rest', hashtext(ROW(attname, attnotnull, attstattarget, attstorage, attcompression, attacl, attidentity, attgenerated,
                                             atthasmissing, attinhcount, attislocal, attcollation, adbin,
                                             ARRAY(SELECT o FROM unnest(attoptions) o WHERE starts_with(o, 'n_distinct')))::text COLLATE "C")))
                FROM pg_attribute a
                     LEFT JOIN LATERAL (SELECT oid, adbin FROM pg_attrdef WHERE atthasdef AND adrelid = attrelid AND adnum = attnum OFFSET 0) d ON true
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'indexes', ARRAY(
                SELECT json_build_object('primary', indisprimary, 'identity', indisreplident,
                                         'origin', coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid
                                                                AND contype IN ('p', 'u')), indexrelid)::int8,
                                         'columns', (indkey::int2[])[0:indnkeyatts - 1],
                                         'plain', indisprimary OR indisvalid AND NOT EXISTS (
                                             SELECT FROM generate_series(0, indnkeyatts - 1) n
                                             WHERE NOT (SELECT opcdefault FROM pg_opclass WHERE oid = indclass[n])
                                                OR indcollation[n] <> (SELECT attcollation FROM pg_attribute WHERE attrelid = c.oid AND attnum = indkey[n])))
                FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND indpred IS NULL
                  AND (indisvalid OR indisreplident AND indislive) ORDER BY indexrelid),
            'leaves', ARRAY(
                WITH RECURSIVE down (oid, is_leaving, is_default) AS (
                    SELECT c.oid, false, false WHERE c.relkind = 'p'
                  UNION
                    SELECT inhrelid, inhdetachpending,
                           is_default OR inhrelid = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = down.oid)
                    FROM down JOIN pg_inherits ON inhparent = down.oid AND NOT is_leaving)
                SELECT json_build_object(
                    'oid', l.oid::int8, 'streams', l.relkind = 'r' AND l.relpersistence = 'p', 'default', is_default,
                    'name', json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = l.relnamespace),
                                              'name', l.relname),
                    'constraint', NULL, 'file', l.relfilenode::int8, 'is_leaving', is_leaving)
                FROM down, LATERAL (SELECT * FROM pg_class WHERE oid = down.oid OFFSET 0) l
                WHERE l.relkind <> 'p' OR is_leaving ORDER BY l.oid))
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = ANY ($1::text::oid[]) AND relkind IN ('r', 'p'))
)::text
