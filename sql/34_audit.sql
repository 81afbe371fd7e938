-- Who did what.

CREATE OR REPLACE FUNCTION datasync._refuse_edit() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'the audit log is append-only' USING ERRCODE = 'insufficient_privilege', HINT = 'TABLE datasync.audit;';
END $$;
COMMENT ON FUNCTION datasync._refuse_edit IS 'Internal: keeps the audit log append-only';

CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON datasync.audit_entry EXECUTE FUNCTION datasync._refuse_edit();
ALTER TABLE datasync.audit_entry ENABLE ALWAYS TRIGGER append_only;
COMMENT ON TRIGGER append_only ON datasync.audit_entry IS 'Refuses to change or remove an entry';

CREATE OR REPLACE FUNCTION datasync._audit(sync text, action text, details jsonb DEFAULT '{}') RETURNS void LANGUAGE sql BEGIN ATOMIC
    INSERT INTO datasync.audit_entry (sync, action, detail) VALUES (sync, action, jsonb_strip_nulls(details));
END;
COMMENT ON FUNCTION datasync._audit IS 'Internal: appends to the audit log, leaving out what is NULL';

CREATE OR REPLACE FUNCTION datasync._decision(change datasync.change) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_strip_nulls(jsonb_build_object(
    'change', change.id, 'kind', change.kind, 'summary', change.summary, 'action', change.action, 'backfill', change.backfill,
    'target', coalesce(change.target_column, datasync._qualified(change.target_table)), 'note', change.note));
COMMENT ON FUNCTION datasync._decision IS 'Internal: what has been decided about a change, for the audit log';

CREATE OR REPLACE FUNCTION datasync._audit_decision(change datasync.change, action text) RETURNS void LANGUAGE sql
RETURN datasync._audit((SELECT name FROM datasync.sync WHERE id = change.sync_id), action, datasync._decision(change));
COMMENT ON FUNCTION datasync._audit_decision IS 'Internal: logs what has been decided about a change';

CREATE OR REPLACE VIEW datasync.audit AS SELECT id, sync, action, detail, done_by, logged_in_as, done_at FROM datasync.audit_entry ORDER BY id;
COMMENT ON VIEW datasync.audit IS 'Every decision, change of a setting and job, with who and when. It is append-only, and outlives drop_sync';
