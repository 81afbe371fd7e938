-- Objects of earlier versions that a migration can't drop, as views depend on them until those have been replaced.

DROP VIEW IF EXISTS datasync._open_change;
DROP FUNCTION IF EXISTS datasync._verdicts;

DO $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY ARRAY(
        SELECT format('GRANT EXECUTE ON FUNCTION datasync.%I TO %s %s', substr(proname, length('_retired_') + 1),
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM pg_proc, aclexplode(proacl)
        WHERE pronamespace = 'datasync'::regnamespace AND proname LIKE '\_retired\_%' AND grantee NOT IN (proowner, 'datasync_admin'::regrole))
    || ARRAY(SELECT format('DROP FUNCTION datasync.%I', proname) FROM pg_proc
             WHERE pronamespace = 'datasync'::regnamespace AND proname LIKE '\_retired\_%')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
