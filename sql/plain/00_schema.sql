-- What CREATE EXTENSION does before it runs a script.

SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL check_function_bodies = off;

DO $$
BEGIN
    IF to_regnamespace('datasync') IS NULL THEN
        CREATE SCHEMA datasync;
    END IF;
END $$;
