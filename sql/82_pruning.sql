-- Keeps the catalog bounded. The audit log is never pruned, and has every decision and job.

CREATE OR REPLACE FUNCTION datasync._prune(sync_id integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    horizon timestamptz := now() - interval '90 days';
    outdated datasync.shape[];
BEGIN
    -- A table's rejection is what keeps it out if its schema is added again.
    DELETE FROM datasync.change c WHERE c.sync_id = sync_id AND NOT open AND greatest(changed_at, decided_at) < horizon
       AND NOT (status = 'rejected' AND column_name IS NULL);

    -- Whether a table is copied, and whether its target may have rows that the source lacks, is told by its latest job of each sort.
    DELETE FROM datasync.job WHERE id IN (
        SELECT id FROM (
            SELECT id, table_id, ended_at, unmended, id = max(id) OVER (
                       PARTITION BY table_id, kind, state, scope ->> 'prune', scope ->> 'filter' IS NULL, findings -> 'extra' <> '0') AS is_latest
            FROM datasync.job j WHERE j.sync_id = sync_id) j
        WHERE ended_at < horizon AND NOT unmended
          AND NOT (is_latest AND EXISTS (SELECT FROM datasync.table_plan p WHERE p.table_id = j.table_id AND state <> 'gone')));

    -- The stream prunes the shapes that it passes, and it will never pass these.
    IF datasync._may_forget_shapes(sync_id) THEN
        WITH deleted AS (
            DELETE FROM datasync.shape h USING datasync.sync s, datasync.sync_table t
            WHERE s.id = sync_id AND t.sync_id = s.id AND h.table_id = t.id AND h.id < (SELECT max(id) FROM datasync.shape WHERE table_id = t.id)
              AND (NOT s.recording OR t.removed AND NOT EXISTS (SELECT FROM datasync.table_plan WHERE table_id = t.id))
            RETURNING h)
        SELECT array_agg(h) FILTER (WHERE (h).table_name <> '') INTO outdated FROM deleted;
        PERFORM datasync._remember_names(outdated);
    END IF;
EXCEPTION WHEN lock_not_available THEN
    -- A person is changing the sync, and the next turn will do.
    NULL;
END $$;
COMMENT ON FUNCTION datasync._prune IS 'Internal: deletes a sync''s closed changes and ended jobs after 90 days, and the shapes that nothing will read';
