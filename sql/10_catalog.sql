-- What the catalog's tables come with. The tables themselves are in migrations/.

COMMENT ON SCHEMA datasync IS 'Replication that treats every schema change as a decision';

CREATE OR REPLACE FUNCTION datasync._check_move() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.state <> ALL (CASE OLD.state
        WHEN 'stopped' THEN '{starting}'
        WHEN 'starting' THEN '{running, pending_schema_approval, failed, stopped}'
        WHEN 'running' THEN '{pending_schema_approval, starting, failed, stopped}'
        ELSE '{starting, stopped}' END::text[])
    THEN
        RAISE 'a sync cannot move from % to %', OLD.state, NEW.state USING ERRCODE = 'check_violation',
            HINT = 'Use datasync.start() and datasync.stop().';
    END IF;
    NEW.since := clock_timestamp();
    NEW.lost := NEW.lost AND NEW.state = 'failed';
    RETURN NEW;
END $$;
COMMENT ON FUNCTION datasync._check_move IS 'Internal: refuses a move between states that has no meaning';

CREATE OR REPLACE TRIGGER check_move BEFORE UPDATE ON datasync.sync_state
    FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION datasync._check_move();
ALTER TABLE datasync.sync_state ENABLE ALWAYS TRIGGER check_move;
COMMENT ON TRIGGER check_move ON datasync.sync_state IS 'Refuses a move between states that has no meaning';

CREATE OR REPLACE VIEW datasync._sync_table AS
SELECT t.id, t.sync_id, t.followed, t.removed, t.target, t.key, t.columns, t.selection, t.derived, t.auto_create_table, t.new_columns,
       t.on_truncate, s.relid, s.schema_name, s.table_name, format('%I.%I', s.schema_name, s.table_name) AS name
FROM datasync.sync_table t,
     LATERAL (SELECT * FROM datasync.shape WHERE table_id = t.id ORDER BY id DESC LIMIT 1) s;
COMMENT ON VIEW datasync._sync_table IS 'Internal: each synced table, with the relation that it is now';

-- Each stored document has the number of its format, so that a later version can read it. One without any is of the first.
CREATE OR REPLACE FUNCTION datasync._format() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 2;
COMMENT ON FUNCTION datasync._format IS 'Internal: the format of the JSON that this version stores';
