-- pg_dump reads every table that is no extension's, and fails at one that it may not. The tables for secrets stay empty.

ALTER TABLE datasync.credential DISABLE ROW LEVEL SECURITY;
ALTER TABLE datasync.seal DISABLE ROW LEVEL SECURITY;
ALTER TABLE datasync.alert_address DISABLE ROW LEVEL SECURITY;

SELECT set_config('datasync.dumped', ARRAY(
    SELECT relname FROM pg_class WHERE relnamespace = 'datasync'::regnamespace AND relkind IN ('r', 'S'))::text, true);
