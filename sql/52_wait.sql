-- Waiting for a sync or a job.
--
-- A procedure that commits can have neither its owner's rights nor a search_path of its own. So these name nothing but
-- the functions that do their work.

CREATE OR REPLACE FUNCTION datasync._ticket(sync text) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM datasync._wake((datasync._sync(sync)).id);
    RETURN nextval('datasync.ticket');
END $$;
COMMENT ON FUNCTION datasync._ticket IS 'Internal: asks the sidecar for proof of delivery, and numbers the request';

CREATE OR REPLACE FUNCTION datasync._await(sync text, ticket bigint, began timestamptz, timeout interval) RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
BEGIN
    SELECT y.id, CASE WHEN y.home = datasync._home() THEN t.state ELSE 'stopped' END AS state,
           p.answered >= ticket AS answered, p.proved >= ticket AS proved, p.trouble IS NOT NULL AS troubled
    INTO s FROM datasync.sync y JOIN datasync.sync_state t ON t.sync_id = y.id JOIN datasync.progress p USING (sync_id) WHERE y.name = sync;
    IF NOT FOUND THEN
        RAISE 'sync "%" was dropped', sync USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.syncs;';
    ELSIF s.state IN ('stopped', 'failed') THEN
        RETURN s.state;
    ELSIF s.state = 'running' AND s.proved THEN
        RETURN CASE WHEN EXISTS (SELECT FROM datasync.table_plan p JOIN datasync.sync_table t ON t.id = table_id
                                 WHERE p.sync_id = s.id AND NOT removed AND p.state = 'missing')
                      OR EXISTS (SELECT FROM datasync.hold WHERE sync_id = s.id) THEN 'incomplete' ELSE s.state END;
    ELSIF s.state = 'pending_schema_approval' THEN
        BEGIN
            IF s.answered OR s.proved OR (s.troubled OR NOT datasync._is_served(s.id))
                                         AND EXISTS (SELECT FROM datasync._change_verdicts(s.id) WHERE route = 'wait') THEN
                RETURN s.state;
            END IF;
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            -- Only a sidecar can say whether it still waits.
            NULL;
        END;
    END IF;
    IF clock_timestamp() > began + timeout THEN
        RAISE 'timed out waiting for sync "%", which is %', sync, s.state USING ERRCODE = 'lock_not_available',
            DETAIL = concat_ws(' ', 'It has not caught up.', (SELECT v.detail FROM datasync.status v WHERE v.sync = _await.sync)),
            HINT = 'TABLE datasync.status;';
    END IF;
    PERFORM pg_sleep(CASE WHEN clock_timestamp() < began + interval '1 s' THEN 0.005 ELSE 0.02 END);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._await IS 'Internal: one turn of wait, which gives the state if the wait is over';

CREATE OR REPLACE PROCEDURE datasync.wait(sync text, timeout interval DEFAULT '5 min', INOUT state text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    ticket pg_catalog.int8 := datasync._ticket(sync);
    began pg_catalog.timestamptz := pg_catalog.clock_timestamp();
BEGIN
    LOOP
        COMMIT;
        state := datasync._await(sync, ticket, began, timeout);
        EXIT WHEN state IS NOT NULL;
    END LOOP;
END $$;
COMMENT ON PROCEDURE datasync.wait IS
    'Gives the state once all that was committed before the call is in the sink, or once the sync needs a person; incomplete if a table is missing there or held';

CREATE OR REPLACE FUNCTION datasync._await_job(id bigint, began timestamptz, timeout interval) RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state text := (SELECT j.state FROM datasync.job j WHERE j.id = _await_job.id);
BEGIN
    IF state IS NULL THEN
        RAISE 'job % does not exist', id USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.jobs;';
    ELSIF state IN ('done', 'failed') THEN
        RETURN state;
    ELSIF clock_timestamp() > began + timeout THEN
        RAISE 'timed out waiting for job %, which is %', id, state USING ERRCODE = 'lock_not_available',
            DETAIL = 'A job runs only while its sync does.', HINT = 'TABLE datasync.status;';
    END IF;
    PERFORM pg_sleep(0.02);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION datasync._await_job IS 'Internal: one turn of wait_job, which gives the state if the job has ended';

CREATE OR REPLACE PROCEDURE datasync.wait_job(id bigint, timeout interval DEFAULT '5 min', INOUT state text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    began pg_catalog.timestamptz := pg_catalog.clock_timestamp();
BEGIN
    LOOP
        COMMIT;
        state := datasync._await_job(id, began, timeout);
        EXIT WHEN state IS NOT NULL;
    END LOOP;
END $$;
COMMENT ON PROCEDURE datasync.wait_job IS 'Gives a job''s state once it has ended: done or failed';
