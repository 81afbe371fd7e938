-- The functions in the shared library. Those that give text give JSON.
--
-- Until an update, the catalog of an earlier version calls the new library. So a symbol never changes its arguments,
-- and gets a new name if that catalog would store its result wrongly.

CREATE OR REPLACE FUNCTION datasync._version() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'version_wrapper';
COMMENT ON FUNCTION datasync._version IS 'Internal: the version of the library';

CREATE OR REPLACE FUNCTION datasync._caller_schemas() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'caller_schemas_wrapper';
COMMENT ON FUNCTION datasync._caller_schemas IS 'Internal: the schemas on the caller''s search path, as an array''s text';

CREATE OR REPLACE FUNCTION datasync._sink(address text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sink_wrapper';
COMMENT ON FUNCTION datasync._sink IS 'Internal: checks a sink''s address, and gives its kind and a form without secrets';

CREATE OR REPLACE FUNCTION datasync._newcomers(sync_id integer, relids oid[]) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'newcomers_wrapper';
COMMENT ON FUNCTION datasync._newcomers IS 'Internal: the shapes with which tables would join a sync, and the mappings that they would take over';

CREATE OR REPLACE FUNCTION datasync._mapping_of(table_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'mapping_of_wrapper';
COMMENT ON FUNCTION datasync._mapping_of IS 'Internal: a table''s mappings, with every column that is left out among its exclusions';

CREATE OR REPLACE FUNCTION datasync._judge(sync_id integer, table_id integer DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'judge_wrapper';
COMMENT ON FUNCTION datasync._judge IS 'Internal: what will become of each open change of a sync, or of one of its tables';

CREATE OR REPLACE FUNCTION datasync._mappings(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'mappings_wrapper';
COMMENT ON FUNCTION datasync._mappings IS 'Internal: where each table and column of a sync goes';

CREATE OR REPLACE FUNCTION datasync._blockers(sync_id integer, table_id integer, is_joining boolean) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'blockers_wrapper';
COMMENT ON FUNCTION datasync._blockers IS 'Internal: what a sink cannot take of a sync, or of one of its tables, until it is mapped';

CREATE OR REPLACE FUNCTION datasync._capabilities(sink_kind text) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'capabilities_wrapper';
COMMENT ON FUNCTION datasync._capabilities IS 'Internal: what a kind of sink can do';

CREATE OR REPLACE FUNCTION datasync._findings(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'findings_wrapper';
COMMENT ON FUNCTION datasync._findings IS 'Internal: what would stop a sync''s tables, or surprise a person';

CREATE OR REPLACE FUNCTION datasync._rekey(table_id integer) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'rekey_wrapper';
COMMENT ON FUNCTION datasync._rekey IS 'Internal: records a table''s shape with the key that was named for it';

CREATE OR REPLACE FUNCTION datasync._target_ddl(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'target_ddl_wrapper';
COMMENT ON FUNCTION datasync._target_ddl IS 'Internal: the statements that make the target fit';

CREATE OR REPLACE FUNCTION datasync._cleanup_ddl(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cleanup_ddl_wrapper';
COMMENT ON FUNCTION datasync._cleanup_ddl IS 'Internal: the statements that drop what is retained';

CREATE OR REPLACE FUNCTION datasync._raise_in_c(sqlstate text, message text, detail text, hint text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'raise_wrapper';
COMMENT ON FUNCTION datasync._raise_in_c IS 'Internal: raises an error that has no context';

CREATE OR REPLACE FUNCTION datasync._capture(statement text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'capture_wrapper';
COMMENT ON FUNCTION datasync._capture IS 'Internal: records what one DDL statement did to synced tables, and gives the notices';

CREATE OR REPLACE FUNCTION datasync._compare(sync_id integer, table_id integer, suspects text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'compare_wrapper';
COMMENT ON FUNCTION datasync._compare IS 'Internal: records how a sync''s tables differ from their last shapes';

CREATE OR REPLACE FUNCTION datasync._rematch(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'rematched_tables_wrapper';
COMMENT ON FUNCTION datasync._rematch IS 'Internal: a restored sync''s plans and mappings, in the numbers that this database has for their names';

CREATE OR REPLACE FUNCTION datasync._rehearsal(sync_id integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'rehearsal_wrapper';
COMMENT ON FUNCTION datasync._rehearsal IS 'Internal: the plans and the target that a sync would have after target_ddl and start';

CREATE OR REPLACE FUNCTION datasync._evaluate(role oid, query text, parameter text, search_path text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'evaluate_wrapper';
COMMENT ON FUNCTION datasync._evaluate IS 'Internal: runs a query as another role. Granting it is as good as granting superuser';

CREATE OR REPLACE FUNCTION datasync._dry_run(sync_id integer, table_id integer, sample integer) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'dry_run_wrapper';
COMMENT ON FUNCTION datasync._dry_run IS 'Internal: sampled rows as the sink would get them, each in two parts';

CREATE OR REPLACE FUNCTION datasync._drop_slot_at_commit(slot_name text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'drop_slot_at_commit_wrapper';
COMMENT ON FUNCTION datasync._drop_slot_at_commit IS 'Internal: drops a slot of this database when the transaction commits, unless it is then needed';

CREATE OR REPLACE FUNCTION datasync._gather_output() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'gather_output_wrapper';
COMMENT ON FUNCTION datasync._gather_output IS 'Internal: has this session''s walsender write many messages at once';

CREATE OR REPLACE FUNCTION datasync._stand_aside() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'stand_aside_wrapper';
COMMENT ON FUNCTION datasync._stand_aside IS 'Internal: keeps this session''s walsender from counting as a synchronous standby';

CREATE OR REPLACE FUNCTION datasync._begin_statement() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'begin_statement_wrapper';
COMMENT ON FUNCTION datasync._begin_statement IS 'Internal: starts to note which relations a DDL statement touches, and says whether it drops the extension';

CREATE OR REPLACE FUNCTION datasync._end_statement() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'end_statement_wrapper';
COMMENT ON FUNCTION datasync._end_statement IS 'Internal: calls _after_ddl if a DDL statement may have touched a synced table';

CREATE OR REPLACE FUNCTION datasync._seal(expression text) RETURNS text LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'seal_wrapper';
COMMENT ON FUNCTION datasync._seal IS 'Internal: this database''s mark on an expression that it has checked';

CREATE OR REPLACE FUNCTION datasync._read_latest(query text, parameter text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'read_latest_wrapper';
COMMENT ON FUNCTION datasync._read_latest IS 'Internal: runs a query on the system catalogs as they are now, at any isolation level';

CREATE OR REPLACE FUNCTION datasync._run_quietly(query text, parameter text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'run_quietly_wrapper';
COMMENT ON FUNCTION datasync._run_quietly IS 'Internal: runs a query whose DDL is not to be captured';

CREATE OR REPLACE FUNCTION datasync._chosen_key(relid oid) RETURNS smallint[] LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'chosen_key_wrapper';
COMMENT ON FUNCTION datasync._chosen_key IS 'Internal: the columns of a table that people have named as its key, in any sync';

CREATE OR REPLACE FUNCTION datasync._old_rows(relid oid) RETURNS text LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'old_rows_wrapper';
COMMENT ON FUNCTION datasync._old_rows IS 'Internal: whether a table''s rows as they were before each change are needed, for append, or wanted, for a where_clause';

CREATE OR REPLACE FUNCTION datasync._forced(relid oid) RETURNS text LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'forced_wrapper';
COMMENT ON FUNCTION datasync._forced IS 'Internal: a table''s row in forced_identity, if it has one';

CREATE OR REPLACE FUNCTION datasync._forget_forced(relid oid) RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'forget_forced_wrapper';
COMMENT ON FUNCTION datasync._forget_forced IS 'Internal: deletes a table''s row in forced_identity';

CREATE OR REPLACE FUNCTION datasync._unpublish_now(membership oid) RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'unpublish_now_wrapper';
COMMENT ON FUNCTION datasync._unpublish_now IS 'Internal: deletes a row of pg_publication_rel, in the application''s transaction';
